//! The tool keeps a transaction whole, shows it as one, and refuses half of one.

use evenfold_tests::smallbank::{self, Request, audit};
use futures::future::join_all;

use super::*;

on_lasting_stores!(transactions_stay_whole_through_an_export_and_an_import);

async fn transactions_stay_whole_through_an_export_and_an_import(target: Site) {
    let (source, mut rng) = (Site::new(Engine::Sled), fastrand::Rng::with_seed(1));
    let app = open_bank(&source).await;
    let requests: Vec<_> =
        (0..60).map(|key| (key.to_string(), Request::random(&mut rng, 4))).collect();
    let settle = async |app: &App| {
        let settle = async |(key, it): &(String, Request)| (key.clone(), it.settle(app, key).await);
        join_all(requests.iter().map(settle)).await
    };
    let (acks, backup) = (settle(&app).await, Site::new(Engine::Sled));
    app.backup(backup.folder().unwrap()).await.unwrap();
    app.shutdown().await;

    import(&target.text(), export(&backup)).printed();
    tool(&["verify", &target.text()]).printed();
    let app = open_bank(&target).await;
    assert_eq!(settle(&app).await, acks, "every key is a repeat");
    assert_eq!(audit(&app, &acks).await.unwrap().len(), 60);
    app.shutdown().await;
}

#[tokio::test]
async fn a_transaction_is_shown_as_one_and_half_of_one_is_refused() {
    let site = Site::new(Engine::Sled);
    let app = open_bank(&site).await;
    let accounts = (app.entity::<Account>("ada"), app.entity::<Account>("bo"));
    app.transact(accounts, |(ada, bo)| smallbank::transfer(ada, bo, 0)).await.unwrap();
    deposit(&app, "cy").await;
    app.shutdown().await;

    let shown = tool(&["tail", &site.text(), "--json"]).objects();
    let id = shown[0]["commit_id"].as_str().unwrap();
    assert_eq!(shown[1]["transaction"], json!({"id": id, "index": 1, "count": 2}));
    assert_eq!(shown[2].get("transaction"), None);
    let history = tool(&["history", &site.text(), "account", "bo"]).printed();
    assert!(history.contains(&format!("commit 2 of 2 in transaction {id}")), "{history}");

    let exported = objects(&export(&site));
    for (lost, saying) in [
        (&["ada"][..], "lacks its first commit"),
        (&["bo"], "lacks commit 2 of its 2"),
        (&["bo", "cy"], "lacks commit 2 of its 2"),
    ] {
        let mut rest = exported.clone();
        rest.retain(|line| lost.iter().all(|id| line["commit"]["id"] != *id));
        import(&Site::new(Engine::Sled).text(), lines(&rest)).fails(3, saying);
    }

    let (store, torn) = (site.store().await, Site::new(Engine::Sled));
    let first = store.journal.read(Position::START, &[], 1).await.unwrap().commits.remove(0);
    store.close().await;
    let mut half = evenfold::testing::conformance::sample_append(&first.entity, Default::default());
    half.commits = vec![first.commit];
    let store = torn.store().await;
    store.journal.append(&[half]).await;
    store.close().await;
    tool(&["verify", &torn.text()]).fails(5, "lacks commit 2 of its 2");
}
