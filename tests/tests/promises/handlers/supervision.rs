//! Wherever a delivery panics, the status says so and its key does not stay stuck.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use evenfold::store::Store;
use evenfold::{Error, OnFailure, ShardState};
use evenfold_tests::faults::Faults;
use evenfold_tests::wait::until;

use super::parking::no_letter_is_left;
use super::*;

#[derive(Debug)]
struct Unprintable;

impl fmt::Display for Unprintable {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        panic!("no words");
    }
}

impl std::error::Error for Unprintable {}

/// A panic's payload that panics again, once the first panic has been caught.
struct Undroppable;

impl Drop for Undroppable {
    fn drop(&mut self) {
        panic!("no end");
    }
}

#[derive(Clone, Default)]
struct Clumsy {
    is_fixed: Arc<AtomicBool>,
}

#[async_trait]
impl Handle<Account> for Clumsy {
    async fn handle(&self, fact: &Fact<'_, Account>, _: &Delivery) -> Result<(), HandlerError> {
        match fact.id.as_str() {
            _ if self.is_fixed.load(SeqCst) => Ok(()),
            "ada" => Err(Unprintable.into()),
            _ => std::panic::panic_any(Undroppable),
        }
    }
}

#[tokio::test]
async fn a_panic_after_the_handler_has_returned_halts_it_at_that_event() {
    for (id, reason) in
        [("ada", "handle panicked: no words"), ("bob", "a delivery panicked: no end")]
    {
        let clumsy = Clumsy::default();
        let handler = Handler::new("probe", Start::Now, clumsy.clone()).of::<Account>().attempts(1);
        let app = accounts_with(handler).open("memory:").await.unwrap();
        let position = deposits(&app, id, 2).await[0];
        let halted = in_time("it halts", app.handler("probe").caught_up()).await;
        let Err(Error::Halted(failure)) = halted else { panic!("{halted:?}") };
        assert_eq!((failure.position, &*failure.reason), (position, reason));

        clumsy.is_fixed.store(true, SeqCst);
        app.handler("probe").resume().await.unwrap();
        catch_up(&app).await;
    }
}

#[tokio::test]
async fn a_retry_whose_read_of_the_journal_panics_shows_and_is_made_again() {
    let (probe, (store, faults)) = (Probe::default(), Faults::around(Store::memory()));
    probe.fail_on("ada", 1);
    let handler = probe.handler().on_failure(OnFailure::Park);
    let app = accounts_with(handler).tail(1).open(store).await.unwrap();
    let parked = deposits(&app, "ada", 3).await[0];
    catch_up(&app).await;

    probe.mend();
    *faults.panics_reading.lock() = Some(parked);
    app.handler("probe").retry("ada").await.unwrap();
    until("the status has the panic", async || {
        let state = shards(&app).await.remove(0).state;
        matches!(state, ShardState::Retrying(why) if why.contains("the test's journal is broken"))
    })
    .await;
    *faults.panics_reading.lock() = None;
    no_letter_is_left(&app).await;
    assert_eq!(probe.handled("ada"), [1, 2, 3]);
}
