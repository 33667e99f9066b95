//! Processes that are killed leave no half transaction, and lose none that they answered.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use evenfold_tests::on_folder_engines;
use evenfold_tests::stores::Engine;
use evenfold_tests::wait::until;
use tempfile::TempDir;

const STRAIN: &str = env!("CARGO_BIN_EXE_strain");
/// About thirty answers.
const SOME_LINES: u64 = 1200;

on_folder_engines!(a_folder_keeps_whole_transactions);

#[cfg(feature = "servers")]
mod three_nodes_keep_whole_transactions {
    evenfold_tests::on_servers!(three_nodes);
}

/// It is killed when it is dropped.
struct Node(Child, PathBuf);

impl Node {
    fn start(store: &str, lines: PathBuf) -> Self {
        let output = File::create(&lines).unwrap();
        Self(Command::new(STRAIN).args(["smallbank", store]).stdout(output).spawn().unwrap(), lines)
    }

    async fn gets_on(&mut self, bytes: u64) {
        let goal = fs::metadata(&self.1).unwrap().len() + bytes;
        until("the node has answered more", async || {
            assert_eq!(self.0.try_wait().unwrap(), None, "a node must not end by itself");
            fs::metadata(&self.1).unwrap().len() >= goal
        })
        .await;
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _already_ended = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn check(store: &str, lines: &Path) -> Result<(), String> {
    let files = fs::read_dir(lines).unwrap().map(|file| file.unwrap().path());
    let output = Command::new(STRAIN).args(["audit", store]).args(files).output().unwrap();
    output.status.success().then_some(()).ok_or(String::from_utf8_lossy(&output.stderr).into())
}

async fn a_folder_keeps_whole_transactions(engine: Engine) {
    let (folder, lines) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let store = engine.in_folder(folder.path());
    for round in 1..=3 {
        Node::start(&store, lines.path().join(round.to_string())).gets_on(round * SOME_LINES).await;
    }
    assert_eq!(check(&store, lines.path()), Ok(()));

    fs::write(lines.path().join("false"), "[\"never sent\",1]\n").unwrap();
    assert!(check(&store, lines.path()).unwrap_err().contains("the journal gives None"));
}

#[cfg(feature = "servers")]
async fn three_nodes(site: evenfold_tests::stores::Site) {
    let (store, lines) = (site.text(), TempDir::new().unwrap());
    let start = |number: usize| Node::start(&store, lines.path().join(number.to_string()));
    let mut nodes = [0, 1, 2].map(start);
    for round in 0..2 {
        for node in &mut nodes {
            node.gets_on(SOME_LINES).await;
        }
        nodes[round] = start(3 + round);
    }
    drop(nodes);
    // A killed node's last append may land while the first audit runs.
    assert_eq!(check(&store, lines.path()).or_else(|_| check(&store, lines.path())), Ok(()));
}
