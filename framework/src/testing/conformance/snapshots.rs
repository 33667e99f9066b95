//! The contract of [`Snapshots`](crate::store::Snapshots).

use std::time::Duration;

use super::{Healthy, TIME_LIMIT, assert_closed, awkward_entities, noise};
use crate::domain::{EntityKey, limits};
use crate::store::Store;

/// Checks a store's [`Snapshots`](crate::store::Snapshots). A store may lose one in a crash, but
/// here, where nothing goes wrong, each must show up before long.
///
/// # Panics
///
/// With a sentence that names the broken promise.
pub async fn snapshots(mut fresh: impl AsyncFnMut() -> (Store, Store)) {
    check!(fresh: keeps_the_last_of_any_size, keeps_awkward_names_apart, closes);
}

async fn keeps_the_last_of_any_size(here: &Store, there: &Store) {
    let entity = EntityKey::new("account", "a");
    let none = here.snapshots.load(&entity).await.answered();
    assert_eq!(none, None, "an entity must have no snapshot until one is saved");
    for size in [100, 100_000, 1, limits::SNAPSHOT, 5000] {
        let snapshot = noise(size as u64, size);
        here.snapshots.save(&entity, snapshot.clone()).await.answered();
        assert_loads(there, &entity, &snapshot).await;
    }
}

async fn keeps_awkward_names_apart(here: &Store, there: &Store) {
    let entities = awkward_entities();
    for (seed, entity) in (0..).zip(&entities) {
        let none = here.snapshots.load(entity).await.answered();
        assert_eq!(none, None, "{entity} must not get another entity's snapshot");
        here.snapshots.save(entity, noise(seed, 16)).await.answered();
    }
    for (seed, entity) in (0..).zip(&entities) {
        assert_loads(there, entity, &noise(seed, 16)).await;
    }
}

async fn closes(here: &Store, _: &Store) {
    let entity = EntityKey::new("account", "a");
    here.journal.close().await;
    assert_closed("load", here.snapshots.load(&entity).await);
    assert_closed("save", here.snapshots.save(&entity, vec![1]).await);
}

async fn assert_loads(store: &Store, entity: &EntityKey, snapshot: &[u8]) {
    let shows_up = async {
        while store.snapshots.load(entity).await.answered().as_deref() != Some(snapshot) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let loaded = tokio::time::timeout(TIME_LIMIT, shows_up).await.is_ok();
    assert!(loaded, "{entity} must load the {} bytes that were saved last", snapshot.len());
}
