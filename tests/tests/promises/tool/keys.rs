//! Keys travel apart from the journal, and no copy of them undoes an erasure.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use evenfold::async_trait;
use evenfold::store::{Location, StoreError, StoreErrorKind, Swap};
use evenfold::store::{Vault, VaultChange, VaultName, VaultPage};
use evenfold_tests::members::{Member, club, rename};
use tempfile::TempDir;

use super::erasing::{club_of, enrol, names, open_club, path};
use super::*;

on_lasting_stores!(keys_move_to_another_kind_of_store_and_back_in_a_step_of_their_own);

async fn keys_move_to_another_kind_of_store_and_back_in_a_step_of_their_own(site: Site) {
    let (first, last) = (Site::new(Engine::Sled), Site::new(Engine::Sled));
    let folder = TempDir::new().unwrap();
    club_of(&first, &["ada", "bo"]).await;
    tool(&["erase", &first.text(), "ada", "--yes"]).printed();
    for (from, to, file) in [(&first, &site, "there"), (&site, &last, "back")] {
        let (from, to, file) = (from.text(), to.text(), path(&folder, file));
        let exported = tool(&["export", &from]);
        exported.fails(0, "now run `evenfold keys backup`");
        tool(&["keys", "backup", &from, &file]).printed();
        import(&to, exported.out).fails(0, "now run `evenfold keys restore`");
        tool(&["verify", &to]).fails(5, "lacks the keys of 2 of its personal values");
        tool(&["keys", "restore", &to, &file]).printed();
        tool(&["verify", &to]).printed();
    }

    let app = open_club(&last.text()).await;
    assert_eq!(names(&app, &["ada", "bo"]).await, ["erased", "BO"]);
    assert!(app.personal().find_alias("BO").await.unwrap().is_some());
    app.personal().erase("bo").await.unwrap();
    assert_eq!(app.personal().find_alias("BO").await, Ok(None));
    app.shutdown().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn older_keys_revive_nothing_and_replace_nothing_newer_under_a_running_app() {
    let (site, folder) = (Site::new(Engine::Sled), TempDir::new().unwrap());
    let [old, new, copy] = ["old", "new", "copy"].map(|name| path(&folder, name));
    let (app, all) = (open_club(&site.text()).await, ["ada", "bo", "cy"]);
    enrol(&app, &all).await;
    app.backup_keys(&old).await.unwrap();
    app.personal().erase("ada").await.unwrap();
    app.personal().erase("bo").await.unwrap();
    app.personal().readmit("bo").await.unwrap();
    app.entity::<Member>("bo").send(rename("Bo again")).await.unwrap();
    app.backup(&copy).await.unwrap();
    app.backup_keys(&new).await.unwrap();
    assert_eq!(app.restore_keys(&old).await, Ok(0));
    assert_eq!(app.personal().find_alias("ADA").await, Ok(None));
    app.shutdown().await;

    tool(&["keys", "restore", &copy, &old]).printed();
    tool(&["verify", &copy]).fails(5, "lacks the keys of 1 of");
    let app = open_club(&copy).await;
    assert_eq!(names(&app, &all).await, ["erased", "error", "CY"]);
    assert_eq!(app.personal().find_alias("ADA").await, Ok(None));
    assert_eq!(app.restore_keys(&new).await, Ok(1));
    assert_eq!(names(&app, &all).await, ["erased", "Bo again", "CY"]);
    app.shutdown().await;
}

/// A vault that takes only so many calls to `swap`.
struct Failing(Arc<dyn Vault>, AtomicUsize);

#[async_trait]
impl Vault for Failing {
    async fn get(&self, names: &[VaultName]) -> Result<Vec<Option<Vec<u8>>>, StoreError> {
        self.0.get(names).await
    }

    async fn swap(&self, changes: &[VaultChange]) -> Result<Vec<Swap>, StoreError> {
        match self.1.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)) {
            Ok(_) => self.0.swap(changes).await,
            Err(_) => Err(StoreErrorKind::Unavailable.because("the test has cut the vault off")),
        }
    }

    async fn list(&self, page: Option<&[u8]>) -> Result<VaultPage, StoreError> {
        self.0.list(page).await
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_restore_that_is_cut_short_at_any_write_keeps_apps_out_until_it_is_repeated() {
    let (store, folder) = (evenfold::store::Store::memory(), TempDir::new().unwrap());
    let keys = path(&folder, "keys");
    let app = club().timeout(LONG).open(&store).await.unwrap();
    enrol(&app, &["ada", "bo"]).await;
    app.backup_keys(&keys).await.unwrap();
    app.personal().erase("ada").await.unwrap();
    app.shutdown().await;

    for writes in 0.. {
        let (mut whole, mut failing) = (store.clone(), store.clone());
        whole.vault = Location::from("memory:").open().await.unwrap().vault;
        failing.vault = Arc::new(Failing(whole.vault.clone(), writes.into()));
        if failing.restore_keys(&keys).await.is_ok() {
            return assert!(writes > 3);
        }
        let refusal = club().open(&whole).await.unwrap_err().to_string();
        assert!(refusal.contains("its vault is missing"), "{refusal}");
        whole.restore_keys(&keys).await.unwrap();
        let app = club().timeout(LONG).open(&whole).await.unwrap();
        assert_eq!(names(&app, &["ada", "bo"]).await, ["erased", "BO"]);
        app.shutdown().await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_file_of_keys_is_private_and_is_taken_only_whole_and_by_its_own_store() {
    let (site, other) = (Site::new(Engine::Sled), Site::new(Engine::Sled));
    let folder = TempDir::new().unwrap();
    let [keys, edited, copy] = ["keys", "edited", "copy"].map(|name| path(&folder, name));
    club_of(&site, &["ada"]).await;
    club_of(&other, &["ada"]).await;
    tool(&["backup", &site.text(), &copy]).fails(0, "now run `evenfold keys backup`");
    tool(&["keys", "backup", &site.text(), &keys]).printed();
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&std::fs::metadata(&keys).unwrap()) & 0o77, 0);
    tool(&["keys", "backup", &other.text(), &keys]).fails(2, "it exists");
    tool(&["keys", "backup", &copy, &edited]).fails(2, "its vault is missing");
    let without_vault = path(&folder, "other");
    tool(&["backup", &other.text(), &without_vault]).printed();
    for other in [other.text(), without_vault] {
        tool(&["keys", "restore", &other, &keys]).fails(2, "in this file are another store's");
    }

    let text = std::fs::read_to_string(&keys).unwrap();
    let restore = |text: &str| {
        std::fs::write(&edited, text).unwrap();
        tool(&["keys", "restore", &copy, &edited])
    };
    let (second, end) = (text.lines().nth(1).unwrap(), text.find("end ").unwrap());
    restore(&text[..end]).fails(3, "cut short");
    restore(&text.replace(second, "")).fails(3, "has been altered");
    restore(&text.replace(second, &format!("{second}00"))).fails(3, "has been altered");
    restore(&text.repeat(2)).fails(3, "after the `end`");
    restore(&text.replace("keys 1", "keys 2")).fails(3, "needs a newer Evenfold");
    restore(&text.replace('\n', "\r")).fails(3, "must end in LF or CRLF");
    restore("").fails(3, "did not write this");
    tool(&["verify", &copy]).fails(5, "--without-keys");
    tool(&["verify", &copy, "--without-keys"]).printed();

    restore(&format!("\u{feff}{}", text.replace('\n', "\r\n\r\n"))).printed();
    tool(&["verify", &copy]).printed();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_store_goes_on_without_a_lost_vault_and_its_old_values_stay_errors() {
    let (site, folder) = (Site::new(Engine::Sled), TempDir::new().unwrap());
    let copy = path(&folder, "copy");
    club_of(&site, &["ada", "bo", "cy"]).await;
    tool(&["erase", &site.text(), "cy", "--yes"]).printed();
    tool(&["backup", &site.text(), &copy]).printed();
    tool(&["keys", "reset", &site.text(), "--yes"]).fails(2, "vault is not lost");
    tool(&["keys", "reset", &copy]).fails(2, "a script must give --yes");
    tool(&["keys", "reset", &copy, "--yes"]).printed();

    let app = open_club(&copy).await;
    app.personal().erase("ada").await.unwrap();
    assert_eq!(names(&app, &["ada", "bo"]).await, ["error", "error"]);
    enrol(&app, &["bo"]).await;
    assert_eq!(names(&app, &["bo"]).await, ["BO"]);
    assert!(app.entity::<Member>("cy").send(rename("Cy")).await.is_err());
    app.shutdown().await;
}
