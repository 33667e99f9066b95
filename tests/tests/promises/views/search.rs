//! Search by words, against a plain look through the texts.

use std::collections::BTreeMap;

use evenfold::{App, Error, Fact, Invalid, Page, Project, Projection, Row, ShardState, limits};
use evenfold_tests::bank::{Account, AccountEvent, Note};
use evenfold_tests::on_every_store;
use evenfold_tests::stores::Site;
use fastrand::Rng;
use futures::future::join_all;
use serde::{Deserialize, Serialize};

use super::{accounts, next, status};

on_every_store!(a_search_agrees_with_a_look_through_the_texts);

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "notes", from = Account, shards = 2)]
struct LastNote {
    #[index(words)]
    text: String,
    #[index(words)]
    earlier: Vec<String>,
}

impl Project<Account> for LastNote {
    fn project(row: &mut Row<Self>, fact: &Fact<Account>) {
        if let AccountEvent::Noted { text } = fact.event {
            let before = std::mem::replace(&mut row.text, text.clone());
            row.earlier.push(before);
        }
    }
}

async fn note(app: &App, id: &str, text: &str) {
    app.entity::<Account>(id).send(Note(text.to_owned())).await.unwrap();
}

fn ids(page: &Page<LastNote>) -> Vec<String> {
    page.items.iter().map(|item| item.key.clone()).collect()
}

async fn found(app: &App, text: &str) -> Vec<String> {
    ids(&app.view::<LastNote>().search(LastNote::TEXT, text).await.unwrap().value)
}

/// Each word, and in how many texts of a hundred it stands.
const WORDS: [(&str, u8); 7] = [
    ("the", 90),
    ("then", 50),
    ("print", 40),
    ("printer", 40),
    ("prism", 5),
    ("jam", 20),
    ("x", 2),
];

async fn a_search_agrees_with_a_look_through_the_texts(site: Site) {
    let app = accounts().projection::<LastNote>().open(site.location()).await.unwrap();
    let (view, mut rng, mut texts) = (app.view::<LastNote>(), Rng::with_seed(7), BTreeMap::new());
    // The second round is left pending.
    for count in [300, 100] {
        view.caught_up().await.unwrap();
        view.pause().await.unwrap();
        let mut draw = |_| {
            let words = WORDS.iter().filter(|word| rng.u8(..100) < word.1).map(|word| word.0);
            let words: Vec<_> = words.collect();
            (rng.u16(..300).to_string(), words)
        };
        let round: BTreeMap<_, _> = (0..count).map(&mut draw).collect();
        join_all(round.iter().map(async |(id, words)| note(&app, id, &words.join(" ")).await))
            .await;
        texts.extend(round);
        if count == 300 {
            view.resume().await.unwrap();
        }
    }

    for asked in ["the", "pri", "the pri", "the x", "jam the print", "x then th", "prism z", "no t"]
    {
        let terms: Vec<_> = asked.split(' ').collect();
        let (last, whole) = terms.split_last().unwrap();
        let mut expected = Vec::new();
        for (id, words) in texts.iter().filter(|text| whole.iter().all(|it| text.1.contains(it))) {
            let first = words.iter().filter(|word| word.starts_with(last)).min();
            expected.extend(first.map(|word| (whole.is_empty().then_some(word), id.clone())));
        }
        expected.sort();
        let mut expected: Vec<_> = expected.into_iter().map(|(_, id)| id).collect();
        let search = || view.search(LastNote::TEXT, asked);
        assert_eq!(search().count().await.unwrap().value, expected.len() as u64, "{asked}");
        for is_descending in [false, true] {
            let (mut paged, mut cursor) = (Vec::new(), None);
            while paged.is_empty() && !expected.is_empty() || cursor.is_some() {
                let query = if is_descending { search().descending() } else { search() };
                let page = query.limit(45).resume(cursor).await.unwrap().value;
                assert!(!page.items.is_empty(), "{asked}");
                paged.extend(ids(&page));
                cursor = page.next;
            }
            assert_eq!(paged, expected, "{asked}");
            expected.reverse();
        }
    }
    app.shutdown().await;
}

#[tokio::test]
async fn a_search_costs_what_its_rarest_word_does() {
    let app = accounts().projection::<LastNote>().open("memory:").await.unwrap();
    join_all((0..1000).map(async |n| note(&app, &n.to_string(), "commonplace words").await)).await;
    note(&app, "z", "commonplace rare words").await;
    for text in ["commonplace rare wo", "commonplace words ra"] {
        let search = app.view::<LastNote>().search(LastNote::TEXT, text).scan_limit(100);
        assert_eq!(ids(&search.await.unwrap().value), ["z"]);
    }
    app.shutdown().await;
}

#[tokio::test]
async fn words_match_as_people_type_them() {
    let app = accounts().projection::<LastNote>().open("memory:").await.unwrap();
    note(&app, "a", "The CAFÉ’s ﬁlter, in Hauptstraße (INV-2041)").await;
    note(&app, "b", "किताब ΟΔΟΣ 東京都").await;
    for text in ["cafe's", "Cafe\u{301}", "  filter,the ", "HAUPTSTRASSE", "inv-20", "2041 inv"] {
        assert_eq!(found(&app, text).await, ["a"], "{text}");
    }
    for text in ["किताब", "οδός", "東京"] {
        assert_eq!(found(&app, text).await, ["b"], "{text}");
    }
    for text in ["", " *% ", "ilter", "caf filter", "कताब"] {
        assert_eq!(found(&app, text).await, [""; 0], "{text}");
    }
    note(&app, "a", "mended").await;
    let view = app.view::<LastNote>();
    assert_eq!(ids(&view.search(LastNote::EARLIER, "filter").await.unwrap().value), ["a"]);
    let refused = view.search(LastNote::TEXT, &"x".repeat(limits::SEARCH + 1)).await.unwrap_err();
    assert!(matches!(refused, Error::Invalid(Invalid::TooLarge { .. })), "{refused}");
    app.shutdown().await;
}

#[tokio::test]
async fn no_text_halts_a_view_that_indexes_its_words() {
    let app = accounts().projection::<LastNote>().open("memory:").await.unwrap();
    let long = "é".repeat(500);
    note(&app, "long", &format!("{long}{long}")).await;
    let many: String = (0..=limits::INDEX_VALUES_PER_ROW).map(|n| format!("w{n} ")).collect();
    note(&app, "many", &many).await;
    app.view::<LastNote>().caught_up().await.unwrap();
    assert!(status(&app).await.shards.iter().all(|shard| shard.state == ShardState::Running));
    assert_eq!([found(&app, &long).await, found(&app, "w17 w9999").await], [["long"], ["many"]]);
    app.shutdown().await;
}

#[tokio::test]
async fn a_watched_search_follows_rows_in_and_out() {
    let app = accounts().projection::<LastNote>().open("memory:").await.unwrap();
    let view = app.view::<LastNote>();
    view.pause().await.unwrap();
    let mut watches = ["paper ja", "jam"].map(|text| view.search(LastNote::TEXT, text).watch());
    for (text, expected) in [("paper", &[][..]), ("paper jams", &["a"]), ("mended", &[])] {
        note(&app, "a", text).await;
        for watch in &mut watches {
            assert_eq!(ids(&next(watch).await.seen().value), expected);
        }
    }
    app.shutdown().await;
}
