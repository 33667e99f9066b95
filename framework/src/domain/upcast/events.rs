//! Events to payloads, and payloads of any age back to today's events.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::Upcaster;
use super::pass::UpcastPass;
use super::upcaster::Upcasted;
use crate::domain::variant::{AsVariant, Fields};
use crate::domain::{Codec, Event, EventKind, Invalid, limits, round_trip};

/// An event's fields as they were stored.
#[derive(Clone)]
pub(crate) struct Payload<'a> {
    pub name: &'a str,
    pub revision: u16,
    pub codec: Codec,
    pub bytes: Cow<'a, [u8]>,
}

impl Payload<'_> {
    pub(super) fn of(kind: &EventKind, codec: Codec, bytes: Vec<u8>) -> Self {
        Self { name: kind.name, revision: kind.revision, codec, bytes: bytes.into() }
    }

    /// The index of its kind, if it is of today's revision.
    fn current(&self, kinds: &[EventKind]) -> Option<usize> {
        kinds.iter().position(|kind| kind.revision == self.revision && kind.is_called(self.name))
    }

    fn lacks_upcaster(&self, kinds: &[EventKind]) -> String {
        let Self { name, revision, .. } = self;
        match kinds.iter().find(|kind| kind.is_called(name)) {
            None => format!("no variant or upcaster is named {name}"),
            Some(kind) => format!(
                "no upcaster reads revision {revision}, and the program has revision {}",
                kind.revision
            ),
        }
    }
}

/// Encodes an event, and gives it back as it will be read.
///
/// Entities evolve by the event that was read back, so that a live state equals a recovered one,
/// and a value that would be read as another is not stored.
pub(crate) fn encode_event<E: Event>(event: &E) -> Result<(Vec<u8>, E), Invalid> {
    fn unstorable(kind: &EventKind, reason: String) -> Invalid {
        Invalid::unstorable(format_args!("the event {}", kind.name), reason)
    }
    fn index_of(kind: &EventKind, kinds: &[EventKind]) -> usize {
        kinds.iter().position(|other| other.name == kind.name).unwrap_or_default()
    }
    let (kind, fields) = (event.kind(), Fields(event));
    let index = index_of(kind, E::KINDS);
    let decode = |bytes: &[u8]| decode_variant::<E>(index, E::CODEC, bytes);
    let reason = match const { E::CODEC.encoder() }.encode(&fields) {
        Ok(bytes) => match decode(&bytes) {
            Ok(copy) => match round_trip::compare(E::CODEC, &fields, &Fields(&copy)) {
                Ok(()) => return Ok((bytes, copy)),
                Err(reason) => reason,
            },
            Err(_) => round_trip::undecodable(E::CODEC, &fields, &bytes, &|it| decode(it).err()),
        },
        Err(reason) => round_trip::unencodable(E::CODEC, &fields, reason),
    };
    Err(unstorable(kind, reason))
}

/// Appends the events that a stored one stands for: itself, or what upcasters make of it.
pub(crate) fn decode_event<E: Event>(
    payload: &Payload,
    events: &mut SmallVec<[E; 1]>,
) -> Result<(), String> {
    if let Some(index) = payload.current(E::KINDS) {
        events.push(decode_variant(index, payload.codec, &payload.bytes)?);
        return Ok(());
    }
    // Without upcasters, the application's crate need not compile the lenient deserializer.
    if !E::MAY_UPCAST {
        return Err(payload.lacks_upcaster(E::KINDS));
    }
    let start = events.len();
    upcast(payload, E::KINDS, &E::upcasters(), &mut |pass, parts| {
        events.truncate(start);
        for (index, part) in parts {
            let event: E = pass.decode_with(part.codec, &part.bytes, AsVariant(*index))?;
            check_kind(event.kind(), E::KINDS, *index)?;
            events.push(event);
        }
        Ok(())
    })
}

/// A payload of today's revision, with the index of its kind.
type EventPart<'a> = (usize, Payload<'a>);
type ReadEvents<'a> = dyn FnMut(&mut UpcastPass, &[EventPart]) -> Result<(), String> + 'a;

