//! No cache, read in flight or frozen node outlasts an erasure.

use std::sync::atomic::Ordering::SeqCst;

use evenfold::store::Store;
use evenfold_tests::members::*;
use evenfold_tests::on_shared_stores;
use evenfold_tests::stores::Site;
use evenfold_tests::wait::{in_time, until};
use futures::future::try_join_all;
use futures::{FutureExt, StreamExt};
use serde_json::json;

use super::{WatchedVault, assert_refused, open};

on_shared_stores!(other_nodes_caches_and_watches_follow_an_erasure_and_a_readmission);

async fn other_nodes_caches_and_watches_follow_an_erasure_and_a_readmission(site: Site) {
    let [eraser, writer, watcher] = [(); 3].map(|()| open(club(), site.location()));
    let (eraser, writer, watcher) = futures::join!(eraser, writer, watcher);
    // They race to make one subject's key.
    let naming = [&eraser, &writer, &watcher].into_iter().zip(["x", "y", "z"]).map(|(node, id)| {
        node.entity::<Member>(id).send(Meet(0, vec![("ada".into(), id.into())])).into_future()
    });
    try_join_all(naming).await.unwrap();
    assert_eq!(writer.personal().held_about("ada").await.unwrap().len(), 3);

    let position = writer.entity::<Member>("ada").send(rename("Ada")).await.unwrap().position;
    let watch = watcher.view::<Card>().get("ada").after(position).confirmed().watch();
    let mut names = watcher.personal().open_each(watch);
    let mut next_name = async || {
        let update = in_time("the watch has an update", names.next()).await.unwrap().unwrap();
        json!(update)["value"]["name"].clone()
    };
    assert_eq!(next_name().await, "Ada");

    eraser.personal().erase("ada").await.unwrap();
    assert_refused(writer.entity::<Member>("ada").send(rename("Ada")).await, "ada");
    assert_eq!(next_name().await, json!(null));
    assert_eq!(name_of(&writer, "ada").await, Ok(None));

    assert_eq!(eraser.personal().readmit("ada").await, Ok(true));
    writer.entity::<Member>("ada").send(rename("Ada again")).await.unwrap();
    assert_eq!(next_name().await, "Ada again");
    futures::join!(eraser.shutdown(), writer.shutdown(), watcher.shutdown());
}

#[tokio::test]
async fn a_key_that_was_read_before_an_erasure_and_arrives_after_it_is_not_used() {
    let store = Store::memory();
    let eraser = open(club(), &store).await;
    eraser.entity::<Member>("ada").send(rename("Ada")).await.unwrap();
    let (first, second) = (WatchedVault::around(store.clone()), WatchedVault::around(store));
    let (reader, writer) = (open(club(), first.0).await, open(club(), second.0).await);

    let vaults = [first.1, second.1].map(|vault| (vault.gets.load(SeqCst), vault));
    vaults.iter().for_each(|(_, vault)| _ = vault.holds_answers.send_replace(true));
    let reading = tokio::spawn(async move { name_of(&reader, "ada").await });
    let writing = writer.entity::<Member>("ada").send(rename("Ada")).enqueue().unwrap();
    let have_read = async || vaults.iter().all(|(gets, vault)| vault.gets.load(SeqCst) > *gets);
    until("both have read the key", have_read).await;

    eraser.personal().erase("ada").await.unwrap();
    vaults.iter().for_each(|(_, vault)| _ = vault.holds_answers.send_replace(false));
    assert_eq!(reading.await.unwrap(), Ok(None));
    assert_refused(writing.await, "ada");
}

#[tokio::test]
async fn what_is_stored_after_a_prompt_readmission_is_not_sealed_with_the_destroyed_key() {
    let store = Store::memory();
    let (eraser, writer) = (open(club(), &store).await, open(club(), &store).await);
    writer.entity::<Member>("ada").send(rename("Ada")).await.unwrap();
    assert!(eraser.personal().erase("ada").now_or_never().is_none());
    until("it is readmitted", async || eraser.personal().readmit("ada").await.unwrap()).await;
    writer.entity::<Member>("ada").send(rename("Ada again")).await.unwrap();
    assert_eq!(name_of(&writer, "ada").await, Ok(Some("Ada again".into())));
}

#[tokio::test]
async fn an_erasure_goes_on_when_its_caller_leaves_and_wakes_a_watch_on_its_own_node() {
    let app = open(club(), "memory:").await;
    app.entity::<Member>("ada").send(rename("Ada")).await.unwrap();
    app.view::<Card>().caught_up().await.unwrap();
    let mut pages = app.personal().open_each(app.view::<Card>().scan().confirmed().watch());
    let name = |page| json!(page)["value"]["items"][0]["row"]["name"].clone();
    assert_eq!(name(pages.next().await.unwrap().unwrap()), "Ada");

    assert!(app.personal().erase("ada").now_or_never().is_none());
    let page = in_time("the watch has an update", pages.next()).await;
    assert_eq!(name(page.unwrap().unwrap()), json!(null));
}

#[cfg(feature = "servers")]
mod erasing_under_load_on_three_nodes_of_which_one_is_frozen {
    evenfold_tests::on_servers!(three_nodes);
}

#[cfg(feature = "servers")]
async fn three_nodes(site: Site) {
    use std::process::{Child, Command};

    struct Node(Child, tempfile::NamedTempFile);

    impl Node {
        fn signal(&self, name: &str) {
            let kill = Command::new("kill").args(["-s", name, &self.0.id().to_string()]).status();
            assert!(kill.unwrap().success());
        }

        /// The outcomes of its attempts on a member that began after a time.
        fn outcomes(&self, member: &str, after: i64) -> std::collections::BTreeSet<String> {
            let lines = std::fs::read_to_string(self.1.path()).unwrap();
            let whole = lines.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
            let outcome = |line: &str| {
                let (began, outcome) = line.strip_prefix(member)?.trim().split_once(' ')?;
                (began.parse::<i64>().unwrap() > after).then(|| outcome.to_owned())
            };
            whole.filter_map(outcome).collect()
        }
    }

    impl Drop for Node {
        fn drop(&mut self) {
            let _already_ended = self.0.kill().and_then(|()| self.0.wait());
        }
    }

    let nodes = [(); 3].map(|()| {
        let (lines, mut node) =
            (tempfile::NamedTempFile::new().unwrap(), Command::new(env!("CARGO_BIN_EXE_strain")));
        node.args(["members", &site.text(), "ada", "bo"]).stdout(lines.reopen().unwrap());
        Node(node.spawn().unwrap(), lines)
    });
    let all_have = async |member, after, outcomes: [&str; 2]| {
        let has =
            |node: &Node| outcomes.iter().all(|it| node.outcomes(member, after).contains(*it));
        until("every node has had those outcomes", async || nodes.iter().all(has)).await;
    };
    all_have("ada", 0, ["opened", "stored"]).await;

    let eraser = open(evenfold::App::builder().master_key(master_key(1)), site.location()).await;
    nodes[0].signal("STOP");
    eraser.personal().erase("ada").await.unwrap();
    let erased = evenfold::Timestamp::from(std::time::SystemTime::now()).as_micros();
    nodes[0].signal("CONT");
    all_have("ada", erased, ["erased", "refused"]).await;
    all_have("bo", erased, ["opened", "stored"]).await;
    for node in &nodes {
        assert_eq!(Vec::from_iter(node.outcomes("ada", erased)), ["erased", "refused"]);
    }
    eraser.shutdown().await;
}
