//! What an entity reads from the store: its state, and the outcome of a repeated key.

use std::sync::Arc;

use tokio::task::spawn_blocking;

use super::budget::Reservation;
use super::durable::Durable;
use super::error::RequestError;
use super::keys::{CommandKey, Lookup};
use super::loader::Loader;
use super::snapshots;
use crate::base::Obstacle;
use crate::domain::{EntityKey, Position};
use crate::journal::{Entry, History, Node, PartKind, commit_at};
use crate::store::{Load, Loaded, StoreError, StoreErrorKind, Stored};

/// Brings an entity up to its head: from where it is if it is loaded, or else from its snapshot.
/// After an error, it must be unloaded.
pub(super) async fn catch_up(
    loader: &Loader,
    entity: &EntityKey,
    durable: &mut Durable,
    reservation: &mut Reservation,
) -> Result<(), RequestError> {
    let Err(error) = replay(loader, entity, durable, reservation).await else { return Ok(()) };
    if matches!(&error, RequestError::NotApplied(Obstacle::Store(why)) if why.is_transient()) {
        return Err(error);
    }
    // A purge that is under way leaves any part of the history, which need not make sense.
    let node = &loader.node;
    let Ok(Some(tombstone)) = Box::pin(node.tombstone_of(entity)).await else { return Err(error) };
    node.tail.raise_floor(tombstone.position);
    Ok(durable.apply(&Entry::read(tombstone))?)
}

/// A history that is too short to have a snapshot comes with the head, in one call to the store.
async fn replay(
    loader: &Loader,
    entity: &EntityKey,
    durable: &mut Durable,
    reservation: &mut Reservation,
) -> Result<(), RequestError> {
    let (node, aggregate) = (&loader.node, durable.aggregate);
    let is_cold = !durable.is_loaded();
    let short = if is_cold { aggregate.snapshots.first_version } else { u64::MAX };
    let mut loaded = loader.load(Load::new(entity.clone(), durable.head().position, short)).await?;
    let reached = loaded.commits.last().map_or(Position::START, |last| last.position);
    if is_cold && reached < loaded.head.position && aggregate.decode_state.is_some() {
        Box::pin(load_snapshot(loader, entity, durable, reservation)).await;
        if durable.is_loaded() {
            Box::pin(confirm_snapshot(node, entity, durable, &mut loaded.commits)).await?;
        }
    }
    if durable.head().position > loaded.head.position {
        // Either another node has just written it, or the journal was restored from a backup.
        loaded = Loaded::new(node.store.journal.head(entity).await?, Vec::new());
        if durable.head().position > loaded.head.position {
            durable.unload();
        }
    }
    if !durable.is_loaded() {
        reservation.budget.room().await;
        durable.load_default()?;
    }

    let Loaded { head, mut commits } = loaded;
    loop {
        // Stopping at `head` where the commits go beyond it would only lead to a conflict.
        for stored in commits {
            stored.check_follows(durable.head().version)?;
            durable.apply(&Entry::read(stored))?;
        }
        reservation.set(2 * durable.state_size());
        if durable.head().position >= head.position {
            break;
        }
        commits = node.store.journal.history(entity, durable.head().position).await?;
        if commits.is_empty() {
            let reason = format!("the history of {entity} ends early");
            return Err(StoreErrorKind::Unavailable.because(reason).into());
        }
    }
    // From here on the entity relies on commits that this node may not have pushed.
    node.tail.raise_floor(durable.head().position);
    Ok(())
}

/// Leaves the entity unloaded if it has no usable snapshot.
async fn load_snapshot(
    loader: &Loader,
    entity: &EntityKey,
    durable: &mut Durable,
    reservation: &mut Reservation,
) {
    /// A larger snapshot is decoded off the async workers.
    const LARGEST_INLINE: usize = 256 * 1024;
    let (node, aggregate) = (&loader.node, durable.aggregate);
    reservation.budget.room().await;
    let _permit = loader.snapshot_permit().await;
    // Others may have taken the room while it waited for its permit.
    reservation.budget.room().await;
    let stamp = node.stamps.of(PartKind::State, aggregate.name);
    let propagates = node.settings.propagated.has_names();
    let decoded = match loader.snapshot(entity).await {
        Ok(None) => return,
        Ok(Some(bytes)) if bytes.len() <= LARGEST_INLINE => {
            snapshots::decode(aggregate, stamp, &bytes)
        }
        Ok(Some(bytes)) => spawn_blocking(move || snapshots::decode(aggregate, stamp, &bytes))
            .await
            .unwrap_or_else(|error| Err(error.to_string())),
        Err(error) => Err(error.to_string()),
    };
    match decoded {
        Ok(snapshot) if snapshot.lacks_timers_metadata() && propagates => {
            tracing::info!(%entity, "passing over a snapshot whose timers have no metadata");
        }
        Ok(snapshot) => durable.load_snapshot(snapshot),
        Err(reason) => tracing::info!(%entity, reason, "passing over a snapshot"),
    }
    reservation.set(2 * durable.state_size());
}

/// Unloads an entity whose snapshot ends with a commit that the journal does not have, as after a
/// restore. `commits` are the history's first, and become those that follow a sound snapshot.
///
/// The read that fetches those starts one commit earlier, so it costs a call to the store only if
/// none follow.
async fn confirm_snapshot(
    node: &Node,
    entity: &EntityKey,
    durable: &mut Durable,
    commits: &mut Vec<Stored>,
) -> Result<(), StoreError> {
    let position = durable.head().position;
    let later = match commits.last() {
        Some(last) if last.position >= position => None,
        _ => Some(node.store.journal.history(entity, position.before()).await?),
    };
    if !later.as_ref().unwrap_or(commits).iter().any(|stored| durable.ends_with(stored)) {
        tracing::warn!(%entity, "passing over a snapshot of a commit that the journal does not have");
        durable.unload();
        return Ok(());
    }
    if let Some(later) = later {
        *commits = later;
    }
    commits.retain(|stored| stored.position > position);
    Ok(())
}

/// The commit that first used `key`.
pub(super) async fn first_use(
    node: &Node,
    entity: &EntityKey,
    key: &CommandKey,
    lookup: Lookup,
) -> Result<Option<Arc<Entry>>, StoreError> {
    let is_it = |entry: &Arc<Entry>| {
        entry.stored.commit.keyed.as_ref().is_some_and(|keyed| key.matches(keyed))
    };
    let found = match lookup {
        Lookup::At(position) => {
            let stored = commit_at(&*node.store.journal, position).await?;
            // The entity finds its tombstone when it checks its head.
            if stored.is_none() && node.tombstone_of(entity).await?.is_some() {
                return Ok(None);
            }
            let stored = stored.ok_or_else(|| {
                StoreErrorKind::Unavailable.because(format_args!("commit {position} was not found"))
            })?;
            Some(Entry::read(stored)).filter(is_it)
        }
        Lookup::After(cause) => {
            let mut history = History::new(node, entity, cause);
            loop {
                match history.next().await? {
                    Some(entry) if !is_it(&entry) => {}
                    found => break found,
                }
            }
        }
    };
    Ok(found.inspect(|entry| node.tail.raise_floor(entry.position())))
}
