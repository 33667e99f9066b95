//! Prices and quantities, as people type them.

use serde_json::json;

use crate::controls::mug;
use crate::program::Desk;

#[test]
fn a_typed_price_is_read_if_it_has_one_meaning_and_a_quantity_is_never_zero() {
    let desk = Desk::with_days(0);
    let serving = desk.serve("");
    let add = |field: &str, value| {
        let mut line = mug();
        line[field] = value;
        serving.client.post("/baskets/a/lines", line)
    };

    for (typed, meant) in [
        ("2,55", "2.550"),
        ("£2.55", "2.550"),
        (" £ 2,5 ", "2.500"),
        (".5", "0.500"),
        ("-£,5", "-0.500"),
        ("0,125", "0.125"),
        ("£1,250.50", "1250.500"),
        ("1.250,50", "1250.500"),
        ("1 000", "1000.000"),
        ("1,2500", "1.250"),
        // This is how the shop itself writes amounts.
        ("1.250", "1.250"),
    ] {
        let number = add("unit_price", json!(typed)).ok()["reply"].to_string();
        let basket = serving.client.get("/baskets/a").ok();
        assert_eq!(basket["value"]["lines"][number]["unit_price"], meant, "{typed}");
    }

    let version = serving.client.get("/baskets/a").ok()["version"].take();
    for (typed, words) in
        [("1,000", "1000 or 1;"), ("£1.250", "1.25 or 1250;"), ("2,5555", "three")]
    {
        add("unit_price", json!(typed)).is(422, "malformed", words);
    }
    for typed in ["", ".", "£", "2 55", "1,00,0", "2.5.5", "50p", "$2", "1e3", "--2"] {
        add("unit_price", json!(typed)).is(422, "malformed", "unit_price: write it in pounds");
    }
    add("quantity", json!(0)).is(422, "malformed", "quantity: it is at least 1");
    assert_eq!(serving.client.get("/baskets/a").ok()["version"], version);
}
