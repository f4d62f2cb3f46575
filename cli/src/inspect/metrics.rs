//! `nearwire metrics`

use anyhow::{Result, anyhow};
use nearwire::{Domain, DomainBuilder};
use tiny_http::{Header, Method, Response, Server};

use super::families;
use super::view::{self, Patience, View};
use crate::output::Output;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// Serve them at http://HOST:PORT/metrics, to anyone who can reach that [default: print them once]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,

    #[command(flatten)]
    patience: Patience,
}

fn look(domain: &Domain, patience: Patience) -> Result<String> {
    families::render(&View::take(domain, patience.timeout)?, &domain.alarms()?)
}

pub(crate) fn run(Arguments { listen, patience }: Arguments, domain: DomainBuilder) -> Result<()> {
    let domain = view::join(domain)?;
    let Some(listen) = listen else {
        let (text, mut output) = (look(&domain, patience)?, Output::new());
        text.split_terminator('\n').try_for_each(|line| output.payload(line.as_bytes()))?;
        return output.flush();
    };
    let server =
        Server::http(&listen).map_err(|error| anyhow!("cannot listen on {listen:?}: {error}"))?;
    crate::say_ready(format_args!("serving http://{}/metrics", server.server_addr()), &domain);
    let format = Header::from_bytes("Content-Type", "text/plain; version=0.0.4; charset=utf-8");
    let format = format.expect("it is ASCII");
    loop {
        let request = server.recv()?;
        let (status, text) = match (request.method(), request.url().split('?').next()) {
            (Method::Get | Method::Head, Some("/metrics")) => look(&domain, patience)
                .map_or_else(|error| (500, format!("{error:#}\n")), |text| (200, text)),
            (_, Some("/metrics")) => (405, "use GET\n".into()),
            _ => (404, "the metrics are at /metrics\n".into()),
        };
        let response =
            Response::from_string(text).with_status_code(status).with_header(format.clone());
        // A client that does not read must not hold the others up.
        std::thread::Builder::new().spawn(|| request.respond(response))?;
    }
}
