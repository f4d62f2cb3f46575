//! `nearwire metrics`

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response};
use hyper_util::rt::TokioIo;
use nearwire::{Domain, DomainBuilder};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::families;
use super::view::{self, Patience, View};
use crate::output::Output;
use crate::stop::Waiter;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// Serve them at http://HOST:PORT/metrics, to anyone who can reach that [default: print them once]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,

    #[command(flatten)]
    patience: Patience,
}

/// Further clients wait to be accepted.
const MOST_CLIENTS: usize = 64;

/// How long one may take to ask and to read the answer, beside the look itself.
const CLIENT_PATIENCE: Duration = Duration::from_secs(10);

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
    // It serves until a signal stops it.
    Waiter::new()?.wait(serve(&listen, domain, patience)).unwrap_or(Ok(()))
}

async fn serve(listen: &str, domain: Domain, patience: Patience) -> Result<()> {
    let listener =
        TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen:?}"))?;
    crate::say_ready(format_args!("serving http://{}/metrics", listener.local_addr()?), &domain);
    let places = Arc::new(Semaphore::new(MOST_CLIENTS));
    loop {
        let (place, domain) = (places.clone().acquire_owned().await?, domain.clone());
        let Ok((client, _)) = listener.accept().await else {
            // It has left already, or descriptors are short for now.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let service = service_fn(move |request| {
            let response = respond(request.method(), request.uri().path(), &domain, patience);
            async { Ok::<_, Infallible>(response) }
        });
        let exchange =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(client), service);
        let longest = patience.timeout.saturating_add(CLIENT_PATIENCE);
        tokio::spawn(async move { drop((timeout(longest, exchange).await, place)) });
    }
}

fn respond(method: &Method, path: &str, domain: &Domain, patience: Patience) -> Response<String> {
    let (status, text) = match (method, path) {
        (&Method::GET | &Method::HEAD, "/metrics") => look(domain, patience)
            .map_or_else(|error| (500, format!("{error:#}\n")), |text| (200, text)),
        (_, "/metrics") => (405, "use GET\n".into()),
        _ => (404, "the metrics are at /metrics\n".into()),
    };
    let format = "text/plain; version=0.0.4; charset=utf-8";
    Response::builder().status(status).header(CONTENT_TYPE, format).body(text).expect("it is sound")
}
