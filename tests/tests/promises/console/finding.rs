//! The console finds entities without their ids, and reads the journal and histories from the end.

use evenfold::{Clock, Timestamp};
use evenfold_tests::bank::Note;
use evenfold_tests::faults::Faults;
use evenfold_tests::members::{Member, club, rename};
use evenfold_tests::on_every_store;

use super::*;

on_every_store!(the_journal_and_a_history_are_read_from_their_ends_after_a_restart);

fn accounts() -> Builder {
    App::builder().aggregate::<Account>()
}

impl Operated {
    /// The ids in each answer of a search, to its end.
    fn search(&self, conditions: &str) -> Vec<Vec<Value>> {
        let (mut answers, mut rest) = (Vec::new(), String::new());
        loop {
            let answer = self.get(&format!("find?{conditions}{rest}"));
            answers.push(each(&answer["items"], "/entity/id"));
            let Some(next) = answer["next"].as_str() else { return answers };
            rest = format!("&through={next}");
        }
    }
}

async fn the_journal_and_a_history_are_read_from_their_ends_after_a_restart(site: Site) {
    let site = site.with_one_pool().await;
    let before = Operated::open_at(accounts(), &site).await;
    let mut commits = Vec::new();
    assert_eq!(before.get("recent"), json!([]));
    before.deposit_to(["long"; 120]).await;
    for some in [0..75, 75..150] {
        let deposit = async |id: u8| (before.deposit(&id.to_string()).await, id.to_string());
        commits.extend(futures::future::join_all(some.map(deposit)).await);
    }
    commits.sort();
    let newest: Vec<_> =
        commits.into_iter().rev().map(|(_, id)| id).chain(["long".into()]).collect();
    before.app.shutdown().await;

    let ops = Operated::open_at(accounts(), &site).await;
    assert_eq!(each(&ops.get("recent"), "/entity/id"), newest[..20]);
    let mut found = ops.search("aggregate=account").concat();
    found.dedup();
    assert_eq!(found, newest);

    let (mut through, mut pages) = (json!("7fffffffffffffff"), Vec::new());
    while let Some(position) = through.as_str() {
        let mut page = ops.get(&format!("history?aggregate=account&id=long&through={position}"));
        assert_eq!(page["next"].is_null(), pages.is_empty());
        pages.push(each(&page["commits"], "/events/0/version"));
        through = page["previous"].take();
    }
    let versions = |range: std::ops::Range<u8>| Vec::from_iter(range.map(|it| it.to_string()));
    assert_eq!(pages, [71..121, 21..71, 1..21].map(versions));
    let first = ops.get("history?aggregate=account&id=long");
    let after = first["next"].as_str().unwrap();
    let second = ops.get(&format!("history?aggregate=account&id=long&after={after}"));
    assert_eq!([first["previous"].is_null(), second["previous"].is_null()], [true, false]);
    ops.app.shutdown().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn entities_are_found_by_aggregate_part_event_tag_and_time() {
    let clock = Clock::manual(Timestamp::EPOCH);
    let ops = Operated::open(club().aggregate::<Account>().clock(clock.clone())).await;
    ops.deposit("ada").await;
    clock.advance(Duration::from_secs(60));
    ops.app.entity::<Account>("Adam").send(Note("hi".into())).await.unwrap();
    ops.app.entity::<Member>("ada").send(rename("Ada")).await.unwrap();
    clock.advance(Duration::from_secs(60));
    ops.deposit("bob").await;
    ops.deposit("bob").await;

    for (conditions, expected) in [
        ("aggregate=account", &["bob", "Adam", "ada"][..]),
        ("part=AD", &["ada", "Adam", "ada"]),
        ("event=noted", &["Adam"]),
        ("tag=money", &["bob", "ada"]),
        ("tag=money&part=d", &["ada"]),
        ("tag=money&event=Noted", &[]),
        ("from=1970-01-01T00:01:00Z&until=1970-01-01T00:02:00Z", &["ada", "Adam"]),
    ] {
        assert_eq!(ops.search(conditions).concat(), expected, "{conditions}");
    }
    assert_eq!(each(&ops.get("find?part=ada")["exact"], "/aggregate"), ["member", "account"]);
    ops.client.get("/ops/api/find?from=noon").is(400, "malformed", "from");
    ops.client.get(&format!("/ops/api/find?tag={}", "t".repeat(257))).is(413, "too_large", "256");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_search_stops_after_a_stretch_and_goes_on_from_there() {
    let (store, faults) = Faults::around(Store::memory());
    let app = accounts().timeout(Duration::from_secs(100)).open(store).await.unwrap();
    let ops = Operated::serve(app).await;
    ops.deposit("needle").await;
    for _ in 0..12 {
        ops.deposit_to(["hay"; 1000]).await;
    }
    // The node may still be reading its own commits back.
    until("the newest commits take no scan", async || {
        faults.commits_read.store(0, SeqCst);
        length(&ops.get("recent")) == 20 && faults.commits_read.load(SeqCst) < 500
    })
    .await;
    let answers = ops.search("part=eedl");
    assert!(answers[0].is_empty());
    assert_eq!(answers.concat(), ["needle"]);
}
