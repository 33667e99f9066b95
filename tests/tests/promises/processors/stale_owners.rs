//! A shard whose rows another node has advanced starts again from there, and does not halt.

use evenfold::{Project, Projection, Row};
use evenfold_tests::faults::Faults;
use evenfold_tests::stores::Site;
use evenfold_tests::wait::in_time;
use serde::{Deserialize, Serialize};

use super::*;
use crate::views::hindered::Hindered;

/// On NATS each node has rows of its own.
mod no_event_is_folded_onto_a_row_that_has_it_already {
    evenfold_tests::on_engine!(no_event_is_folded_onto_a_row_that_has_it_already, memory, Memory);
    #[cfg(feature = "postgres")]
    evenfold_tests::on_engine!(
        no_event_is_folded_onto_a_row_that_has_it_already,
        postgres,
        Postgres
    );
}

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "strict", from = Account)]
struct Strict(u64);

impl Project<Account> for Strict {
    fn project(row: &mut Row<Self>, fact: &Fact<Account>) {
        row.0 += 1;
        assert_eq!(row.0, fact.version, "an event is out of order");
    }
}

async fn no_event_is_folded_onto_a_row_that_has_it_already(site: Site) {
    let (store, faults) = Faults::around(site.store().await);
    let (store, rows) = Hindered::around(store);
    let stale = accounts().projection::<Strict>().open(store).await.unwrap();
    deposit(&stale, "bob", 1).await;
    stale.view::<Strict>().caught_up().await.unwrap();
    faults.holds_reads.send_replace(true);
    rows.is_stalled.send_replace(true);

    let builder = accounts().projection::<Strict>().lease(Duration::from_secs(1));
    let successor = builder.open(site.location()).await.unwrap();
    deposit(&successor, "ada", 1).await;
    in_time("the successor takes over", successor.view::<Strict>().caught_up()).await.unwrap();
    successor.shutdown().await;

    faults.holds_reads.send_replace(false);
    let position = deposit(&stale, "ada", 1).await;
    rows.is_stalled.send_replace(false);
    let row = stale.view::<Strict>().get("ada").confirmed().after(position).await.unwrap();
    assert_eq!(row.value, Some(Strict(2)));
    stale.shutdown().await;
}
