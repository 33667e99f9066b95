//! Where a handler starts, what it is given, and how it retries and halts.

use std::sync::atomic::Ordering::SeqCst;

use evenfold::{Error, Invalid, OpenError, ShardState};
use evenfold_tests::bank::Note;
use evenfold_tests::faults::{Faults, Mishap};
use evenfold_tests::on_every_store;
use evenfold_tests::stores::{Engine, Site};
use evenfold_tests::wait::until;

use super::*;

on_every_store!(
    a_key_waits_for_its_failing_event_while_other_keys_go_on,
    a_handler_halts_before_the_fourth_event_and_goes_on_from_there_after_a_restart,
    a_handler_that_starts_now_does_so_only_once,
    a_wait_passes_events_of_other_tags_and_a_restart_scans_none_of_them,
    the_count_of_shards_can_change_while_their_checkpoints_are_uneven,
    a_wait_ends_although_the_last_append_failed,
);

async fn a_key_waits_for_its_failing_event_while_other_keys_go_on(site: Site) {
    let probe = Probe::default();
    probe.fail_on("ada", 2);
    let open = || accounts_with(probe.handler().concurrency(1).attempts(u32::MAX));
    let app = open().open(site.location()).await.unwrap();
    deposits(&app, "ada", 3).await;
    deposits(&app, "bob", 2).await;
    until("bob is served", async || probe.handled("bob") == [1, 2]).await;
    until("ada is retried", async || probe.attempts("ada", 2).len() >= 3).await;
    assert_eq!(probe.handled("ada"), [1]);
    app.shutdown().await;

    probe.mend();
    let app = open().open(site.location()).await.unwrap();
    catch_up(&app).await;
    assert_eq!(probe.handled("ada"), [1, 2, 3]);
    assert!(probe.handled("bob").ends_with(&[1, 2]));

    let (ids, numbers): (HashSet<_>, Vec<_>) = probe.attempts("ada", 2).into_iter().unzip();
    assert_eq!((ids.len(), &numbers[..3]), (1, &[1, 2, 3][..]), "one id, across the restart too");
    assert!(!ids.contains(&probe.attempts("ada", 3)[0].0));
    app.shutdown().await;
}

async fn a_handler_halts_before_the_fourth_event_and_goes_on_from_there_after_a_restart(
    site: Site,
) {
    let probe = Probe::default();
    probe.fail_on("ada", 4);
    let app = accounts_with(probe.handler()).open(site.location()).await.unwrap();
    let positions = deposits(&app, "ada", 10).await;
    let halted = in_time("it halts", app.handler("probe").caught_up()).await;
    let Err(Error::Halted(failure)) = halted else { panic!("{halted:?}") };
    assert_eq!((failure.position, &*failure.reason), (positions[3], "the mail server is down"));
    let shard = shards(&app).await.remove(0);
    assert_eq!(shard.state, ShardState::Halted(failure));
    assert!((positions[2]..positions[3]).contains(&shard.checkpoint));
    assert_eq!((probe.handled("ada"), probe.attempts("ada", 4).len()), (vec![1, 2, 3], 3));
    app.shutdown().await;

    probe.mend();
    let app = accounts_with(probe.handler()).open(site.location()).await.unwrap();
    catch_up(&app).await;
    assert_eq!(probe.handled("ada"), Vec::from_iter(1..=10));
    app.shutdown().await;
}

async fn a_handler_that_starts_now_does_so_only_once(site: Site) {
    let without = App::builder().aggregate::<Account>().timeout(LONG);
    let probe = Probe::default();
    let with = || accounts_with(probe.starting(Start::Now));
    let again_without = App::builder().aggregate::<Account>().timeout(LONG);
    for builder in [without, with(), again_without] {
        let app = builder.open(site.location()).await.unwrap();
        deposits(&app, "ada", 1).await;
        app.shutdown().await;
    }
    let app = with().open(site.location()).await.unwrap();
    catch_up(&app).await;
    assert_eq!(probe.handled("ada"), [2, 3]);
    app.shutdown().await;
}

