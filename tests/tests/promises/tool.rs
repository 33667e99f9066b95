//! The `evenfold` tool looks into any store, and moves one without loss or repetition.

mod erasing;
mod inputs;
mod interruptions;
mod keys;
mod looking;
mod moving;
mod purges;
mod read_models;
mod refusals;
mod sealing;
mod transactions;
mod uuids;

use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use evenfold::store::{Commit, Stored};
use evenfold::{App, EntityKey, Position};
use evenfold_tests::bank::{Account, Deposit, bank};
use evenfold_tests::stores::{Engine, Site};
use serde_json::{Value, json};

const LONG: Duration = Duration::from_secs(100);

/// Runs each `async fn name(site: Site)` on the stores that another process can open.
macro_rules! on_lasting_stores {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            evenfold_tests::on_engine!($test, sled, Sled);
            evenfold_tests::on_servers!($test);
        }
    )+};
}
use on_lasting_stores;

#[derive(Debug)]
struct Ran {
    code: Option<i32>,
    out: String,
    err: String,
}

fn start(arguments: &[&str]) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tool"));
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.spawn().unwrap()
}

fn feed(mut child: Child, input: &[u8]) -> Ran {
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        // The tool may refuse before it has read everything.
        scope.spawn(move || drop(stdin.write_all(input)));
        child.wait_with_output().unwrap()
    });
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { code: output.status.code(), out, err }
}

fn tool(arguments: &[&str]) -> Ran {
    feed(start(arguments), b"")
}

fn export(site: &Site) -> String {
    tool(&["export", &site.text()]).printed()
}

fn import(location: &str, input: impl AsRef<[u8]>) -> Ran {
    feed(start(&["import", location]), input.as_ref())
}

impl Ran {
    #[track_caller]
    fn printed(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.err);
        self.out
    }

    #[track_caller]
    fn objects(self) -> Vec<Value> {
        objects(&self.printed())
    }

    #[track_caller]
    fn fails(&self, code: i32, saying: &str) {
        assert!(self.code == Some(code) && self.err.contains(saying), "no {saying:?} in {self:?}");
    }
}

fn objects(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn lines(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("{object}\n")).collect()
}

async fn open_bank(site: &Site) -> App {
    bank().timeout(LONG).open(site.location()).await.unwrap()
}

async fn deposit(app: &App, id: &str) -> Position {
    app.entity::<Account>(id).send(Deposit(1)).await.unwrap().position
}

/// Everything about each commit but its position, in the journal's order.
async fn journal(site: &Site) -> Vec<(EntityKey, u64, Commit)> {
    let (store, mut after, mut all) = (site.store().await, Position::START, Vec::new());
    while after < store.journal.end().await.unwrap() {
        let page = store.journal.read(after, &[], 1000).await.unwrap();
        all.extend(page.commits);
        after = page.through;
    }
    store.close().await;
    all.into_iter()
        .map(|Stored { entity, version, commit, .. }| (entity, version, commit))
        .collect()
}

/// An export as a script might write one: a deposit of 1 for each id, and a bookmark on the first.
fn scripted(ids: &[&str]) -> Vec<Value> {
    let commits = ids.iter().enumerate().map(|(index, id)| {
        json!({"commit": {
            "position": Position::new(index as u64 + 1),
            "aggregate": "account",
            "id": id,
            "version": ids[..=index].iter().filter(|other| *other == id).count(),
            "commit_id": format!("1-{index:x}"),
            "time": "2026-01-31T09:00:00Z",
            "tags_revision": 1,
            "events": [{
                "name": "Deposited",
                "revision": 1,
                "tags": ["money"],
                "value": {"codec": "MessagePack", "json": {"amount": 1}},
            }],
        }})
    });
    let header = json!({"evenfold": {"format": 1}});
    let bookmark = json!({"bookmark": {"name": "first", "position": Position::new(1)}});
    let end = json!({"end": {"commits": ids.len(), "events": ids.len(), "marks": 1}});
    [header, bookmark].into_iter().chain(commits).chain([end]).collect()
}
