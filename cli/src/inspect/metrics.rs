//! `nearwire metrics`

use std::convert::Infallible;
use std::sync::{Arc, Mutex, PoisonError};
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

use super::delays::DelayWindow;
use super::families;
use super::view::{self, Patience, View};
use crate::output::Output;
use crate::stop::Waiter;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// Serve them at http://HOST:PORT/metrics, to anyone who can reach that [default: print them once]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,

    /// Have all processes measure each link's delay while this runs. Without --listen, that is for a second
    #[arg(long)]
    delays: bool,

    #[command(flatten)]
    patience: Patience,
}

/// Further clients wait to be accepted.
const MOST_CLIENTS: usize = 64;

/// How long one may take to ask and to read the answer, beside the look itself.
const CLIENT_PATIENCE: Duration = Duration::from_secs(10);

/// How long delays are measured for metrics that are printed once.
const MEASURING_TIME: Duration = Duration::from_secs(1);

/// Makes a page of metrics for each scrape.
struct Scraper {
    domain: Domain,
    patience: Patience,
    delays: Mutex<DelayWindow>,
}

impl Scraper {
    fn look(&self) -> Result<String> {
        let (view, alarms) =
            (View::take(&self.domain, self.patience.timeout)?, self.domain.alarms()?);
        let mut delays = self.delays.lock().unwrap_or_else(PoisonError::into_inner);
        families::render(&view, &alarms, &mut delays)
    }
}

pub(crate) fn run(arguments: Arguments, domain: DomainBuilder) -> Result<()> {
    let Arguments { listen, delays, patience } = arguments;
    let domain = view::join(domain)?;
    let _measurement = delays.then(|| domain.measure_delays()).transpose()?;
    let scraper = Scraper { domain, patience, delays: Mutex::default() };
    let Some(listen) = listen else {
        if delays {
            std::thread::sleep(MEASURING_TIME);
        }
        let (text, mut output) = (scraper.look()?, Output::new());
        text.split_terminator('\n').try_for_each(|line| output.payload(line.as_bytes()))?;
        return output.flush();
    };
    // It serves until a signal stops it.
    Waiter::new()?.wait(serve(&listen, Arc::new(scraper))).unwrap_or(Ok(()))
}

async fn serve(listen: &str, scraper: Arc<Scraper>) -> Result<()> {
    let listener =
        TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen:?}"))?;
    crate::say_ready(
        format_args!("serving http://{}/metrics", listener.local_addr()?),
        &scraper.domain,
    );
    let longest = scraper.patience.timeout.saturating_add(CLIENT_PATIENCE);
    let places = Arc::new(Semaphore::new(MOST_CLIENTS));
    loop {
        let (place, scraper) = (places.clone().acquire_owned().await?, scraper.clone());
        let Ok((client, _)) = listener.accept().await else {
            // It has left already, or descriptors are short for now.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let service = service_fn(move |request| {
            let response = respond(request.method(), request.uri().path(), &scraper);
            async { Ok::<_, Infallible>(response) }
        });
        let exchange =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(client), service);
        tokio::spawn(async move { drop((timeout(longest, exchange).await, place)) });
    }
}

fn respond(method: &Method, path: &str, scraper: &Scraper) -> Response<String> {
    let (status, text) = match (method, path) {
        (&Method::GET | &Method::HEAD, "/metrics") => {
            scraper.look().map_or_else(|error| (500, format!("{error:#}\n")), |text| (200, text))
        }
        (_, "/metrics") => (405, "use GET\n".into()),
        _ => (404, "the metrics are at /metrics\n".into()),
    };
    let format = "text/plain; version=0.0.4; charset=utf-8";
    Response::builder().status(status).header(CONTENT_TYPE, format).body(text).expect("it is sound")
}
