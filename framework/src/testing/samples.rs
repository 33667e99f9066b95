//! One entity's history, as a baseline's file keeps it.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed as hash;

use super::results::EntityCommits;
use crate::domain::{Codec, Digest, EntityKey, Position};
use crate::store::{Commit, Stored};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Sample {
    aggregate: String,
    id: String,
    /// Their names, for whoever reads the file.
    events: String,
    /// The same each time that a scenario is run, even if a hash map in it takes another order.
    pub digest: String,
    /// As a store keeps them, in hexadecimal.
    commits: Vec<String>,
}

impl Sample {
    /// `None` if there are no commits.
    pub fn of(history: &[&Stored]) -> Option<Self> {
        let entity = &history.first()?.entity;
        let (mut digest, mut names, mut commits) = (0, Vec::new(), Vec::new());
        let mut add = |label: String, codec, value: &[u8]| {
            let content = Digest::of(codec, value).content.to_le_bytes();
            let value = if codec == Codec::Bincode { value } else { &content };
            digest = hash(value, hash(label.as_bytes(), digest));
        };
        for Stored { commit, .. } in history {
            let (aggregate, id, time) = (entity.aggregate(), entity.id(), commit.time.as_micros());
            add(format!("{aggregate}/{id}/{time}"), Codec::Bincode, &[]);
            for (name, value) in &commit.metadata().entries {
                add(name.clone(), Codec::Bincode, value.as_bytes());
            }
            for event in &commit.events {
                add(format!("{}/{}", event.name, event.revision), event.codec, &event.payload);
                names.push(event.name.as_str());
            }
            for change in &commit.timers {
                let set = change.set.as_ref().map(|timer| (timer.codec, &*timer.command));
                let (codec, command) = set.unwrap_or((Codec::Bincode, &[]));
                add(change.key.clone(), codec, command);
            }
            let mut bytes = Vec::new();
            commit.encode(&mut bytes);
            commits.push(hex::encode(bytes));
        }
        let (aggregate, id) = (entity.aggregate().to_owned(), entity.id().to_owned());
        let (events, digest) = (names.join(", "), format!("{digest:016x}"));
        Some(Self { aggregate, id, events, digest, commits })
    }
}

/// The samples' commits, as if they had been stored one after the other.
pub(super) fn histories(samples: &[Sample]) -> Result<Vec<EntityCommits>, String> {
    let (mut histories, mut position) = (Vec::new(), 0);
    for Sample { aggregate, id, commits, .. } in samples {
        let (entity, mut history, mut version) = (EntityKey::new(aggregate, id), Vec::new(), 0);
        for commit in commits {
            let damaged = |reason: String| format!("a sample of {entity} is damaged: {reason}");
            let bytes = hex::decode(commit).map_err(|error| damaged(error.to_string()))?;
            let commit =
                Commit::decode(&mut &*bytes).map_err(|error| damaged(error.to_string()))?;
            (position, version) = (position + 1, version + commit.event_count());
            history.push(Stored::new(entity.clone(), Position::new(position), version, commit));
        }
        histories.push(history);
    }
    Ok(histories)
}
