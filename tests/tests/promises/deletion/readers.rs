//! A handler and a read model that note what they are given.

use std::sync::Arc;

use evenfold::{
    Batch, Commits, Delivery, Fact, Handle, Handler, HandlerError, OnFailure, Position, ReadModel,
    Start, async_trait,
};
use futures::StreamExt;
use parking_lot::Mutex;

use super::{Tab, TabEvent};

/// Notes each price under one key for each letter that ids start with. It fails on `refused`.
#[derive(Clone, Default)]
pub struct Kitchen {
    pub prices: Arc<Mutex<Vec<u64>>>,
    pub refused: Arc<Mutex<Option<u64>>>,
}

impl Kitchen {
    pub fn handler(&self) -> Handler<Self> {
        let handler = Handler::new("kitchen", Start::Beginning, self.clone()).of::<Tab>();
        handler.attempts(1).on_failure(OnFailure::Park)
    }
}

#[async_trait]
impl Handle<Tab> for Kitchen {
    fn key(&self, fact: &Fact<'_, Tab>) -> String {
        fact.id[..1].to_owned()
    }

    async fn handle(&self, fact: &Fact<'_, Tab>, _: &Delivery) -> Result<(), HandlerError> {
        match *fact.event {
            TabEvent::Ordered { price } if Some(price) == *self.refused.lock() => {
                return Err("sold out".into());
            }
            TabEvent::Ordered { price } => self.prices.lock().push(price),
            TabEvent::Paid { .. } => {}
        }
        Ok(())
    }
}

/// Selects orders, and writes a line for each commit.
#[derive(Clone, Default)]
pub struct Ledger {
    pub tables: Arc<Mutex<(Position, Vec<String>)>>,
    pub accepts_purged: bool,
}

#[async_trait]
impl ReadModel for Ledger {
    fn select(&self, all: Commits) -> Commits {
        all.of::<Tab>().tagged("order")
    }

    fn accepts_purged(&self) -> bool {
        self.accepts_purged
    }

    async fn checkpoint(&self) -> Result<Position, HandlerError> {
        Ok(self.tables.lock().0)
    }

    async fn apply(&self, batch: &Batch) -> Result<(), HandlerError> {
        let (checkpoint, lines) = &mut *self.tables.lock();
        if *checkpoint != batch.after {
            return Err("stale".into());
        }
        lines.extend(batch.commits.iter().map(line));
        *checkpoint = batch.through;
        Ok(())
    }
}

pub fn line(commit: &evenfold::Recorded) -> String {
    let (id, facts) = (commit.entity().id(), commit.facts::<Tab>().unwrap().len());
    match (commit.closes(), commit.is_tombstone()) {
        (false, false) => format!("{id}: {facts}"),
        (true, _) => format!("{id}: {facts}, closed"),
        (_, true) => format!("{id}: {facts}, purged"),
    }
}

pub async fn lines(commits: Commits) -> Vec<String> {
    commits.read().map(|commit| line(&commit.unwrap())).collect().await
}
