//! The shop as a web site: its page and JSON routes, the console, and metrics.

mod board;
mod body;
mod checkout;
mod controls;
mod feed;
mod new_line;
mod page;
mod routes;

use std::io;
use std::time::Duration;

use axum::Router;
use axum::extract::FromRef;
use axum::response::Redirect;
use axum::routing::get;
use evenfold::App;
use evenfold::web::Console;
use metrics_exporter_prometheus::{BuildError, Matcher, PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use controls::Controls;

/// How long clients have to take their last answers, once the app has stopped.
const GRACE: Duration = Duration::from_secs(3);

/// What the routes share.
#[derive(Clone)]
struct Site {
    app: App,
    controls: Controls,
}

impl FromRef<Site> for App {
    fn from_ref(site: &Site) -> Self {
        site.app.clone()
    }
}

/// Makes Prometheus's recorder the one of this process.
pub fn record_metrics() -> Result<PrometheusHandle, BuildError> {
    let seconds = [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.05, 0.25, 1.0, 5.0];
    let durations = Matcher::Suffix("_seconds".to_owned());
    PrometheusBuilder::new().set_buckets_for_metric(durations, &seconds)?.install_recorder()
}

/// Serves until `stop` is ready, and then shuts the app down.
pub async fn serve(
    app: &App,
    metrics: PrometheusHandle,
    listener: TcpListener,
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    let controls = Controls::new(app.clone());
    let scraped = metrics.clone();
    let site = Router::new()
        .merge(page::routes())
        .merge(routes::all().with_state(Site { app: app.clone(), controls: controls.clone() }))
        .nest("/console", Console::new(app.clone()).with_actions().router())
        .route("/console/", get(async || Redirect::to("../console")))
        .route("/metrics", get(async move || scraped.render()))
        .method_not_allowed_fallback(routes::wrong_method)
        .fallback(routes::no_such_route);

    let (close, closed) = oneshot::channel();
    let server = axum::serve(listener, site).with_graceful_shutdown(async { _ = closed.await });
    let server = tokio::spawn(server.into_future());
    tokio::select! {
        () = stop => {}
        () = controls.run() => {}
        () = keep_up(metrics) => {}
    }

    // The server waits for its streams, and they end with the app.
    let _ = close.send(());
    app.shutdown().await;
    timeout(GRACE, server).await.unwrap_or(Ok(Ok(())))?
}

/// Without this, samples would pile up for as long as nobody scrapes them.
async fn keep_up(metrics: PrometheusHandle) {
    loop {
        sleep(Duration::from_secs(5)).await;
        metrics.run_upkeep();
    }
}
