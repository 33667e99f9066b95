//! The command keys that an entity remembers, and where to look for one that it has forgotten.

use std::collections::{BTreeMap, VecDeque};

use compact_str::CompactString;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::domain::{Position, Timestamp};
use crate::store::Keyed;

/// The commit that made a handler send a command.
#[derive(Clone)]
pub(crate) struct Cause {
    /// The handler's first name, under which its keys are stored.
    pub handler: CompactString,
    pub present_name: CompactString,
    pub position: Position,
    pub time: Timestamp,
}

/// The key of a command that is to take effect once.
#[derive(Clone)]
pub(super) struct CommandKey {
    pub text: String,
    pub cause: Option<Cause>,
}

/// Handlers' keys and callers' keys never match, whatever their text.
fn hash(key: &str, is_handlers: bool) -> u64 {
    xxh3_64_with_seed(key.as_bytes(), is_handlers.into())
}

/// The hash of a key that a caller, and not a handler, has given.
pub(super) fn callers_hash(key: &str) -> u64 {
    hash(key, false)
}

impl CommandKey {
    pub fn hash(&self) -> u64 {
        hash(&self.text, self.cause.is_some())
    }

    pub fn origin(&self) -> Option<(CompactString, Timestamp)> {
        self.cause.as_ref().map(|cause| (cause.handler.clone(), cause.time))
    }

    pub fn matches(&self, keyed: &Keyed) -> bool {
        keyed.key == self.text && keyed.origin.is_some() == self.cause.is_some()
    }
}

/// Where in an entity's history a key's commit may be.
#[derive(Clone, Copy)]
pub(super) enum Lookup {
    At(Position),
    After(Position),
}

#[derive(Clone, Serialize, Deserialize)]
struct Remembered {
    hash: u64,
    position: Position,
    /// For a handler's key: the hash of the handler's name, and the time of the cause.
    origin: Option<Box<(u64, Timestamp)>>,
}

/// An entity's latest keys. Outcomes stay in the journal, and are fetched when a key is repeated.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct KeyWindow {
    remembered: VecDeque<Remembered>,
    /// For each handler, the latest cause among its forgotten keys. A command with a later cause
    /// cannot be one of those, so a handler with a long backlog still searches nothing.
    forgotten: BTreeMap<u64, Timestamp>,
    last_forgotten: Position,
    /// Empty while the window is so short that searching it is as quick.
    #[serde(skip)]
    by_hash: HashMap<u64, Position>,
}

/// A window of more keys than this is indexed.
const SHORT_WINDOW: usize = 128;

impl KeyWindow {
    /// Makes a window that was read from a snapshot usable.
    pub fn index(&mut self) {
        if self.remembered.len() > SHORT_WINDOW {
            self.by_hash = self.remembered.iter().map(|key| (key.hash, key.position)).collect();
        }
    }

    /// About how many bytes it takes on the heap.
    pub fn size(&self) -> usize {
        self.remembered.capacity() * size_of::<Remembered>() + self.by_hash.capacity() * 20
    }

    /// The position of the latest commit with a key of this hash.
    fn find(&self, hash: u64) -> Option<Position> {
        match self.by_hash.is_empty() {
            true => self.remembered.iter().rfind(|key| key.hash == hash).map(|key| key.position),
            false => self.by_hash.get(&hash).copied(),
        }
    }

    pub fn remember(&mut self, keyed: &Keyed, position: Position, window: usize) {
        let origin = keyed.origin.as_ref().map(|(handler, time)| (hash(handler, true), *time));
        let hash = hash(&keyed.key, origin.is_some());
        self.remembered.push_back(Remembered { hash, position, origin: origin.map(Box::new) });
        match self.by_hash.is_empty() {
            true => self.index(),
            false => drop(self.by_hash.insert(hash, position)),
        }
        if self.remembered.len() > window
            && let Some(oldest) = self.remembered.pop_front()
        {
            if self.by_hash.get(&oldest.hash) == Some(&oldest.position) {
                self.by_hash.remove(&oldest.hash);
            }
            if let Some((handler, time)) = oldest.origin.map(|origin| *origin) {
                let latest = self.forgotten.entry(handler).or_insert(time);
                (*latest, self.last_forgotten) = (time.max(*latest), oldest.position);
            }
        }
    }

    pub fn remembers(&self, hash: u64) -> bool {
        self.find(hash).is_some()
    }

    /// Where to look for an earlier use of `key`, unless there was none.
    pub fn lookup(&self, key: &CommandKey) -> Option<Lookup> {
        if let Some(position) = self.find(key.hash()) {
            return Some(Lookup::At(position));
        }
        // The effect of a handler's command can only lie after its cause.
        let cause = key.cause.as_ref().filter(|cause| cause.position < self.last_forgotten)?;
        let latest = self.forgotten.get(&hash(&cause.handler, true))?;
        (cause.time <= *latest).then_some(Lookup::After(cause.position))
    }
}
