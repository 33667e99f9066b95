//! A handler shard's logic, as a state machine without I/O.
//!
//! Each key has one thing in flight at a time, which keeps its order. No event is lost, because
//! each undelivered one is either in the [`Window`], and so above the checkpoint, or behind a dead
//! letter that is durable.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::mem::take;

use foldhash::HashMap;

use super::backlog::{Backlogs, NextInBacklog, ScannedPage};
use super::dead_letter::{DeadLetter, DeadLetterChange, DiscardChange, Resolution, Undeliverable};
use super::event::{HandlerEvent, HandlerKey, Offset};
use super::window::Window;
use crate::base::Failure;
use crate::domain::{OnFailure, Position, Slice, Slices};
use crate::processor::SinkError;
use crate::store::Checkpoints;

/// A shard halts rather than park more keys than this.
const MOST_PARKED: usize = 10_000;

/// What the machine wants done next.
pub(super) enum HandlerAction {
    /// Deliver this event, and call [`HandlerMachine::delivered`] or [`HandlerMachine::gave_up`].
    Deliver(HandlerKey, HandlerEvent),
    /// Read these events from the journal, deliver them in order, and answer in the same way.
    Replay(HandlerKey, Vec<Offset>),
    /// Read a page of the journal after this position, and call [`HandlerMachine::scanned`].
    Scan(Position),
    /// Store this change, and call [`HandlerMachine::letter_stored`].
    Store(DeadLetterChange),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum KeyPhase {
    /// The first event of its queue is in flight.
    Delivering,
    /// Its dead letter is being stored, replaced or removed.
    Storing,
    /// It has a dead letter. Its queue is empty, and its events go to its backlog.
    Parked,
    /// Its backlog is in flight, through this event.
    Replaying(Offset),
    /// Its replay has come to a gap in its backlog.
    AwaitingScan,
}

struct KeyState {
    phase: KeyPhase,
    /// Its events in the window. They come after its backlog.
    queue: VecDeque<HandlerEvent>,
}

pub(super) struct HandlerMachine {
    slices: Slices,
    on_failure: OnFailure,
    /// What is stored: the checkpoints, the dead letters, and each key's latest discarded event
    /// until the checkpoint passes it. A key's events up to that one must not come again.
    checkpoints: Checkpoints,
    letters: HashMap<HandlerKey, DeadLetter>,
    discarded: HashMap<HandlerKey, Offset>,
    /// How far the journal has been read.
    cursor: Position,
    /// The commit after the cursor, if its keys cannot be told.
    unreadable: Option<Box<Failure>>,
    /// Every key that has an undelivered event.
    keys: HashMap<HandlerKey, KeyState>,
    window: Window,
    backlogs: Backlogs,
    is_scanning: bool,
    /// The parked keys whose dead letters' events have another key in this release, with that key.
    rekeyed: HashMap<HandlerKey, HandlerKey>,
    /// The keys whose dead letters are resolved, but lie beyond the cursor after a restart.
    deferred: Vec<HandlerKey>,
    actions: Vec<HandlerAction>,
}

impl HandlerMachine {
    pub fn new(
        slices: Slices,
        on_failure: OnFailure,
        checkpoints: Checkpoints,
        discarded: Vec<(String, Offset)>,
        letters: Vec<DeadLetter>,
    ) -> Self {
        let discarded = discarded.into_iter().filter(|(key, _)| slices.contains(Slice::of(key)));
        let mut machine = Self {
            slices,
            on_failure,
            cursor: checkpoints.lowest(slices),
            checkpoints,
            letters: HashMap::default(),
            discarded: discarded.map(|(key, offset)| (key.into(), offset)).collect(),
            unreadable: None,
            keys: HashMap::default(),
            window: Window::default(),
            backlogs: Backlogs::default(),
            is_scanning: false,
            rekeyed: HashMap::default(),
            deferred: Vec::new(),
            actions: Vec::new(),
        };
        for letter in letters.into_iter().filter(|it| slices.contains(Slice::of(&it.key))) {
            let key = HandlerKey::from(&letter.key);
            let checkpoint = machine.checkpoints.of(Slice::of(&letter.key));
            machine.backlogs.insert(key.clone(), letter.offset(), checkpoint);
            let parked = KeyState { phase: KeyPhase::Parked, queue: VecDeque::new() };
            machine.keys.insert(key.clone(), parked);
            machine.letters.insert(key.clone(), letter);
            machine.resolve(key);
        }
        machine
    }

    pub fn owns(&self, key: &String) -> bool {
        self.slices.contains(Slice::of(key))
    }

    pub fn has_room(&self) -> bool {
        self.unreadable.is_none() && self.window.has_room()
    }

