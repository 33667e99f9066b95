use axum::extract::{Json, Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Router, response::IntoResponse};
use evenfold::App;
use tokio::net::TcpListener;

use crate::entities::{Account, Deposit};
use crate::views::Statement;

// block 1
// block 2

async fn serve(
    app: App,
    listener: TcpListener,
    signal: impl Future<Output = ()> + Send + 'static,
) -> crate::Outcome {
    let routes = routes(app.clone());
    // block 3
    Ok(())
}

fn allow(routes: Router) -> Result<Router, evenfold::Invalid> {
    // block 4
    Ok(routes)
}
