//! A parked key keeps its later events behind its dead letter, until someone decides.

use evenfold::{Error, Invalid, OnFailure, limits};
use evenfold_tests::stores::Site;
use evenfold_tests::wait::until;
use evenfold_tests::{on_every_store, on_shared_stores};

use super::*;

on_every_store!(
    a_retry_after_a_restart_delivers_the_letter_and_then_all_behind_it,
    a_discard_skips_only_the_letter_even_if_a_restart_comes_between,
    a_retry_that_fails_further_on_parks_the_key_there,
    a_discarded_event_stays_discarded_while_another_key_holds_the_checkpoint_back,
    the_longest_key_can_be_parked_and_a_longer_one_halts,
);
on_shared_stores!(any_node_can_have_a_letter_retried);

async fn open(site: &Site, probe: &Probe) -> App {
    let handler = probe.handler().on_failure(OnFailure::Park);
    accounts_with(handler).open(site.location()).await.unwrap()
}

/// An app in which the second of Ada's four events is a dead letter.
async fn with_ada_parked(site: &Site, probe: &Probe) -> App {
    probe.fail_on("ada", 2);
    let app = open(site, probe).await;
    let positions = deposits(&app, "ada", 4).await;
    deposits(&app, "bob", 1).await;
    catch_up(&app).await;
    assert_eq!((probe.handled("ada"), probe.handled("bob")), (vec![1], vec![1]));
    assert_eq!(letters(&app).await, [("ada".to_owned(), positions[1])]);
    app
}

pub(super) async fn letters(app: &App) -> Vec<(String, Position)> {
    let letters = app.handler("probe").dead_letters().await.unwrap();
    letters.into_iter().map(|letter| (letter.key, letter.failure.position)).collect()
}

pub(super) async fn no_letter_is_left(app: &App) {
    until("no dead letter is left", async || letters(app).await.is_empty()).await;
    catch_up(app).await;
}

async fn a_retry_after_a_restart_delivers_the_letter_and_then_all_behind_it(site: Site) {
    let probe = Probe::default();
    with_ada_parked(&site, &probe).await.shutdown().await;

    probe.mend();
    let app = open(&site, &probe).await;
    deposits(&app, "ada", 1).await;
    catch_up(&app).await;
    assert_eq!(probe.handled("ada"), [1]);
    app.handler("probe").retry("ada").await.unwrap();
    deposits(&app, "ada", 2).await;
    no_letter_is_left(&app).await;
    assert_eq!(probe.handled("ada"), Vec::from_iter(1..=7));

    let again = app.handler("probe").retry("ada").await;
    assert!(matches!(again, Err(Error::Invalid(Invalid::Unknown { .. }))), "{again:?}");
    app.shutdown().await;
}

async fn a_discard_skips_only_the_letter_even_if_a_restart_comes_between(site: Site) {
    let probe = Probe::default();
    let app = with_ada_parked(&site, &probe).await;
    app.handler("probe").pause().await.unwrap();
    app.handler("probe").discard("ada").await.unwrap();
    deposits(&app, "ada", 1).await;
    app.shutdown().await;

    let app = open(&site, &probe).await;
    no_letter_is_left(&app).await;
    assert_eq!((probe.handled("ada"), probe.attempts("ada", 2).len()), (vec![1, 3, 4, 5], 3));
    app.shutdown().await;
}

async fn a_retry_that_fails_further_on_parks_the_key_there(site: Site) {
    let probe = Probe::default();
    let app = with_ada_parked(&site, &probe).await;
    let fifth = deposits(&app, "ada", 2).await[0];
    probe.mend();
    probe.fail_on("ada", 5);
    app.handler("probe").retry("ada").await.unwrap();
    until("it is parked again", async || letters(&app).await == [("ada".to_owned(), fifth)]).await;
    assert_eq!(probe.handled("ada"), [1, 2, 3, 4]);

    app.handler("probe").discard("ada").await.unwrap();
    no_letter_is_left(&app).await;
    assert_eq!(probe.handled("ada"), [1, 2, 3, 4, 6]);
    app.shutdown().await;
}

