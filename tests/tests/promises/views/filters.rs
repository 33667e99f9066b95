//! A query's filters, with pages, counts and the limit on what is passed over.

use evenfold::{Error, Invalid, Page, limits};
use evenfold_tests::bank::Statement;
use evenfold_tests::on_every_store;
use evenfold_tests::stores::Site;
use futures::future::join_all;

use super::{accounts, deposit, deposit_in_each};

on_every_store!(a_filter_pages_and_counts_what_it_keeps);

fn amounts(page: &Page<Statement>) -> Vec<u64> {
    page.items.iter().map(|item| item.row.paid_in).collect()
}

async fn a_filter_pages_and_counts_what_it_keeps(site: Site) {
    let app = accounts().projection::<Statement>().open(site.location()).await.unwrap();
    let view = app.view::<Statement>();
    join_all((1..=60).map(async |n| deposit(&app, &n.to_string(), 10 * n).await)).await;
    view.caught_up().await.unwrap();
    view.pause().await.unwrap();
    // One row leaves the filter, one joins it, and one is new.
    for (id, amount) in [("7", 1), ("8", 4), ("new", 77)] {
        deposit(&app, id, amount).await;
    }
    let sevens = || view.by(Statement::PAID_IN).filter(|row| row.paid_in % 7 == 0);
    assert_eq!(sevens().confirmed().count().await.unwrap().value, 8);

    let mut expected = [77, 84, 140, 210, 280, 350, 420, 490, 560];
    for is_descending in [false, true] {
        let mut cursor = None;
        for wanted in expected.chunks(3) {
            let query = if is_descending { sevens().descending() } else { sevens() };
            let page = query.limit(3).resume(cursor).await.unwrap().value;
            assert_eq!(amounts(&page), wanted);
            cursor = page.next;
        }
        assert_eq!(cursor, None, "only rows that the filter refuses are left");
        expected.reverse();
    }
    assert_eq!(sevens().count().await.unwrap().value, 9);
    let by_key_too = sevens().filter(|row| row.key().len() != 2);
    assert_eq!(by_key_too.fold(0, |sum, item| sum + item.row.paid_in).await.unwrap().value, 161);
    app.shutdown().await;
}

#[tokio::test]
async fn a_query_that_passes_over_too_many_rows_is_refused() {
    let app = accounts().projection::<Statement>().open("memory:").await.unwrap();
    deposit(&app, "first", 1).await;
    deposit_in_each(&app, 50, 2).await;
    deposit(&app, "last", 3).await;
    let odd = || app.view::<Statement>().by(Statement::PAID_IN).filter(|row| row.paid_in % 2 == 1);
    assert_eq!(amounts(&odd().scan_limit(50).await.unwrap().value), [1, 3]);
    let refused = odd().scan_limit(49).count().await.unwrap_err();
    assert!(matches!(refused, Error::Invalid(Invalid::TooLarge { limit: 49, .. })), "{refused}");

    // A full page is given, although the limit ends the search for the row after it.
    let page = odd().scan_limit(10).limit(1).await.unwrap().value;
    assert_eq!(amounts(&page), [1]);
    let rest = odd().scan_limit(limits::SCAN).resume(page.next.unwrap()).await.unwrap();
    assert_eq!(amounts(&rest.value), [3]);
    app.shutdown().await;
}

#[tokio::test]
async fn a_filter_that_panics_fails_only_its_query() {
    let app = accounts().projection::<Statement>().open("memory:").await.unwrap();
    deposit(&app, "a", 1).await;
    let view = app.view::<Statement>();
    let error = view.scan().filter(|_| panic!("a slip")).await.unwrap_err();
    assert_eq!(error.to_string(), "a query's filter panicked: a slip");
    assert_eq!(view.scan().count().await.unwrap().value, 1);
    app.shutdown().await;
}
