//! The primary is killed under load from three nodes, and its synchronous standby takes over.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use evenfold::{App, Error, Position, Recorded, SendError};
use evenfold_tests::bank::{Account, Deposit, Statement, Totals, bank};
use evenfold_tests::postgres::{Pooler, Server};
use evenfold_tests::wait::{in_time, until};
use futures::TryStreamExt;
use parking_lot::Mutex;
use tokio::task::{JoinSet, block_in_place};

use super::{Database, Duration};

const ACCOUNTS: usize = 16;
const CLIENTS: usize = 4;
const PAUSE: Duration = Duration::from_millis(20);

/// What clients have been told. Every deposit is of 1, so a balance is also a version.
#[derive(Default)]
struct Acknowledged {
    keys: Mutex<HashMap<String, (u64, Position)>>,
    newest: Mutex<[(u64, Position); ACCOUNTS]>,
    /// For each node, how many rounds of a deposit and reads it has served.
    rounds: [AtomicUsize; 3],
    is_over: AtomicBool,
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_is_lost_or_doubled_and_no_read_is_stale() {
    let failovers = std::env::var("FAILOVERS").map_or(1, |count| count.parse().unwrap());
    let mut primary = Server::start();
    let mut standby = primary.standby();
    let (database, pooler) =
        (Database::on(primary.url()).await, Pooler::before(primary.folder(), 20));
    let direct = database.url_or(standby.url());
    let mut apps = Vec::new();
    for url in [&direct, &direct, &database.url_through(pooler.url())] {
        apps.push(bank().open(url).await.unwrap());
    }
    let (told, mut clients) = (Arc::<Acknowledged>::default(), JoinSet::new());
    for client in 0..CLIENTS * apps.len() {
        clients.spawn(deposit_and_read(apps[client % apps.len()].clone(), client, told.clone()));
    }

    for round in 0..failovers {
        if round > 0 {
            block_in_place(|| standby.follow(&primary));
        }
        Database::on(primary.url()).await.configure("synchronous_standby_names", "*").await;
        all_get_on(&told, &mut clients, "before the failover").await;
        block_in_place(|| {
            primary.kill();
            standby.promote();
            pooler.lead_to(standby.folder());
        });
        std::mem::swap(&mut primary, &mut standby);
        all_get_on(&told, &mut clients, "after the failover").await;
    }
    told.is_over.store(true, SeqCst);
    in_time("the clients end", clients.join_all()).await;

    let auditor = bank().open(direct).await.unwrap();
    let commits: Vec<Recorded> = auditor.commits().read().try_collect().await.unwrap();
    let stored = HashMap::from_iter(commits.iter().map(|commit| {
        (commit.metadata().get("key").unwrap().to_owned(), (commit.version(), commit.position()))
    }));
    assert_eq!(stored.len(), commits.len(), "a command is doubled");
    assert!(stored == *told.keys.lock(), "the journal is not what was acknowledged");
    let end = commits.last().unwrap().position();
    for app in apps.into_iter().chain([auditor]) {
        let totals = patiently(|| app.view::<Totals>().get(()).confirmed().after(end)).await;
        assert_eq!(totals.value.unwrap().held, commits.len() as u64);
        assert_eq!(app.status().await.failure, None);
        app.shutdown().await;
    }
    println!("{} commands through {failovers} failovers", commits.len());
}

async fn all_get_on(told: &Acknowledged, clients: &mut JoinSet<()>, when: &str) {
    let goals = told.rounds.each_ref().map(|rounds| rounds.load(SeqCst) + 30);
    let what = format!("every node gets on {when}");
    let all = || told.rounds.iter().zip(goals).all(|(rounds, goal)| rounds.load(SeqCst) >= goal);
    tokio::select! {
        () = until(&what, async || all()) => {}
        ended = clients.join_next() => panic!("a client has ended {when}: {ended:?}"),
    }
}

async fn deposit_and_read(app: App, client: usize, told: Arc<Acknowledged>) {
    let mut random = fastrand::Rng::with_seed(client as u64);
    for count in (0..).take_while(|_| !told.is_over.load(SeqCst)) {
        let (key, number) = (format!("{client}-{count}"), random.usize(..ACCOUNTS));
        let id = number.to_string();
        let account = app.entity::<Account>(&id);
        let receipt = loop {
            match account.send(Deposit(1)).once(&key).metadata("key", &key).await {
                Err(SendError::NotApplied(_) | SendError::InDoubt(_)) => {}
                sent => break sent.unwrap(),
            }
            tokio::time::sleep(PAUSE).await;
        };
        let outcome = (receipt.version, receipt.position);
        told.keys.lock().insert(key, outcome);
        {
            let newest = &mut told.newest.lock()[number];
            *newest = outcome.max(*newest);
        }
        let own = patiently(|| app.view::<Statement>().get(&id)).await;
        assert!(own.value.unwrap().paid_in >= receipt.version, "a view lacks its node's write");

        // Any node may have acknowledged this.
        let number = random.usize(..ACCOUNTS);
        let (id, (balance, position)) = (number.to_string(), told.newest.lock()[number]);
        let other = app.entity::<Account>(&id);
        let read = patiently(|| other.read(|account| account.balance)).await;
        assert!(read.value >= balance, "an entity is stale");
        let row = patiently(|| app.view::<Statement>().get(&id).after(position)).await;
        assert!(row.value.unwrap_or_default().paid_in >= balance, "a view is stale");
        told.rounds[client % told.rounds.len()].fetch_add(1, SeqCst);
    }
}

async fn patiently<T, F: IntoFuture<Output = Result<T, Error>>>(read: impl Fn() -> F) -> T {
    loop {
        match read().await {
            Err(Error::Unavailable(_) | Error::Behind { .. } | Error::Rebuilding { .. }) => {}
            answer => return answer.unwrap(),
        }
        tokio::time::sleep(PAUSE).await;
    }
}
