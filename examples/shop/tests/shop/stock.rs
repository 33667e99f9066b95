//! Checking out reserves the stock of the products that have been given any.

use serde_json::{Value, json};

use crate::program::Desk;

fn line(code: &str, quantity: i32) -> Value {
    json!({
        "code": code, "description": "", "quantity": quantity, "unit_price": "1", "country": "Peru",
    })
}

#[test]
fn a_checkout_reserves_all_of_its_stock_or_none() {
    let desk = Desk::with_days(0);
    let serving = desk.serve("");
    let client = &serving.client;
    let available = |code: &str| client.get(&format!("/stock/{code}")).ok()["value"].clone();
    assert_eq!(client.post("/stock/MUG", json!({"quantity": 5})).ok()["reply"], 5);
    client.post("/stock/PEN", json!({"quantity": 2})).ok();
    client.post("/stock/PEN", json!({"quantity": -1})).is(422, "malformed", "quantity");
    for (code, quantity) in [("MUG", 3), ("PEN", 3), ("MUG", 2), ("MUG", -1), ("CARD", 100)] {
        client.post("/baskets/a/lines", line(code, quantity)).ok();
    }

    client.post("/baskets/a/checkout", "").is(422, "rejected", "3 of PEN, and 2 are in stock");
    assert_eq!(["MUG", "PEN", "CARD"].map(available), [json!(5), json!(2), json!(null)]);

    client.post("/stock/PEN", json!({"quantity": 1})).ok();
    client.with("If-Match", "\"4\"").post("/baskets/a/checkout", "").is(412, "wrong_version", "5");
    for repeated in [false, true] {
        let answer = client.with("Idempotency-Key", "k").post("/baskets/a/checkout", "");
        let position = answer.header("evenfold-position").unwrap();
        let receipt =
            json!({"reply": "107.000", "version": 6, "position": position, "repeated": repeated});
        assert_eq!((answer.ok(), answer.header("etag")), (receipt, Some("\"6\"")));
    }
    // As the page repeats it, with a version that the first attempt has left behind.
    let again = client.with("Idempotency-Key", "k").with("If-Match", "\"5\"");
    assert_eq!(again.post("/baskets/a/checkout", "").ok()["repeated"], true);
    assert_eq!(["MUG", "PEN", "CARD"].map(available), [json!(1), json!(0), json!(null)]);
    client.post("/baskets/a/checkout", "").is(422, "rejected", "already checked out");
}

#[test]
fn racing_checkouts_never_sell_more_than_there_is() {
    let desk = Desk::with_days(0);
    let serving = desk.serve("");
    let client = &serving.client;
    client.post("/stock/MUG", json!({"quantity": 7})).ok();
    let statuses: Vec<_> = std::thread::scope(|scope| {
        let buy = |basket| {
            scope.spawn(move || {
                client.post(&format!("/baskets/{basket}/lines"), line("MUG", 2)).ok();
                client.post(&format!("/baskets/{basket}/checkout"), "").status
            })
        };
        let shoppers: Vec<_> = (0..8).map(buy).collect();
        shoppers.into_iter().map(|shopper| shopper.join().unwrap()).collect()
    });
    let count = |status| statuses.iter().filter(|it| **it == status).count();
    assert_eq!((count(200), count(422)), (3, 5));
    assert_eq!(client.get("/stock/MUG").ok()["value"], 1);
}
