use evenfold::{App, Fact, Index, Page, Project, Projection, Row, Timestamp, View};
use futures::StreamExt;
use serde::{Deserialize, Serialize};

use crate::entities::Account;
use crate::views::Statement;

async fn queries(app: App) -> crate::Outcome {
    // block 1
    // block 4
    Ok(())
}

type Case = Account;

// block 2

impl Project<Case> for Ticket {
    fn project(_: &mut Row<Self>, _: &Fact<Case>) {}
}

// block 3

impl Project<Account> for Holder {
    fn project(row: &mut Row<Self>, fact: &Fact<Account>) {
        row.since = fact.time;
    }
}

async fn live(tickets: View<Ticket>, redraw: fn(&Page<Ticket>)) -> crate::Outcome {
    // block 5
    // block 6
    // block 7
    Ok(())
}
