//! Three processes hammer one account while one is killed, one is frozen, and the server fails, or
//! while they are replaced by those of another release.

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use evenfold::{App, Recorded};
use evenfold_tests::bank::{Account, AccountEvent};
use evenfold_tests::transfers::{HOT, Transfer, TransferEvent};
use evenfold_tests::wait::{in_time, until};
use futures::TryStreamExt;
use parking_lot::Mutex;

/// Twice the lease that the nodes have.
const FREEZE: Duration = Duration::from_secs(4);
const HAMMER: &str = env!("CARGO_BIN_EXE_hammer");

#[cfg(feature = "postgres")]
#[tokio::test]
async fn nothing_is_lost_or_doubled_on_postgres() {
    let server = evenfold_tests::postgres::Server::start();
    hammer(&format!("{}&connect_timeout=120", server.url()), async || server.restart()).await;
}

#[cfg(feature = "postgres")]
#[tokio::test]
async fn nothing_is_lost_or_doubled_on_postgres_through_a_pooler() {
    let server = evenfold_tests::postgres::Server::start();
    let pooler = evenfold_tests::postgres::Pooler::before(server.folder(), 20);
    hammer(&format!("{}&connect_timeout=120", pooler.url()), async || server.restart()).await;
}

#[cfg(feature = "nats")]
#[tokio::test]
async fn nothing_is_lost_or_doubled_on_a_nats_cluster() {
    let mut cluster = evenfold_tests::nats::Servers::three().await;
    hammer(&cluster.url("bank"), async || {
        let leader = cluster.leader("bank").await;
        cluster.kill(leader);
    })
    .await;
}

#[cfg(feature = "postgres")]
#[tokio::test]
#[ignore = "needs a build of the first release: .ci/soak-upgrade runs it"]
async fn a_rolling_upgrade_and_its_rollback_lose_nothing_on_postgres() {
    let server = evenfold_tests::postgres::Server::start();
    upgrade_and_roll_back(server.url()).await;
}

#[cfg(feature = "nats")]
#[tokio::test]
#[ignore = "needs a build of the first release: .ci/soak-upgrade runs it"]
async fn a_rolling_upgrade_and_its_rollback_lose_nothing_on_a_nats_cluster() {
    let cluster = evenfold_tests::nats::Servers::three().await;
    upgrade_and_roll_back(&cluster.url("bank")).await;
}

fn run(command: &mut Command) -> String {
    let output = command.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{command:?} failed");
    String::from_utf8(output.stdout).unwrap()
}

/// A running `hammer`, and the lines that it has printed.
struct Node {
    name: &'static str,
    process: Child,
    lines: Arc<Mutex<Vec<String>>>,
}

