//! The deposits as bare conditional appends to Tephra, in this process.
//!
//! Its writer answers a group of appends only after `fdatasync`, and no setting turns that off.
//! Nothing is read or decided. Each account's last position is kept in memory, as an entity's is.

use std::sync::Arc;

use anyhow::Result;
use evenfold_benches::bank::ACCOUNTS;
use tephra::{
    AppendCondition, Event, EventType, Position, Query, QueryItem, SegmentConfig, SegmentSet, Tag,
    Tags, WriteCoordinator, WriteHandle, WriterConfig,
};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use crate::load::{Load, Score};

/// There is no default, and this is the size in Tephra's own example.
const SEGMENT_MB: usize = 256;

pub async fn embedded(load: Load) -> Result<Score> {
    let folder = tempfile::tempdir()?;
    let log = SegmentSet::open(folder.path(), SegmentConfig::new(SEGMENT_MB << 20))?;
    let (coordinator, writer) = WriteCoordinator::start(log, WriterConfig::default())?;

    let positions: Arc<[_]> = (0..ACCOUNTS).map(|_| Mutex::new(Position::ZERO)).collect();
    let writer = Arc::new(writer);
    let run = load.run(move |account, amount| {
        let (writer, positions) = (writer.clone(), positions.clone());
        async move {
            let mut last = positions[account as usize].lock().await;
            *last = append(&writer, account, amount, *last).await?;
            Ok(())
        }
    });
    let run = run.await?;

    // Positions count from one, without gaps.
    let stored = coordinator.read_handle().head().get();
    spawn_blocking(|| drop(coordinator.shutdown())).await?;
    Ok(Score { rate: run.rate(stored)?, setting: format!("segments of {SEGMENT_MB} MB") })
}

/// Appends one event unless the account has one past `after`, and gives its position.
async fn append(
    writer: &WriteHandle,
    account: u64,
    amount: u64,
    after: Position,
) -> Result<Position> {
    let tags = Tags::new([Tag::new(account.to_string())?])?;
    let event = Event::new(&EventType::new("Deposited")?, &tags, &amount.to_le_bytes())?;
    let condition = AppendCondition::new(Query::item(QueryItem::with_tags(tags))).after(after);
    Ok(writer.append_async(vec![event], Some(condition)).await?.last)
}