async fn a_wait_passes_events_of_other_tags_and_a_restart_scans_none_of_them(site: Site) {
    let probe = Probe::default();
    let open = || accounts_with(probe.handler().tagged("money"));
    let app = open().open(site.location()).await.unwrap();
    deposits(&app, "ada", 1).await;
    for _ in 0..5 {
        app.entity::<Account>("ada").send(Note("no money".into())).await.unwrap();
    }
    catch_up(&app).await;
    app.shutdown().await;

    let (store, faults) = Faults::around(site.store().await);
    let app = open().open(store).await.unwrap();
    catch_up(&app).await;
    assert_eq!(shards(&app).await[0].lag, Duration::ZERO);
    assert_eq!((probe.handled("ada"), faults.commits_read.load(SeqCst)), (vec![1], 0));
    app.shutdown().await;
}

async fn the_count_of_shards_can_change_while_their_checkpoints_are_uneven(site: Site) {
    let probe = Probe::default();
    let ids: Vec<_> = (0..16).map(|number| format!("account-{number}")).collect();
    probe.fail_on(&ids[0], 1);
    let app = accounts_with(probe.handler().shards(4)).open(site.location()).await.unwrap();
    deposits(&app, &ids[0], 2).await;
    let is_halted = |shard: &ShardStatus| matches!(shard.state, ShardState::Halted(_));
    until("one shard has halted", async || shards(&app).await.iter().any(is_halted)).await;
    for id in &ids[1..] {
        deposits(&app, id, 2).await;
    }
    let end = app.end().await.unwrap();
    let finished = async || shards(&app).await.iter().filter(|it| it.checkpoint >= end).count();
    until("the other three are through", async || finished().await == 3).await;
    app.shutdown().await;

    probe.mend();
    let app = accounts_with(probe.handler().shards(1)).open(site.location()).await.unwrap();
    catch_up(&app).await;
    ids.iter().for_each(|id| assert_eq!(probe.handled(id), [1, 2], "{id}"));
    app.shutdown().await;
}

#[tokio::test]
async fn a_halted_or_paused_handler_goes_on_when_it_is_resumed() {
    let probe = Probe::default();
    probe.fail_on("ada", 1);
    let app = accounts_with(probe.handler()).open("memory:").await.unwrap();
    let handler = app.handler("probe");
    deposits(&app, "ada", 1).await;
    assert!(matches!(handler.caught_up().await, Err(Error::Halted(_))));
    probe.mend();
    handler.resume().await.unwrap();
    catch_up(&app).await;

    handler.pause().await.unwrap();
    deposits(&app, "ada", 1).await;
    assert_eq!(shards(&app).await[0].state, ShardState::Paused);
    assert_eq!(probe.handled("ada"), [1]);
    handler.resume().await.unwrap();
    catch_up(&app).await;
    assert_eq!(probe.handled("ada"), [1, 2]);
}

#[tokio::test]
async fn a_handler_can_be_stopped_while_it_delivers_what_comes_before_an_unreadable_event() {
    use evenfold::{Aggregate, Context, Decide, Decision, Event, Evolve, emit};

    #[derive(Clone, serde::Serialize, serde::Deserialize, Event)]
    struct Frozen;

    #[derive(Default, Clone, serde::Serialize, serde::Deserialize, Aggregate)]
    #[aggregate(name = "account", event = Frozen)]
    struct NewerAccount;

    impl Evolve for NewerAccount {
        fn evolve(&mut self, _: &Frozen) {}
    }

    impl Decide<Frozen> for NewerAccount {
        type Reply = ();

        fn decide(&self, _: &Frozen, _: &Context<Self>) -> Decision<Self> {
            Ok(emit(Frozen))
        }
    }

    let (site, probe) = (Site::new(Engine::Memory), Probe::default());
    let older = App::builder().aggregate::<Account>().timeout(LONG);
    let readable = deposits(&older.open(site.location()).await.unwrap(), "ada", 1).await[0];
    let newer = App::builder().aggregate::<NewerAccount>().timeout(LONG);
    let newer = newer.open(site.location()).await.unwrap();
    let unreadable = newer.entity::<NewerAccount>("bob").send(Frozen).await.unwrap().position;

    probe.fail_on("ada", 1);
    let tireless = accounts_with(probe.handler().shards(1).attempts(u32::MAX));
    let app = tireless.open(site.location()).await.unwrap();
    until("it has tried", async || !probe.attempts("ada", 1).is_empty()).await;
    in_time("it has paused", app.handler("probe").pause()).await.unwrap();

    probe.mend();
    app.handler("probe").resume().await.unwrap();
    let halted = in_time("it has halted", app.handler("probe").caught_up()).await;
    assert!(matches!(&halted, Err(Error::Halted(why)) if why.position == unreadable), "{halted:?}");
    assert_eq!((probe.handled("ada"), shards(&app).await[0].checkpoint), (vec![1], readable));
}

