//! Seeded runs of writers, readers and watchers under pauses, a short tail, rebuilds, restarts and
//! changes of the shard count. Each answer is then held against a plain fold of the journal.
//!
//! `EVENFOLD_SEED=n` runs one seed. It fixes what is done, though not how tasks interleave.

mod node;
mod oracle;

use std::sync::Arc;
use std::time::Duration;

use evenfold::{Position, Slice};
use evenfold_tests::stores::{Engine, Site};
use evenfold_tests::wait::{in_time, until};
use fastrand::Rng;
use futures::future::{join_all, try_join_all};

use self::node::{Ask, Node, ROWS, Stroke};
use self::oracle::Record;

const ROUNDS: usize = 12;
const CLIENTS: usize = 4;
const STEPS: usize = 6;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn one_app_answers_as_a_plain_fold_would() {
    for seed in seeds(0..6) {
        run(seed, if seed % 2 == 0 { Engine::Sled } else { Engine::Memory }, 1).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn two_apps_on_one_store_answer_as_a_plain_fold_would() {
    for seed in seeds(0..8) {
        run(seed, Engine::Memory, 2).await;
    }
}

fn seeds(usual: std::ops::Range<u64>) -> Vec<u64> {
    let chosen = std::env::var("EVENFOLD_SEED").map(|seed| vec![seed.parse().unwrap()]);
    chosen.unwrap_or_else(|_| usual.collect())
}

async fn run(seed: u64, engine: Engine, count: usize) {
    // Shown only if the test fails, and then the last one is the culprit.
    println!("EVENFOLD_SEED={seed}");
    let (mut rng, site, record) = (Rng::with_seed(seed), Site::new(engine), Arc::default());
    let mut nodes = Vec::new();
    for _ in 0..count {
        nodes.push(Node::open(&site, &record, &mut rng).await);
    }
    for _ in 0..ROUNDS {
        round(&nodes, &mut rng).await;
        match rng.u8(..6) {
            0 | 1 => {
                let node = nodes.swap_remove(rng.usize(..count));
                leave_a_backlog(&node, &mut rng).await;
                node.app.shutdown().await;
                nodes.push(Node::open(&site, &record, &mut rng).await);
            }
            2 => nodes[rng.usize(..count)].view.rebuild().await,
            3 => settle(&nodes, &record).await,
            _ => {}
        }
    }
    settle(&nodes, &record).await;
    join_all(nodes.iter().map(|node| node.app.shutdown())).await;
    record.check();
}

/// Clients write and read at once, while something stands in the read side's way.
async fn round(nodes: &[Arc<Node>], rng: &mut Rng) {
    for node in nodes {
        if rng.bool() {
            node.view.pause().await;
        } else if rng.bool() {
            node.rows.starve(Slice::of(&rng.u8(..ROWS)));
        }
        node.journal.holds_reads.send_replace(nodes.len() > 1 && rng.bool());
    }
    let start =
        |number: usize| tokio::spawn(client(nodes[number % nodes.len()].clone(), rng.fork()));
    let mut clients = try_join_all((0..CLIENTS).map(start));
    // A read may rightly wait for what is held, so nothing is held for long.
    let early = tokio::time::timeout(Duration::from_millis(25), &mut clients).await;
    for node in nodes {
        node.journal.holds_reads.send_replace(false);
        node.rows.relieve();
        node.view.resume().await;
    }
    match early {
        Ok(ended) => ended.unwrap(),
        Err(_) => in_time("the clients finish", clients).await.unwrap(),
    };
}

async fn client(node: Arc<Node>, mut rng: Rng) {
    for _ in 0..STEPS {
        let row = write(&node, &mut rng).await;
        let is_confirmed = rng.u8(..5) == 0;
        let after = if rng.u8(..8) == 0 { node.record.end() } else { Position::START };
        let ask = if rng.bool() { Ask::Row(row) } else { Ask::OF_ALL_ROWS[rng.usize(..3)] };
        node.read(ask, is_confirmed, after).await;
    }
}

/// Stores a commit of one or two events, and gives a row that it touches.
async fn write(node: &Node, rng: &mut Rng) -> u8 {
    let row = rng.u8(..ROWS);
    let stroke = |_| match rng.u8(..8) {
        0 => Stroke::Erased { row },
        _ => Stroke::Drawn { rows: vec![row, rng.u8(..ROWS)], stamp: rng.u32(..) },
    };
    let strokes = (0..1 + u8::from(row == 0)).map(stroke).collect();
    // Most pens stay with one node, so that its guesses are not all waited out.
    let pen = if rng.u8(..6) == 0 { "shared".to_owned() } else { format!("{}-{row}", node.id) };
    node.write(pen, strokes).await;
    row
}

/// Leaves the shards at uneven checkpoints, for a next run that may have another count of them.
async fn leave_a_backlog(node: &Node, rng: &mut Rng) {
    node.rows.starve(Slice::of(&rng.u8(..ROWS)));
    for _ in 0..STEPS {
        write(node, rng).await;
    }
}

/// With the writers quiet, every view and every watcher comes to the plain fold.
async fn settle(nodes: &[Arc<Node>], record: &Record) {
    for node in nodes {
        in_time("the view catches up", node.view.caught_up()).await;
        node.read(Ask::Page, true, record.end()).await;
        until("the watchers end on the true value", async || record.has_settled(node.id)).await;
    }
}
