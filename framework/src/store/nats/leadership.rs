//! Whether the leader that this node can reach is still the stream's only one.
//!
//! A leader that is cut off answers reads for up to 20 seconds, while the others elect a new one
//! after as little as 4. But it reports how long each follower has been silent, and a follower that
//! it has just heard from starts no election for those 4 seconds. That gives a lease on reading.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::api::Info;
use crate::store::StoreError;

/// The server's shortest election timeout, less a second for the follower's message to arrive.
const LEADER_LEASE: Duration = Duration::from_secs(3);
/// A leader that wakes from a freeze finds old messages of its followers, and takes them for new.
/// Within this time it has also found those of its successor.
const PROBATION: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Leadership {
    state: Mutex<LeadershipState>,
    /// Held while one caller asks on behalf of all. It keeps the last failure, with its time.
    renewal: tokio::sync::Mutex<Option<(Instant, StoreError)>>,
}

#[derive(Default)]
struct LeadershipState {
    /// The lease is good only on the connection over which it came.
    connection: u64,
    lease: Lease,
    /// Whether the leader has been silent, or without a majority, since the lease was renewed.
    is_suspect: bool,
}

#[derive(Default, Clone, Copy)]
enum Lease {
    #[default]
    None,
    /// A suspect leader has had a majority since this time.
    Probation(Instant),
    Until(Instant),
    /// There is no other replica that could be elected.
    Unreplicated,
}

impl Leadership {
    /// Whether the stream may have other replicas.
    pub fn is_replicated(&self) -> bool {
        !matches!(self.state.lock().lease, Lease::Unreplicated)
    }

    /// Whether a read that is sent over `connection` from now on shows all that is stored by now.
    pub fn holds(&self, connection: u64) -> bool {
        let state = self.state.lock();
        state.connection == connection
            && match state.lease {
                Lease::Until(end) => Instant::now() < end,
                Lease::Unreplicated => true,
                Lease::None | Lease::Probation(_) => false,
            }
    }

    /// Runs `renew` unless the lease holds. Callers that come meanwhile share its result.
    pub async fn confirm(
        &self,
        connection: u64,
        renew: impl Future<Output = Result<(), StoreError>>,
    ) -> Result<(), StoreError> {
        if self.holds(connection) {
            return Ok(());
        }
        let came = Instant::now();
        let mut failure = self.renewal.lock().await;
        match &*failure {
            _ if self.holds(connection) => Ok(()),
            Some((at, error)) if *at > came => Err(error.clone()),
            _ => renew.await.inspect_err(|error| *failure = Some((Instant::now(), error.clone()))),
        }
    }

    /// A request has had no answer.
    pub fn suspect(&self) {
        self.state.lock().is_suspect = true;
    }

    /// Takes in what a leader answered to a request that was sent at `asked`.
    pub fn observe(&self, info: &Info, connection: u64, asked: Instant) {
        let followers = info.cluster.iter().flat_map(|cluster| &cluster.followers);
        let mut silences = Vec::from_iter(followers.map(|follower| match follower.silence {
            0 => Duration::MAX,
            nanoseconds => Duration::from_nanos(nanoseconds),
        }));
        silences.sort();
        // With the leader itself, this many make a majority.
        let needed = silences.len().div_ceil(2);

        let (mut state, now) = (self.state.lock(), Instant::now());
        if connection < state.connection {
            return;
        }
        if std::mem::replace(&mut state.connection, connection) != connection {
            state.lease = Lease::None;
        }
        let Some(&silence) = silences[..needed].last() else {
            state.lease = Lease::Unreplicated;
            return;
        };
        let end = asked + LEADER_LEASE.saturating_sub(silence);
        let (lease, is_suspect) = match state.lease {
            Lease::Until(old) if now < old => (Lease::Until(old.max(end)), end <= now),
            _ if end <= now => (Lease::None, true),
            Lease::Probation(since) if asked < since + PROBATION => (state.lease, state.is_suspect),
            _ if state.is_suspect => (Lease::Probation(now), false),
            _ => (Lease::Until(end), false),
        };
        (state.lease, state.is_suspect) = (lease, is_suspect);
    }
}
