//! A renamed aggregate or handler keeps all that it had.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use evenfold::{Aggregate, Clock, Context, Decide, Decision, Event};
use evenfold::{Project, Projection, Row, Timestamp, emit};
use evenfold_tests::bank::Account;
use serde::{Deserialize, Serialize};

use super::*;

on_every_store!(
    an_aggregate_keeps_everything_through_two_renames_and_a_rollback,
    a_handler_keeps_its_checkpoint_its_dead_letters_and_its_commands_effects,
    a_program_that_has_lost_a_first_name_is_told_what_to_write,
);
on_shared_stores!(nodes_from_before_and_after_a_rename_share_a_new_store);

#[derive(Clone, Serialize, Deserialize, Event)]
pub struct Added(u64);

pub struct Add(u64);
pub struct AddTomorrow(u64);

#[derive(Serialize, Deserialize)]
pub struct Due(u64);

const DAY: Duration = Duration::from_hours(24);

macro_rules! release {
    ($module:ident: $($names:tt)+) => {
        mod $module {
            use super::*;

            /// How often an event of 1000 has been applied to a state, and folded into a row.
            pub static REPLAYS: AtomicUsize = AtomicUsize::new(0);

            #[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
            #[aggregate($($names)+, event = Added, timer = Due)]
            #[snapshot(every = 1)]
            pub struct Jar(pub u64);

            impl Evolve for Jar {
                fn evolve(&mut self, &Added(amount): &Added) {
                    REPLAYS.fetch_add((amount == 1000).into(), SeqCst);
                    self.0 += amount;
                }
            }

            impl Decide<Add> for Jar {
                type Reply = u64;

                fn decide(&self, &Add(amount): &Add, _: &Context<Self>) -> Decision<Self, u64> {
                    Ok(emit(Added(amount)).reply(self.0 + amount))
                }
            }

            impl Decide<AddTomorrow> for Jar {
                type Reply = ();

                fn decide(&self, later: &AddTomorrow, context: &Context<Self>) -> Decision<Self> {
                    Ok(emit(Added(0)).schedule("later", context.now + DAY, Due(later.0)))
                }
            }

            impl Decide<Due> for Jar {
                type Reply = ();

                fn decide(&self, &Due(amount): &Due, _: &Context<Self>) -> Decision<Self> {
                    Ok(emit(Added(amount)))
                }
            }

            #[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
            #[projection(name = "sum", from = Jar)]
            pub struct Sum(u64);

            impl Project<Jar> for Sum {
                fn project(row: &mut Row<Self>, fact: &Fact<Jar>) {
                    row.0 += fact.event.0;
                }
            }

            pub fn program() -> Builder {
                App::builder().aggregate::<Jar>().projection::<Sum>()
            }

            /// Adds to the jar, and gives the reply with what the view says then.
            pub async fn add(app: &App, key: &str, amount: u64) -> (u64, u64) {
                let sent = app.entity::<Jar>("j").send(Add(amount)).once(key).await.unwrap();
                (sent.reply, app.view::<Sum>().get("j").await.unwrap().value.unwrap().0)
            }
        }
    };
}

release!(first: name = "jar");
release!(second: name = "pot", was = "jar");
release!(third: name = "urn", was = "jar");

async fn tables(site: &Site) -> Vec<evenfold::store::TableId> {
    let store = site.store().await;
    let tables = store.rows.tables().await.unwrap();
    if site.folder().is_some() {
        store.close().await;
    }
    tables.iter().map(|table| table.id).collect()
}

async fn an_aggregate_keeps_everything_through_two_renames_and_a_rollback(site: Site) {
    let clock = Clock::manual(Timestamp::EPOCH);
    let app = open(first::program().clock(clock.clone()), &site).await;
    assert_eq!(first::add(&app, "a", 1000).await, (1000, 1000));
    app.entity::<first::Jar>("j").send(AddTomorrow(20)).await.unwrap();
    app.shutdown().await;
    let before = tables(&site).await;

    let app = open(second::program().clock(clock.clone()), &site).await;
    assert_eq!(second::add(&app, "a", 1000).await, (1000, 1000), "the key is remembered");
    assert_eq!(second::add(&app, "b", 1).await, (1001, 1001));
    app.shutdown().await;

    let app = open(third::program().clock(clock.clone()), &site).await;
    clock.advance(DAY);
    let jar = app.entity::<third::Jar>("j");
    until("the timer fires", async || jar.read(|jar| jar.0).await.unwrap().value == 1021).await;
    assert_eq!(third::add(&app, "c", 1).await, (1022, 1022));
    app.shutdown().await;
    assert_eq!([&second::REPLAYS, &third::REPLAYS].map(|count| count.load(SeqCst)), [0, 0]);
    assert!(first::REPLAYS.load(SeqCst) > 0);
    assert_eq!(tables(&site).await, before, "no view was built again");

    let app = open(first::program().clock(clock), &site).await;
    assert_eq!(first::add(&app, "c", 1).await, (1022, 1022));
    app.shutdown().await;
}

