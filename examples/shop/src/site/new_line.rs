//! A line as a client sends it. Its text is held to the same rules as a file's.

use axum::http::StatusCode;
use evenfold::web::Problem;
use serde::Deserialize;
use serde_json::Value;

use crate::basket::Line;
use crate::loader::{self, Notation};
use crate::money::{Money, NotMoney};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a line, as an object")]
pub struct NewLine {
    code: String,
    description: String,
    quantity: i32,
    unit_price: String,
    country: String,
    #[serde(default)]
    customer: Value,
}

impl TryFrom<NewLine> for Line {
    type Error = Problem;

    fn try_from(new: NewLine) -> Result<Self, Problem> {
        Ok(Self {
            stock_code: name("code", &new.code)?,
            description: loader::description(&new.description).map_err(bad("description"))?,
            quantity: quantity(new.quantity).map_err(bad("quantity"))?,
            unit_price: price(&new.unit_price).map_err(bad("unit_price"))?,
            customer: customer(new.customer).map_err(bad("customer"))?,
            country: name("country", &new.country)?,
        })
    }
}

pub fn name(field: &str, text: &str) -> Result<String, Problem> {
    loader::name(text.trim()).map_err(bad(field))
}

/// The basket itself takes a line of no items, because a file may have one.
fn quantity(items: i32) -> Result<i32, String> {
    if items == 0 {
        Err("it is at least 1, or negative for a return".to_owned())
    } else {
        Ok(items)
    }
}

/// An amount as the shop writes it, or else as a person may type it.
fn price(text: &str) -> Result<Money, String> {
    let price = match text.parse() {
        Err(NotMoney::Malformed) => typed(text.trim())?.parse(),
        exact => exact,
    };
    price.map_err(|why| why.to_string())
}

/// Rewrites `2,55`, `£1,250.50` or `.5` plainly. It never guesses which mark is the decimal one.
fn typed(text: &str) -> Result<String, String> {
    let (prefix, number) = text.split_at(text.find(|c| !"+-−£ ".contains(c)).unwrap_or(0));
    let zero = if number.starts_with(['.', ',']) { "0" } else { "" };
    let text = format!("{prefix}{zero}{number}");
    match (Notation::Point.plain(&text), Notation::Comma.plain(&text)) {
        (Ok(one), Ok(other)) if one == other => Ok(one),
        (Ok(one), Ok(other)) => {
            Err(format!("it could be {one} or {other}; write it with two or four decimals"))
        }
        _ => Err("write it in pounds, such as 2.55".to_owned()),
    }
}

/// A number, or its digits as text, which is how a form gives it.
fn customer(value: Value) -> Result<Option<u32>, String> {
    let digits = match value {
        Value::Null => return Ok(None),
        Value::String(text) if text.is_empty() => return Ok(None),
        Value::String(text) => text,
        other => other.to_string(),
    };
    digits.parse().map(Some).map_err(|_| format!("it is a whole number from 0 to {}", u32::MAX))
}

fn bad(field: &str) -> impl FnOnce(String) -> Problem {
    move |why| {
        Problem::new(StatusCode::UNPROCESSABLE_ENTITY, "malformed", format!("{field}: {why}"))
    }
}
