//! The page's files, which are compiled into the program.

use axum::Router;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::routing::{MethodRouter, get};

/// Nothing from elsewhere, nothing inline, and no way for a script to turn text into markup.
const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'";

pub fn routes() -> Router {
    Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("../../assets/index.html")))
        .route("/shop.css", file("text/css; charset=utf-8", include_str!("../../assets/shop.css")))
        .route("/shop.js", script(include_str!("../../assets/shop.js")))
        .route("/basket.js", script(include_str!("../../assets/basket.js")))
        .route("/commands.js", script(include_str!("../../assets/commands.js")))
        .route("/draw.js", script(include_str!("../../assets/draw.js")))
        .route("/stream.js", script(include_str!("../../assets/stream.js")))
        .route("/trace.js", script(include_str!("../../assets/trace.js")))
        .route("/icon.svg", file("image/svg+xml", include_str!("../../assets/icon.svg")))
}

fn script(text: &'static str) -> MethodRouter {
    file("text/javascript", text)
}

fn file(kind: &'static str, text: &'static str) -> MethodRouter {
    let headers = [
        (CONTENT_TYPE, kind),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-cache"),
    ];
    get(async move || (headers, text))
}
