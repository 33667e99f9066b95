//! Entities that are written and purged in a bare store, and the audit of what is left.
//!
//! Each commit is full of its entity's marker, so that a search of the files finds it.

mod simulation;

use std::collections::{BTreeMap, BTreeSet};
use std::io::BufRead;

use anyhow::{Context, Result, anyhow, ensure};
use evenfold::store::{Append, Commit, Head, Outcome, Store, Stored};
use evenfold::testing::conformance::{sample_append, sample_tombstone};
use evenfold::{EntityKey, Position};
use fastrand::Rng;
use serde::{Deserialize, Serialize};

pub use self::simulation::simulate;

const AT_ONCE: usize = 6;

/// What the store has acknowledged.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Ack {
    Stored {
        id: u64,
        version: u64,
        position: u64,
    },
    /// This one is told before the call.
    Purging(u64),
    Purged(u64),
}

pub fn entity(id: u64) -> EntityKey {
    EntityKey::new("marked", &id.to_string())
}

/// The ids whose markers are in `bytes`.
pub fn markers(bytes: &[u8]) -> impl Iterator<Item = u64> {
    BufRead::split(bytes, b'<').flatten().filter_map(|after| {
        let digits = after.strip_prefix(b"marker-")?.get(..17)?.strip_suffix(b">")?;
        u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    })
}

fn encoded(commit: &Commit) -> Vec<u8> {
    let mut bytes = Vec::new();
    commit.encode(&mut bytes);
    bytes
}

/// An append of one event of about `bytes` bytes.
pub fn marked(id: u64, expected: Head, bytes: usize) -> Append {
    let mut append = sample_append(&entity(id), expected);
    let line = format!("<marker-{id:016x}>{}", "~".repeat(bytes.min(1000)));
    let mut commit = serde_json::to_value(&append.commits[0]).expect("a commit is JSON");
    commit["events"][0]["payload"] = line.repeat(1 + bytes / 1000).into();
    append.commits[0] = serde_json::from_value(commit).expect("bytes can be given as text");
    append
}

/// Writes to a store, and tells what was acknowledged.
pub struct Client<'a> {
    pub store: &'a Store,
    pub tell: &'a (dyn Fn(Ack) + Sync),
}

impl Client<'_> {
    /// Gives each entity the commit that `next` makes, and moves its head.
    pub async fn append(
        &self,
        entities: &mut [(u64, Head)],
        mut next: impl FnMut(u64, Head) -> Append,
    ) -> Result<()> {
        let group: Vec<_> = entities.iter().map(|&(id, head)| next(id, head)).collect();
        for ((id, head), outcome) in
            entities.iter_mut().zip(self.store.journal.append(&group).await)
        {
            let Outcome::Committed(positions) = outcome else { return Err(anyhow!("{outcome:?}")) };
            *head = Head::new(head.version + 1, positions[0]);
            (self.tell)(Ack::Stored {
                id: *id,
                version: head.version,
                position: head.position.get(),
            });
        }
        Ok(())
    }

    /// Gives the entities tombstones, and purges them.
    pub async fn end(&self, mut entities: Vec<(u64, Head)>) -> Result<()> {
        self.append(&mut entities, |id, head| sample_tombstone(&entity(id), head)).await?;
        self.purge(&entities).await
    }

    pub async fn purge(&self, entities: &[(u64, Head)]) -> Result<()> {
        let at = |(id, head): &(u64, Head)| (entity(*id), head.position);
        entities.iter().for_each(|(id, _)| (self.tell)(Ack::Purging(*id)));
        self.store.journal.purge(&entities.iter().map(at).collect::<Vec<_>>()).await?;
        entities.iter().for_each(|(id, _)| (self.tell)(Ack::Purged(*id)));
        Ok(())
    }

    /// Interleaves histories of commits of up to `largest` bytes, and purges three in four of them
    /// when they are `delay` entities old, beside later appends.
    pub async fn churn(
        &self,
        rng: &mut Rng,
        rounds: usize,
        largest: usize,
        delay: usize,
    ) -> Result<()> {
        let (mut living, mut ended) = (Vec::new(), Vec::new());
        for _ in 0..rounds {
            living.resize_with(AT_ONCE, || (rng.u64(..), Head::default()));
            let due = ended.drain(..ended.len().saturating_sub(delay)).collect();
            let next = |id, head| {
                let largest = if rng.bool() { largest } else { 200 };
                marked(id, head, rng.usize(..largest))
            };
            let (appended, purged) = tokio::join!(self.append(&mut living, next), self.end(due));
            appended.and(purged)?;
            for (id, head) in living.extract_if(.., |_| rng.u8(..3) == 0) {
                self.store.snapshots.save(&entity(id), b"state".to_vec()).await?;
                ended.extend((id % 4 > 0).then_some((id, head)));
            }
        }
        Ok(())
    }
}

