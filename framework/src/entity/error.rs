//! How a request can fail.

use crate::base::{Error, Obstacle, SendError};
use crate::domain::Invalid;
use crate::store::StoreError;

/// The ways to fail that every request has in common.
#[derive(Debug, Clone)]
pub(super) enum RequestError {
    NotApplied(Obstacle),
    InDoubt(Obstacle),
    Invalid(Invalid),
}

impl From<Invalid> for RequestError {
    fn from(invalid: Invalid) -> Self {
        Self::Invalid(invalid)
    }
}

impl From<Obstacle> for RequestError {
    fn from(obstacle: Obstacle) -> Self {
        Self::NotApplied(obstacle)
    }
}

impl From<StoreError> for RequestError {
    fn from(error: StoreError) -> Self {
        Self::NotApplied(error.into())
    }
}

impl<R> From<RequestError> for SendError<R> {
    fn from(error: RequestError) -> Self {
        match error {
            RequestError::NotApplied(obstacle) => Self::NotApplied(obstacle),
            RequestError::InDoubt(obstacle) => Self::InDoubt(obstacle),
            RequestError::Invalid(invalid) => Self::Invalid(invalid),
        }
    }
}

impl From<RequestError> for Error {
    fn from(error: RequestError) -> Self {
        match error {
            RequestError::NotApplied(obstacle) | RequestError::InDoubt(obstacle) => obstacle.into(),
            RequestError::Invalid(invalid) => invalid.into(),
        }
    }
}