async fn a_discarded_event_stays_discarded_while_another_key_holds_the_checkpoint_back(site: Site) {
    /// A probe that never gets through with the key `slow`.
    struct Stuck(Probe);

    #[async_trait]
    impl Handle<Account> for Stuck {
        async fn handle(
            &self,
            fact: &Fact<'_, Account>,
            by: &Delivery,
        ) -> Result<(), HandlerError> {
            if fact.id == "slow" {
                std::future::pending::<()>().await;
            }
            self.0.handle(fact, by).await
        }
    }

    let probe = Probe::default();
    probe.fail_on("ada", 2);
    let stuck = Handler::new("probe", Start::Beginning, Stuck(probe.clone())).of::<Account>();
    let builder = accounts_with(stuck.attempts(1).on_failure(OnFailure::Park));
    let store = site.store().await;
    let app = builder.lease(Duration::from_secs(2)).open(&store).await.unwrap();
    deposits(&app, "slow", 1).await;
    deposits(&app, "ada", 3).await;
    until("ada is parked", async || !letters(&app).await.is_empty()).await;
    app.handler("probe").discard("ada").await.unwrap();
    until("the letter is gone", async || letters(&app).await.is_empty()).await;
    drop(app);
    if !site.is_shared() {
        store.close().await;
    }

    probe.mend();
    let builder = accounts_with(probe.handler()).lease(Duration::from_secs(2));
    let store = site.store().await;
    let app = builder.open(&store).await.unwrap();
    deposits(&app, "ada", 1).await;
    catch_up(&app).await;
    let handled = probe.handled("ada");
    assert!(!handled.contains(&2) && handled.last() == Some(&4), "{handled:?}");
    let marks = async || store.marks.list("discarded/").await.unwrap();
    until("nothing is kept of it", async || marks().await.is_empty()).await;
    app.shutdown().await;
}

async fn any_node_can_have_a_letter_retried(site: Site) {
    let (probe, elsewhere) = (Probe::default(), Probe::default());
    let owner = with_ada_parked(&site, &probe).await;
    let other = open(&site, &elsewhere).await;
    probe.mend();
    other.handler("probe").retry("ada").await.unwrap();
    no_letter_is_left(&other).await;
    assert_eq!((probe.handled("ada"), elsewhere.handled("ada")), (vec![1, 2, 3, 4], vec![]));
    owner.shutdown().await;
    other.shutdown().await;
}

async fn the_longest_key_can_be_parked_and_a_longer_one_halts(site: Site) {
    /// Fails at length. An event's key grows with its version, from the longest that is allowed.
    struct Wordy;

    #[async_trait]
    impl Handle<Account> for Wordy {
        fn key(&self, fact: &Fact<'_, Account>) -> String {
            "\0".repeat(limits::ID - 1 + fact.version as usize)
        }

        async fn handle(&self, _: &Fact<'_, Account>, _: &Delivery) -> Result<(), HandlerError> {
            Err("é".repeat(100_000).into())
        }
    }

    let name = "n".repeat(limits::NAME);
    let handler = Handler::new(&name, Start::Beginning, Wordy).of::<Account>().attempts(1);
    let app = accounts_with(handler.on_failure(OnFailure::Park)).open(site.location()).await;
    let (app, longest) = (app.unwrap(), "\0".repeat(limits::ID));
    let wordy = app.handler(&name);
    deposits(&app, "ada", 1).await;
    in_time("the event is parked", wordy.caught_up()).await.unwrap();
    assert_eq!(wordy.dead_letters().await.unwrap()[0].key, longest);

    let too_long = wordy.retry(&format!("{longest}\0")).await;
    assert!(matches!(too_long, Err(Error::Invalid(Invalid::TooLarge { .. }))), "{too_long:?}");
    deposits(&app, "ada", 1).await;
    let halted = in_time("the handler halts", wordy.caught_up()).await.unwrap_err();
    assert!(matches!(halted, Error::Halted(_)), "{halted}");
    assert!(halted.to_string().ends_with("257, where the limit is 256"), "{halted}");
    app.shutdown().await;
}
