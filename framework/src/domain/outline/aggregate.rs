//! What an aggregate's caches depend on, beside the code of its folds.

use super::{Outline, Pack, Probe, TraceType, pack, trace};
use crate::domain::codec::Seed;
use crate::domain::variant::AsVariant;
use crate::domain::{Aggregate, Codec, Event, EventKind, Upcaster};

#[derive(Clone, Copy)]
pub(crate) struct AggregateOutline {
    pub snapshot_revision: u32,
    pub takes_snapshots: bool,
    allows_skipped: bool,
    /// The state's own field for which it takes none, since serde skips it.
    skipped: Option<&'static str>,
    pub pack_state: Pack,
    /// Whether some id has this text form.
    pub is_id: fn(&str) -> bool,
    state: TraceType,
    kinds: &'static [EventKind],
    event_codec: Codec,
    /// Traces the fields of the kind with this index.
    event: fn(&mut Probe, usize),
    upcasters: fn() -> Vec<Upcaster>,
}

impl AggregateOutline {
    pub const fn of<A: Aggregate>() -> Self {
        Self {
            snapshot_revision: A::SNAPSHOTS.revision,
            takes_snapshots: !A::SNAPSHOTS.is_never(),
            allows_skipped: A::SNAPSHOTS.allows_skipped,
            skipped: A::SNAPSHOTS.skipped,
            pack_state: pack::<A>,
            is_id: |text| matches!(text.parse::<A::Id>(), Ok(id) if id.to_string() == text),
            state: trace::<A>,
            kinds: A::Event::KINDS,
            event_codec: A::Event::CODEC,
            event: |probe, index| drop(Seed::<A::Event>::read(AsVariant(index), probe)),
            upcasters: A::Event::upcasters,
        }
    }

    /// The field that its snapshots would lose, so that it must not use any. Of a nested struct
    /// only the path is known, and the field is given as `*`.
    pub fn skipped(&self) -> Option<String> {
        if self.allows_skipped || !self.takes_snapshots {
            return self.skipped.map(str::to_owned);
        }
        let mut outline = Outline::default();
        outline.add_type("", &self.state);
        Some(format!("{}.*", outline.skipping?).trim_start_matches('.').to_owned())
    }

    pub fn add_state(&self, outline: &mut Outline, label: &str) {
        outline.add(format_args!("snapshot revision of {label}: {}", self.snapshot_revision));
        outline.add_type(label, &self.state);
    }

    /// Adds the upcasters that can change what a reader gets, if it wants only some kinds.
    ///
    /// What a replay gives changes with each new one, be it for a revision, a split or a removal.
    pub fn add_upcasters(
        &self,
        outline: &mut Outline,
        aggregate: &str,
        is_wanted: &dyn Fn(&EventKind) -> bool,
    ) {
        let mut lines = Vec::new();
        for upcaster in (self.upcasters)() {
            let (name, revision) = upcaster.reads();
            let kind = self.kinds.iter().find(|kind| kind.is_called(name));
            if !upcaster.keeps_name() || kind.is_none_or(is_wanted) {
                lines.push(format!("upcaster of {aggregate}: {name}, revision {revision}"));
            }
        }
        lines.sort();
        outline.lines.append(&mut lines);
    }

    /// Each line but the first starts with an event's name and revision, as in `Paid/2.cents: u64`.
    pub fn events(&self) -> Outline {
        let mut outline = Outline::default();
        outline.add(format_args!("codec: {:?}", self.event_codec));
        let mut kinds: Vec<_> = self.kinds.iter().enumerate().collect();
        kinds.sort_by_key(|(_, kind)| kind.name);
        for (index, EventKind { name, revision, .. }) in kinds {
            outline.add_type(&format!("{name}/{revision}"), &|probe| (self.event)(probe, index));
        }
        outline
    }
}
