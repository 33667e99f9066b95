//! Messages between the nodes of a server, by which a waiter asks for a lazy checkpoint.
//!
//! They are hints: one that is lost, or false, costs only time. They share the channel of each
//! server's other hints, where the first release ignores them.

use std::fmt;

use tokio::sync::broadcast;

use crate::domain::Position;

const BUFFERED: usize = 1024;

/// Asks a processor's shards to store their checkpoints until they have reached a position.
#[derive(Clone, Copy)]
pub(crate) struct CheckpointRequest {
    /// A hash of the name of the processor's roster.
    pub processor: u64,
    pub position: Position,
}

impl fmt::Display for CheckpointRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "checkpoint {} {}", self.processor, self.position.get())
    }
}

#[derive(Clone)]
pub(crate) struct CheckpointRequests {
    pub(super) outgoing: broadcast::Sender<CheckpointRequest>,
    incoming: broadcast::Sender<CheckpointRequest>,
}

impl CheckpointRequests {
    /// Sends a request to every node, including those that share this very store.
    pub fn send(&self, request: CheckpointRequest) {
        let _ = (self.outgoing.send(request), self.incoming.send(request));
    }

    pub fn subscribe(&self) -> broadcast::Receiver<CheckpointRequest> {
        self.incoming.subscribe()
    }
}

#[cfg_attr(not(any(feature = "postgres", feature = "nats")), expect(dead_code))]
impl CheckpointRequests {
    pub(super) fn new() -> Self {
        let [outgoing, incoming] = [(); 2].map(|()| broadcast::Sender::new(BUFFERED));
        Self { outgoing, incoming }
    }

    /// Passes on another node's message, if it is a request.
    pub(super) fn receive(&self, message: &str) {
        let numbers = message.strip_prefix("checkpoint ").and_then(|rest| rest.split_once(' '));
        if let Some((Ok(processor), Ok(position))) = numbers.map(|it| (it.0.parse(), it.1.parse()))
        {
            let position = Position::new(position);
            let _ = self.incoming.send(CheckpointRequest { processor, position });
        }
    }
}
