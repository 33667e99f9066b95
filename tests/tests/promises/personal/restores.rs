//! Restoring the journal or the vault revives nothing, and neither opens with the wrong other half.

use evenfold::store::{Store, Vault, VaultChange, VaultName};
use evenfold::{App, OpenError};
use evenfold_tests::members::*;
use evenfold_tests::stores::{Engine, Site};
use evenfold_tests::{on_every_store, on_shared_stores};

use super::{assert_refused, open, records};

on_every_store!(
    an_older_vault_is_put_right_before_any_key_is_taken_from_it,
    a_master_key_is_rotated_and_the_old_one_then_opens_nothing,
);
on_shared_stores!(a_vault_that_is_restored_under_a_running_node_is_put_right_too);

/// Makes the vault hold just what it held.
async fn restore(vault: &dyn Vault, old: &[(VaultName, Vec<u8>)]) {
    let removal = |(name, seen)| VaultChange::new(name, Some(seen), None);
    vault.swap(&Vec::from_iter(records(vault).await.into_iter().map(removal))).await.unwrap();
    let insertion =
        |(name, value): &(_, Vec<u8>)| VaultChange::new(*name, None, Some(value.clone()));
    vault.swap(&Vec::from_iter(old.iter().map(insertion))).await.unwrap();
}

async fn with_ada_and_bo(store: &Store) -> App {
    let app = open(club(), store).await;
    for (id, name) in [("ada", "Ada"), ("bo", "Bo")] {
        app.entity::<Member>(id).send(rename(name)).await.unwrap();
        app.personal().alias(id, name).await.unwrap();
    }
    app
}

async fn an_older_vault_is_put_right_before_any_key_is_taken_from_it(site: Site) {
    let store = site.store().await;
    let app = with_ada_and_bo(&store).await;
    let old = records(&*store.vault).await;
    app.personal().erase("ada").await.unwrap();
    app.entity::<Member>("cy").send(rename("Cy")).await.unwrap();
    let now = records(&*store.vault).await;
    app.shutdown().await;

    let store = site.store().await;
    restore(&*store.vault, &old).await;
    let app = open(club(), &store).await;
    let restored = records(&*store.vault).await;
    assert!(restored.iter().all(|record| now.contains(record)), "an erased record is back");
    assert_eq!(name_of(&app, "ada").await, Ok(None));
    assert_eq!(app.personal().find_alias("Ada").await, Ok(None));
    assert_eq!(name_of(&app, "bo").await.unwrap().unwrap(), "Bo");
    let error = name_of(&app, "cy").await.unwrap_err().to_string();
    assert!(error.contains("the vault lacks its key"), "{error}");
    app.shutdown().await;
}

async fn a_vault_that_is_restored_under_a_running_node_is_put_right_too(site: Site) {
    let store = site.store().await;
    let app = with_ada_and_bo(&store).await;
    let old = records(&*store.vault).await;
    app.personal().erase("ada").await.unwrap();
    restore(&*store.vault, &old).await;
    assert_eq!(name_of(&app, "ada").await, Ok(None));
    app.shutdown().await;
}

#[tokio::test]
async fn an_older_journal_revives_nothing_and_its_own_erasures_then_count() {
    let (site, backups) = (Site::new(Engine::Sled), tempfile::tempdir().unwrap());
    let vault = Store::memory().vault;
    let with_vault = |mut store: Store| {
        store.vault = vault.clone();
        store
    };
    let app = with_ada_and_bo(&with_vault(site.store().await)).await;
    app.backup(backups.path()).await.unwrap();
    app.personal().erase("ada").await.unwrap();
    let without_ada = records(&*vault).await;
    app.shutdown().await;

    let backup = || evenfold::store::Location::from(backups.path()).open();
    let app = open(club(), with_vault(backup().await.unwrap())).await;
    assert_eq!(name_of(&app, "ada").await, Ok(None));
    assert_refused(app.entity::<Member>("ada").send(rename("Ada")).await, "ada");
    // This erasure takes the very positions that the lost one had.
    app.personal().erase("bo").await.unwrap();
    app.shutdown().await;

    restore(&*vault, &without_ada).await;
    let app = open(club(), with_vault(backup().await.unwrap())).await;
    assert_eq!(name_of(&app, "bo").await, Ok(None));
    app.shutdown().await;
}

