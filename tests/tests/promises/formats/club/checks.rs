//! All that must be found in the kept stores of format 2.

use evenfold::personal::Personal;
use evenfold::store::{Location, Sharing, Store};
use evenfold::unique::Unique;
use evenfold::{
    App, Clock, Error, Finding, Handler, Invalid, Position, Recorded, SendError, ShardState,
    Slices, Start,
};
use evenfold_tests::wait::{in_time, until};
use futures::TryStreamExt;

use super::story::{LONG_AGO, OPENING};
use super::{DAY, Greeter, Ledger, Member, MemberEvent, Overdrawn, Pay, Profile, Rename};
use super::{Takings, club};

/// How much of the store that was written is there.
#[derive(Clone, Copy, PartialEq)]
pub enum Kept {
    Whole,
    /// It has lost its rows and snapshots.
    Underived,
    /// It also lacks the record of the program, and has other positions.
    Imported,
}

pub async fn check(location: impl Into<Location>, kept: Kept) {
    let store = location.into().existing().open().await.unwrap();
    let (tables, records) = (stored_tables(&store).await, program_marks(&store).await);
    // Where each node folds its own rows, none were stored.
    let has_rows = kept == Kept::Whole && store.sharing != Sharing::Journal;
    let (clock, greeter, ledger) = (Clock::manual(OPENING), Greeter::default(), Ledger::default());
    if kept != Kept::Imported {
        check_program(&store, &clock).await;
    }

    ledger.0.lock().0 = store.journal.end().await.unwrap();
    let app = club(&clock, &greeter, &ledger).open(&store).await.unwrap();
    in_time("all is checked", async {
        check_journal(&app).await;
        check_entities(&app, kept).await;
        check_outcomes(&app).await;
        check_vault(&app).await;
        check_views(&app, has_rows).await;
        check_handlers(&app, &greeter, &ledger).await;
        check_timer_and_policy(&app, &clock).await;
    })
    .await;
    if has_rows {
        let names: Vec<_> = tables.iter().map(|(name, _)| name).collect();
        assert_eq!(names, ["$closed", "$timers", "profiles", "takings"]);
        assert_eq!(stored_tables(&store).await, tables, "the rows were built again");
    }
    if kept != Kept::Imported {
        assert_eq!(program_marks(&store).await, records, "it was taken for another program");
    }
    app.shutdown().await;
    store.close().await;
}

async fn stored_tables(store: &Store) -> Vec<(String, u64)> {
    let tables = store.rows.tables().await.unwrap().into_iter();
    let tables = tables.filter(|table| table.checkpoints.lowest(Slices::ALL) > Position::START);
    let mut tables: Vec<_> = tables.map(|table| (table.spec.view, table.id.0)).collect();
    tables.sort();
    tables
}

async fn program_marks(store: &Store) -> Vec<(String, Vec<u8>)> {
    let mut marks = store.marks.list("").await.unwrap();
    marks.retain(|(name, _)| {
        ["program/", "alias/", "selections/"].iter().any(|it| name.starts_with(it))
    });
    marks.sort();
    marks
}

