//! From a decision to a commit, and to the next state. The test kit runs this too.

use std::collections::BTreeSet;

use compact_str::CompactString;
use smallvec::SmallVec;

use crate::domain::{
    Aggregate, Codec, CommitId, Encoded, Event, EventKind, Evolve, Invalid, Metadata, TimerEffect,
    Timestamp, ValueCodec, encode_event, guarded, limits,
};
use crate::store::{Commit, EventRecord, Keyed, TimerChange, TimerRecord};

type ReadBackEvents<A> = SmallVec<[<A as Aggregate>::Event; 1]>;

/// What a command is about to store.
#[derive(Clone, Default)]
pub(crate) struct Draft {
    records: SmallVec<[EventRecord; 1]>,
    /// The bytes of their payloads.
    size: usize,
    pub timers: Vec<TimerChange>,
    pub keyed: Option<Box<Keyed>>,
    pub metadata: Option<Box<Metadata>>,
    /// Whether it stands for a tombstone, which holds nothing else.
    pub is_tombstone: bool,
}

impl Draft {
    /// Encodes an effect's events and timers, and gives the events as they will be read back.
    pub fn encode<A: Aggregate>(
        &mut self,
        events: &[A::Event],
        timers: &[TimerEffect<A>],
    ) -> Result<ReadBackEvents<A>, Invalid> {
        limits::check("the count of events", events.len(), limits::EVENTS_PER_COMMIT)?;
        let mut read_back = SmallVec::new();
        for event in events {
            read_back.push(self.encode_event(event)?);
        }
        for TimerEffect { key, set } in timers {
            limits::check_text("a timer's key", key, limits::ID)?;
            let mut change = TimerChange { key: key.clone(), set: None };
            if let Some((due, timer)) = set {
                let timers = const { ValueCodec::new(A::CODEC, A::TIMER_REVISION) };
                let Encoded { codec, bytes } = guarded("encoding", || timers.encode(timer))??;
                change.set = Some(TimerRecord { due: *due, codec, command: bytes });
            }
            self.timers.push(change);
        }
        Ok(read_back)
    }

    /// Encodes one event, and gives it as it will be read back.
    pub fn encode_event<E: Event>(&mut self, event: &E) -> Result<E, Invalid> {
        let (payload, copy) = guarded("encoding", || encode_event(event))??;
        self.add_event(event.kind(), E::CODEC, payload)?;
        Ok(copy)
    }

    fn add_event(
        &mut self,
        kind: &EventKind,
        codec: Codec,
        payload: Vec<u8>,
    ) -> Result<(), Invalid> {
        limits::check("an event", payload.len(), limits::EVENT)?;
        self.size += payload.len();
        limits::check("a commit", self.size, limits::COMMIT)?;
        self.records.push(EventRecord {
            name: CompactString::const_new(kind.name),
            revision: kind.revision,
            codec,
            flags: 0,
            tags: kind.tags.iter().map(|tag| CompactString::const_new(tag)).collect(),
            payload,
        });
        Ok(())
    }

    /// Makes it its entity's last commit, which cancels these timers and any that it has changed.
    pub fn close(&mut self, mut timers: BTreeSet<String>) -> Result<(), Invalid> {
        limits::check("the count of events", self.records.len() + 1, limits::EVENTS_PER_COMMIT)?;
        self.records.push(EventRecord::marker(EventRecord::CLOSED));
        timers.extend(self.timers.drain(..).map(|change| change.key));
        self.timers.extend(timers.into_iter().map(|key| TimerChange { key, set: None }));
        Ok(())
    }

    /// Whether there is nothing to store.
    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
            && self.timers.is_empty()
            && self.keyed.is_none()
            && !self.is_tombstone
    }

    /// Evolves `state` by the event that `encode` gave at `index`, and tags it. After an error,
    /// `state` must be discarded.
    pub fn evolve<A: Evolve>(
        &mut self,
        state: &mut A,
        index: usize,
        event: &A::Event,
    ) -> Result<(), Invalid> {
        guarded("evolve", || state.evolve(event))?;
        self.add_tags(index, guarded("tags", || state.tags(event))?)
    }

    fn add_tags(&mut self, index: usize, tags: Vec<String>) -> Result<(), Invalid> {
        let known = &mut self.records[index].tags;
        for tag in tags {
            limits::check_text("a tag", &tag, limits::TAG)?;
            if !known.iter().any(|known| *known == tag) {
                known.push(tag.into());
            }
            limits::check("the count of tags", known.len(), limits::TAGS_PER_EVENT)?;
        }
        Ok(())
    }

    pub fn commit(
        self,
        id: CommitId,
        time: Timestamp,
        tags_revision: u16,
    ) -> Result<Commit, Invalid> {
        if self.is_tombstone {
            return Ok(Commit::tombstone(id, time));
        }
        let Self { records: events, timers, keyed, metadata, .. } = self;
        let commit = Commit { id, time, tags_revision, events, timers, keyed, metadata };
        limits::check("a commit", commit.size(), limits::COMMIT)?;
        Ok(commit)
    }
}
