//! Receipts and reads as responses: JSON, with the position and the version in headers too.

use axum::http::HeaderName;
use axum::http::header::{CONTENT_TYPE, ETAG};
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use super::Problem;
use crate::domain::Aggregate;
use crate::entity::{Receipt, TransactionReceipt};
use crate::journal::Versioned;
use crate::personal::Opened;
use crate::view::Seen;

/// `{"reply", "version", "position", "repeated"}`. The events stay on the server.
impl<A: Aggregate, Reply: Serialize> IntoResponse for Receipt<A, Reply> {
    fn into_response(self) -> Response {
        (self.position, etag(self.version), json(self)).into_response()
    }
}

/// `{"reply", "position", "repeated"}`.
impl<Reply: Serialize> IntoResponse for TransactionReceipt<Reply> {
    fn into_response(self) -> Response {
        (self.position, json(self)).into_response()
    }
}

/// `{"value", "version", "position"}`.
impl<T: Serialize> IntoResponse for Versioned<T> {
    fn into_response(self) -> Response {
        (self.position, etag(self.version), json(self)).into_response()
    }
}

/// `{"value", "position", "provisional", "incomplete", "outdated"}`.
impl<T: Serialize> IntoResponse for Seen<T> {
    fn into_response(self) -> Response {
        (self.position, json(self)).into_response()
    }
}

/// The response of what was opened, with its personal values in their places.
impl<T: IntoResponse> IntoResponse for Opened<T> {
    fn into_response(self) -> Response {
        self.show(T::into_response)
    }
}

fn etag(version: u64) -> [(HeaderName, String); 1] {
    [(ETAG, format!("\"{version}\""))]
}

/// As axum's `Json`, but a failure is a [`Problem`].
fn json(body: impl Serialize) -> Response {
    to_json(&body).map(|text| ([(CONTENT_TYPE, "application/json")], text)).into_response()
}

pub(super) fn to_json(value: &impl Serialize) -> Result<String, Problem> {
    serde_json::to_string(value)
        .map_err(|cause| Problem::internal("the answer has no form in JSON", cause))
}
