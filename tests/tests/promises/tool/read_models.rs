//! A read model's checkpoint from before an import is not taken for a position of the new store.

use std::sync::Arc;

use evenfold::{Batch, Commits, HandlerError, ReadModel, ShardState, async_trait};
use evenfold_tests::wait::{in_time, until};
use parking_lot::Mutex;

use super::*;

/// Its checkpoint, and how many commits it has applied.
#[derive(Clone, Default)]
struct Count(Arc<Mutex<(Position, usize)>>);

#[async_trait]
impl ReadModel for Count {
    fn select(&self, all: Commits) -> Commits {
        all
    }

    async fn checkpoint(&self) -> Result<Position, HandlerError> {
        Ok(self.0.lock().0)
    }

    async fn apply(&self, batch: &Batch) -> Result<(), HandlerError> {
        let mut stored = self.0.lock();
        *stored = (batch.through, stored.1 + batch.commits.len());
        Ok(())
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn it_is_refused_and_told_its_new_checkpoint_however_far_the_journal_has_grown() {
    let (count, from, to) = (Count::default(), Site::new(Engine::Sled), Site::new(Engine::Sled));
    let open = async |site: &Site| {
        let program = bank().read_model("count", count.clone()).timeout(LONG);
        program.open(site.location()).await.unwrap()
    };
    let app = open(&from).await;
    for _ in 0..3 {
        app.handler("count").reached(deposit(&app, "ada").await).await.unwrap();
    }
    app.shutdown().await;
    import(&to.text(), export(&from)).printed();

    let app = open_bank(&to).await;
    let before = count.0.lock().0;
    let after = app.end().await.unwrap();
    assert_ne!(before, after);
    let mut commits = 4;
    while deposit(&app, "bo").await <= before {
        commits += 1;
    }
    app.shutdown().await;

    let app = open(&to).await;
    until("it says what to do", async || {
        let state = app.status().await.handlers.remove(0).shards.remove(0).state;
        matches!(state, ShardState::Retrying(why) if why.contains(&format!("is now at {after}")))
    })
    .await;
    count.0.lock().0 = after;
    in_time("it is fed", app.handler("count").caught_up()).await.unwrap();
    assert_eq!(count.0.lock().1, commits);
    app.shutdown().await;
}
