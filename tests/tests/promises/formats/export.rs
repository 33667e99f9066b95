//! A store kept as an export and a file of keys, and the format that an export says it has.

use std::fs::{self, File};
use std::process::{Command, Stdio};

use evenfold::personal::{MasterKey, Personal};
use evenfold::{App, Builder};
use evenfold_tests::stores::{Engine, Site};
use serde_json::Value;
use tempfile::TempDir;

use super::club::checks::Kept;
use super::club::story::{LONG_AGO, OPENING};
use super::club::{self, DAY, Member, Pay, RemindAt, Rename, Say};
use super::{keep, path};

fn tool(arguments: &[&str], input: impl Into<Stdio>) -> String {
    let ran = Command::new(env!("CARGO_BIN_EXE_tool")).args(arguments).stdin(input).output();
    let ran = ran.unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    String::from_utf8(ran.stdout).unwrap()
}

pub async fn write() {
    let (site, folder) = (Site::new(Engine::Sled), TempDir::new().unwrap());
    club::story::write(site.location(), async || ()).await;
    keep("export.jsonl", &tool(&["export", &site.text()], Stdio::null()));
    let keys = folder.path().join("keys");
    tool(&["keys", "backup", &site.text(), keys.to_str().unwrap()], Stdio::null());
    keep("keys.txt", &fs::read_to_string(keys).unwrap());
}

#[tokio::test]
async fn an_export_of_format_2_and_its_keys_are_imported_whole() {
    let (site, keys) = (Site::new(Engine::Sled), path(2, "keys.txt"));
    tool(&["import", &site.text()], File::open(path(2, "export.jsonl")).unwrap());
    tool(&["keys", "restore", &site.text(), keys.to_str().unwrap()], Stdio::null());
    tool(&["verify", &site.text()], Stdio::null());
    club::checks::check(site.location(), Kept::Imported).await;
}

/// The format of an export of a store in which `work` was done between two ordinary commands.
async fn format_after(program: Builder, work: impl AsyncFnOnce(&App)) -> Value {
    let site = Site::new(Engine::Sled);
    let program = program.aggregate::<Member>().clock(evenfold::Clock::manual(OPENING));
    let app = program.timeout(DAY).open(site.location()).await.unwrap();
    app.entity::<Member>("first").send(Pay(1)).await.unwrap();
    work(&app).await;
    app.entity::<Member>("last").send(Pay(1)).await.unwrap();
    app.shutdown().await;
    let export = tool(&["export", &site.text()], Stdio::null());
    let mut header: Value = serde_json::from_str(export.lines().next().unwrap()).unwrap();
    header["evenfold"]["format"].take()
}

/// The first release refuses any format but 1 at the export's first line, and writes nothing.
#[tokio::test]
async fn an_export_has_format_2_if_the_first_release_would_misread_it() {
    let ada = |app: &App| app.entity::<Member>("ada");
    let with_vault = App::builder().master_key(MasterKey::from([7; 32]));
    let reminder = RemindAt(OPENING + DAY, Personal::default());
    let formats = [
        format_after(App::builder(), async |app| _ = ada(app).close().await.unwrap()).await,
        format_after(with_vault, async |app| _ = ada(app).send(Rename("Ada")).await.unwrap()).await,
        format_after(App::builder(), async |app| _ = ada(app).send(reminder).await.unwrap()).await,
        format_after(App::builder(), async |app| {
            ada(app).send(Pay(1)).once("a reply of revision 4").await.unwrap();
        })
        .await,
        format_after(App::builder(), async |app| {
            ada(app).send(Pay(1)).happened_at(LONG_AGO).await.unwrap();
        })
        .await,
    ];
    assert_eq!(formats, [2; 5]);
}

#[tokio::test]
async fn transactions_and_fingerprints_leave_an_export_at_format_1() {
    let format = format_after(App::builder(), async |app| {
        let (ada, bo) = (app.entity::<Member>("ada"), app.entity::<Member>("bo"));
        ada.send(Say("Hello".to_owned())).once("greeting").check_payload().await.unwrap();
        let both = app.transact((ada, bo), |(ada, bo)| Ok(ada.send(Pay(1))? + bo.send(Pay(1))?));
        both.once("both").await.unwrap();
    });
    assert_eq!(format.await, 1);
}
