//! The page, served whole, so that it needs no path but its own.

use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};

const MARKUP: &str = include_str!("page/page.html");
const STYLE: &str = include_str!("page/style.css");
const SCRIPT: &str = concat!(
    include_str!("page/dom.js"),
    include_str!("page/format.js"),
    include_str!("page/chart.js"),
    include_str!("page/overview.js"),
    include_str!("page/lists.js"),
    include_str!("page/history.js"),
    include_str!("page/find.js"),
    include_str!("page/rows.js"),
    include_str!("page/erase.js"),
    include_str!("page/actions.js"),
    include_str!("page/main.js"),
);

/// The policy runs only the page's own script and style, and forbids turning text into markup.
pub(super) async fn serve() -> Response {
    let mut nonce = [0; 16];
    if let Err(error) = getrandom::fill(&mut nonce) {
        return (StatusCode::SERVICE_UNAVAILABLE, error.to_string()).into_response();
    }
    let nonce = hex::encode(nonce);
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; \
         connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; \
         frame-ancestors 'none'; require-trusted-types-for 'script'"
    );
    let assets = format!(
        r#"<style nonce="{nonce}">{STYLE}</style><script type="module" nonce="{nonce}">{SCRIPT}</script>"#
    );
    ([(header::CONTENT_SECURITY_POLICY, policy)], Html(MARKUP.replace("<!-- assets -->", &assets)))
        .into_response()
}
