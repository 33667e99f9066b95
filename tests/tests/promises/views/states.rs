//! A projection that asks for them sees the entity's states around each event, on every path.

use std::sync::atomic::Ordering::SeqCst;

use evenfold::store::Store;
use evenfold::testing::{Given, Projected};
use evenfold::{Aggregate, Event, Evolve};
use evenfold::{
    Context, Decide, Decision, Error, Fact, Project, Projection, Route, Row, emit_all, limits,
};
use evenfold_tests::faults::Faults;
use evenfold_tests::stores::Site;
use evenfold_tests::{on_every_store, on_shared_stores};
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::*;

#[derive(Clone, Serialize, Deserialize, Event)]
enum CaseEvent {
    Reached(u8),
    /// It changes the state, and no view selects it.
    Padded(usize),
}
use CaseEvent::{Padded, Reached};

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "case", event = CaseEvent)]
struct Case {
    step: u8,
    padding: String,
}

impl Evolve for Case {
    fn evolve(&mut self, event: &CaseEvent) {
        match *event {
            Reached(step) => self.step = step,
            Padded(length) => self.padding = "x".repeat(length),
        }
    }
}

impl Decide<Vec<CaseEvent>> for Case {
    type Reply = ();

    fn decide(&self, events: &Vec<CaseEvent>, _: &Context<Self>) -> Decision<Self> {
        Ok(emit_all(events.clone()))
    }
}

/// How often cases went from one step to another.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "moves", from = Case, key = (u8, u8), event = "Reached", shards = 3, states)]
struct Moves {
    count: u64,
    padding: usize,
}

impl Route<Case> for Moves {
    fn keys(fact: &Fact<Case>) -> Vec<(u8, u8)> {
        vec![(fact.before().step, fact.after().step)]
    }
}

impl Project<Case> for Moves {
    fn project(row: &mut Row<Self>, fact: &Fact<Case>) {
        row.count += 1;
        row.padding += fact.after().padding.len();
    }
}

const CASES: u64 = 20;

/// Each case's commands, which include commits of several events and of none.
fn story() -> [Vec<CaseEvent>; 5] {
    [vec![Reached(1)], vec![Padded(2)], vec![Reached(2), Reached(1)], vec![], vec![Reached(2)]]
}

fn expected() -> Vec<((u8, u8), Moves)> {
    let moves = |count, padding| Moves { count: count * CASES, padding: padding * CASES as usize };
    vec![((0, 1), moves(1, 0)), ((1, 2), moves(2, 4)), ((2, 1), moves(1, 2))]
}

fn cases() -> Builder {
    App::builder().aggregate::<Case>().timeout(PATIENT).lease(PATIENT)
}

/// Tells the story for each case, with the nodes taking turns, and gives the last position.
async fn tell(nodes: &[&App]) -> evenfold::Position {
    let mut last = evenfold::Position::START;
    for (turn, command) in story().into_iter().enumerate() {
        let send = |id: u64| {
            let case = nodes[turn % nodes.len()].entity::<Case>(id.to_string());
            case.send(command.clone()).once(turn.to_string()).into_future()
        };
        let receipts = try_join_all((0..CASES).map(send)).await.unwrap();
        last = receipts.iter().map(|receipt| receipt.position).fold(last, Ord::max);
    }
    last
}

async fn rows(query: evenfold::Query<Moves, (u8, u8)>) -> Vec<((u8, u8), Moves)> {
    query.await.unwrap().value.items.into_iter().map(|item| (item.key, item.row)).collect()
}

on_every_store!(own_commits_show_at_once_and_are_stored_alike, a_rebuild_gives_the_same_rows);
on_shared_stores!(other_nodes_commits_give_the_same_rows);

async fn own_commits_show_at_once_and_are_stored_alike(site: Site) {
    let app = cases().projection::<Moves>().open(site.location()).await.unwrap();
    let view = app.view::<Moves>();
    let last = tell(&[&app]).await;
    assert_eq!(rows(view.scan()).await, expected());
    assert_eq!(rows(view.scan().confirmed().after(last)).await, expected());
}

async fn a_rebuild_gives_the_same_rows(site: Site) {
    let app = cases().open(site.location()).await.unwrap();
    tell(&[&app]).await;
    app.shutdown().await;
    // With one byte, nearly every state has been evicted when it is needed.
    for memory in [1 << 20, 1] {
        let builder = cases().projection::<Moves>().entity_memory(memory);
        let app = builder.open(site.location()).await.unwrap();
        app.view::<Moves>().rebuild().await.unwrap();
        in_time("it is rebuilt", app.view::<Moves>().caught_up()).await.unwrap();
        assert_eq!(rows(app.view::<Moves>().scan()).await, expected());
        app.shutdown().await;
    }
}

