//! The cache of entities' states.

use async_trait::async_trait;

use super::StoreError;
use crate::domain::EntityKey;

/// One snapshot for each entity, of up to [`limits::SNAPSHOT`](crate::limits::SNAPSHOT) bytes.
///
/// It is a cache, and its values carry their own checksum: losing, reverting or tearing one
/// costs only a replay.
#[async_trait]
pub trait Snapshots: Send + Sync + 'static {
    /// The entity's snapshot.
    async fn load(&self, entity: &EntityKey) -> Result<Option<Vec<u8>>, StoreError>;

    /// Replaces the entity's snapshot.
    async fn save(&self, entity: &EntityKey, snapshot: Vec<u8>) -> Result<(), StoreError>;

    /// Removes these entities' snapshots. The default replaces each by an empty one.
    async fn remove(&self, entities: &[EntityKey]) -> Result<(), StoreError> {
        for entity in entities {
            if self.load(entity).await?.is_some() {
                self.save(entity, Vec::new()).await?;
            }
        }
        Ok(())
    }
}
