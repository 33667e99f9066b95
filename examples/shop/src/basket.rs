//! The write side: a basket for each invoice, with its events, its rules and its commands.

use std::collections::BTreeMap;

use evenfold::{Aggregate, Context, Decide, Decision, Event, Evolve, emit};
use serde::{Deserialize, Serialize};

use crate::money::{MAX_PRICE, MAX_QUANTITY, Money};

/// The most lines that can ever be added to one basket.
pub const MAX_LINES: u32 = 10_000;

// However late a file is replayed, a basket still knows the key of each of its lines.
const _: () = assert!(Basket::KEY_WINDOW >= MAX_LINES as usize);

/// Some items of one product, sold or returned.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Line {
    /// The product's code.
    pub stock_code: String,
    /// What the product is.
    pub description: String,
    /// How many were sold; negative for a return.
    pub quantity: i32,
    /// The price of one.
    pub unit_price: Money,
    /// The customer's number, if it is known.
    pub customer: Option<u32>,
    /// Where the customer lives.
    pub country: String,
}

/// What can happen to a basket.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, Event)]
pub enum BasketEvent {
    /// A line was put in.
    #[event(tag = "line")]
    LineAdded {
        /// Its number in the basket, from 1.
        number: u32,
        /// The line.
        line: Line,
    },
    /// A line was taken out.
    #[event(tag = "line")]
    LineRemoved {
        /// Its number in the basket.
        number: u32,
        /// The line again, because views see events and not the basket.
        line: Line,
    },
    /// The basket was paid for, and can change no more.
    CheckedOut {
        /// What its lines came to.
        total: Money,
    },
}

/// Why a basket refuses a command.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    /// It has had [`MAX_LINES`] lines.
    #[error("a basket takes at most {MAX_LINES} lines")]
    Full,
    /// The line is beyond [`MAX_QUANTITY`] or [`MAX_PRICE`].
    #[error("a line has at most {MAX_QUANTITY} items, at up to {MAX_PRICE} each")]
    Excessive,
    /// It has no line with this number.
    #[error("the basket has no line {0}")]
    NoSuchLine(u32),
    /// It has nothing to pay for.
    #[error("the basket is empty")]
    Empty,
    /// It has been paid for.
    #[error("the basket is already checked out")]
    Closed,
}

/// The lines of one invoice, whose number is the basket's id.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "basket", event = BasketEvent, rejection = Refusal, key_window = 10_000)]
pub struct Basket {
    lines: BTreeMap<u32, Line>,
    last_number: u32,
    is_checked_out: bool,
}

impl Evolve for Basket {
    fn evolve(&mut self, event: &BasketEvent) {
        match event {
            BasketEvent::LineAdded { number, line } => {
                self.lines.insert(*number, line.clone());
                self.last_number = *number;
            }
            BasketEvent::LineRemoved { number, .. } => _ = self.lines.remove(number),
            BasketEvent::CheckedOut { .. } => self.is_checked_out = true,
        }
    }
}

impl Basket {
    /// Its lines, in the order in which they were added.
    pub fn lines(&self) -> impl Iterator<Item = &Line> {
        self.lines.values()
    }

    /// Its lines in the same order, each with its number.
    pub fn numbered_lines(&self) -> impl DoubleEndedIterator<Item = (u32, &Line)> {
        self.lines.iter().map(|(number, line)| (*number, line))
    }

    /// How many items of each product it takes out of the shop, less those that it returns.
    pub fn quantities(&self) -> Vec<(String, u64)> {
        let mut sums = BTreeMap::<&str, i64>::new();
        for line in self.lines() {
            *sums.entry(&line.stock_code).or_default() += i64::from(line.quantity);
        }
        let sold = sums.into_iter().filter(|(_, sum)| *sum > 0);
        sold.map(|(code, sum)| (code.to_owned(), sum.unsigned_abs())).collect()
    }

    fn must_be_open(&self) -> Result<(), Refusal> {
        if self.is_checked_out { Err(Refusal::Closed) } else { Ok(()) }
    }
}

/// Puts a line in, and replies with its number.
#[derive(Debug, Clone)]
pub struct AddLine(pub Line);

impl Decide<AddLine> for Basket {
    type Reply = u32;

    fn decide(&self, AddLine(line): &AddLine, _: &Context<Self>) -> Decision<Self, u32> {
        self.must_be_open()?;
        if !(-MAX_QUANTITY..=MAX_QUANTITY).contains(&line.quantity)
            || !(MAX_PRICE * -1..=MAX_PRICE).contains(&line.unit_price)
        {
            return Err(Refusal::Excessive);
        }
        let number = self.last_number + 1;
        if number > MAX_LINES {
            return Err(Refusal::Full);
        }
        Ok(emit(BasketEvent::LineAdded { number, line: line.clone() }).reply(number))
    }
}

/// Takes out the line with this number.
#[derive(Debug, Clone, Copy)]
pub struct RemoveLine(pub u32);

impl Decide<RemoveLine> for Basket {
    type Reply = ();

    fn decide(&self, &RemoveLine(number): &RemoveLine, _: &Context<Self>) -> Decision<Self> {
        self.must_be_open()?;
        let line = self.lines.get(&number).ok_or(Refusal::NoSuchLine(number))?;
        Ok(emit(BasketEvent::LineRemoved { number, line: line.clone() }))
    }
}

/// Closes the basket, and replies with what there is to pay.
#[derive(Debug, Clone, Copy)]
pub struct CheckOut;

impl Decide<CheckOut> for Basket {
    type Reply = Money;

    fn decide(&self, _: &CheckOut, _: &Context<Self>) -> Decision<Self, Money> {
        self.must_be_open()?;
        if self.lines.is_empty() {
            return Err(Refusal::Empty);
        }
        let mut total = Money::ZERO;
        self.lines().for_each(|line| total += line.unit_price * line.quantity.into());
        Ok(emit(BasketEvent::CheckedOut { total }).reply(total))
    }
}
