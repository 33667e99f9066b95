//! The plainest way to make commands durable: tasks, a channel, and one thread that appends
//! whatever is waiting to a file and syncs it.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::{mpsc, oneshot};

use crate::load::closed_loop;

type Record = ([u8; 100], oneshot::Sender<()>);

/// Durable records per second.
pub async fn rate(clients: u64, time: Duration) -> Result<f64> {
    let file = tempfile::tempfile()?;
    let (sender, records) = mpsc::unbounded_channel();
    let writer = tokio::task::spawn_blocking(|| append_and_sync(file, records));
    let began = Instant::now();
    let done = closed_loop(clients, time, move |number| {
        let (reply, synced) = oneshot::channel();
        let sent = sender.send(([number as u8; 100], reply));
        async move {
            sent?;
            Ok(synced.await?)
        }
    })
    .await;
    let elapsed = began.elapsed();
    writer.await??;
    Ok(done? as f64 / elapsed.as_secs_f64())
}

fn append_and_sync(mut file: File, mut records: mpsc::UnboundedReceiver<Record>) -> Result<()> {
    let (mut group, mut bytes) = (Vec::new(), Vec::new());
    while records.blocking_recv_many(&mut group, usize::MAX) > 0 {
        bytes.clear();
        group.iter().for_each(|(record, _)| bytes.extend(record));
        file.write_all(&bytes)?;
        file.sync_data()?;
        group.drain(..).for_each(|(_, reply)| _ = reply.send(()));
    }
    Ok(())
}
