//! The whole app: lists, deadlines and mail.

use std::time::Duration;

use evenfold::personal::Opened;
use evenfold::store::Store;
use evenfold::{App, Delivery, Fact, Handle, Handler, HandlerError, Start, async_trait};
use helpdesk::lists::{self, List};
use helpdesk::mail::Outbox;
use helpdesk::person::Person;
use helpdesk::ticket::{Assign, Close, Move, Open, Team, Ticket};
use serde_json::json;

use crate::desk::{ADA, BO, Desk};

/// Ada opens a ticket whose subject is its id, and Bo gets it.
async fn open(app: &App, id: &str, urgent: bool) {
    let ticket = app.entity::<Ticket>(id);
    ticket.send(Open { requester: ADA, subject: id.into(), urgent }).await.unwrap();
    ticket.send(Assign(BO)).await.unwrap();
}

async fn close(app: &App, id: &str) {
    app.entity::<Ticket>(id).send(Close { answer: Some("Mended.".into()) }).await.unwrap();
}

async fn bos(app: &App) -> Opened<List> {
    lists::of_assignee(app, BO, None).await.unwrap()
}

fn ids(list: Opened<List>) -> Vec<String> {
    list.tickets.iter().map(|line| line.id.clone()).collect()
}

#[tokio::test]
async fn lists_go_by_deadline_and_show_each_change_at_once() {
    let desk = Desk::new().await;
    let app = &desk.app;
    open(app, "mouse", false).await;
    desk.clock.advance(Duration::from_hours(1));
    open(app, "invoice", false).await;
    open(app, "smoke", true).await;
    assert_eq!(ids(bos(app).await), ["smoke", "mouse", "invoice"]);

    app.entity::<Ticket>("invoice").send(Move(Team::Billing)).await.unwrap();
    close(app, "smoke").await;
    assert_eq!(ids(bos(app).await), ["mouse"]);
    assert_eq!(ids(lists::of_team(app, Team::Billing, None).await.unwrap()), ["invoice"]);

    desk.register(ADA, "Ada King").await;
    assert_eq!(json!(bos(app).await)["tickets"][0]["requester_name"], "Ada King");
}

#[tokio::test]
async fn a_ticket_falls_overdue_at_its_deadline() {
    let Desk { app, clock, .. } = &Desk::new().await;
    open(app, "smoke", true).await;
    open(app, "mouse", false).await;

    clock.advance(Duration::from_hours(4));
    app.settled().await.unwrap();
    let overdue = Vec::from_iter(bos(app).await.tickets.iter().map(|line| line.listing.overdue));
    assert_eq!(overdue, [true, false]);
}

#[tokio::test]
async fn closing_mails_the_requester() {
    let desk = Desk::new().await;
    open(&desk.app, "smoke", true).await;
    assert!(desk.mails().await.is_empty());

    close(&desk.app, "smoke").await;
    let mail = json!({
        "to": "1@example.com", "subject": "Closed: smoke", "text": "Dear Ada,\n\nMended.\n",
    });
    assert_eq!(desk.mails().await, [mail]);
}

/// An outbox whose first attempt fails after it has written its mail.
struct Stumbling(Outbox);

#[async_trait]
impl Handle<Ticket> for Stumbling {
    async fn handle(
        &self,
        fact: &Fact<'_, Ticket>,
        delivery: &Delivery,
    ) -> Result<(), HandlerError> {
        self.0.handle(fact, delivery).await?;
        if delivery.attempt() == 1 { Err("the answer was lost".into()) } else { Ok(()) }
    }
}

#[tokio::test]
async fn an_event_that_is_delivered_twice_makes_one_mail() {
    let outbox = tempfile::tempdir().unwrap();
    let mail = Handler::new("mail", Start::Now, Stumbling(Outbox(outbox.path().into())));
    let builder =
        App::builder().master_key([7; 32].into()).aggregate::<Person>().aggregate::<Ticket>();
    let app = builder.handler(mail.of::<Ticket>()).open(Store::memory()).await.unwrap();
    let desk = Desk { app, clock: Default::default(), outbox };
    desk.register(ADA, "Ada").await;

    open(&desk.app, "smoke", true).await;
    close(&desk.app, "smoke").await;
    assert_eq!(desk.mails().await.len(), 1);
}
