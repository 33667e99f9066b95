//! No kill or power cut leaves a commit without its key, or undoes an erasure.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use evenfold_tests::disk::joiners::simulate;
use evenfold_tests::on_folder_engines;
use evenfold_tests::stores::Engine;
use evenfold_tests::wait::until;
use tempfile::TempDir;

const STRAIN: &str = env!("CARGO_BIN_EXE_strain");

on_folder_engines!(keys_and_erasures_outlive_kills);

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn keys_and_erasures_outlive_failed_and_torn_writes() -> anyhow::Result<()> {
    simulate(0..32).await
}

fn check(store: &str, lines: &Path) -> Result<(), String> {
    let files = fs::read_dir(lines).unwrap().map(|file| file.unwrap().path());
    let output = Command::new(STRAIN).args(["joined", store]).args(files).output().unwrap();
    output.status.success().then_some(()).ok_or(String::from_utf8_lossy(&output.stderr).into())
}

async fn keys_and_erasures_outlive_kills(engine: Engine) {
    let (folder, lines) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let store = engine.in_folder(folder.path());
    for round in 1..=3 {
        let path = lines.path().join(round.to_string());
        let output = File::create(&path).unwrap();
        let mut node = Command::new(STRAIN).args(["join", &store]).stdout(output).spawn().unwrap();
        until("the node has erased some members", async || {
            assert_eq!(node.try_wait().unwrap(), None, "a node must not end by itself");
            fs::read_to_string(&path).unwrap().matches("erased").count() >= 5 * round
        })
        .await;
        node.kill().unwrap();
        node.wait().unwrap();
    }
    assert_eq!(check(&store, lines.path()), Ok(()));

    let first = fs::read_to_string(lines.path().join("1")).unwrap();
    let stays = first.lines().find(|line| !line.ends_with(['0', '4', '8', 'c'])).unwrap();
    fs::write(lines.path().join("false"), stays.replace("joined", "erased") + "\n").unwrap();
    assert!(check(&store, lines.path()).unwrap_err().contains("was erased, and opens"));
}
