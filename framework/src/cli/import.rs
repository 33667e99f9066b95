//! Filling a store from an export.
//!
//! A mark keeps apps out from before the first commit until after the last mark. Commits are
//! stored in the export's order, so whatever an interruption leaves is the export's beginning, and
//! another run goes on from there. Nothing need be removed, which a NATS journal would refuse.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, IsTerminal};

use foldhash::{HashMap, HashSet};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use super::arguments::Import;
use super::format::Counts;
use super::location;
use super::marks::Mark;
use super::output::{Output, note, progress};
use super::problem::CliError;
use super::scan::CommitScan;
use super::seal::FieldSealer;
use super::spool::Spool;
use crate::domain::{EntityKey, Position, limits};
use crate::store::mark::{IMPORT, PROGRAM};
use crate::store::{Append, Head, Outcome, Sharing, Store, StoreErrorKind};
use crate::store::{Stored, Swap, format};

/// A group is stored once it has this many appends, or this many bytes.
const GROUP_LIMITS: (usize, usize) = (4096, 4 * 1024 * 1024);
const MARKS_AT_ONCE: usize = 8;

pub async fn run(asked: &Import, output: &mut Output) -> Result<(), CliError> {
    let location = location::parse(&asked.place.location)?;
    let mut sealer = FieldSealer::new(&asked.sealing)?;
    if io::stdin().is_terminal() {
        let reason = "the export is read from standard input: evenfold import LOCATION < FILE";
        return Err(CliError::Usage(reason.to_owned()));
    }
    // A store that cannot take it is refused at once, and none is made for a bad input.
    match location.clone().existing().open().await {
        Ok(store) => {
            let found = unfinished_import(&store).await;
            store.close().await;
            found?;
        }
        Err(error) if error.kind() == StoreErrorKind::Unusable => {}
        Err(error) => return Err(error.into()),
    }
    let spool = read_input()?;
    sealer.iter_mut().try_for_each(|sealer| sealer.check(&spool))?;
    let lacks_keys = sealer.is_none() && spool.vault().is_some();
    let store = location.open().await?;
    let filled = async {
        let spool = match &mut sealer {
            Some(sealer) => seal(&store, sealer, spool).await?,
            None => spool,
        };
        Ok::<_, CliError>((spool.counts, fill(&store, &spool).await?))
    };
    let filled = filled.await;
    store.close().await;

    #[derive(Serialize)]
    struct Imported {
        #[serde(flatten)]
        counts: Counts,
        end: Position,
    }
    let (counts, end) = filled?;
    output.result(&Imported { counts, end }, format_args!("imported {counts}, up to {end}"))?;
    if !output.is_json {
        output.line(
            "Positions are new. Replace any that is kept outside the store, such as a read \
             model's checkpoint, before an app starts.",
        )?;
    }
    if lacks_keys {
        note("no export has the keys of personal values: now run `evenfold keys restore`");
    }
    sealer.map_or(Ok(()), |sealer| sealer.report(output))
}

/// The store is marked first, because its vault would otherwise make it look used by an app.
async fn seal(
    store: &Store,
    sealer: &mut FieldSealer<'_>,
    clear: Spool,
) -> Result<Spool, CliError> {
    if unfinished_import(store).await?.is_none() {
        swap(store, IMPORT, None, Some(&fastrand::u128(..).to_be_bytes())).await?;
    }
    sealer.seal(store, clear).await
}

fn read_input() -> Result<Spool, CliError> {
    // At the other end of a pipe there may be an export, with a bar of its own on this terminal.
    match std::fs::metadata("/dev/stdin") {
        Ok(file) if file.is_file() => {
            Spool::fill(progress("checking", Some(file.len())).wrap_read(io::stdin().lock()))
        }
        _ => Spool::fill(io::stdin().lock()),
    }
}

