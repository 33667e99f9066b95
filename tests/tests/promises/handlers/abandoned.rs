//! A caller who stops polling a handler's or a read model's future holds up nobody else.

use evenfold::store::{Marks, StoreError, Swap};
use evenfold::{Batch, Commits, OnFailure, ReadModel};
use evenfold_tests::on_every_store;
use evenfold_tests::stores::Site;
use futures::future::BoxFuture;
use futures::{FutureExt, poll};

use super::parking::no_letter_is_left;
use super::*;

on_every_store!(futures_that_are_left_or_dropped_after_any_poll_hold_up_nothing);

/// A pool of one connection, which a call keeps over several polls.
#[derive(Clone, Default)]
struct Pool(Arc<tokio::sync::Mutex<()>>);

impl Pool {
    async fn call<T>(&self, work: impl Future<Output = T>) -> T {
        let _connection = self.0.lock().await;
        tokio::task::yield_now().await;
        work.await
    }
}

struct PooledMarks(Pool, Arc<dyn Marks>);

#[async_trait]
impl Marks for PooledMarks {
    async fn get(&self, name: &str) -> Result<Option<Vec<u8>>, StoreError> {
        self.0.call(self.1.get(name)).await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        self.0.call(self.1.list(prefix)).await
    }

    async fn swap(
        &self,
        name: &str,
        seen: Option<&[u8]>,
        new: Option<&[u8]>,
    ) -> Result<Swap, StoreError> {
        self.0.call(self.1.swap(name, seen, new)).await
    }
}

#[derive(Default)]
struct PooledModel(Pool, Mutex<Position>);

#[async_trait]
impl ReadModel for PooledModel {
    fn select(&self, all: Commits) -> Commits {
        all
    }

    async fn checkpoint(&self) -> Result<Position, HandlerError> {
        Ok(self.0.call(async { *self.1.lock() }).await)
    }

    async fn apply(&self, batch: &Batch) -> Result<(), HandlerError> {
        self.0.call(async { *self.1.lock() = batch.through }).await;
        Ok(())
    }
}

/// Every future that the handler, the read model and the status offer.
fn futures<'a>(app: &'a App, [retried, discarded]: &[String; 2]) -> Vec<BoxFuture<'a, ()>> {
    let (retried, discarded) = (retried.clone(), discarded.clone());
    let mut futures = vec![
        app.status().map(drop).boxed(),
        async move { drop(app.handler("probe").retry(&retried).await) }.boxed(),
        async move { drop(app.handler("probe").discard(&discarded).await) }.boxed(),
    ];
    for name in ["probe", "model"] {
        let far = Position::new(i64::MAX as u64);
        futures.extend([
            async move { drop(app.handler(name).dead_letters().await) }.boxed(),
            async move { drop(app.handler(name).caught_up().await) }.boxed(),
            async move { drop(app.handler(name).reached(far).await) }.boxed(),
            async move { drop(app.handler(name).pause().await) }.boxed(),
            async move { drop(app.handler(name).resume().await) }.boxed(),
        ]);
    }
    futures
}

async fn futures_that_are_left_or_dropped_after_any_poll_hold_up_nothing(site: Site) {
    let (probe, mut store) = (Probe::default(), site.store().await);
    store.marks = Arc::new(PooledMarks(Pool::default(), store.marks.clone()));
    let builder = accounts_with(probe.handler().attempts(1).on_failure(OnFailure::Park));
    let app = builder.read_model("model", PooledModel::default()).open(store).await.unwrap();
    let mut left = Vec::new();
    for (polls, is_dropped) in (1..=6).flat_map(|polls| [(polls, false), (polls, true)]) {
        let keys = ["retried", "discarded"].map(|key| format!("{key}-{polls}-{is_dropped}"));
        for key in &keys {
            probe.fail_on(key, 1);
            deposits(&app, key, 2).await;
        }
        catch_up(&app).await;
        probe.mend();
        for mut future in futures(&app, &keys) {
            for _ in 0..polls {
                if poll!(&mut future).is_ready() {
                    break;
                }
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            left.extend((!is_dropped).then_some(future));
        }
        no_letter_is_left(&app).await;
        let mut handled = keys.map(|key| probe.handled(&key));
        // A pause between the two events of a retry makes the first come again.
        handled[0].dedup();
        assert_eq!(handled, [vec![1, 2], vec![2]]);
        deposits(&app, "ada", 1).await;
        in_time("the model has caught up", app.handler("model").caught_up()).await.unwrap();
    }
    in_time("the app has stopped", app.shutdown()).await;
}
