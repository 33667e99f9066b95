use axum::extract::{Json, Path, State};
use axum::routing::{get, post};
use axum::{Router, response::IntoResponse};
use evenfold::App;
use tokio::net::TcpListener;

use crate::entities::{Account, Deposit};
use crate::views::Statement;

// block 1

async fn serve(
    app: App,
    listener: TcpListener,
    signal: impl Future<Output = ()> + Send + 'static,
) -> crate::Outcome {
    let routes = Router::new()
        .route("/{id}", post(deposit).get(statement))
        .route("/{id}/watch", get(watch))
        .with_state(app.clone());
    // block 2
    Ok(())
}

fn allow(routes: Router) -> Result<Router, evenfold::Invalid> {
    // block 3
    Ok(routes)
}
