//! Pending timers, and the replies and rejections of keyed commands, outlive their types.

use std::process::Command;
use std::time::Duration;

use evenfold::store::Store;
use evenfold::{
    Aggregate, App, Builder, Clock, Context, Decide, Decision, Event, Evolve, Position, Revision,
    SendError, Timestamp, Upcaster, emit, reply,
};
use evenfold_tests::on_every_store;
use evenfold_tests::stores::{Engine, Site};
use evenfold_tests::wait::until;
use serde::{Deserialize, Serialize};

on_every_store!(timers_replies_and_rejections_are_read_through_their_upcasters);

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Serialize, Deserialize, Event)]
struct Noted(String);

/// Sets a timer under this key and replies, or is rejected if the key is empty.
struct Hold(&'static str);

macro_rules! releases {
    ($($hold:ident($($option:tt)*) {
        timer: $timer:ty = $set:expr, reply: $reply:ty = $replied:expr, $revision:expr,
        rejection: $rejection:ty = $rejected:expr,
    })+) => {$(
        #[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
        #[aggregate(name = "hold", event = Noted, timer = $timer, rejection = $rejection)]
        #[aggregate($($option)*)]
        #[snapshot(on_passivation)]
        struct $hold(Vec<String>);

        impl Evolve for $hold {
            fn evolve(&mut self, Noted(note): &Noted) {
                self.0.push(note.clone());
            }
        }

        impl Decide<$timer> for $hold {
            type Reply = ();

            fn decide(&self, timer: &$timer, _: &Context<Self>) -> Decision<Self> {
                Ok(emit(Noted(format!("{timer:?}"))))
            }
        }

        impl Decide<Hold> for $hold {
            const REPLY_REVISION: Revision = $revision;
            type Reply = $reply;

            fn decide(&self, Hold(key): &Hold, on: &Context<Self>) -> Decision<Self, $reply> {
                if key.is_empty() {
                    return Err($rejected);
                }
                Ok(reply($replied).schedule(*key, on.now + HOUR, $set))
            }
        }
    )+};
}

#[derive(Debug, Serialize, Deserialize)]
struct Expire;

#[derive(Debug, Serialize, Deserialize)]
enum Due {
    Remind,
    Expire { grace: u32 },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Full;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Refusal {
    Closed,
    Full { since: u8 },
}

fn timers() -> Vec<Upcaster> {
    vec![Upcaster::value(1, |Expire| Some(Due::Expire { grace: 0 }))]
}

fn without_reminders() -> Vec<Upcaster> {
    let kept = |due: Due| matches!(due, Due::Expire { .. }).then_some(due);
    timers().into_iter().chain([Upcaster::value(2, kept)]).collect()
}

fn rejections() -> Vec<Upcaster> {
    vec![Upcaster::value(1, |Full| Some(Refusal::Full { since: 0 }))]
}

/// From euros to cents, which the type alone does not show.
const CENTS: Revision = Revision::new(2, || vec![Upcaster::value(1, |it: u64| Some(it * 100))]);

releases! {
    First(codec = bincode) {
        timer: Expire = Expire, reply: u64 = 3, Revision::FIRST,
        rejection: Full = Full,
    }
    Second(codec = bincode, timer_revision = 2, timer_upcasters = timers,
           rejection_revision = 2, rejection_upcasters = rejections) {
        timer: Due = Due::Remind, reply: u64 = 450, CENTS,
        rejection: Refusal = Refusal::Closed,
    }
    Third(codec = json, timer_revision = 3, timer_upcasters = without_reminders,
          rejection_revision = 2, rejection_upcasters = rejections) {
        timer: Due = Due::Remind, reply: u64 = 0, CENTS,
        rejection: Refusal = Refusal::Full { since: 9 },
    }
    Careless(codec = json) {
        timer: Due = Due::Remind, reply: String = String::new(), Revision::FIRST,
        rejection: Refusal = Refusal::Closed,
    }
    Forgetful(timer_upcasters = timers) {
        timer: Due = Due::Remind, reply: u64 = 0, Revision::FIRST,
        rejection: Full = Full,
    }
}

fn at(clock: &Clock) -> Builder {
    App::builder().clock(clock.clone()).timeout(Duration::from_secs(100))
}

/// Stores an accepted and a rejected command, under keys that start with `name`.
async fn hold<A>(site: &Site, clock: &Clock, name: &'static str)
where
    A: Decide<Hold, Id = String, Reply = u64> + Decide<<A as Aggregate>::Timer>,
    A::Rejection: Serialize + serde::de::DeserializeOwned,
{
    let app = at(clock).aggregate::<A>().open(site.location()).await.unwrap();
    app.entity::<A>("h").send(Hold(name)).once(name).await.unwrap();
    app.entity::<A>("h").send(Hold("")).once(format!("{name} rejected")).await.unwrap_err();
    app.shutdown().await;
}

async fn timers_replies_and_rejections_are_read_through_their_upcasters(site: Site) {
    let clock = Clock::manual(Timestamp::EPOCH);
    hold::<First>(&site, &clock, "first").await;
    hold::<Second>(&site, &clock, "second").await;

    let app = at(&clock).aggregate::<Third>().open(site.location()).await.unwrap();
    let entity = app.entity::<Third>("h");
    let repeat = async |key| entity.send(Hold("x")).once(key).await.map(|receipt| receipt.reply);
    assert_eq!([repeat("first").await, repeat("second").await], [Ok(300), Ok(450)]);
    let full = Refusal::Full { since: 0 };
    assert_eq!(repeat("first rejected").await, Err(SendError::Rejected(full)));
    assert_eq!(repeat("second rejected").await, Err(SendError::Rejected(Refusal::Closed)));

    clock.advance(HOUR);
    until("no timer is pending", async || app.timers(9).await.unwrap().is_empty()).await;
    assert_eq!(entity.read(|it| it.0.clone()).await.unwrap().value, ["Expire { grace: 0 }"]);
    app.shutdown().await;
}

#[tokio::test]
async fn what_a_program_cannot_read_is_reported_and_kept_for_one_that_can() {
    let (site, clock) = (Site::new(Engine::Memory), Clock::manual(Timestamp::EPOCH));
    hold::<First>(&site, &clock, "first").await;
    hold::<Second>(&site, &clock, "second").await;
    clock.advance(HOUR);

    let app = at(&clock).aggregate::<Careless>().open(site.location()).await.unwrap();
    let broken = async || app.status().await.broken_timers;
    until("both timers are reported", async || broken().await.len() == 2).await;
    for timer in broken().await {
        assert!(timer.last_error.contains("declare `timer_revision`"), "{timer:?}");
        let is_newer = timer.last_error.contains("revision 2, and the program has revision 1");
        assert_eq!(is_newer, timer.key == "second", "{timer:?}");
    }
    for (key, hint) in [("first", "`REPLY_REVISION`"), ("first rejected", "`rejection_revision`")] {
        let error = app.entity::<Careless>("h").send(Hold("x")).once(key).await.unwrap_err();
        assert!(format!("{error:?}").contains(hint), "{error:?}");
    }
    app.shutdown().await;

    let app = at(&clock).aggregate::<Second>().open(site.location()).await.unwrap();
    let fired = async || app.entity::<Second>("h").read(|it| it.0.len()).await.unwrap().value;
    until("both timers have fired", async || fired().await == 2).await;
}

#[tokio::test]
async fn an_export_keeps_the_revisions_and_the_tool_shows_the_values() {
    let [from, to] = [Engine::Sled; 2].map(Site::new);
    hold::<Third>(&from, &Clock::manual(Timestamp::EPOCH), "third").await;
    let tool = |arguments: &[&str], input: Option<std::fs::File>| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tool"));
        if let Some(input) = input {
            command.stdin(input);
        }
        let output = command.args(arguments).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, tool(&["export", &from.text()], None)).unwrap();
    tool(&["import", &to.text()], file.reopen().ok());
    let shown = tool(&["history", &to.text(), "hold", "h"], None);
    assert!(shown.contains(r#"key "third" replied 0"#), "{shown}");
    assert!(shown.contains(r#": "Remind""#), "{shown}");

    let commits = async |site: &Site| {
        let page = site.store().await.journal.read(Position::START, &[], 9).await.unwrap();
        Vec::from_iter(page.commits.into_iter().map(|stored| stored.commit))
    };
    assert_eq!(commits(&to).await, commits(&from).await);
}

#[tokio::test]
async fn an_upcaster_of_timers_without_a_later_revision_is_refused() {
    let error = App::builder().aggregate::<Forgetful>().open(Store::memory()).await.unwrap_err();
    assert!(error.to_string().contains("for its timers, an upcaster reads revision 1"), "{error}");
}
