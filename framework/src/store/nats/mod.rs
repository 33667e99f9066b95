//! The store on NATS JetStream: streams that every node shares, and rows of its own.
//!
//! Only a stream's leader is asked what is there, and only while a majority follows it. Followers
//! may be behind, so they serve only the journal's messages, which never change unless they are
//! purged, up to an end that the leader has named.

mod address;
mod api;
mod append;
mod batch;
mod continuity;
mod hints;
mod journal;
mod layout;
mod leadership;
mod ledger;
mod link;
mod load;
mod marks;
mod part;
mod purge;
mod record;
mod retry;
mod setup;
mod snapshots;
mod stream;
mod subject;
mod sweep;
mod vault;
mod write;

use std::sync::Arc;

use self::address::NatsUrl;
use self::hints::Hints;
use self::journal::NatsJournal;
use self::link::NatsLink;
use self::marks::NatsMarks;
use self::snapshots::NatsSnapshots;
use self::vault::NatsVault;
use super::embedded::local_rows;
use super::{CheckpointRequests, Journal, Sharing, Store, StoreError};

/// Opens the store at a `nats://` or `tls://` URL.
pub(super) async fn open(url: &str, create: bool) -> Result<Store, StoreError> {
    let address = NatsUrl::parse(url)?;
    let link = Arc::new(NatsLink::connect(&address).await?);
    let streams = setup::open(&link, &address, create).await?;
    let requests = CheckpointRequests::new();
    let hints = Hints::start(&link, &address.namespace, &requests).await?;
    let journal = NatsJournal::new(streams.journal, streams.identity, hints);
    let store = Store {
        rows: local_rows(address.views.clone(), streams.identity, journal.end().await?).await?,
        journal: Arc::new(journal),
        marks: Arc::new(NatsMarks::new(streams.marks)),
        snapshots: Arc::new(NatsSnapshots(streams.snapshots)),
        vault: Arc::new(NatsVault::new(&link, address)),
        sharing: Sharing::Journal,
        checkpoint_requests: Some(requests),
        failure: None,
    };
    Ok(store.spawning_calls())
}