fn upcast(
    payload: &Payload,
    kinds: &[EventKind],
    upcasters: &[Upcaster],
    read: &mut ReadEvents,
) -> Result<(), String> {
    UpcastPass::run(&mut |pass| {
        let mut chain = Chain { kinds, upcasters, path: Vec::new(), parts: Vec::new() };
        chain.follow(pass, payload.clone())?;
        read(pass, &chain.parts)
    })
}

struct Chain<'a> {
    kinds: &'a [EventKind],
    upcasters: &'a [Upcaster],
    /// The upcasters that have led to the payload at hand. None is used again, so that a circular
    /// chain ends in an error.
    path: Vec<usize>,
    parts: Vec<EventPart<'a>>,
}

impl<'a> Chain<'a> {
    fn follow(&mut self, pass: &mut UpcastPass, payload: Payload<'a>) -> Result<(), String> {
        if let Some(index) = payload.current(self.kinds) {
            self.parts.push((index, payload));
            let (what, count) = ("the count of its parts", self.parts.len());
            return limits::check(what, count, limits::EVENTS_PER_COMMIT)
                .map_err(|invalid| invalid.to_string());
        }
        let found = find(self.upcasters, self.kinds, (payload.name, payload.revision))?;
        let Some(at) = found.filter(|at| !self.path.contains(at)) else {
            return Err(payload.lacks_upcaster(self.kinds));
        };
        let Upcaster { to: (name, revision), ref step, .. } = self.upcasters[at];
        let next = match step(pass, payload.codec, &payload.bytes)? {
            Upcasted::Dropped => Vec::new(),
            Upcasted::Fields(bytes) => {
                vec![Payload { name, revision, codec: Codec::MessagePack, bytes: bytes.into() }]
            }
            Upcasted::Events(events) => events,
        };
        self.path.push(at);
        next.into_iter().try_for_each(|payload| self.follow(pass, payload))?;
        self.path.pop();
        Ok(())
    }
}

/// The one upcaster that reads a name and revision, under any of the names that its kind has had.
fn find(
    upcasters: &[Upcaster],
    kinds: &[EventKind],
    (name, revision): (&str, u16),
) -> Result<Option<usize>, String> {
    let kind = kinds.iter().find(|kind| kind.is_called(name));
    let mut found = (0..upcasters.len()).filter(|&at| {
        let from = upcasters[at].from;
        from.1 == revision && (from.0 == name || kind.is_some_and(|kind| kind.is_called(from.0)))
    });
    match (found.next(), found.next()) {
        (first, None) => Ok(first),
        _ => Err(format!(
            "two upcasters read revision {revision} of {name}; keep one, \
             and use `Upcaster::splitting` to make several events of one"
        )),
    }
}

/// Whether any of `upcasters` reads the events that are stored under this name and revision.
pub(crate) fn has_upcaster(
    upcasters: &[Upcaster],
    kinds: &[EventKind],
    stored: (&str, u16),
) -> bool {
    find(upcasters, kinds, stored) != Ok(None)
}

/// Refuses upcasters that would be ignored.
pub(crate) fn check_upcasters<E: Event>() -> Result<(), String> {
    fn check(upcasters: &[Upcaster], kinds: &[EventKind]) -> Result<(), String> {
        upcasters.iter().try_for_each(|upcaster| match upcaster.from {
            (Upcaster::NO_NAME, _) => Err("an event's upcaster needs the event's name".to_owned()),
            (name, _) if upcaster.splits && upcaster.is_redirected() => {
                Err(format!("the parts of {name} have their own names, so remove `becomes`"))
            }
            from => find(upcasters, kinds, from).map(drop),
        })
    }
    check(&E::upcasters(), E::KINDS)
}

fn decode_variant<E: Event>(index: usize, codec: Codec, bytes: &[u8]) -> Result<E, String> {
    let event: E = codec.decode_with(bytes, AsVariant(index))?;
    check_kind(event.kind(), E::KINDS, index)?;
    Ok(event)
}

/// An untagged enum picks its own variant.
fn check_kind(found: &EventKind, kinds: &[EventKind], index: usize) -> Result<(), String> {
    match kinds.get(index) {
        Some(kind) if kind.name == found.name => Ok(()),
        _ => Err(format!("it reads as a {}", found.name)),
    }
}
