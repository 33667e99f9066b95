//! The subject on which nodes wake each other: with the last sequence of each group that they
//! stored, and with requests for checkpoints. A hint that is lost only costs time.

use std::sync::{Arc, Weak};
use std::time::Duration;

use async_nats::Subscriber;
use futures::{StreamExt, future};
use tokio::sync::broadcast::{self, error::RecvError};
use tokio::sync::watch;

use super::link::NatsLink;
use crate::store::{CheckpointRequest, CheckpointRequests, StoreError};

/// How long a lost hint can keep a reader waiting.
pub(super) const POLL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Hints {
    /// Weak, because the link is closed by being dropped.
    link: Weak<NatsLink>,
    subject: String,
    /// The highest sequence heard of. It wakes readers, and nothing else rests on it.
    pub heard: watch::Sender<u64>,
}

impl Hints {
    pub async fn start(
        link: &Arc<NatsLink>,
        namespace: &str,
        requests: &CheckpointRequests,
    ) -> Result<Self, StoreError> {
        let subject = format!("{namespace}.stored");
        let subscribed = link.client()?.subscribe(subject.clone()).await;
        let subscriber = subscribed.map_err(|error| link.unavailable(error))?;
        let hints = Self { link: Arc::downgrade(link), subject, heard: watch::Sender::new(0) };
        let listen = hints.clone().listen(subscriber, requests.clone());
        let send = hints.clone().send_requests(requests.outgoing.subscribe());
        tokio::spawn(link.closing().run_until_cancelled_owned(future::join(listen, send)));
        Ok(hints)
    }

    /// This node has stored the messages through `sequence`.
    pub async fn announce(&self, sequence: u64) {
        self.raise(sequence);
        self.publish(sequence.to_string()).await;
    }

    async fn publish(&self, message: String) {
        if let Some(link) = self.link.upgrade()
            && let Ok(client) = link.client()
        {
            let _ = link.within(POLL, client.publish(self.subject.clone(), message.into())).await;
        }
    }

    async fn listen(self, mut subscriber: Subscriber, requests: CheckpointRequests) {
        while let Some(hint) = subscriber.next().await {
            let message = str::from_utf8(&hint.payload).unwrap_or_default();
            match message.parse() {
                Ok(sequence) => self.raise(sequence),
                Err(_) => requests.receive(message),
            }
        }
    }

    async fn send_requests(self, mut outgoing: broadcast::Receiver<CheckpointRequest>) {
        loop {
            match outgoing.recv().await {
                Ok(request) => self.publish(request.to_string()).await,
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return,
            }
        }
    }

    fn raise(&self, to: u64) {
        self.heard.send_if_modified(|heard| std::mem::replace(heard, to.max(*heard)) < to);
    }
}
