//! The tool shows and moves closed and purged entities, and tells a purge from damage.

use evenfold::store::{Outcome, Store};
use evenfold::testing::conformance::sample_tombstone;
use evenfold::{Context, Decide, Decision, reply};
use evenfold_tests::bank::Totals;
use evenfold_tests::smallbank::transfer;

use super::*;

on_lasting_stores!(
    closed_and_purged_entities_are_shown_counted_and_moved,
    a_purge_that_was_cut_short_is_sound_and_an_import_finishes_it,
);

#[derive(Clone)]
struct Close;

impl Decide<Close> for Account {
    type Reply = ();

    fn decide(&self, _: &Close, _: &Context<Self>) -> Decision<Self> {
        Ok(reply(()).close())
    }
}

async fn open_accounts(site: &Site) -> App {
    App::builder().aggregate::<Account>().timeout(LONG).open(site.location()).await.unwrap()
}

/// `gone` is the first of one transaction and the last of another. It and `shut` are closed.
async fn with_closed_accounts(site: &Site) -> (App, Position) {
    let app = open_accounts(site).await;
    let account = |id| app.entity::<Account>(id);
    deposit(&app, "kept").await;
    for (from, to) in [("gone", "kept"), ("kept", "gone")] {
        app.transact((account(from), account(to)), |(from, to)| transfer(from, to, 0))
            .await
            .unwrap();
    }
    let inside = deposit(&app, "gone").await;
    deposit(&app, "shut").await;
    for id in ["gone", "shut"] {
        account(id).send(Close).await.unwrap();
    }
    (app, inside)
}

fn tally(site: &Site) -> Value {
    tool(&["verify", &site.text(), "--json"]).objects()[0]["aggregates"]["account"].take()
}

fn history(site: &Site, id: &str) -> String {
    tool(&["history", &site.text(), "account", id]).printed()
}

fn ids(commits: &[(EntityKey, u64, Commit)]) -> Vec<&str> {
    commits.iter().map(|(entity, ..)| entity.id()).collect()
}

async fn closed_and_purged_entities_are_shown_counted_and_moved(source: Site) {
    let (app, inside) = with_closed_accounts(&source).await;
    app.purge::<Account>("gone").await.unwrap();
    app.bookmarks().set("inside", inside).await.unwrap();
    app.shutdown().await;
    assert_eq!(tally(&source), json!({"entities": 2, "events": 5, "purged": 1}));
    assert!(history(&source, "shut").ends_with("\n  2 (closed)\n"));
    assert_eq!(history(&source, "gone").lines().skip(1).collect::<Vec<_>>(), ["  5 (purged)"]);
    let last = tool(&["tail", &source.text(), "-n", "2", "--json"]).objects();
    assert_eq!([0, 1].map(|at| &last[at]["events"][0]["marker"]), ["closed", "purged"]);

    let (exported, target) = (export(&source), Site::new(source.engine()));
    assert_eq!(objects(&exported)[0], json!({"evenfold": {"format": 2}}));
    import(&target.text(), &exported).printed();
    assert_eq!(tally(&target), tally(&source));
    let mut commits = journal(&source).await;
    assert_eq!(ids(&commits), ["kept", "kept", "kept", "shut", "shut", "gone"]);
    commits[5].1 = 1;
    assert_eq!(journal(&target).await, commits);

    let mark = &tool(&["bookmarks", &target.text(), "--json"]).objects()[0]["position"];
    let rest =
        tool(&["tail", &target.text(), "--after", mark.as_str().unwrap(), "--json"]).objects();
    assert_eq!(Vec::from_iter(rest.iter().map(|it| &it["id"])), ["shut", "shut", "gone"]);
    let app = open_accounts(&target).await;
    for id in ["gone", "shut"] {
        let refusal = app.entity::<Account>(id).send(Deposit(1)).await.unwrap_err().to_string();
        assert!(refusal.contains("closed") || refusal.contains("purged"), "{refusal}");
    }
    app.shutdown().await;
    assert_refuses_to_count_without_the_purged(&target).await;
}