impl Node {
    fn start(program: &str, url: &str, name: &'static str) -> Self {
        let mut command = Command::new(program);
        command.args([url, name]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        let lines = Arc::<Mutex<Vec<String>>>::default();
        let heard = lines.clone();
        std::thread::spawn(move || {
            output.lines().map_while(Result::ok).for_each(|line| heard.lock().push(line));
        });
        Self { name, process, lines }
    }

    fn signal(&self, signal: &str) {
        run(Command::new("sh").arg("-c").arg(format!("kill -{signal} {}", self.process.id())));
    }

    fn tell(&self, line: impl std::fmt::Display) {
        writeln!(self.process.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// The rest of each line that starts with `word`.
    fn said(&self, word: &str) -> Vec<String> {
        let lines = self.lines.lock();
        lines.iter().filter_map(|line| Some(line.strip_prefix(word)?.trim().to_owned())).collect()
    }

    async fn says(&self, word: &str, times: usize, when: &str) {
        let what = format!("{} says {word:?} {when}", self.name);
        until(&what, async || {
            self.lines.lock().iter().filter(|line| line.starts_with(word)).count() >= times
        })
        .await;
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _already_ended = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// Waits until each node has got more commands through to the account, and more transfers ended.
async fn all_get_on(nodes: &[&Node], when: &str) {
    let mut goals = Vec::new();
    for (word, more) in [("stored", 10), ("transferred", 2)] {
        goals.extend(nodes.iter().map(|node| (node, word, node.said(word).len() + more)));
    }
    for (node, word, times) in goals {
        node.says(word, times, when).await;
    }
}

async fn hammer(url: &str, fail_server: impl AsyncFnOnce()) {
    let [killed, frozen, steady] =
        ["killed", "frozen", "steady"].map(|name| Node::start(HAMMER, url, name));
    all_get_on(&[&killed, &frozen, &steady], "at first").await;

    killed.signal("KILL");
    all_get_on(&[&frozen, &steady], "after the kill").await;
    let successor = Node::start(HAMMER, url, "successor");
    let living = [&frozen, &steady, &successor];
    all_get_on(&living, "with the successor").await;

    frozen.signal("STOP");
    tokio::time::sleep(FREEZE).await;
    all_get_on(&[&steady, &successor], "during the freeze").await;
    frozen.signal("CONT");
    all_get_on(&living, "after the freeze").await;

    fail_server().await;
    all_get_on(&living, "after the server's failure").await;

    stop_and_check(url, &living, &[&killed]).await;
}

/// Replaces the first release's nodes with today's, one at a time, and then two of those with old ones.
async fn upgrade_and_roll_back(url: &str) {
    let old = std::env::var("EVENFOLD_TEST_FIRST_HAMMER").expect("the first release's `hammer`");
    let mut living = ["old-a", "old-b", "old-c"].map(|name| Node::start(&old, url, name));
    all_get_on(&living.each_ref(), "at first").await;

    let upgrade = ["new-a", "new-b", "new-c"].map(|name| (HAMMER, name));
    let rollback = ["back-a", "back-b"].map(|name| (old.as_str(), name));
    let mut replaced = Vec::new();
    for (step, (program, name)) in upgrade.into_iter().chain(rollback).enumerate() {
        let node = &mut living[step % 3];
        node.signal("KILL");
        replaced.push(std::mem::replace(node, Node::start(program, url, name)));
        all_get_on(&living.each_ref(), &format!("with {name}")).await;
    }
    stop_and_check(url, &living.each_ref(), &Vec::from_iter(&replaced)).await;
}

/// The journal holds all that any node was told, and the views of the living agree with it.
async fn stop_and_check(url: &str, living: &[&Node], killed: &[&Node]) {
    living.iter().for_each(|node| node.tell("stop"));
    for node in living {
        node.says("quiet", 1, "at the end").await;
    }
    let commits = in_time("every transfer has ended", final_journal(url)).await;
    let books = Books::of(&commits);
    for node in living.iter().chain(killed) {
        books.check(node);
    }
    for node in living {
        node.tell(commits.last().unwrap().position());
        node.says("views", 1, "at the end").await;
        assert_eq!(node.said("views"), [books.views()], "the views of {}", node.name);
    }
}

/// The whole journal, once it has an end for every transfer that was requested.
async fn final_journal(url: &str) -> Vec<Recorded> {
    let read = async || -> anyhow::Result<Vec<Recorded>> {
        let app = App::builder().aggregate::<Account>().aggregate::<Transfer>().open(url).await?;
        let commits = app.commits().read().try_collect().await?;
        app.shutdown().await;
        Ok(commits)
    };
    loop {
        match read().await {
            Ok(commits) if Books::of(&commits).open_transfers.is_empty() => return commits,
            Ok(_) => {}
            Err(error) => eprintln!("reading the journal again: {error}"),
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// What the journal says, by a plain fold that checks each commit.
#[derive(Default)]
struct Books {
    /// For each client's key, its entity's version after it, unless it was rejected.
    keys: HashMap<String, Option<u64>>,
    versions: HashMap<String, u64>,
    balances: HashMap<String, u64>,
    /// For each request's commit: the transfer, its amount, and the money moved because of it.
    open_transfers: HashMap<String, (String, u64, Vec<AccountEvent>)>,
    ended_transfers: HashSet<String>,
    events: u64,
    paid_in: u64,
    paid_out: u64,
}

impl Books {
    fn of(commits: &[Recorded]) -> Self {
        let mut books = Self::default();
        commits.iter().for_each(|commit| books.add(commit));
        books
    }

    fn add(&mut self, commit: &Recorded) {
        let (id, cause) = (commit.entity().id(), commit.metadata().causation.as_deref());
        let moves = commit.facts::<Account>().unwrap();
        let steps = commit.facts::<Transfer>().unwrap();
        let version = self.versions.entry(id.to_owned()).or_default();
        *version += (moves.len() + steps.len()) as u64;
        assert_eq!(commit.version(), *version, "versions are dense");
        if let Some(key) = commit.metadata().get("key") {
            let outcome = (!moves.is_empty()).then_some(*version);
            assert_eq!(self.keys.insert(key.to_owned(), outcome), None, "{key} is doubled");
        }
        for fact in moves {
            self.move_money(id, fact.event);
            if let Some(cause) = cause {
                let transfer = self.open_transfers.get_mut(cause).expect("its transfer is open");
                transfer.2.push(fact.event.clone());
            }
        }
        for fact in steps {
            match *fact.event {
                TransferEvent::Requested { amount, .. } => {
                    let transfer = (id.to_owned(), amount, Vec::new());
                    self.open_transfers.insert(commit.id().to_string(), transfer);
                }
                TransferEvent::Ended { was_paid } => {
                    let open = self.open_transfers.remove(cause.unwrap());
                    let (id, amount, moved) = open.expect("a transfer ends once");
                    let both =
                        [AccountEvent::Withdrawn { amount }, AccountEvent::Deposited { amount }];
                    assert_eq!(moved, if was_paid { &both[..] } else { &[] }, "transfer {id}");
                    self.ended_transfers.insert(id);
                }
            }
        }
    }

    fn move_money(&mut self, account: &str, event: &AccountEvent) {
        let (paid_in, paid_out) = match *event {
            AccountEvent::Deposited { amount } => (amount, 0),
            AccountEvent::Withdrawn { amount } => (0, amount),
            AccountEvent::Noted { .. } => (0, 0),
        };
        let balance = self.balances.entry(account.to_owned()).or_default();
        *balance = (*balance + paid_in).checked_sub(paid_out).expect("no balance is negative");
        self.events += 1;
        if account == HOT {
            self.paid_in += paid_in;
            self.paid_out += paid_out;
        }
    }

    /// All that `node` was told is so.
    fn check(&self, node: &Node) {
        for line in node.said("stored") {
            let (key, version) = line.split_once(' ').unwrap();
            assert_eq!(self.keys.get(key), Some(&Some(version.parse().unwrap())), "{key}");
        }
        for key in node.said("rejected") {
            assert_eq!(self.keys.get(&key), Some(&None), "{key}");
        }
        for id in node.said("transferred") {
            assert!(self.ended_transfers.contains(&id), "{id}");
        }
    }

    fn views(&self) -> String {
        let held: u64 = self.balances.values().sum();
        format!("{} {held} {} {}", self.events, self.paid_in, self.paid_out)
    }
}