    pub fn has_dead_letters(&self) -> bool {
        !self.letters.is_empty()
    }

    /// Takes the journal's next event.
    pub fn enqueue(&mut self, key: String, event: HandlerEvent) {
        let (slice, key, offset) = (Slice::of(&key), HandlerKey::from(key), event.offset());
        if !self.slices.contains(slice)
            || offset.position <= self.checkpoints.of(slice)
            || self.discarded.get(&key).is_some_and(|last| offset <= *last)
        {
            return;
        }
        let state = match self.keys.entry(key) {
            Entry::Occupied(state) if state.get().phase == KeyPhase::Parked => {
                return self.backlogs.record(state.key(), offset);
            }
            Entry::Occupied(state) => state.into_mut(),
            Entry::Vacant(state) => {
                self.actions.push(HandlerAction::Deliver(state.key().clone(), event.clone()));
                state.insert(KeyState { phase: KeyPhase::Delivering, queue: VecDeque::new() })
            }
        };
        self.window.add(&event);
        state.queue.push_back(event);
    }

    /// Every event through `cursor` has been enqueued. The next commit may be `unreadable`.
    pub fn read_through(&mut self, cursor: Position, unreadable: Option<Box<Failure>>) {
        (self.cursor, self.unreadable) = (self.cursor.max(cursor), unreadable);
        take(&mut self.deferred).into_iter().for_each(|key| self.resolve(key));
    }

    /// The actions that have come up since the last call.
    pub fn actions(&mut self) -> Vec<HandlerAction> {
        let is_replaying = |state: &KeyState| matches!(state.phase, KeyPhase::Replaying(_));
        if !self.is_scanning
            && self.backlogs.is_scan_awaited()
            && !(self.backlogs.is_overfull() && self.keys.values().any(is_replaying))
            && let Some(after) = self.backlogs.scan_after()
        {
            self.is_scanning = true;
            self.actions.push(HandlerAction::Scan(after));
        }
        take(&mut self.actions)
    }

    /// The unreadable commit, once all before it is delivered. The shard halts there, so that its
    /// checkpoint says where it is.
    pub fn dead_end(&mut self) -> Option<Box<Failure>> {
        self.unreadable.take_if(|_| self.keys.values().all(|state| state.phase == KeyPhase::Parked))
    }

    pub fn delivered(&mut self, key: HandlerKey) {
        let Some(state) = self.keys.get_mut(&key) else { return };
        if let KeyPhase::Replaying(last) = state.phase {
            self.backlogs.advance(&key, last.next());
            self.replay_next(key);
        } else {
            state.queue.pop_front().inspect(|event| self.window.remove(event));
            self.deliver_next(key);
        }
    }

    /// Parks the key, or else halts. Then the event stays in the window, above the checkpoint.
    pub fn gave_up(&mut self, key: HandlerKey, event: Box<Undeliverable>) -> Result<(), SinkError> {
        if self.backlogs.contains(&key) {
            self.backlogs.advance(&key, event.offset());
        } else if self.on_failure == OnFailure::Park && self.backlogs.len() < MOST_PARKED {
            self.backlogs.insert(key.clone(), event.offset(), Position::START);
        } else {
            return Err(event.failure.into());
        }
        self.store_letter(key, Some(event));
        Ok(())
    }

    pub fn scanned(&mut self, page: ScannedPage) {
        self.is_scanning = false;
        for (parked, letter) in &self.letters {
            let first = page.events.partition_point(|(_, offset)| *offset < letter.offset());
            let rest = page.events[first..].iter();
            let mut keys = rest.take_while(|it| it.1 == letter.offset()).map(|it| &it.0);
            if let Some(key) = keys.clone().next().filter(|_| keys.all(|key| key != parked)) {
                self.rekeyed.insert(parked.clone(), key.clone());
            }
        }
        self.backlogs.scanned(page).into_iter().for_each(|key| self.replay_next(key));
    }

    pub fn letter_stored(&mut self, change: DeadLetterChange, letter: Option<DeadLetter>) {
        let key = HandlerKey::from(change.key);
        self.discarded.extend(change.discard.map(|discard| (key.clone(), discard.new)));
        let Some(letter) = letter else {
            self.letters.remove(&key);
            self.backlogs.remove(&key);
            self.rekeyed.remove(&key);
            return self.deliver_next(key);
        };
        let Some(state) = self.keys.get_mut(&key) else { return };
        state.phase = KeyPhase::Parked;
        self.backlogs.shrink(&key);
        for event in take(&mut state.queue) {
            self.window.remove(&event);
            self.backlogs.record(&key, event.offset());
        }
        self.letters.insert(key, letter);
    }