#[tokio::test]
async fn applying_all_erasures_again_spares_a_subject_who_was_readmitted() {
    let store = Store::memory();
    let app = with_ada_and_bo(&store).await;
    app.personal().erase("ada").await.unwrap();
    app.personal().readmit("ada").await.unwrap();
    app.entity::<Member>("ada").send(rename("Ada again")).await.unwrap();
    app.shutdown().await;

    // This record says how far the erasures have been applied.
    let mut all = records(&*store.vault).await;
    assert_eq!(all.extract_if(.., |(name, _)| name[0] == 2).count(), 1);
    restore(&*store.vault, &all).await;
    assert_eq!(name_of(&open(club(), store).await, "ada").await.unwrap().unwrap(), "Ada again");
}

#[tokio::test]
async fn an_erasure_on_a_vault_that_lacks_a_readmission_holds_when_a_later_one_is_restored() {
    let store = super::private_store().await;
    let (app, vault) = (with_ada_and_bo(&store).await, &*store.vault);
    app.personal().erase("ada").await.unwrap();
    let early = records(vault).await;
    app.personal().readmit("ada").await.unwrap();
    let name = app.entity::<Member>("ada").send(rename("Ada again")).await.unwrap().events;
    let late = records(vault).await;

    restore(vault, &early).await;
    app.personal().erase("ada").await.unwrap();
    restore(vault, &late).await;
    let opened = app.personal().open(name).await.unwrap();
    assert_eq!(serde_json::json!(opened), serde_json::json!([{"Named": {"name": null}}]));
}

#[tokio::test]
async fn a_missing_vault_another_stores_or_a_wrong_master_key_does_not_open() {
    let (store, other) = (Store::memory(), Store::memory());
    with_ada_and_bo(&store).await.shutdown().await;
    with_ada_and_bo(&other).await.shutdown().await;
    let refusal = async |builder: evenfold::Builder, vault| {
        let mut store = store.clone();
        store.vault = vault;
        let error: OpenError = builder.open(store).await.unwrap_err();
        error.to_string()
    };
    let empty = Store::memory().vault;
    assert!(refusal(club(), empty.clone()).await.contains("its vault is missing"));
    assert_eq!(records(&*empty).await, []);
    assert!(refusal(club(), other.vault).await.contains("its vault is another store's"));
    let error = refusal(club().master_key(master_key(2)), store.vault.clone()).await;
    let id = format!("{:?}", master_key(1)).replace("MasterKey(", "").replace(')', "");
    assert!(error.contains(&format!("needs the master key with the id {id}")), "{error}");
    let lone = App::builder().other_master_key(master_key(1));
    assert!(refusal(lone, store.vault.clone()).await.contains("needs a `master_key` too"));
}

async fn a_master_key_is_rotated_and_the_old_one_then_opens_nothing(site: Site) {
    let store = site.store().await;
    with_ada_and_bo(&store).await.shutdown().await;
    let (old, new) = (master_key(1), master_key(2));

    let app = open(club().master_key(new.clone()).other_master_key(old), site.location()).await;
    app.entity::<Member>("cy").send(rename("Cy")).await.unwrap();
    assert_eq!(name_of(&app, "ada").await.unwrap().unwrap(), "Ada");
    let alias = app.personal().find_alias("Bo").await.unwrap().unwrap();
    // Two subjects' keys, and the secret of the aliases.
    assert_eq!(app.personal().rewrap_keys().await, Ok(3));
    assert_eq!(app.personal().rewrap_keys().await, Ok(0));
    app.shutdown().await;

    assert!(club().open(site.location()).await.is_err());
    let app = open(club().master_key(new), site.location()).await;
    for (id, name) in [("ada", "Ada"), ("bo", "Bo"), ("cy", "Cy")] {
        assert_eq!(name_of(&app, id).await.unwrap().unwrap(), name);
    }
    assert_eq!(app.personal().find_alias("Bo").await, Ok(Some(alias)));
    app.shutdown().await;
}