/// The mark of an import that was cut short. Without one, the store must be empty.
async fn unfinished_import(store: &Store) -> Result<Option<Vec<u8>>, CliError> {
    let mark = store.marks.get(IMPORT).await?;
    if mark.is_some() {
        return Ok(mark);
    }
    let held = if store.journal.end().await? > Position::START {
        "it has commits"
    } else if store.marks.list("").await?.iter().any(|(name, _)| !name.starts_with(PROGRAM)) {
        "an app has used it, or is using it"
    } else {
        return Ok(None);
    };
    Err(CliError::Usage(format!("the store is not empty: {held}; name a new folder or namespace")))
}

/// Gives the journal's end.
async fn fill(store: &Store, spool: &Spool) -> Result<Position, CliError> {
    let seen = unfinished_import(store).await?;
    // What is there is checked before it is claimed, so that the wrong input stops no other run.
    let found = compare(store, spool).await?;
    let claim = fastrand::u128(..).to_be_bytes();
    swap(store, IMPORT, seen.as_deref(), Some(&claim)).await?;

    let rest = async {
        append_rest(store, spool, found).await?;
        let stored = compare(store, spool).await?;
        if stored.commits != spool.counts.commits {
            return Err(CliError::Unsound("the store has lost commits that it took".to_owned()));
        }
        swap(store, IMPORT, Some(&claim), Some(&claim)).await?;
        write_marks(store, &spool.marks, &stored.moved).await?;
        swap(store, IMPORT, Some(&claim), None).await?;
        Ok(stored.end)
    };
    rest.await.map_err(|problem| match problem {
        CliError::Failed(why) => CliError::Failed(format!("{why}; import again to finish")),
        other => other,
    })
}

/// How much of an export a store holds.
#[derive(Default)]
struct ImportProgress {
    commits: u64,
    end: Position,
    heads: HashMap<EntityKey, Head>,
    /// For each position in a mark, the new position of the last commit at or below it.
    moved: BTreeMap<Position, Position>,
}

/// Reads the whole journal, which must be the export or its beginning.
async fn compare(store: &Store, spool: &Spool) -> Result<ImportProgress, CliError> {
    let end = store.journal.end().await?;
    let bar = progress("comparing", Some(end.get()));
    let mut unmoved = BTreeSet::from_iter(spool.marks.iter().flat_map(Mark::positions));
    let (mut found, mut exported) = (ImportProgress::default(), spool.commits()?);
    let mut scan = CommitScan::new(store, Position::START, end);
    while let Some(new) = scan.next().await? {
        let is_same = |old: &Stored| {
            (&old.entity, old.version, &old.commit) == (&new.entity, new.version, &new.commit)
        };
        let Some(old) = exported.next().transpose()?.filter(is_same) else {
            return Err(CliError::Unsound(format!(
                "the store's commit {} is not this export's: finish an import with the export \
                 that began it, or name a new folder or namespace",
                found.commits + 1
            )));
        };
        let passed = unmoved.extract_if(..old.position, |_| true);
        found.moved.extend(passed.map(|position| (position, found.end)));
        found.heads.insert(new.entity, Head::new(new.version, new.position));
        (found.commits, found.end) = (found.commits + 1, new.position);
        bar.set_position(new.position.get());
    }
    found.moved.extend(unmoved.into_iter().map(|position| (position, found.end)));
    Ok(found)
}

async fn append_rest(store: &Store, spool: &Spool, found: ImportProgress) -> Result<(), CliError> {
    let bar = progress("importing", Some(spool.counts.commits - found.commits));
    // NATS sends a group's appends side by side. The others store them in order, or in one piece
    // not at all, which the comparison afterwards confirms.
    let most_appends = if store.sharing == Sharing::Journal { 1 } else { GROUP_LIMITS.0 };
    let mut group = ImportGroup { heads: found.heads, ..ImportGroup::default() };
    let mut takes_markers = false;
    for (number, stored) in (0..).zip(spool.commits()?) {
        let stored = stored?;
        if number < found.commits {
            continue;
        }
        if !takes_markers && stored.commit.has_marker() {
            store.journal.raise_format(format::WITH_MARKERS).await?;
            takes_markers = true;
        }
        let is_full = !group.continues(&stored)
            && (group.entities.contains(&stored.entity) || group.appends.len() >= most_appends);
        if is_full || group.size >= GROUP_LIMITS.1 {
            group.store(store).await?;
        }
        group.push(stored);
        bar.inc(1);
    }
    group.store(store).await
}