pub async fn read_all(store: &Store) -> Result<Vec<Stored>> {
    let (mut found, mut after) = (Vec::new(), Position::START);
    loop {
        let page = store.journal.read(after, &[], 100).await?;
        if page.through == after {
            ensure!(after == store.journal.end().await?, "`read` stops at {after}, before the end");
            return Ok(found);
        }
        after = page.through;
        found.extend(page.commits);
    }
}

/// What an audit has found.
#[derive(Default)]
pub struct Found {
    pub purged: BTreeSet<u64>,
    pub whole: BTreeSet<u64>,
}

/// Checks that each entity is whole or only a tombstone, as the acknowledgements say.
pub async fn audit(store: &Store, acks: &[Ack]) -> Result<Found> {
    let (mut histories, mut found) = (BTreeMap::<u64, Vec<Stored>>::new(), Found::default());
    for stored in read_all(store).await? {
        histories.entry(stored.entity.id().parse()?).or_default().push(stored);
    }
    for (&id, commits) in &histories {
        let (entity, mut history) = (entity(id), Vec::<Stored>::new());
        loop {
            let after = history.last().map_or(Position::START, |stored| stored.position);
            let page = store.journal.history(&entity, after).await?;
            if page.is_empty() {
                break;
            }
            history.extend(page);
        }
        ensure!(history == *commits, "`history` and `read` disagree about {id}");
        let last = commits.last().context("a history has a commit")?;
        let head = store.journal.head(&entity).await?;
        ensure!(head == Head::new(last.version, last.position), "{id} has the head {head:?}");
        if commits[0].commit.is_tombstone() {
            ensure!(store.snapshots.load(&entity).await?.is_none(), "{id} has a snapshot again");
            found.purged.insert(id);
            continue;
        }
        for (version, Stored { version: has, commit, .. }) in (1..).zip(commits) {
            ensure!(*has == version, "{id} has lost version {version}, and has others");
            let is_own = commit.is_tombstone() || markers(&encoded(commit)).next() == Some(id);
            ensure!(is_own, "version {version} of {id} has the wrong bytes");
        }
        found.whole.insert(id);
    }

    // Of entities from before these acknowledgements, nothing is known.
    let known = |ack: &Ack| if let Ack::Stored { id, .. } = *ack { Some(id) } else { None };
    let mut unasked: BTreeSet<_> = acks.iter().filter_map(known).collect();
    unasked.retain(|id| found.purged.contains(id));
    for ack in acks {
        match *ack {
            Ack::Purging(id) => _ = unasked.remove(&id),
            Ack::Purged(id) => ensure!(found.purged.contains(&id), "{id} was purged, and is back"),
            Ack::Stored { id, version, position } => {
                let history = histories.get(&id).with_context(|| format!("{id} is lost"))?;
                let is_it = |it: &Stored| (it.version, it.position.get()) == (version, position);
                let is_purged = found.purged.contains(&id) && version < history[0].version;
                ensure!(is_purged || history.iter().any(is_it), "{ack:?} is lost, or has moved");
            }
        }
    }
    ensure!(unasked.is_empty(), "{unasked:?} are purged, and nobody asked for that");
    Ok(found)
}