async fn a_wait_ends_although_the_last_append_failed(site: Site) {
    let (store, faults) = Faults::around(site.store().await);
    let probe = Probe::default();
    let app = accounts_with(probe.handler()).open(store).await.unwrap();
    deposits(&app, "ada", 1).await;
    faults.plan([Mishap::Refused]);
    app.entity::<Account>("ada").send(Deposit(1)).await.unwrap_err();
    catch_up(&app).await;
    assert_eq!(probe.handled("ada"), [1]);
}

#[tokio::test]
async fn a_failure_gives_a_panics_message_or_an_errors_causes() {
    struct Broken;

    #[async_trait]
    impl Handle<Account> for Broken {
        async fn handle(&self, fact: &Fact<'_, Account>, _: &Delivery) -> Result<(), HandlerError> {
            assert!(fact.id != "ada", "no address");
            Err(anyhow::anyhow!("connection refused").context("cannot send mail").into())
        }
    }

    for (id, reason) in
        [("ada", "handle panicked: no address"), ("bob", "cannot send mail: connection refused")]
    {
        let broken = Handler::new("probe", Start::Now, Broken).of::<Account>().attempts(1);
        let app = accounts_with(broken).open("memory:").await.unwrap();
        deposits(&app, id, 1).await;
        let halted = app.handler("probe").caught_up().await;
        assert!(matches!(&halted, Err(Error::Halted(why)) if why.reason == reason), "{halted:?}");
    }
}

#[tokio::test]
async fn a_handler_that_could_never_work_is_refused_at_opening() {
    let probe = Probe::default();
    for (handler, words) in [
        (probe.handler().tagged("monye"), "monye"),
        (probe.handler().named("Depositted"), "Depositted"),
        (probe.handler().concurrency(0), "no workers"),
        (probe.handler().attempts(0), "no attempts"),
        (probe.handler().attempt_timeout(Duration::ZERO), "no time for an attempt"),
        (probe.handler().shards(0), "a shard"),
        (Handler::new("probe", Start::Now, probe.clone()), "a source"),
    ] {
        let refusal = accounts_with(handler).open("memory:").await.unwrap_err();
        assert!(matches!(refusal, OpenError::Invalid(_)), "{refusal}");
        assert!(refusal.to_string().contains(words), "{refusal}");
    }
    let app = accounts_with(probe.handler()).open("memory:").await.unwrap();
    let unknown = app.handler("prob").caught_up().await;
    assert!(matches!(unknown, Err(Error::Invalid(Invalid::Unknown { .. }))));
}

#[tokio::test]
async fn deleting_the_derived_database_repeats_no_effect() {
    let (site, probe) = (Site::new(Engine::Sled), Probe::default());
    probe.fail_on("bob", 1);
    let open = || accounts_with(probe.handler().on_failure(evenfold::OnFailure::Park));
    let app = open().open(site.location()).await.unwrap();
    deposits(&app, "ada", 3).await;
    deposits(&app, "bob", 1).await;
    catch_up(&app).await;
    app.shutdown().await;

    std::fs::remove_dir_all(site.folder().unwrap().join("derived")).unwrap();
    let app = open().open(site.location()).await.unwrap();
    deposits(&app, "ada", 1).await;
    catch_up(&app).await;
    assert_eq!((probe.handled("ada"), probe.attempts("bob", 1).len()), (vec![1, 2, 3, 4], 3));
    assert_eq!(app.handler("probe").dead_letters().await.unwrap().len(), 1);
    app.shutdown().await;
}