/// The marks of the program, of its renames and of purges are understood.
async fn check_program(store: &Store, clock: &Clock) {
    let program = || club(clock, &Greeter::default(), &Ledger::default());
    let handler = |name| Handler::new(name, Start::Beginning, Greeter::default()).of::<Member>();
    let report = program().handler(handler("late")).check(store).await.unwrap();
    let [Finding::NeedsPurged { name, aggregate, .. }, Finding::NewHandler { .. }] =
        &report.findings[..]
    else {
        panic!("{report}")
    };
    assert_eq!((&**name, &**aggregate), ("late", "guest"));

    let forgetful = App::builder().aggregate::<Member>().handler(handler("greeter"));
    let refusal = forgetful.check(store).await.unwrap_err().to_string();
    assert!(refusal.contains(r#"a later name of the handler "mailer""#), "{refusal}");
}

async fn commits(app: &App) -> Vec<Recorded> {
    app.commits().of::<Member>().read().try_collect().await.unwrap()
}

/// A line with its entity, its events as JSON with their personal values opened, and its kind.
async fn describe(app: &App, commit: &Recorded) -> String {
    let mut words = vec![commit.entity().id().to_owned()];
    for fact in commit.facts::<Member>().unwrap() {
        let event = app.personal().open(fact.event).await.unwrap();
        words.push(serde_json::to_string(&event).unwrap());
    }
    words.extend(commit.transaction().map(|part| format!("{}/{}", part.index + 1, part.count)));
    words.extend(commit.closes().then(|| "closed".to_owned()));
    words.extend(commit.is_tombstone().then(|| "purged".to_owned()));
    words.join(" ")
}

async fn check_journal(app: &App) {
    let (commits, mut found) = (commits(app).await, Vec::new());
    for commit in &commits {
        found.push(describe(app, commit).await);
    }
    // The commits without events have a timer and a rejection.
    let expected = r#"
        ada {"Named":"Ada"} 1/2
        ada
        ada {"Paid":100}
        ada
        ada {"Paid":-10} 1/2
        ada {"Named":"Ada Lovelace"}
        ada {"Said":"Café society"}
        bo {"Named":null} 1/2
        cy {"Named":null}
        dee {"Said":"The society of CAFES"}
        dee closed
        gone purged
        ada {"Paid":-5} 1/2
        cy {"Paid":5} 2/2
        ada {"Paid":-5} 1/2
        cy {"Paid":5} 2/2
        ada {"Paid":-5} 1/2
        cy {"Paid":5} 2/2
        ada {"Paid":-1} 1/2
        cy {"Paid":1} 2/2
        cy {"Named":"Cy again"}
        eve purged
        ada {"Paid":1000}"#;
    assert_eq!(found, Vec::from_iter(expected.trim().lines().map(str::trim)));
    assert_eq!(commits[19].transaction().unwrap().id, commits[18].id());
    let fee = &commits[2];
    assert_eq!((fee.time(), fee.facts::<Member>().unwrap()[0].time), (OPENING, LONG_AGO));
}

async fn opened(app: &App, text: &Personal<String>) -> String {
    let opened = app.personal().open(text).await.unwrap();
    opened.get(text).map_or("erased", String::as_str).to_owned()
}

async fn is_purged(app: &App, id: &str) -> bool {
    let read = app.entity::<Member>(id).read(|_| ()).await;
    matches!(read, Err(Error::Invalid(Invalid::Purged { .. })))
}

async fn check_entities(app: &App, kept: Kept) {
    let members =
        [("ada", 10, "Ada Lovelace", 1074), ("bo", 1, "erased", 0), ("cy", 6, "Cy again", 16)];
    for (id, version, name, balance) in members {
        let member = app.entity::<Member>(id).read(Member::clone).await.unwrap();
        let found = (member.version, opened(app, &member.value.name).await, member.value.balance);
        assert_eq!(found, (version, name.to_owned(), balance));
        if id == "ada" {
            let is_from_snapshot = member.value.replayed < version;
            assert_eq!(is_from_snapshot, kept == Kept::Whole, "whether a snapshot was used");
        }
    }
    let refusal = app.entity::<Member>("dee").send(Pay(1)).await;
    assert!(matches!(refusal, Err(SendError::Invalid(Invalid::Closed { .. }))), "{refusal:?}");
    assert!(is_purged(app, "gone").await && is_purged(app, "eve").await);
}

async fn check_outcomes(app: &App) {
    let ada = app.entity::<Member>("ada");
    let fee = ada.send(Pay(100)).once("fee").check_payload().await.unwrap();
    assert_eq!((fee.repeated, fee.reply), (true, 100));
    let other = ada.send(Pay(101)).once("fee").check_payload().await;
    assert!(matches!(other, Err(SendError::Invalid(Invalid::KeyReused { .. }))), "{other:?}");
    let loan = ada.send(Pay(-1)).once("loan").await.unwrap_err();
    assert_eq!(loan, SendError::Rejected(Overdrawn { by: 400 }));
    let name = ada.send(Rename("Another")).once("rename").await.unwrap().reply;
    assert_eq!(opened(app, &name).await, "Ada Lovelace");
    let gift = app.transact(&ada, |_| Ok((0_i64, 0_u64))).once("gift").await.unwrap();
    assert_eq!((gift.repeated, gift.reply), (true, (16, 1)));
}

async fn check_vault(app: &App) {
    let personal = app.personal();
    let alias = personal.find_alias("ada@example.com").await.unwrap().unwrap();
    let owner = app.entity::<Unique>(alias).read(|it| it.owner().map(str::to_owned)).await;
    assert_eq!(owner.unwrap().value.as_deref(), Some("ada"));
    assert_eq!(personal.find_alias("bo@example.com").await, Ok(None));
    let late = app.entity::<Member>("bo").send(Rename("Bo")).await;
    assert!(matches!(late, Err(SendError::Invalid(Invalid::SubjectErased { .. }))), "{late:?}");
    let held = personal.held_about("ada").await.unwrap().into_iter();
    let held: Vec<_> = held.map(|it| format!("{} {}", it.name, it.fields)).collect();
    let name = r#""Ada Lovelace""#;
    assert_eq!(
        held,
        [r#"Named "Ada""#, r#"timer "Renew""#, &format!("Named {name}"), &format!("reply {name}")]
    );
}

async fn check_views(app: &App, has_rows: bool) {
    let (profiles, takings) = (app.view::<Profile>(), app.view::<Takings>());
    profiles.caught_up().await.unwrap();
    let mut found = Vec::new();
    for item in profiles.scan().confirmed().await.unwrap().value.items {
        found.push(format!("{}: {}", item.key, opened(app, &item.row.name).await));
    }
    assert_eq!(found, ["ada: Ada Lovelace", "bo: erased", "cy: Cy again", "dee: "]);
    for (words, keys) in [("society CAFÉ", "ada dee"), ("cafes", "dee"), ("forgotten", "")] {
        let page = profiles.search(Profile::MOTTO, words).confirmed().await.unwrap().value;
        assert_eq!(Vec::from_iter(page.items.into_iter().map(|item| item.key)).join(" "), keys);
    }

    takings.caught_up().await.unwrap();
    let total = takings.get("all").await.unwrap().value.unwrap().total;
    assert_eq!(total, if has_rows { 1107 } else { 1090 }, "purged members had paid 17");
}

async fn check_handlers(app: &App, greeter: &Greeter, ledger: &Ledger) {
    app.handler("greeter").caught_up().await.unwrap();
    assert_eq!(*greeter.0.lock(), []);

    // The ledger claims to be at the journal's end, and the store knows that it is not.
    until("the ledger is refused", async || {
        let state = app.status().await.handlers.remove(1).shards.remove(0).state;
        matches!(state, ShardState::Retrying(why) if why.contains("its checkpoint"))
    })
    .await;
    let fed = app.bookmarks().get("fed").await.unwrap().unwrap();
    ledger.0.lock().0 = fed;
    app.handler("ledger").caught_up().await.unwrap();
    assert_eq!(ledger.0.lock().1, [MemberEvent::Paid(1000)]);
}

async fn check_timer_and_policy(app: &App, clock: &Clock) {
    let [timer] = &app.timers(10).await.unwrap()[..] else { panic!("not one timer") };
    assert_eq!((timer.entity.id(), timer.due), ("ada", OPENING + 14 * DAY));
    clock.advance(14 * DAY);
    app.settled().await.unwrap();
    let fired = commits(app).await.pop().unwrap();
    assert_eq!(describe(app, &fired).await, r#"ada {"Reminded":"Renew"}"#);
    assert_eq!(fired.metadata().get("desk"), Some("north"));
    assert!(app.entity::<Member>("dee").is_closed().await.unwrap());

    clock.advance(16 * DAY);
    until("the policy has purged dee", async || is_purged(app, "dee").await).await;
}