/// Appends that travel together. An entity has at most one, as the next needs its new position.
#[derive(Default)]
struct ImportGroup {
    appends: Vec<Append>,
    entities: HashSet<EntityKey>,
    size: usize,
    last_size: usize,
    heads: HashMap<EntityKey, Head>,
}

impl ImportGroup {
    fn continues(&self, stored: &Stored) -> bool {
        self.appends.last().is_some_and(|last| {
            last.entity == stored.entity
                && last.commits.len() < Append::MOST_COMMITS
                && self.last_size + stored.commit.size() <= limits::COMMIT
        })
    }

    fn push(&mut self, stored: Stored) {
        let (continues, size) = (self.continues(&stored), stored.commit.size());
        let Stored { entity, commit, .. } = stored;
        self.size += size;
        if let Some(last) = self.appends.last_mut().filter(|_| continues) {
            last.commits.push(commit);
            self.last_size += size;
        } else {
            let expected = self.heads.get(&entity).copied().unwrap_or_default();
            self.entities.insert(entity.clone());
            self.appends.push(Append { entity, expected, commits: vec![commit] });
            self.last_size = size;
        }
    }

    async fn store(&mut self, store: &Store) -> Result<(), CliError> {
        if self.appends.is_empty() {
            return Ok(());
        }
        let outcomes = store.journal.append(&self.appends).await;
        for (Append { entity, expected, commits }, outcome) in self.appends.drain(..).zip(outcomes)
        {
            let position = match outcome {
                Outcome::Committed(positions) => positions.last().copied().unwrap_or_default(),
                Outcome::Conflict => return Err(rivalled()),
                Outcome::Refused(error) | Outcome::Unknown(error) => return Err(error.into()),
            };
            let events: u64 = commits.iter().map(|commit| commit.event_count()).sum();
            self.heads.insert(entity, Head::new(expected.version + events, position));
        }
        self.entities.clear();
        self.size = 0;
        Ok(())
    }
}

/// Leaves the store with just these marks, whatever an earlier run has written.
async fn write_marks(
    store: &Store,
    marks: &[Mark],
    moved: &BTreeMap<Position, Position>,
) -> Result<(), CliError> {
    let mut changes = BTreeMap::<_, (Option<_>, Option<_>)>::new();
    for (name, seen) in store.marks.list("").await? {
        changes.entry(name).or_default().0 = Some(seen);
    }
    for mark in marks {
        changes.entry(mark.name()).or_default().1 = Some(mark.value(|old| moved[&old]));
    }
    changes.retain(|name, (seen, new)| name != IMPORT && seen != new);
    let bar = progress("marking", Some(changes.len() as u64));
    let swaps = stream::iter(&changes)
        .map(|(name, (seen, new))| swap(store, name, seen.as_deref(), new.as_deref()));
    swaps.buffer_unordered(MARKS_AT_ONCE).inspect(|_| bar.inc(1)).try_collect().await
}

async fn swap(
    store: &Store,
    name: &str,
    seen: Option<&[u8]>,
    new: Option<&[u8]>,
) -> Result<(), CliError> {
    match store.marks.swap(name, seen, new).await? {
        Swap::Done => Ok(()),
        Swap::Stale => Err(rivalled()),
    }
}

fn rivalled() -> CliError {
    CliError::Failed("another import or an app is writing to the store, and must end".to_owned())
}
