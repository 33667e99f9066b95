//! Refusing requests that another site's page made a browser send.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::header::{HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, Uri};

use super::Problem;
use crate::domain::Invalid;

/// An extractor that answers 403 to a browser that is acting for a page of another origin.
///
/// It goes by `Sec-Fetch-Site`, or without that by whether `Origin` names the request's `Host`.
/// A client that sends neither is no browser, and passes: this is not authentication. So do pages
/// of the [`AllowedOrigins`].
#[derive(Debug, Clone, Copy)]
pub struct SameOrigin;

impl<S: Sync> FromRequestParts<S> for SameOrigin {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Problem> {
        let is_ours = match (request.headers.get("sec-fetch-site"), request.headers.get(ORIGIN)) {
            // `none` is the user's own doing, such as a typed address.
            (Some(site), _) => site == "same-origin" || site == "none",
            (None, Some(origin)) => names_host(origin, request).unwrap_or(false),
            (None, None) => true,
        };
        (is_ours || is_allowed(request)).then_some(Self).ok_or_else(|| {
            let message = "the request comes from a page of another origin, \
                or through a proxy that changes its Host, and that origin is not an allowed one";
            Problem::new(StatusCode::FORBIDDEN, "cross_origin", message)
        })
    }
}

/// The origins whose pages [`SameOrigin`] lets in besides the request's own. They may open
/// WebSockets, and use a console's actions, on the routes that have this as an extension.
///
/// It sends no CORS headers, which `fetch` and `EventSource` need from another origin.
///
/// ```
/// # fn allow(routes: axum::Router) -> Result<axum::Router, evenfold::Invalid> {
/// use evenfold::web::AllowedOrigins;
///
/// let origins = AllowedOrigins::new(["https://app.example.com", "http://localhost:5173"])?;
/// Ok(routes.layer(axum::Extension(origins)))
/// # }
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AllowedOrigins(Arc<[String]>);

impl AllowedOrigins {
    /// Each is a scheme, a host and perhaps a port. Anything else, such as a path, a wildcard or
    /// `null`, is an error.
    pub fn new(origins: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Invalid> {
        let origins = origins.into_iter().map(|origin| {
            let origin = origin.as_ref();
            as_browsers_send(origin).ok_or_else(|| {
                let form = "a page's scheme, host and port, such as https://app.example.com";
                Invalid::malformed("an allowed origin", format_args!("{origin:?} is not {form}"))
            })
        });
        origins.collect::<Result<_, _>>().map(Self)
    }
}

/// An origin in lower case, and without its scheme's default port or a final slash.
fn as_browsers_send(origin: &str) -> Option<String> {
    let origin = origin.strip_suffix('/').unwrap_or(origin).to_ascii_lowercase();
    let uri: Uri = origin.parse().ok()?;
    let (scheme, host) = (uri.scheme_str()?, uri.host()?);
    // These would never match: no page has such an origin.
    if matches!(scheme, "ws" | "wss") || host.is_empty() || host.contains('*') {
        return None;
    }
    let bare = format!("{scheme}://{host}");
    let whole = uri.port_u16().map_or_else(|| bare.clone(), |port| format!("{bare}:{port}"));
    let is_default = matches!((scheme, uri.port_u16()), ("http", Some(80)) | ("https", Some(443)));
    (whole == origin).then_some(if is_default { bare } else { whole })
}

fn is_allowed(request: &Parts) -> bool {
    let listed = request.extensions.get::<AllowedOrigins>().zip(request.headers.get(ORIGIN));
    listed.is_some_and(|(allowed, origin)| allowed.0.iter().any(|allowed| allowed == origin))
}

/// The scheme is not compared, because a proxy may have taken the TLS off.
fn names_host(origin: &HeaderValue, request: &Parts) -> Option<bool> {
    let (_, authority) = origin.to_str().ok()?.split_once("://")?;
    let host = match request.headers.get(HOST) {
        Some(host) => host.to_str().ok()?,
        None => request.uri.authority()?.as_str(),
    };
    Some(authority.eq_ignore_ascii_case(host))
}