async fn nodes_from_before_and_after_a_rename_share_a_new_store(site: Site) {
    let new = open(second::program(), &site).await;
    assert_eq!(second::add(&new, "a", 1).await, (1, 1));
    let old = open(first::program(), &site).await;
    assert_eq!(first::add(&old, "b", 2).await, (3, 3));
    assert_eq!(second::add(&new, "b", 2).await, (3, 3));
    old.shutdown().await;
    new.shutdown().await;
}

/// Pays a fee of 1 for each event of another account, and then fails for the one that it is told.
struct Fees {
    fails_for: &'static str,
    ids: Log<String>,
}

#[async_trait]
impl Handle<Account> for Fees {
    async fn handle(&self, fact: &Fact<'_, Account>, at: &Delivery) -> Result<(), HandlerError> {
        if fact.id != "fees" {
            self.ids.lock().push(at.id());
            at.entity::<Account>("fees").send("fee", Deposit(1)).await?;
        }
        if fact.id == self.fails_for { Err("not today".into()) } else { Ok(()) }
    }
}

fn fees(name: &str, fails_for: &'static str, ids: &Log<String>) -> Handler<Fees> {
    let handler = Handler::new(name, Start::Beginning, Fees { fails_for, ids: ids.clone() });
    handler.of::<Account>().attempts(1).on_failure(OnFailure::Park)
}

fn with(handler: Handler<Fees>) -> Builder {
    App::builder().aggregate::<Account>().handler(handler)
}

async fn a_handler_keeps_its_checkpoint_its_dead_letters_and_its_commands_effects(site: Site) {
    let ids = Log::default();
    let app = open(with(fees("fees", "bo", &ids)), &site).await;
    for id in ["ada", "bo"] {
        app.entity::<Account>(id).send(Deposit(5)).await.unwrap();
        in_time("it is handled", app.handler("fees").caught_up()).await.unwrap();
    }
    app.shutdown().await;

    let app = open(with(fees("charges", "nobody", &ids).was("fees")), &site).await;
    let handler = app.handler("charges");
    let [letter] = &handler.dead_letters().await.unwrap()[..] else { panic!("it is lost") };
    assert_eq!((&*letter.key, &*letter.failure.name), ("bo", "charges"));
    handler.retry("bo").await.unwrap();
    until("it is through", async || handler.dead_letters().await.unwrap().is_empty()).await;
    in_time("it catches up", handler.caught_up()).await.unwrap();

    let ids = ids.lock().clone();
    assert_eq!((ids.len(), &ids[1]), (3, &ids[2]), "only the parked event comes again");
    assert_eq!(app.entity::<Account>("fees").read(|it| it.balance).await.unwrap().value, 2);
    app.shutdown().await;
}

async fn a_program_that_has_lost_a_first_name_is_told_what_to_write(site: Site) {
    #[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
    #[aggregate(name = "urn", was = "pot", event = Added)]
    struct Mistaken;

    impl Evolve for Mistaken {
        fn evolve(&mut self, _: &Added) {}
    }

    let ids = Log::default();
    let renamed = || fees("charges", "", &ids).was("fees");
    open(second::program().aggregate::<Account>().handler(renamed()), &site).await.shutdown().await;
    for (program, advice) in [
        (App::builder().aggregate::<Mistaken>(), r#"declare "urn" with `was` "jar""#),
        (with(fees("charges", "", &ids)), r#"declare "charges" with `was` "fees""#),
        (with(fees("dues", "", &ids).was("charges")), r#"declare "dues" with `was` "fees""#),
        (with(renamed()).handler(fees("fees", "", &ids)), r#""fees" is used twice"#),
        (first::program().aggregate::<second::Jar>(), r#""jar" is used twice"#),
    ] {
        let error = program.open(site.location()).await.unwrap_err().to_string();
        assert!(error.contains(advice), "{error}");
    }
    // A later name is free for something new, in a program that still has the first.
    let program = with(fees("dues", "", &ids).was("fees")).handler(fees("charges", "", &ids));
    open(program, &site).await.shutdown().await;
}
