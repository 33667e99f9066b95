//! Runs each call to a server's journal, marks or vault in a task of its own.
//!
//! Such a call takes a connection or a permit, and applications reach these traits through
//! futures that they may stop polling. Appends come only from the writer, and a wait holds nothing.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;
use tokio::runtime::Handle;

use super::{
    Append, AtomicAppend, Capabilities, Head, Journal, Load, Loaded, Marks, Outcome, Page,
};
use super::{Store, StoreError, StoreErrorKind, Stored, Swap, detach};
use super::{Vault, VaultChange, VaultName, VaultPage};
use crate::domain::{EntityKey, Position, Timestamp};

impl Store {
    pub(super) fn spawning_calls(self) -> Self {
        let spawning = Arc::new(Spawning { store: self.clone(), runtime: Handle::current() });
        Self { journal: spawning.clone(), marks: spawning.clone(), vault: spawning, ..self }
    }
}

struct Spawning {
    store: Store,
    /// The runtime that opened the store, because a caller's own may stop being driven too.
    runtime: Handle,
}

impl Spawning {
    async fn spawn<T: Send + 'static>(
        &self,
        call: BoxFuture<'static, Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let (task, result) = detach(call);
        self.runtime.spawn(task);
        let ended =
            || StoreErrorKind::Closed.because("the runtime that opened the store has ended");
        result.await.ok_or_else(ended)?
    }

    fn journal(&self) -> Arc<dyn Journal> {
        self.store.journal.clone()
    }
}

#[async_trait]
impl Journal for Spawning {
    async fn append(&self, group: &[Append]) -> Vec<Outcome> {
        self.store.journal.append(group).await
    }

    async fn append_atomic(&self, group: &[AtomicAppend]) -> Vec<Outcome> {
        self.store.journal.append_atomic(group).await
    }

    async fn head(&self, entity: &EntityKey) -> Result<Head, StoreError> {
        let (journal, entity) = (self.journal(), entity.clone());
        self.spawn(Box::pin(async move { journal.head(&entity).await })).await
    }

    async fn end(&self) -> Result<Position, StoreError> {
        let journal = self.journal();
        self.spawn(Box::pin(async move { journal.end().await })).await
    }

    async fn seek(&self, time: Timestamp) -> Result<Position, StoreError> {
        let journal = self.journal();
        self.spawn(Box::pin(async move { journal.seek(time).await })).await
    }

    async fn history(
        &self,
        entity: &EntityKey,
        after: Position,
    ) -> Result<Vec<Stored>, StoreError> {
        let (journal, entity) = (self.journal(), entity.clone());
        self.spawn(Box::pin(async move { journal.history(&entity, after).await })).await
    }

    async fn load(&self, group: &[Load]) -> Vec<Result<Loaded, StoreError>> {
        let (journal, loads) = (self.journal(), group.to_vec());
        let loaded = self.spawn(Box::pin(async move { Ok(journal.load(&loads).await) })).await;
        loaded.unwrap_or_else(|error| vec![Err(error); group.len()])
    }

    async fn read(
        &self,
        after: Position,
        aggregates: &[String],
        limit: usize,
    ) -> Result<Page, StoreError> {
        let (journal, aggregates) = (self.journal(), aggregates.to_vec());
        self.spawn(Box::pin(async move { journal.read(after, &aggregates, limit).await })).await
    }

    async fn wait(&self, after: Position) {
        self.store.journal.wait(after).await;
    }

    async fn backup(&self, folder: &Path) -> Result<Position, StoreError> {
        self.store.journal.backup(folder).await
    }

    async fn raise_format(&self, format: u32) -> Result<(), StoreError> {
        let journal = self.journal();
        self.spawn(Box::pin(async move { journal.raise_format(format).await })).await
    }

    async fn purge(&self, tombstones: &[(EntityKey, Position)]) -> Result<(), StoreError> {
        let (journal, tombstones) = (self.journal(), tombstones.to_vec());
        self.spawn(Box::pin(async move { journal.purge(&tombstones).await })).await
    }

    fn capabilities(&self) -> Capabilities {
        self.store.journal.capabilities()
    }

    async fn close(&self) {
        self.store.journal.close().await;
    }
}

#[async_trait]
impl Marks for Spawning {
    async fn get(&self, name: &str) -> Result<Option<Vec<u8>>, StoreError> {
        let (marks, name) = (self.store.marks.clone(), name.to_owned());
        self.spawn(Box::pin(async move { marks.get(&name).await })).await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        let (marks, prefix) = (self.store.marks.clone(), prefix.to_owned());
        self.spawn(Box::pin(async move { marks.list(&prefix).await })).await
    }

    async fn swap(
        &self,
        name: &str,
        seen: Option<&[u8]>,
        new: Option<&[u8]>,
    ) -> Result<Swap, StoreError> {
        let (marks, name) = (self.store.marks.clone(), name.to_owned());
        let (seen, new) = (seen.map(<[u8]>::to_vec), new.map(<[u8]>::to_vec));
        let swap = async move { marks.swap(&name, seen.as_deref(), new.as_deref()).await };
        self.spawn(Box::pin(swap)).await
    }
}

#[async_trait]
impl Vault for Spawning {
    async fn get(&self, names: &[VaultName]) -> Result<Vec<Option<Vec<u8>>>, StoreError> {
        let (vault, names) = (self.store.vault.clone(), names.to_vec());
        self.spawn(Box::pin(async move { vault.get(&names).await })).await
    }

    async fn swap(&self, changes: &[VaultChange]) -> Result<Vec<Swap>, StoreError> {
        let (vault, changes) = (self.store.vault.clone(), changes.to_vec());
        self.spawn(Box::pin(async move { vault.swap(&changes).await })).await
    }

    async fn list(&self, page: Option<&[u8]>) -> Result<VaultPage, StoreError> {
        let (vault, page) = (self.store.vault.clone(), page.map(<[u8]>::to_vec));
        self.spawn(Box::pin(async move { vault.list(page.as_deref()).await })).await
    }
}
