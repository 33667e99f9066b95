//! The tool erases without a master key, and its list of erasures outlasts a restore.

use evenfold::unique::{Claim, Unique};
use evenfold_tests::members::{Member, club, name_of, rename};
use tempfile::TempDir;

use super::*;

on_lasting_stores!(an_erasure_needs_a_confirmation_and_no_master_key_and_records_no_program);

pub async fn open_club(location: &str) -> App {
    club().timeout(LONG).open(location).await.unwrap()
}

/// Each member's name is its id in capitals, and it holds the alias of that name.
pub async fn enrol(app: &App, ids: &[&str]) {
    for &id in ids {
        let name = id.to_uppercase();
        app.entity::<Member>(id).send(rename(&name)).await.unwrap();
        let alias = app.personal().alias(id, &name).await.unwrap();
        app.entity::<Unique>(alias).send(Claim::by(id)).await.unwrap();
    }
}

pub async fn club_of(site: &Site, ids: &[&str]) {
    let app = open_club(&site.text()).await;
    enrol(&app, ids).await;
    app.shutdown().await;
}

/// Each name, or `erased`, or `error`.
pub async fn names(app: &App, ids: &[&str]) -> Vec<String> {
    let mut names = Vec::new();
    for id in ids {
        let name = name_of(app, id).await.unwrap_or(Some("error".into()));
        names.push(name.unwrap_or("erased".into()));
    }
    names
}

pub fn path(folder: &TempDir, name: &str) -> String {
    folder.path().join(name).display().to_string()
}

async fn marks(site: &Site, prefix: &str) -> Vec<(String, Vec<u8>)> {
    let store = site.store().await;
    let marks = store.marks.list(prefix).await.unwrap();
    store.close().await;
    marks
}

async fn an_erasure_needs_a_confirmation_and_no_master_key_and_records_no_program(site: Site) {
    let location = site.text();
    club_of(&site, &["ada", "bo"]).await;
    // As in a store that has just been imported.
    let store = site.store().await;
    for (name, seen) in store.marks.list("program/").await.unwrap() {
        assert!(store.marks.swap(&name, Some(&seen), None).await.is_ok());
    }
    store.close().await;

    feed(start(&["erase", &location, "bo"]), b"bo\n").fails(2, "a script must give --yes");
    let erased = tool(&["erase", &location, "ada", "--yes", "--json"]);
    assert_eq!(erased.err, "");
    assert_eq!(erased.objects(), [json!({"erased": "ada", "was_known": true})]);
    assert_eq!(marks(&site, "program/").await, []);

    let app = open_club(&location).await;
    assert_eq!(names(&app, &["ada", "bo"]).await, ["erased", "BO"]);
    assert_eq!(app.personal().find_alias("ADA").await, Ok(None));
    app.shutdown().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_store_without_personal_values_is_given_no_vault() {
    let (site, folder) = (Site::new(Engine::Sled), TempDir::new().unwrap());
    let (location, file) = (site.text(), path(&folder, "keys"));
    import(&location, lines(&scripted(&["ada"]))).printed();
    let commands: [&[&str]; 5] = [
        &["erase", &location, "ada", "--yes"],
        &["erasures", "export", &location],
        &["erasures", "apply", &location],
        &["keys", "backup", &location, &file],
        &["keys", "reset", &location, "--yes"],
    ];
    for command in commands {
        tool(command).fails(2, "has never had personal values");
    }
    assert_eq!(marks(&site, "vault").await, []);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn listings_hide_sealed_values_and_a_misspelt_subject_is_pointed_out() {
    let site = Site::new(Engine::Sled);
    club_of(&site, &["ada"]).await;
    let history = tool(&["history", &site.text(), "member", "ada"]).printed();
    assert!(history.contains(r#"1 Named {"name":"<sealed>"}"#), "{history}");

    tool(&["erase", &site.text(), "", "--yes"]).fails(2, "a subject");
    tool(&["erase", &site.text(), "Ada", "--yes"]).fails(0, r#"no value about "Ada""#);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_list_of_erasures_is_applied_after_both_halves_were_restored() {
    let (site, folder) = (Site::new(Engine::Sled), TempDir::new().unwrap());
    let (copy, keys, all) = (path(&folder, "copy"), path(&folder, "keys"), ["ada", "bo", "çy\n"]);
    let app = open_club(&site.text()).await;
    enrol(&app, &all).await;
    app.personal().erase("bo").await.unwrap();
    app.personal().readmit("bo").await.unwrap();
    enrol(&app, &["bo"]).await;
    app.backup(&copy).await.unwrap();
    app.backup_keys(&keys).await.unwrap();
    app.personal().erase("ada").await.unwrap();
    app.personal().erase("çy\n").await.unwrap();
    app.shutdown().await;
    let list = tool(&["erasures", "export", &site.text()]).printed();

    tool(&["keys", "restore", &copy, &keys]).printed();
    let apply = |list: &str| feed(start(&["erasures", "apply", &copy, "--json"]), list.as_bytes());
    let all_lines = objects(&list);
    apply(&lines(&all_lines[..4])).fails(3, "line 4: the input is cut short");
    apply(&lines(&[&all_lines[..2], &all_lines[3..]].concat())).fails(3, "3 subjects, but 2");
    apply(&list.replace("\"ada\"", "\"bo\"")).fails(3, "line 2: it has changed");
    apply(&list.replace("\"vault\":\"", "\"vault\":\"0")).fails(2, "another store's");
    apply(&export(&site)).fails(3, "line 1");

    let from_windows = format!("\u{feff}{}", list.replace('\n', "\r\n"));
    assert_eq!(apply(&from_windows).objects(), [json!({"listed": 3, "applied": 2})]);
    assert_eq!(apply(&list).objects(), [json!({"listed": 3, "applied": 0})]);
    let told = tool(&["history", &copy, "evenfold.erasures", "all"]).printed();
    assert_eq!(told.matches(r#"Erased {"subject":"bo""#).count(), 1, "{told}");
    let app = open_club(&copy).await;
    assert_eq!(names(&app, &all).await, ["erased", "BO", "erased"]);
    assert_eq!(app.personal().find_alias("ADA").await, Ok(None));
    assert!(app.personal().find_alias("BO").await.unwrap().is_some());
    app.shutdown().await;
}
