//! When a cluster's leader is killed, frozen or cut off under load from a node on each member,
//! nothing that was acknowledged is lost or doubled, and no read is stale.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::Duration;

use evenfold::store::{AtomicAppend, Head, Outcome, Store, Stored, Swap};
use evenfold::{App, EntityKey, Position, SendError};
use evenfold_tests::bank::{Account, Deposit};
use evenfold_tests::nats::Servers;
use evenfold_tests::wait::{in_time, until};
use futures::future::join_all;
use serde_json::json;
use tokio::time::sleep;

use super::{account, add, atomic, open, persist, rounds};

/// Leaves the servers some of the processor.
const PAUSE: Duration = Duration::from_millis(5);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fault {
    Kill,
    Freeze,
    CutOff,
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_is_lost_doubled_or_stale_when_the_leader_is_killed() {
    audit(Fault::Kill).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_is_lost_doubled_or_stale_when_the_leader_is_frozen() {
    audit(Fault::Freeze).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_is_lost_doubled_or_stale_when_the_leader_is_cut_off() {
    audit(Fault::CutOff).await;
}

#[tokio::test]
async fn reads_do_not_wait_for_a_frozen_replica() {
    let mut cluster = Servers::three().await;
    let writer = open(&cluster.url("thaw")).await;
    for _ in 0..5 {
        add(&writer, &account("a")).await;
    }
    let frozen = cluster.leader("thaw").await;
    let store = open(&cluster.url_at((frozen + 1) % 3, "thaw")).await;
    cluster.freeze(frozen);
    cluster.leader("thaw").await;

    // A read that has waited out its timeout makes do with one message from the leader.
    let read = async |_| persist(async || store.journal.read(Position::START, &[], 9).await).await;
    let pages = in_time("the journal is read", join_all((0..90).map(read))).await;
    let waited = pages.iter().filter(|page| page.commits.len() < 5).count();
    assert!(waited < 5, "{waited} of 90 reads waited for the frozen replica");
}

/// An app and a bare store on one member, and all that they have been told is stored.
struct Node {
    number: usize,
    app: App,
    store: Store,
    commits: RefCell<Vec<Stored>>,
    heads: RefCell<HashMap<EntityKey, Head>>,
    /// The count in this node's mark.
    marked: Cell<u64>,
    /// Deposits of 1 to the account that all nodes share.
    deposits: Cell<u64>,
    /// How often it has tried each kind of read.
    reads: [Cell<u64>; 4],
}

impl Node {
    async fn open(url: &str, number: usize) -> Self {
        let app = App::builder().aggregate::<Account>().open(url).await.unwrap();
        let (commits, heads, marked, deposits, reads) = Default::default();
        Self { number, app, store: open(url).await, commits, heads, marked, deposits, reads }
    }

    fn entity(&self, index: usize) -> EntityKey {
        EntityKey::new("bare", &format!("{}-{index}", self.number))
    }

    fn head(&self, index: usize) -> Head {
        self.heads.borrow().get(&self.entity(index)).copied().unwrap_or_default()
    }

    fn end(&self) -> Position {
        self.commits.borrow().last().map_or(Position::START, |stored| stored.position)
    }

    /// Stores an ordinary append or an atomic one, on entities that no other node writes.
    async fn append(&self) {
        let heads = [0, 1, 2].map(|index| (self.entity(index), self.head(index)));
        let append = match fastrand::u8(..3) {
            0 => atomic(&heads[..1], &[0]),
            1 => atomic(&heads[..2], &[0, 1]),
            _ => atomic(&heads, &[2, 0, 2]),
        };
        let positions = self.settle(&append).await;
        assert_eq!(positions.len(), append.commits.len(), "an append was stored in part");
        let placed = positions.into_iter().zip(append.versions());
        for ((index, commit), (position, version)) in append.commits.iter().zip(placed) {
            let entity = self.entity(*index);
            self.heads.borrow_mut().insert(entity.clone(), Head::new(version, position));
            self.commits.borrow_mut().push(Stored::new(entity, position, version, commit.clone()));
        }
    }

    async fn settle(&self, append: &AtomicAppend) -> Vec<Position> {
        let (journal, mut in_doubt) = (&self.store.journal, false);
        loop {
            match journal.append_atomic(std::slice::from_ref(append)).await.remove(0) {
                Outcome::Committed(positions) => return positions,
                Outcome::Refused(error) => assert!(error.is_transient(), "{error}"),
                Outcome::Unknown(error) => {
                    println!("node {} settles an append: {error}", self.number);
                    in_doubt = true;
                }
                _ => break,
            }
        }
        assert!(in_doubt, "an append that was said not to be stored is in the way");
        let mut positions = Vec::new();
        for (entity, head) in &append.expected {
            let mut after = head.position;
            while let Some(next) =
                persist(async || journal.history(entity, after).await).await.first()
            {
                positions.push(next.position);
                after = next.position;
            }
        }
        positions.sort();
        positions
    }

    async fn mark(&self) {
        let (name, count) = (format!("app/{}", self.number), self.marked.get());
        let (seen, new) = (count.to_be_bytes(), (count + 1).to_be_bytes());
        let seen = (count > 0).then_some(&seen[..]);
        let marks = &self.store.marks;
        if persist(async || marks.swap(&name, seen, Some(&new)).await).await == Swap::Stale {
            assert_eq!(persist(async || marks.get(&name).await).await, Some(new.into()));
        }
        self.marked.set(count + 1);
    }

    async fn deposit(&self) {
        // Without a rest, the node nearest the leader could win every conflict on a slow machine.
        sleep(PAUSE * fastrand::u32(..60)).await;
        let key = format!("{}-{}", self.number, self.deposits.get());
        loop {
            match self.app.entity::<Account>("shared").send(Deposit(1)).once(&key).await {
                Ok(_) => return self.deposits.set(self.deposits.get() + 1),
                Err(error @ (SendError::NotApplied(_) | SendError::InDoubt(_))) => {
                    println!("node {} deposits again: {error}", self.number);
                }
                Err(error) => panic!("{error}"),
            }
        }
    }

    /// Tries one kind of read. It may fail, but must not show less than was known before it began.
    async fn read(&self, kind: usize, nodes: &[Node]) {
        let other = &nodes[(self.number + 1 + fastrand::usize(..2)) % nodes.len()];
        let (journal, marks) = (&self.store.journal, &self.store.marks);
        let (what, known, found) = match kind {
            0 => {
                let known = other.head(0).version;
                ("head", known, journal.head(&other.entity(0)).await.ok().map(|head| head.version))
            }
            1 => ("end", other.end().get(), journal.end().await.ok().map(Position::get)),
            2 => {
                let count = |bytes: Vec<u8>| u64::from_be_bytes(bytes.try_into().unwrap());
                let known = other.marked.get();
                let found = marks.get(&format!("app/{}", other.number)).await.ok();
                ("mark", known, found.map(|value| value.map_or(0, count)))
            }
            _ => {
                let known = nodes.iter().map(|node| node.deposits.get()).sum();
                let found = self.app.entity::<Account>("shared").read(|it| it.balance).await;
                ("balance", known, found.ok().map(|balance| balance.value))
            }
        };
        assert!(found.is_none_or(|found| found >= known), "a stale {what}: {found:?} < {known}");
        self.reads[kind].set(self.reads[kind].get() + 1);
    }

    fn writes(&self) -> [u64; 3] {
        [self.commits.borrow().len() as u64, self.marked.get(), self.deposits.get()]
    }
}

async fn repeat(is_done: &Cell<bool>, step: impl AsyncFn()) {
    while !is_done.get() {
        step().await;
        sleep(PAUSE).await;
    }
}

/// Waits until each of the nodes has made more writes of every kind.
async fn get_on(nodes: impl IntoIterator<Item = &Node>, when: &str) {
    for (node, before) in Vec::from_iter(nodes.into_iter().map(|node| (node, node.writes()))) {
        let has_got_on = async || node.writes().iter().zip(before).all(|(&now, was)| now > was + 5);
        println!("node {} has made {before:?} writes {when}", node.number);
        until(&format!("node {} gets on {when}", node.number), has_got_on).await;
    }
}

/// Reads the bare stores' commits from `after` to the journal's end, and says where that is.
async fn read_on(store: &Store, mut after: Position, commits: &mut Vec<Stored>) -> Position {
    loop {
        let page = persist(async || store.journal.read(after, &[], 100).await).await;
        commits.extend(page.commits.into_iter().filter(|it| it.entity.aggregate() == "bare"));
        if std::mem::replace(&mut after, page.through) == page.through {
            return after;
        }
    }
}

async fn audit(fault: Fault) {
    let mut cluster = Servers::three_with_proxies().await;
    let mut nodes = Vec::new();
    for member in 0..3 {
        nodes.push(Node::open(&cluster.url_at(member, "bank"), member).await);
    }
    let (nodes, is_done) = (&nodes, &Cell::new(false));
    let load = join_all(nodes.iter().map(async |node| {
        let reads = (0..4).map(|kind| repeat(is_done, async move || node.read(kind, nodes).await));
        tokio::join!(
            repeat(is_done, async || node.append().await),
            repeat(is_done, async || node.mark().await),
            repeat(is_done, async || node.deposit().await),
            join_all(reads),
        );
    }));
    let follow = async {
        let (mut commits, mut after) = (Vec::new(), Position::START);
        while !is_done.get() {
            nodes[0].store.journal.wait(after).await;
            after = read_on(&nodes[0].store, after, &mut commits).await;
        }
        (commits, after)
    };
    let faults = async {
        for _ in 0..rounds() {
            get_on(nodes, "at first").await;
            let leader = cluster.leader("bank").await;
            // The marks have a leader of their own, which is asked to be the same member.
            let same = json!({ "placement": { "preferred": format!("member{leader}") } });
            cluster.ask("STREAM.LEADER.STEPDOWN.bank_marks", same).await;
            get_on(nodes, "with one leader").await;
            match fault {
                Fault::Kill => cluster.kill(leader),
                Fault::Freeze => cluster.freeze(leader),
                Fault::CutOff => cluster.cut_off(leader),
            }
            get_on(nodes.iter().filter(|node| node.number != leader), "without the leader").await;
            if fault == Fault::CutOff {
                get_on([&nodes[leader]], "through another member").await;
            }
            cluster.heal(leader).await;
        }
        get_on(nodes, "at last").await;
        is_done.set(true);
    };
    let (_, (mut followed, after), ()) = tokio::join!(load, follow, faults);

    let mut acknowledged = Vec::from_iter(nodes.iter().flat_map(|node| node.commits.take()));
    acknowledged.sort_by_key(|stored| stored.position);
    read_on(&nodes[0].store, after, &mut followed).await;
    assert!(followed == acknowledged, "a reader saw other commits than were acknowledged");
    let deposits: u64 = nodes.iter().map(|node| node.deposits.get()).sum();
    for node in nodes {
        let mut stored = Vec::new();
        read_on(&node.store, Position::START, &mut stored).await;
        assert!(stored == acknowledged, "the journal has other commits than were acknowledged");
        let head = persist(async || node.store.journal.head(&account("shared")).await).await;
        assert_eq!(head.version, deposits, "a deposit was lost or doubled");
        node.app.shutdown().await;
    }
    let reads: u64 = nodes.iter().flat_map(|node| &node.reads).map(Cell::get).sum();
    let commits = acknowledged.len() as u64 + deposits;
    println!("{fault:?}: {} rounds, {commits} commits, {reads} reads", rounds());
}
