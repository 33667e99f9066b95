//! Snapshots: a stream that keeps the last message of each part of each entity's snapshot.
//!
//! Every part names the save that wrote it, so parts of two saves are never joined.

use async_nats::HeaderMap;
use async_trait::async_trait;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::purge::in_turn;
use super::retry::Retry;
use super::stream::Stream;
use super::subject;
use super::write::{OutgoingMessage, Written};
use crate::domain::{EntityKey, limits};
use crate::store::framing::{decode_record, encode_record};
use crate::store::{Snapshots, StoreError, StoreErrorKind};

const PART: usize = limits::COMMIT;

pub(super) struct NatsSnapshots(pub Stream);

/// What comes before the bytes of each part.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Save {
    id: u64,
    parts: usize,
}

impl NatsSnapshots {
    fn subject(&self, entity: &EntityKey, part: usize) -> String {
        self.0.subject(format_args!("{}.{part}", subject::of_entity(entity)))
    }

    /// Removes the parts from `first` on, which a longer snapshot left. It goes from the last, so
    /// that the next save finds whatever an interrupted one did not remove.
    async fn trim(&self, entity: &EntityKey, first: usize) -> Result<(), StoreError> {
        let mut end = first;
        while self.0.last(&self.subject(entity, end)).await?.is_some() {
            end += 1;
        }
        for part in (first..end).rev() {
            let which = json!({ "filter": self.subject(entity, part) });
            let purged = self.0.call::<IgnoredAny>("PURGE", &which).await?;
            purged.map_err(|api_error| self.0.denied(&api_error))?;
        }
        Ok(())
    }
}

#[async_trait]
impl Snapshots for NatsSnapshots {
    async fn load(&self, entity: &EntityKey) -> Result<Option<Vec<u8>>, StoreError> {
        let (mut snapshot, mut first, mut part) = (Vec::new(), None, 0);
        while let Some(message) = self.0.last(&self.subject(entity, part)).await? {
            let Ok((save, bytes)) = decode_record::<Save>(&message.data) else { break };
            if save != *first.get_or_insert(save) {
                break;
            }
            snapshot.extend_from_slice(bytes);
            part += 1;
            if part == save.parts {
                return Ok(Some(snapshot));
            }
        }
        Ok(None)
    }

    async fn save(&self, entity: &EntityKey, snapshot: Vec<u8>) -> Result<(), StoreError> {
        let save = Save { id: fastrand::u64(..), parts: snapshot.len().div_ceil(PART).max(1) };
        let (header, mut chunks) = (encode_record(&save), snapshot.chunks(PART));
        for part in 0..save.parts {
            let data = [&header, chunks.next().unwrap_or_default()].concat().into();
            let subject = self.subject(entity, part);
            let message = OutgoingMessage { subject, headers: HeaderMap::new(), data };
            match self.0.write(&[message], Retry::new()).await {
                Written::At(_) => {}
                Written::Conflict { .. } => {
                    return Err(self.0.error(StoreErrorKind::Unavailable, "reported a conflict"));
                }
                Written::Refused(error) | Written::Unknown(error) => return Err(error),
            }
        }
        self.trim(entity, save.parts).await
    }

    async fn remove(&self, entities: &[EntityKey]) -> Result<(), StoreError> {
        in_turn(entities.iter().map(|entity| self.trim(entity, 0)).collect()).await.map(drop)
    }
}