async fn other_nodes_commits_give_the_same_rows(site: Site) {
    let app = cases().projection::<Moves>().open(site.location()).await.unwrap();
    let other = cases().open(site.location()).await.unwrap();
    let last = tell(&[&other, &app, &other]).await;
    let view = app.view::<Moves>();
    assert_eq!(rows(view.scan().after(last)).await, expected());
    assert_eq!(rows(view.scan().confirmed().after(last)).await, expected());
}

#[tokio::test]
async fn latest_reads_need_no_shard_for_any_nodes_commits() {
    let store = Store::memory();
    let app = cases().projection::<Moves>().open(&store).await.unwrap();
    let other = cases().open(&store).await.unwrap();
    let view = app.view::<Moves>();
    assert_eq!(rows(view.scan()).await, []);
    view.pause().await.unwrap();
    let last = tell(&[&other, &app, &other]).await;
    assert_eq!(rows(view.scan().after(last)).await, expected());
    assert_eq!(rows(view.scan().confirmed()).await, []);
}

#[tokio::test]
async fn a_rebuild_reads_no_history_while_the_states_fit() {
    let store = Store::memory();
    let app = cases().open(&store).await.unwrap();
    tell(&[&app]).await;
    app.shutdown().await;
    let (store, faults) = Faults::around(store);
    let app = cases().projection::<Moves>().open(store).await.unwrap();
    assert_eq!(rows(app.view::<Moves>().scan()).await, expected());
    // At worst each of the three shards reads the journal for itself.
    assert!(faults.commits_read.load(SeqCst) <= 3 * story().len() * CASES as usize);
}

#[tokio::test]
async fn states_count_towards_the_tails_bytes() {
    let builder = cases().projection::<Moves>().tail(100).timeout(Duration::from_secs(2));
    let app = builder.open(Store::memory()).await.unwrap();
    let view = app.view::<Moves>();
    view.pause().await.unwrap();
    let send = |events| app.entity::<Case>("a").send(events).timeout(PATIENT);
    send(vec![Reached(1)]).await.unwrap();
    assert_eq!(view.get((0_u8, 1_u8)).await.unwrap().value.unwrap().count, 1);
    send(vec![Padded(100_000), Reached(2)]).await.unwrap();
    assert!(matches!(view.get((1_u8, 2_u8)).await, Err(Error::Behind { .. })));
}

#[tokio::test]
async fn states_too_large_for_the_tail_are_left_to_the_shards_up_to_a_limit() {
    const LARGE: usize = 10_000_000;
    let app = cases().projection::<Moves>().open(Store::memory()).await.unwrap();
    let (case, view) = (app.entity::<Case>("a"), app.view::<Moves>());
    case.send(vec![Padded(LARGE), Reached(1)]).await.unwrap();
    case.send(vec![Reached(2)]).await.unwrap();
    let row = view.get((1_u8, 2_u8)).await.unwrap().value;
    assert_eq!(row, Some(Moves { count: 1, padding: LARGE }));

    case.send(vec![Reached(3); limits::STATES_PER_COMMIT / LARGE]).await.unwrap();
    let error = view.get((2_u8, 3_u8)).await.unwrap_err().to_string();
    assert!(error.contains("the memory for a commit's states is too large"), "{error}");
}

#[test]
fn the_test_kit_gives_the_same_rows() {
    let case = |id: u64| {
        let new = Case::given_for(id.to_string(), []);
        story().into_iter().fold(new, |case, command| case.when(command).next())
    };
    let rows = (1..CASES).map(case).fold(Moves::from_events(case(0)), |rows, case| rows.and(case));
    assert_eq!(rows.all(), expected());
}

#[tokio::test]
async fn a_projection_that_has_not_asked_fails_even_beside_one_that_has() {
    #[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
    #[projection(name = "forgetful", from = Case)]
    struct Forgetful(u8);

    impl Project<Case> for Forgetful {
        fn project(row: &mut Row<Self>, fact: &Fact<Case>) {
            row.0 = fact.before().step;
        }
    }

    let builder = cases().projection::<Moves>().projection::<Forgetful>();
    let app = builder.open(Store::memory()).await.unwrap();
    app.entity::<Case>("a").send(vec![Reached(1)]).await.unwrap();
    let error = app.view::<Forgetful>().get("a").await.unwrap_err().to_string();
    assert!(error.contains("#[projection(states)]"), "{error}");
}
