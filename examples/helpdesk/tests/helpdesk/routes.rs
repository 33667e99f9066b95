//! A ticket's life over HTTP.

use helpdesk::lists::PAGE;
use serde_json::json;

use crate::desk::Desk;

#[tokio::test(flavor = "multi_thread")]
async fn a_ticket_is_opened_moved_assigned_listed_and_closed() {
    let desk = Desk::new().await;
    let client = desk.serve().await;
    let put = |path: &str, body| client.send("PUT", path, body);

    let ticket = json!({"requester": 3, "subject": "Billed twice", "urgent": true});
    put("/tickets/bill", ticket.clone()).is(422, "no_person", "no person 3");
    put("/people/3", json!({"name": " ", "email": "cy@example.com"})).is(422, "rejected", "name");
    put("/people/3", json!({"name": "Cy", "email": "cy"})).is(422, "rejected", "address");
    put("/people/3", json!({"name": "Cy", "email": "cy@example.com"})).ok();
    put("/tickets/bill", ticket.clone()).ok();
    put("/tickets/bill/team", json!("billing")).ok();
    put("/tickets/bill/assignee", json!(4)).is(422, "no_person", "no person 4");
    put("/tickets/bill/assignee", json!(2)).ok();

    let line = json!({
        "id": "bill", "subject": "Billed twice", "requester": 3, "requester_name": "Cy",
        "team": "billing", "assignee": 2, "deadline": "1970-01-01T04:00:00.000000Z", "overdue": false,
    });
    assert_eq!(client.get("/people/2/tickets").ok(), json!({"tickets": [line], "next": null}));

    let close = || client.post("/tickets/bill/close", json!({"answer": "Refunded."}));
    close().ok();
    close().is(422, "rejected", "the ticket is closed");
    assert_eq!(desk.mails().await[0]["to"], "cy@example.com");

    for number in 0..=PAGE {
        put(&format!("/tickets/{number:03}"), ticket.clone()).ok();
    }
    let first = client.get("/teams/support/tickets").ok();
    let next = format!("/teams/support/tickets?from={}", first["next"].as_str().unwrap());
    assert_eq!(client.get(&next).ok()["tickets"][0]["id"], format!("{PAGE:03}"));
}