/// The record of purges has come along.
async fn assert_refuses_to_count_without_the_purged(site: &Site) {
    let refusal = match bank().timeout(LONG).open(site.location()).await {
        Ok(app) => {
            let refusal = app.view::<Totals>().caught_up().await.unwrap_err().to_string();
            app.shutdown().await;
            refusal
        }
        Err(error) => error.to_string(),
    };
    assert!(refusal.contains("have been purged"), "{refusal}");
}

async fn add_tombstone(store: &Store, id: &str) {
    let entity = EntityKey::new("account", id);
    let head = store.journal.head(&entity).await.unwrap();
    let outcomes = store.journal.append(&[sample_tombstone(&entity, head)]).await;
    assert!(matches!(outcomes[..], [Outcome::Committed(_)]), "{outcomes:?}");
}

async fn a_purge_that_was_cut_short_is_sound_and_an_import_finishes_it(site: Site) {
    with_closed_accounts(&site).await.0.shutdown().await;
    let store = site.store().await;
    add_tombstone(&store, "gone").await;
    store.close().await;
    assert_eq!(tally(&site), json!({"entities": 2, "events": 5, "purged": 1}));

    // A store may remove them in any order, so here one is missing from the middle.
    let (exported, target) = (objects(&export(&site)), Site::new(site.engine()));
    let holed = without(&exported, |commit| commit["id"] == "gone" && commit["version"] == 2);
    import(&target.text(), holed).printed();
    assert_eq!(ids(&journal(&target).await), ["kept", "kept", "kept", "shut", "shut", "gone"]);
    assert_eq!(tally(&target), tally(&site));
}

/// An export that has lost some commits, and whose counts do not tell.
fn without(exported: &[Value], is_lost: impl Fn(&Value) -> bool) -> String {
    let (lost, mut rest): (Vec<_>, Vec<_>) =
        exported.iter().cloned().partition(|line| is_lost(&line["commit"]));
    let counts = &mut rest.last_mut().unwrap()["end"];
    for count in ["commits", "events"] {
        counts[count] = json!(counts[count].as_u64().unwrap() - lost.len() as u64);
    }
    lines(&rest)
}

#[tokio::test]
async fn a_tombstone_explains_no_gap_of_another_entity_and_none_that_comes_after_it() {
    let site = Site::new(Engine::Sled);
    let (app, _) = with_closed_accounts(&site).await;
    app.purge::<Account>("gone").await.unwrap();
    let accounts = (app.entity::<Account>("ada"), app.entity::<Account>("bo"));
    app.transact(accounts, |(ada, bo)| transfer(ada, bo, 0)).await.unwrap();
    deposit(&app, "cy").await;
    app.shutdown().await;

    let mut exported = objects(&export(&site));
    for (id, version, saying) in [
        ("kept", 2, "account \"kept\" is at version 1"),
        ("gone", 5, "lacks its first commit"),
        ("ada", 1, "lacks its first commit"),
        ("bo", 1, "lacks commit 2 of its 2"),
    ] {
        let input = without(&exported, |commit| commit["id"] == id && commit["version"] == version);
        import("memory:", input).fails(3, saying);
    }
    let last = exported.iter_mut().find(|line| line["commit"]["id"] == "cy").unwrap();
    (last["commit"]["id"], last["commit"]["version"]) = (json!("gone"), json!(6));
    last["check"] = Value::Null;
    import("memory:", lines(&exported)).fails(3, "has been purged");
}

