//! How much of the log a new view reads.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Result, ensure};
use evenfold::store::{Append, Head, Journal, Location, Outcome, Page, StoreError, Stored};
use evenfold::{App, EntityKey, Position, Timestamp, async_trait};
use evenfold_benches::report::Figures;
use evenfold_benches::site::Site;
use futures::{StreamExt, TryStreamExt, stream};

use crate::domain::{Alarms, Sensor, Signal};

const RARE: u64 = 1000;
const SENSORS: u64 = 997;

pub async fn measure(commits: u64, figures: &mut Figures) -> Result<()> {
    let site = Site::new()?;
    let app = App::builder().aggregate::<Sensor>().open(&site.location).await?;
    let sends = stream::iter(0..commits).map(|number| {
        let signal = if number % RARE == 0 { Signal::Alarmed } else { Signal::Measured };
        app.entity::<Sensor>(number % SENSORS).send(signal).into_future()
    });
    sends.buffer_unordered(256).try_for_each(async |_| Ok(())).await?;
    app.shutdown().await;

    let (one, eight) = (build::<1>(&site, commits).await?, build::<8>(&site, commits).await?);
    let ratio = eight as f64 / one as f64;
    println!("commits read for a new view: {one} with 1 shard, {eight} with 8: {ratio:.2} times");
    figures.set("log_reads_1_shard", one);
    figures.set("log_reads_8_shards", eight);
    figures.set("log_reads_ratio", ratio);
    Ok(())
}

/// Builds the view from nothing, and gives the count of commits that it read.
async fn build<const SHARDS: u16>(site: &Site, commits: u64) -> Result<u64> {
    let mut store = Location::from(&site.location).open().await?;
    let counting = Arc::new(Counting { real: store.journal, read: AtomicU64::new(0) });
    store.journal = counting.clone();
    let builder = App::builder().aggregate::<Sensor>().projection::<Alarms<0, SHARDS>>();
    let app = builder.open(&store).await?;
    let view = app.view::<Alarms<0, SHARDS>>();
    view.caught_up().await?;
    let alarms = view.scan().confirmed().fold(0, |sum, item| sum + item.row.0).await?.value;
    ensure!(alarms == commits.div_ceil(RARE), "the view has {alarms} alarms");
    app.remove_view("a").await?;
    app.shutdown().await;
    store.close().await;
    Ok(counting.read.load(Relaxed))
}

struct Counting {
    real: Arc<dyn Journal>,
    read: AtomicU64,
}

#[async_trait]
impl Journal for Counting {
    async fn read(&self, after: Position, of: &[String], limit: usize) -> Result<Page, StoreError> {
        let page = self.real.read(after, of, limit).await?;
        self.read.fetch_add(page.commits.len() as u64, Relaxed);
        Ok(page)
    }

    async fn append(&self, group: &[Append]) -> Vec<Outcome> {
        self.real.append(group).await
    }

    async fn head(&self, entity: &EntityKey) -> Result<Head, StoreError> {
        self.real.head(entity).await
    }

    async fn end(&self) -> Result<Position, StoreError> {
        self.real.end().await
    }

    async fn seek(&self, time: Timestamp) -> Result<Position, StoreError> {
        self.real.seek(time).await
    }

    async fn history(&self, of: &EntityKey, after: Position) -> Result<Vec<Stored>, StoreError> {
        self.real.history(of, after).await
    }

    async fn wait(&self, after: Position) {
        self.real.wait(after).await;
    }

    async fn close(&self) {
        self.real.close().await;
    }
}
