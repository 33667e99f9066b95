//! The console shows personal values only with the host's leave, and erases only when asked twice.

use evenfold::Timestamp;
use evenfold::store::{Location, VaultChange};
use evenfold_tests::members::{Meet, Member, RemindAt, club, name_of, rename};

use super::*;

/// On a store of its own, an erasure waits for no lease.
async fn open_club(store: Store) -> Operated {
    Operated::serve(club().timeout(Duration::from_secs(100)).open(store).await.unwrap()).await
}

async fn private_store() -> Store {
    Location::from("memory:").open().await.unwrap()
}

fn erase(subject: &str, confirmation: &str) -> Value {
    json!({ "action": "erase", "subject": subject, "confirmation": confirmation })
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn values_are_opened_only_if_the_host_allows_it() {
    let ops = open_club(private_store().await).await;
    let ada = ops.app.entity::<Member>("ada");
    ada.send(rename("Ada \"L\"")).once("first").await.unwrap();
    let never = "9000-01-01T00:00:00Z".parse::<Timestamp>().unwrap();
    ada.send(RemindAt(never, "Call".into())).await.unwrap();
    let both = (ada, ops.app.entity::<Member>("bo"));
    let meeting = ops.app.transact(both, |(ada, bo)| {
        bo.send(rename("Bo"))?;
        ada.send(Meet(1, vec![("bo".into(), "555".into())]))
    });
    let transaction = format!("/api/transaction?position={}", meeting.await.unwrap().position);
    let shown = |client: &Client| {
        let history = client.get("/api/history?aggregate=member&id=ada").ok();
        let paths = [
            "/0/events/0/fields/json",
            "/0/keyed/value/json",
            "/1/timers/0/set/command/json",
            "/2/events/1/fields/json",
        ];
        let mut all = paths.map(|path| history["commits"].pointer(path).unwrap().clone()).to_vec();
        all.push(client.get(&transaction).ok()["commits"][1]["events"][0]["fields"]["json"].take());
        all
    };
    let expected = |ada: &str, call: &str, number: &str, bo: &str| {
        let met = format!(r#"{{"contacts":{{"bo":[null,{{"Phone":{{"number":{number}}}}}]}}}}"#);
        let name = |name| format!(r#"{{"name":{name}}}"#);
        [name(ada), ada.into(), call.into(), met, name(bo)]
    };

    let console = Console::new(ops.app.clone());
    let closed = listen(console.clone().with_actions().router()).await;
    assert_eq!(shown(&closed), expected("<sealed>", "<sealed>", "<sealed>", "<sealed>"));
    let (open, ada) = (listen(console.with_personal_values().router()).await, r#""Ada \"L\"""#);
    assert_eq!(shown(&open), expected(ada, r#""Call""#, r#""555""#, r#""Bo""#));
    ops.act(erase("bo", "bo"));
    assert_eq!(shown(&open), expected(ada, r#""Call""#, "<erased>", "<erased>"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn states_and_rows_hide_their_values_as_events_do() {
    let ops = open_club(private_store().await).await;
    ops.app.entity::<Member>("ada").send(rename("Ada")).await.unwrap();
    let show_the_name_as = |client: &Client, name: &str| {
        for (route, path) in [
            ("state?aggregate=member&id=ada", "/state/json"),
            ("state?aggregate=member&id=ada&version=1", "/state/json"),
            ("rows?view=card&key=ada", "/items/0/value/json"),
            ("rows?view=card", "/items/0/value/json"),
        ] {
            let answer = client.get(&format!("/ops/api/{route}")).ok();
            let json = answer.pointer(path).unwrap().as_str().unwrap();
            assert!(json.starts_with(&format!(r#"{{"name":{name},"#)), "{route}: {json}");
        }
    };
    let open = Console::new(ops.app.clone()).with_personal_values().router();
    let open = listen(Router::new().nest("/ops", open)).await;
    show_the_name_as(&ops.client, "<sealed>");
    show_the_name_as(&open, r#""Ada""#);
    ops.act(erase("ada", "ada"));
    show_the_name_as(&open, "<erased>");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_value_whose_key_is_lost_is_not_called_erased_and_hides_no_other() {
    let store = Store::memory();
    let ops = open_club(store.clone()).await;
    ops.app.entity::<Member>("ada").send(rename("Ada")).await.unwrap();
    let before = store.vault.list(None).await.unwrap().records;
    ops.app.entity::<Member>("ada").send(Meet(1, vec![("bo".into(), "555".into())])).await.unwrap();
    ops.app.shutdown().await;
    let mut lost = store.vault.list(None).await.unwrap().records;
    lost.retain(|record| !before.contains(record));
    let removal = |(name, seen)| VaultChange::new(name, Some(seen), None);
    store.vault.swap(&Vec::from_iter(lost.into_iter().map(removal))).await.unwrap();

    let console = Console::new(open_club(store).await.app).with_personal_values();
    let history = listen(console.router()).await.get("/api/history?aggregate=member&id=ada").text;
    assert!(history.contains(r#"\"Ada\""#) && history.contains(":<unreadable>"), "{history}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_erasure_needs_actions_a_master_key_and_the_subject_twice() {
    let ops = open_club(private_store().await).await;
    ops.app.entity::<Member>("ada").send(rename("Ada")).await.unwrap();
    let read_only = listen(Console::new(ops.app.clone()).with_personal_values().router()).await;
    assert_eq!(read_only.get("/api/overview").ok()["can_erase"], false);
    read_only.post("/api/actions", erase("ada", "ada")).is(403, "read_only", "read-only");
    ops.ask(erase("ada", "Ada")).is(400, "malformed", "confirmation");
    ops.ask(erase("", "")).is(400, "malformed", "empty");
    assert_eq!(name_of(&ops.app, "ada").await.unwrap().unwrap(), "Ada");

    let keyless = Operated::open(bank()).await;
    assert_eq!(keyless.get("overview")["can_erase"], false);
    keyless.ask(erase("ada", "ada")).is(400, "malformed", "master_key");

    assert_eq!(ops.get("overview")["can_erase"], true);
    ops.act(erase("ada", "ada"));
    assert_eq!(name_of(&ops.app, "ada").await, Ok(None));
}
