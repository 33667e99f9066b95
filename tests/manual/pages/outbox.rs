#![cfg(feature = "nats")]

use std::time::Duration;

use async_nats::jetstream::Context;
use async_nats::jetstream::message::PublishMessage;
use evenfold::{App, Delivery, Fact, Handle, Handler, HandlerError, Start, async_trait};

use crate::read_models::Account;

struct Publisher {
    jetstream: Context,
}

async fn opening(publisher: Publisher) -> crate::Outcome {
    // block 1
    Ok(())
}

// block 2
