//! Which commits the store's handlers and read models still need, so that a purge can wait for them.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use tokio::time::timeout;

use super::dispatcher::HandlerShared;
use super::provenance::Fed;
use super::running::Kind;
use super::{DeadLetter, Running};
use crate::base::PurgeBlocker;
use crate::domain::{EntityKey, Position, Slices};
use crate::journal::{History, Node};
use crate::store::mark::{DEAD, DISCARDED, HANDLER, MODEL};
use crate::store::{Checkpoints, Marks, StoreError, Swap, read_mark};

/// What they needed at one moment.
pub(crate) struct HandlerNeeds {
    /// Each needs the commits above its position.
    pub checkpoints: Vec<(PurgeBlocker, Position)>,
    parked: Vec<Parked>,
}

/// One handler's dead letters.
struct Parked {
    name: String,
    /// `None` if this node does not run it, and so cannot tell an event's key.
    handler: Option<Arc<HandlerShared>>,
    letters: HashMap<String, Position>,
    /// One key for each commit at which any is parked.
    keys: HashMap<Position, String>,
    first: (Position, String),
}

impl HandlerNeeds {
    /// Every handler counts, whatever it selects: one that is given an event again relies on the
    /// commits which its commands left in other entities. `running` are those of this node.
    pub async fn of(
        node: &Node,
        running: &[Arc<Running>],
        aggregate: &str,
    ) -> Result<Self, StoreError> {
        let marks = &node.store.marks;
        let find = |stored: &str| running.iter().find(|running| running.stored_name() == stored);
        let name = |stored: &str| find(stored).map_or(stored, |it| &it.processor.name).to_owned();
        let mut checkpoints = Vec::new();
        for (mark, value) in marks.list(HANDLER).await? {
            let after = Checkpoints::from_bytes(&value)?.lowest(Slices::ALL);
            checkpoints.push((PurgeBlocker::Handler(name(&mark[HANDLER.len()..])), after));
        }
        // Of another program's read model it is known only what it has been offered.
        for (mark, value) in marks.list(MODEL).await? {
            let stored = &mark[MODEL.len()..];
            if find(stored).is_none() {
                let Fed { through, .. } = read_mark(&mark, &value)?;
                checkpoints.push((PurgeBlocker::ReadModel(stored.to_owned()), through));
            }
        }
        for Running { processor, kind } in running.iter().map(|running| &**running) {
            if let Kind::ReadModel(model) = kind
                && processor.selection.has_aggregate(aggregate)
            {
                let told = timeout(node.settings.timeout, model.checkpoints(node)).await;
                let after = told.ok().flatten().unwrap_or_default().lowest(Slices::ALL);
                checkpoints.push((PurgeBlocker::ReadModel(processor.name.clone()), after));
            }
        }

        // These come second, since a dead letter is stored before a checkpoint passes its event.
        let mut parked = Vec::<Parked>::new();
        for (mark, value) in marks.list(DEAD).await? {
            let DeadLetter { key, failure, .. } = read_mark(&mark, &value)?;
            let stored = mark[DEAD.len()..].split('/').next().unwrap_or_default();
            let (name, first) = (name(stored), (failure.position, key.clone()));
            let mut all = parked.pop_if(|last| last.name == name).unwrap_or_else(|| {
                let handler = find(stored).and_then(|running| running.handler_code());
                let (letters, keys) = Default::default();
                Parked { name, handler, letters, keys, first: first.clone() }
            });
            all.first = all.first.min(first);
            all.keys.insert(failure.position, key.clone());
            all.letters.insert(key, failure.position);
            parked.push(all);
        }
        Ok(Self { checkpoints, parked })
    }

    /// The dead letters that need a commit of an entity whose last is at `end`.
    pub async fn letters_needing(
        &self,
        node: &Node,
        entity: &EntityKey,
        end: Position,
    ) -> Result<Vec<PurgeBlocker>, StoreError> {
        let mut blockers = Vec::new();
        for parked in self.parked.iter().filter(|parked| parked.first.0 <= end) {
            let blocker = |key| PurgeBlocker::DeadLetter { handler: parked.name.clone(), key };
            blockers.extend(parked.keys_needing(node, entity).await?.into_iter().map(blocker));
        }
        Ok(blockers)
    }
}

impl Parked {
    /// Where an event's key cannot be told, it is taken to wait behind the first letter.
    async fn keys_needing(
        &self,
        node: &Node,
        entity: &EntityKey,
    ) -> Result<BTreeSet<String>, StoreError> {
        let (first, unknown) = (self.first.0, || BTreeSet::from([self.first.1.clone()]));
        let Some(handler) = &self.handler else { return Ok(unknown()) };
        let (declaration, mut keys) = (&handler.declaration, BTreeSet::new());
        if !declaration.selection.has_aggregate(entity.aggregate()) {
            return Ok(keys);
        }
        let mut history = History::new(node, entity, first.before());
        while let Some(entry) = history.next().await? {
            let found = declaration.keys(&entry).ok();
            let Some(found) = found.filter(|_| !declaration.selection.awaits_replay(&entry)) else {
                return Ok(unknown());
            };
            let is_parked =
                |key: &String| self.letters.get(key).is_some_and(|at| *at <= entry.position());
            keys.extend(found.into_iter().map(|(_, key)| key).filter(is_parked));
            // The letter's own event may have another key by now.
            keys.extend(self.keys.get(&entry.position()).cloned());
        }
        Ok(keys)
    }
}

impl Running {
    pub fn stored_name(&self) -> &str {
        match &self.kind {
            Kind::Handler(shared) => &shared.declaration.stored_name,
            Kind::ReadModel(model) => &model.stored_name,
        }
    }

    fn handler_code(&self) -> Option<Arc<HandlerShared>> {
        match &self.kind {
            Kind::Handler(shared) => Some(shared.clone()),
            Kind::ReadModel(_) => None,
        }
    }
}

/// Removes what the store has of a handler or a read model, and says whether there was anything.
pub(crate) async fn remove_marks(marks: &dyn Marks, name: &str) -> Result<bool, StoreError> {
    let mut names = Vec::new();
    for prefix in [DEAD, DISCARDED] {
        names.extend(marks.list(&format!("{prefix}{name}/")).await?.into_iter().map(|it| it.0));
    }
    names.extend([HANDLER, MODEL].map(|prefix| format!("{prefix}{name}")));
    let mut had_any = false;
    for name in names {
        while let Some(seen) = marks.get(&name).await? {
            had_any |= marks.swap(&name, Some(&seen), None).await? == Swap::Done;
        }
    }
    Ok(had_any)
}
