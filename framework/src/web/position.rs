//! The position that a client carries from one response to its next request.

use std::convert::Infallible;

use axum::extract::{FromRef, FromRequestParts, Query};
use axum::http::HeaderName;
use axum::http::request::Parts;
use axum::response::{IntoResponseParts, ResponseParts};
use tokio::time::timeout;

use super::Problem;
use super::header::{malformed, single};
use crate::app::App;
use crate::base::Obstacle;
use crate::domain::Position;

/// The header `Evenfold-Position`, which responses carry and [`After`] reads.
pub const POSITION: HeaderName = HeaderName::from_static("evenfold-position");

const NAME: &str = "Evenfold-Position";

/// An extractor of the position that a client has seen, or [`Position::START`] if it names none.
/// A read [`after`](crate::Read::after) it includes that client's writes, on any node.
///
/// It comes from the header [`POSITION`], or from a query parameter of the same name, since a
/// browser cannot give headers to an `EventSource` or a `WebSocket`. One that is malformed, or
/// beyond the journal's end, is answered with 400.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct After(pub Position);

impl<S: Sync> FromRequestParts<S> for After
where
    App: FromRef<S>,
{
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, state: &S) -> Result<Self, Problem> {
        let Query(query) = Query::<Vec<(String, String)>>::try_from_uri(&request.uri)?;
        let in_query = query.iter().filter(|(name, _)| name.eq_ignore_ascii_case(NAME));
        let mut position = Position::START;
        for text in in_query.map(|(_, text)| text.as_str()).chain(single(request, NAME)?) {
            let named = text.parse().map_err(|_| malformed(NAME, "no response gave it"))?;
            position = position.max(named);
        }
        let has_reached = has_reached(&App::from_ref(state), position).await;
        match has_reached.map_err(|problem| problem.answering(request))? {
            true => Ok(Self(position)),
            false => Err(malformed(NAME, "it lies beyond the end of this store's journal")),
        }
    }
}

/// Without this check, a position from another store would hold a read until its deadline.
async fn has_reached(app: &App, position: Position) -> Result<bool, Problem> {
    let node = app.node();
    if position <= node.tail.extent().last {
        return Ok(true);
    }
    let end = timeout(node.settings.timeout, node.tasks.unless_stopped(app.end())).await;
    Ok(position <= end.map_err(|_| Obstacle::TimedOut)???)
}

/// Sets the header [`POSITION`], for a response with a body of the application's own.
impl IntoResponseParts for Position {
    type Error = Infallible;

    fn into_response_parts(self, mut response: ResponseParts) -> Result<ResponseParts, Infallible> {
        let digits = self.to_string().try_into().expect("digits are a header's value");
        response.headers_mut().insert(POSITION, digits);
        Ok(response)
    }
}
