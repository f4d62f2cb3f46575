//! Serves, and shuts down in order.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use nearwire_program::{check_certificates, note};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;
use tonic::service::Routes;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use crate::admission::{Admission, admit};
use crate::context::{Context, Quota};
use crate::limits::{MAX_REQUEST_BYTES, STREAM_WINDOW_BYTES};
use crate::listener::{admitted, listen};
use crate::proto::v1::gateway_server::{self, GatewayServer};
use crate::proto::worker_service::worker_service_server::{self, WorkerServiceServer};
use crate::settings::Settings;
use crate::{proto, v1, worker_service};

/// The most that HTTP/2 allows, so that streams which meet back-pressure do not hold up the others on their connection.
const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;

const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);

/// How long clients get to read the ends of their streams.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(2);

/// Returns after SIGINT or SIGTERM.
pub(crate) async fn serve(settings: &Settings) -> Result<()> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (mut server, listener) = (configure(settings)?, listen(settings).await?);
    let (context, address) = (Context::join(settings)?, listener.local_addr()?);
    let (health, routes) = routes(settings, &context)?;
    report(&health, ServingStatus::Serving).await;

    let incoming = admitted(listener, settings);
    let stop = context.shutdown.clone().cancelled_owned();
    let serving =
        tokio::spawn(server.add_routes(routes).serve_with_incoming_shutdown(incoming, stop));
    note(format_args!(
        "ready: the gateway on {address} with {}, in the domain {:?} at {:?}",
        if settings.ca.is_some() { "mutual TLS" } else { "no TLS" },
        context.domain.name(),
        context.domain.rendezvous()
    ));

    tokio::select! {
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    report(&health, ServingStatus::NotServing).await;
    context.shutdown.cancel();
    context.tasks.close();
    let ended = async { tokio::join!(serving, context.tasks.wait()).0 };
    match timeout(SHUTDOWN_PATIENCE, ended).await {
        Ok(served) => served??,
        Err(_) => {
            tracing::warn!("cut off the clients that had not finished in {SHUTDOWN_PATIENCE:?}")
        }
    }
    Ok(())
}

fn configure(settings: &Settings) -> Result<Server> {
    let server = Server::builder()
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        // Past this a client would wait, so it lies above the limit at which it is refused.
        .max_concurrent_streams(settings.max_streams + 1024)
        // By default h2 closes a connection, and so ends all its workers, once 21 RPCs were cancelled before it took
        // them up, or once it has ever reset 1,024 streams itself. Ordinary clients reach both.
        .http2_max_pending_accept_reset_streams(Some(usize::MAX))
        .http2_max_local_error_reset_streams(Some(usize::MAX))
        .http2_keepalive_interval(Some(settings.keep_alive))
        .http2_keepalive_timeout(Some(settings.keep_alive));
    let (Some(ca), Some(cert), Some(key)) = (&settings.ca, &settings.cert, &settings.key) else {
        return Ok(server);
    };
    check_certificates(ca, cert, key)?;
    let read = |path: &Path| fs::read(path).with_context(|| format!("cannot read {path:?}"));
    let tls = ServerTlsConfig::new()
        .identity(Identity::from_pem(read(cert)?, read(key)?))
        .client_ca_root(Certificate::from_pem(read(ca)?))
        .timeout(HANDSHAKE_PATIENCE);
    server.tls_config(tls).context("cannot set TLS up")
}

fn routes(settings: &Settings, context: &Arc<Context>) -> Result<(HealthReporter, Routes)> {
    let (reporter, health) = tonic_health::server::health_reporter();
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let ours = GatewayServer::new(v1::Service::new(context));
    let theirs = WorkerServiceServer::new(worker_service::Service::start(context, settings)?);
    let routes = Routes::new(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .add_service(ours.max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(theirs.max_decoding_message_size(MAX_REQUEST_BYTES));
    let streams = Quota::new(settings.max_streams, "streams");
    let admission = Arc::new(Admission { streams, context: context.clone() });
    let admission = axum::middleware::from_fn_with_state(admission, admit);
    Ok((reporter, routes.into_axum_router().layer(admission).into()))
}

async fn report(health: &HealthReporter, status: ServingStatus) {
    for service in ["", gateway_server::SERVICE_NAME, worker_service_server::SERVICE_NAME] {
        health.set_service_status(service, status).await;
    }
}
