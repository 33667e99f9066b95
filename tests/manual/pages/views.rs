use evenfold::{App, Fact, Index, Page, Project, Projection, Route, Row, Timestamp, View};
use futures::StreamExt;
use serde::{Deserialize, Serialize};

use crate::entities::{Account, AccountEvent};

// block 1

async fn opening() -> crate::Outcome {
    // block 2
    Ok(())
}

#[test]
fn testing() {
    // block 3
}

async fn queries(statements: View<Statement>) -> crate::Outcome {
    // block 4
    Ok(())
}

// block 5

impl Project<Account> for Holder {
    fn project(row: &mut Row<Self>, fact: &Fact<Account>) {
        row.since = fact.time;
    }
}

type Case = Account;

// block 6

impl Project<Case> for Ticket {
    fn project(_: &mut Row<Self>, _: &Fact<Case>) {}
}

async fn live(tickets: View<Ticket>, redraw: fn(&Page<Ticket>)) -> crate::Outcome {
    // block 7
    // block 8
    // block 9
    Ok(())
}

// block 10

impl Project<Case> for Replies {
    fn project(_: &mut Row<Self>, _: &Fact<Case>) {}
}

// block 11
