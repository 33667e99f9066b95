//! Open tickets by assignee and by team, the soonest deadline first, with their requesters' names.

use evenfold::personal::{Opened, Personal};
use evenfold::{App, Cursor, Error, Fact, Index, Key, Project, Projection, Query, Row, Timestamp};
use serde::{Deserialize, Serialize};

use crate::person::{Person, PersonId};
use crate::ticket::{Team, Ticket, TicketEvent};

/// Tickets in a page of a list.
pub const PAGE: usize = 50;

/// A row for each open ticket.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "listings", from = Ticket, index = BY_ASSIGNEE, index = BY_TEAM)]
pub struct Listing {
    pub requester: PersonId,
    pub subject: Personal<String>,
    pub team: Team,
    pub assignee: Option<PersonId>,
    pub deadline: Timestamp,
    pub overdue: bool,
}

impl Listing {
    const BY_TEAM: Index<Self, (Team, Timestamp)> =
        Index::new("by_team", |row| vec![(row.team, row.deadline)]);

    const BY_ASSIGNEE: Index<Self, (PersonId, Timestamp)> = Index::new("by_assignee", |row| {
        row.assignee.iter().map(|&assignee| (assignee, row.deadline)).collect()
    });
}

impl Project<Ticket> for Listing {
    fn project(row: &mut Row<Self>, fact: &Fact<Ticket>) {
        match *fact.event {
            TicketEvent::Opened { requester, ref subject, team, deadline } => {
                let subject = subject.clone();
                **row = Self { requester, subject, team, deadline, ..Self::default() };
            }
            TicketEvent::Assigned { assignee } => row.assignee = Some(assignee),
            TicketEvent::Moved { team } => (row.team, row.assignee) = (team, None),
            TicketEvent::FellOverdue => row.overdue = true,
            TicketEvent::Closed { .. } => row.remove(),
        }
    }
}

/// A page of a list, and where the next one starts.
#[derive(Debug, Serialize)]
pub struct List {
    pub tickets: Vec<Line>,
    pub next: Option<Cursor>,
}

#[derive(Debug, Serialize)]
pub struct Line {
    pub id: String,
    pub requester_name: Option<Personal<String>>,
    #[serde(flatten)]
    pub listing: Listing,
}

pub async fn of_assignee(
    app: &App,
    id: PersonId,
    from: Option<Cursor>,
) -> Result<Opened<List>, Error> {
    with_names(app, app.view().by(Listing::BY_ASSIGNEE).prefix((id,)).resume(from)).await
}

pub async fn of_team(app: &App, team: Team, from: Option<Cursor>) -> Result<Opened<List>, Error> {
    with_names(app, app.view().by(Listing::BY_TEAM).prefix((team,)).resume(from)).await
}

/// Names are joined when they are read, so a new name shows in every list at once.
async fn with_names(app: &App, query: Query<Listing, impl Key>) -> Result<Opened<List>, Error> {
    let page = query.limit(PAGE).await?.value;
    let requesters = page.items.iter().map(|item| item.row.requester);
    let people = app.view::<Person>().get_many(requesters).await?.value;

    let tickets = page.items.into_iter().zip(people).map(|(item, person)| Line {
        id: item.key,
        requester_name: person.map(|person| person.name),
        listing: item.row,
    });
    // One call opens every name and subject on the page.
    app.personal().open(List { tickets: tickets.collect(), next: page.next }).await
}