    /// Takes what the store has for a key. Only a parked key's resolution may have changed: after
    /// any other change, the shard starts again from the store.
    pub fn letter_read(
        &mut self,
        key: HandlerKey,
        stored: Option<DeadLetter>,
    ) -> Result<(), SinkError> {
        let is_parked = self.keys.get(&key).is_some_and(|state| state.phase == KeyPhase::Parked);
        match (self.letters.get_mut(&key), stored) {
            (known, stored) if known.as_deref() == stored.as_ref() => {}
            (Some(known), Some(stored)) if is_parked && known.offset() == stored.offset() => {
                *known = stored;
                self.resolve(key);
            }
            _ => return Err(SinkError::Stale),
        }
        Ok(())
    }

    /// Takes all of the handler's dead letters.
    pub fn letters_read(&mut self, mut stored: Vec<DeadLetter>) -> Result<(), SinkError> {
        stored.retain(|letter| self.owns(&letter.key));
        if stored.len() != self.letters.len() {
            return Err(SinkError::Stale);
        }
        stored.into_iter().try_for_each(|it| self.letter_read(HandlerKey::from(&it.key), Some(it)))
    }

    pub fn checkpoints(&self) -> &Checkpoints {
        &self.checkpoints
    }

    /// Where the checkpoint can move, if it can.
    pub fn next_checkpoint(&self) -> Option<Position> {
        let done = self.window.first().map_or(self.cursor, Position::before);
        (done > self.checkpoints.lowest(self.slices)).then_some(done)
    }

    /// Gives the discarded events that the checkpoint has passed, whose marks can go.
    pub fn checkpoint_stored(&mut self, to: Position) -> Vec<(HandlerKey, Offset)> {
        self.checkpoints = self.checkpoints.raised(self.slices, to);
        self.discarded.extract_if(|_, offset| offset.position <= to).collect()
    }

    fn deliver_next(&mut self, key: HandlerKey) {
        let Entry::Occupied(mut state) = self.keys.entry(key) else { return };
        match state.get().queue.front().cloned() {
            Some(event) => {
                state.get_mut().phase = KeyPhase::Delivering;
                self.actions.push(HandlerAction::Deliver(state.key().clone(), event));
            }
            None => drop(state.remove()),
        }
    }

    /// Starts a parked key's replay, if its dead letter is resolved.
    fn resolve(&mut self, key: HandlerKey) {
        let is_parked = self.keys.get(&key).is_some_and(|state| state.phase == KeyPhase::Parked);
        let Some(letter) = self.letters.get(&key).filter(|_| is_parked) else { return };
        let (Some(resolution), offset) = (letter.resolution, letter.offset()) else { return };
        if offset.position > self.cursor.max(self.checkpoints.of(Slice::of(&letter.key))) {
            return self.deferred.push(key);
        }
        if resolution == Resolution::Discard {
            self.backlogs.advance(&key, offset.next());
        }
        self.replay_next(key);
    }

    fn replay_next(&mut self, key: HandlerKey) {
        // Its backlog would seem empty, and the letter would go with nothing delivered.
        if let (Some(today), Some(letter)) = (self.rekeyed.get(&key), self.letters.get(&key))
            && letter.resolution == Some(Resolution::Retry)
        {
            let event = letter.rekeyed(today);
            return self.store_letter(key, Some(event));
        }
        match self.backlogs.next(&key) {
            NextInBacklog::Events(offsets) => {
                offsets.last().inspect(|last| self.set_phase(&key, KeyPhase::Replaying(**last)));
                self.actions.push(HandlerAction::Replay(key, offsets));
            }
            NextInBacklog::Scan => self.set_phase(&key, KeyPhase::AwaitingScan),
            NextInBacklog::Unreadable(commit) => self.store_letter(key, Some(commit)),
            NextInBacklog::CaughtUp => self.store_letter(key, None),
        }
    }

    fn store_letter(&mut self, key: HandlerKey, new: Option<Box<Undeliverable>>) {
        self.set_phase(&key, KeyPhase::Storing);
        let seen = self.letters.get(&key).cloned();
        let could_come_again = |letter: &&DeadLetter| {
            letter.resolution == Some(Resolution::Discard)
                && letter.failure.position > self.checkpoints.of(Slice::of(&letter.key))
        };
        let discard = seen.as_ref().filter(could_come_again).map(|letter| DiscardChange {
            seen: self.discarded.get(&key).copied(),
            new: letter.offset(),
        });
        self.actions.push(HandlerAction::Store(DeadLetterChange {
            key: key.into(),
            seen,
            new,
            discard,
        }));
    }

    fn set_phase(&mut self, key: &HandlerKey, phase: KeyPhase) {
        if let Some(state) = self.keys.get_mut(key) {
            state.phase = phase;
        }
    }
}
