//! Reads commits as a program would, and counts what it cannot read.

use std::collections::BTreeMap;

use super::{Builder, Finding};
use crate::domain::{EntityKey, guarded};
use crate::journal::{Entry, Schema};

pub(crate) struct Reading {
    schemas: Vec<Schema>,
    /// The aggregates whose timers the program fires.
    served: Vec<&'static str>,
    ignored: Vec<String>,
    pub commits: u64,
    unknown: BTreeMap<String, u64>,
    /// A count and an example of the entities whose ids do not parse back, by aggregate.
    ids: BTreeMap<&'static str, (u64, String)>,
    /// A count and an example, by aggregate, name and revision.
    events: BTreeMap<(&'static str, String, u16), (u64, String)>,
    /// Why each timer is unreadable, of those that are pending so far.
    timers: BTreeMap<(EntityKey, String), String>,
    /// A count and an example of those that have stayed pending, by aggregate.
    pending: BTreeMap<String, (u64, String)>,
}

impl Reading {
    pub fn new(program: &Builder) -> Self {
        let (unknown, ids, events, timers, pending) = Default::default();
        let schemas = program.schemas().copied().collect();
        let served = program.aggregates.iter().map(|found| found.schema.name).collect();
        let ignored = program.ignored().map(str::to_owned).collect();
        Self { schemas, served, ignored, commits: 0, unknown, ids, events, timers, pending }
    }

    /// Takes the next commit.
    pub fn read(&mut self, entry: &Entry) {
        let (stored, aggregate) = (&entry.stored, entry.aggregate());
        self.commits += 1;
        let Some(schema) = self.schemas.iter().find(|schema| schema.name == aggregate) else {
            if !self.ignored.iter().any(|name| name == aggregate) {
                *self.unknown.entry(aggregate.to_owned()).or_default() += 1;
            }
            return;
        };
        let (id, has_first_event) = (stored.entity.id(), stored.version_of(0) == 1);
        if has_first_event
            && entry.event_count() > 0
            && guarded("parsing", || (schema.outline.is_id)(id)) != Ok(true)
        {
            self.ids.entry(schema.name).or_insert_with(|| (0, id.to_owned())).0 += 1;
        }
        for (index, record) in stored.commit.events.iter().enumerate() {
            if let Err(why) = (schema.kinds_of)(entry, index) {
                let kind = (schema.name, record.name.to_string(), record.revision);
                self.events.entry(kind).or_insert_with(|| (0, why.to_string())).0 += 1;
            }
        }
        for change in stored.commit.timers.iter().filter(|_| self.served.contains(&schema.name)) {
            let read = change.set.as_ref().map_or(Ok(()), schema.check_timer);
            let timer = (stored.entity.clone(), change.key.clone());
            match read {
                Ok(()) => self.timers.remove(&timer),
                Err(why) => self.timers.insert(timer, why.to_string()),
            };
        }
    }

    /// Counts the timers that are pending now, which no later commit is to change.
    pub fn set_timers_aside(&mut self) {
        for ((entity, key), reason) in std::mem::take(&mut self.timers) {
            let example = || (0, format!("{key:?} of {entity}: {reason}"));
            self.pending.entry(entity.aggregate().to_owned()).or_insert_with(example).0 += 1;
        }
    }

    pub fn findings(mut self) -> Vec<Finding> {
        self.set_timers_aside();
        let mut all = Vec::new();
        for ((aggregate, event, revision), (count, example)) in self.events {
            let aggregate = aggregate.to_owned();
            all.push(Finding::UnreadableEvents { aggregate, event, revision, count, example });
        }
        for (aggregate, (count, example)) in self.ids {
            all.push(Finding::UnreadableIds { aggregate: aggregate.to_owned(), count, example });
        }
        for (aggregate, (count, example)) in self.pending {
            all.push(Finding::UnreadableTimers { aggregate, count, example });
        }
        for (name, commits) in self.unknown {
            all.push(Finding::UnknownAggregate { name, commits });
        }
        all
    }
}
