//! Small calls that come together share statements, and each still gets its own answer.

use std::collections::HashSet;

use evenfold::store::{Checkpoints, Swap};
use evenfold_tests::bank::{Account, Note, Statement, Totals, bank};
use futures::future::join_all;

use super::*;

#[tokio::test]
async fn swaps_of_marks_share_transactions_and_a_locked_one_holds_up_no_other() {
    let database = Database::new().await;
    let store = open(&format!("{}&call_timeout=120", database.url)).await;
    let swap = async |n: u8, seen: Option<&[u8]>, new| {
        store.marks.swap(&format!("app/{n}"), seen, Some(&[n, new])).await.unwrap()
    };
    join_all((0..=60).map(|n| swap(n, None, 0))).await;
    database.run("begin; select from marks where name = 'app/60' for update").await;

    // Every third has seen a wrong value, and each of the others has a rival.
    let race = async |n| {
        let seen = [n, u8::from(n % 3 == 0)];
        let swaps = join_all([1, 2].map(|new| swap(n, Some(&seen), new))).await;
        let winners = (1..).zip(swaps).filter(|(_, swap)| *swap == Swap::Done);
        let winners: Vec<u8> = winners.map(|(new, _)| new).collect();
        assert_eq!(winners.len(), usize::from(n % 3 != 0));
        let stored = store.marks.get(&format!("app/{n}")).await.unwrap();
        assert_eq!(stored, Some(vec![n, winners.first().copied().unwrap_or(0)]));
    };
    let others = async {
        soon(join_all((0..60).map(race))).await;
        database.run("rollback").await;
    };
    assert_eq!(tokio::join!(swap(60, Some(&[60, 0]), 1), others).0, Swap::Done);

    let writers = "select xmin::text from marks where get_byte(value, 1) > 0";
    let writers = database.admin.query(writers, &[]).await.unwrap();
    let writers: HashSet<String> = writers.iter().map(|row| row.get(0)).collect();
    assert!(writers.len() < 10, "41 swaps took {} transactions", writers.len());
}

#[tokio::test]
async fn a_locked_view_holds_up_no_other_views_checkpoint() {
    let database = Database::new().await;
    let url = format!("{}&call_timeout=120&pool_size=16", database.url);
    let app = bank().open(url).await.unwrap();
    database.run("begin; select from views where name = 'totals' for update").await;
    for _ in 0..3 {
        app.entity::<Account>("ada").send(Note("no money".into())).await.unwrap();
        soon(app.view::<Statement>().caught_up()).await.unwrap();
    }
    database.run("rollback").await;
    soon(app.view::<Totals>().caught_up()).await.unwrap();
    app.shutdown().await;
}

#[tokio::test]
async fn a_wait_for_a_table_outlasts_the_poll_and_still_sees_a_change_that_nobody_announced() {
    let database = Database::new().await;
    let store = open(&database.url).await;
    let (table, seen) = (create_table(&store, "view").await, Checkpoints::default());
    // It may end early for a poll that is late, or is from before the table was made.
    soon(async {
        loop {
            let mut wait = store.rows.wait(table, &seen);
            if tokio::time::timeout(Duration::from_millis(2500), &mut wait).await.is_err() {
                database.run("update views set positions = '{5}'").await;
                return wait.await;
            }
        }
    })
    .await;
}