#[cfg(feature = "postgres")]
#[tokio::test]
async fn on_postgres_verify_finds_a_lost_commit_among_purged_ones_and_an_import_raises_the_format()
{
    let (source, site) = (Site::new(Engine::Sled), Site::new(Engine::Postgres));
    let (app, _) = with_closed_accounts(&source).await;
    app.purge::<Account>("gone").await.unwrap();
    app.shutdown().await;
    import(&site.text(), export(&source)).printed();

    let server = evenfold_tests::stores::server_setting("EVENFOLD_TEST_POSTGRES");
    let (admin, wire) = tokio_postgres::connect(&server, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(wire);
    let url = site.text();
    let schema = url.split('&').find_map(|option| option.strip_prefix("namespace=")).unwrap();
    let format = admin.query_one(&format!("select format from {schema}.evenfold"), &[]).await;
    assert_eq!(format.unwrap().get::<_, i64>(0), 2);
    admin.batch_execute(&format!("delete from {schema}.commits where position = 1")).await.unwrap();
    tool(&["verify", &url]).fails(5, "account \"kept\" is at version 0");
}

#[cfg(feature = "servers")]
mod an_export_that_a_purge_overtakes_can_be_imported {
    evenfold_tests::on_servers!(an_export_that_a_purge_overtakes_can_be_imported);
}

#[cfg(feature = "servers")]
async fn an_export_that_a_purge_overtakes_can_be_imported(site: Site) {
    use std::io::Read;

    use evenfold_tests::bank::Note;

    let app = open_accounts(&site).await;
    // The export's first page fills the pipe, so it reads no further until that is emptied.
    app.entity::<Account>("long").send(Note("x".repeat(250_000))).await.unwrap();
    app.shutdown().await;
    let (app, _) = with_closed_accounts(&site).await;
    let (mut child, mut first) = (start(&["export", &site.text()]), [0; 1000]);
    child.stdout.as_mut().unwrap().read_exact(&mut first).unwrap();
    deposit(&app, "late").await;
    app.purge::<Account>("gone").await.unwrap();
    app.shutdown().await;

    let exported = str::from_utf8(&first).unwrap().to_owned() + &feed(child, b"").printed();
    let target = Site::new(Engine::Sled);
    import(&target.text(), exported).printed();
    let moved = journal(&target).await;
    assert_eq!(ids(&moved), ["long", "kept", "kept", "kept", "shut", "shut", "gone"]);
    assert_refuses_to_count_without_the_purged(&target).await;
}

#[cfg(feature = "nats")]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_older_journal_on_nats_refuses_to_purge_until_it_is_moved() {
    let (old, new) = (Site::new(Engine::Nats), Site::new(Engine::Nats));
    with_closed_accounts(&old).await.0.shutdown().await;
    let url = old.text();
    let (server, namespace) = url.split_once("?namespace=").unwrap();
    let client = async_nats::connect(server).await.unwrap();
    let ask = async |call: &str, body: &Value| {
        let subject = format!("$JS.API.STREAM.{call}.{namespace}_journal");
        let answer = client.request(subject, body.to_string().into()).await.unwrap();
        serde_json::from_slice::<Value>(&answer.payload).unwrap()
    };
    let mut config = ask("INFO", &json!({})).await["config"].take();
    for (denies, is_taken) in [(true, true), (false, false)] {
        config["deny_purge"] = json!(denies);
        assert_eq!(ask("UPDATE", &config).await["error"].is_null(), is_taken);
    }

    let (before, app) = (journal(&old).await, open_accounts(&old).await);
    let refusal = app.purge::<Account>("gone").await.unwrap_err().to_string();
    assert!(refusal.contains("`evenfold export OLD_URL | evenfold import NEW_URL`"), "{refusal}");
    app.shutdown().await;
    assert_eq!(journal(&old).await, before);

    import(&new.text(), export(&old)).printed();
    let app = open_accounts(&new).await;
    app.purge::<Account>("gone").await.unwrap();
    app.shutdown().await;
    assert_eq!(ids(&journal(&new).await), ["kept", "kept", "kept", "shut", "shut", "gone"]);
}
