//! Orders, with a view of a row for each order and a view of a row for each customer.

use evenfold::personal::Personal;
use evenfold::{
    Aggregate, App, Builder, Context, Decide, Decision, Event, Evolve, Fact, Project, Projection,
    Route, Row, emit, reply,
};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Line {
    pub customer: String,
    pub sku: String,
    pub description: String,
    pub quantity: u64,
    pub unit_price: u64,
    pub warehouse: String,
    pub deliver_to: String,
    /// It takes the place of `deliver_to` in a run with personal data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<Personal<String>>,
}

impl Line {
    pub fn amount(&self) -> u64 {
        self.quantity * self.unit_price
    }
}

#[derive(Clone, Serialize, Deserialize, Event)]
pub enum OrderEvent {
    LineAdded(Line),
}

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "order", event = OrderEvent, id = String)]
pub struct Order {
    pub lines: u64,
}

impl Evolve for Order {
    fn evolve(&mut self, _: &OrderEvent) {
        self.lines += 1;
    }
}

/// Its reply is the line's number in its order, from 1.
pub struct AddLine(pub Line);

impl Decide<AddLine> for Order {
    type Reply = u64;

    fn decide(&self, AddLine(line): &AddLine, _: &Context<Self>) -> Decision<Self, u64> {
        Ok(emit(OrderEvent::LineAdded(line.clone())).reply(self.lines + 1))
    }
}

pub struct Close;

impl Decide<Close> for Order {
    type Reply = ();

    fn decide(&self, Close: &Close, _: &Context<Self>) -> Decision<Self> {
        Ok(reply(()).close())
    }
}

/// An order keeps its place in the index of customers, and moves in that of totals with every line.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "summary", from = Order)]
pub struct Summary {
    #[index]
    pub customer: String,
    #[index]
    pub total: u64,
    pub lines: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<Personal<String>>,
}

impl Summary {
    pub fn add(&mut self, line: &Line) {
        self.customer.clone_from(&line.customer);
        self.address.clone_from(&line.address);
        self.total += line.amount();
        self.lines += 1;
    }
}

impl Project<Order> for Summary {
    fn project(row: &mut Row<Self>, fact: &Fact<Order>) {
        let OrderEvent::LineAdded(line) = fact.event;
        row.add(line);
    }
}

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "customer", from = Order, key = String)]
pub struct Customer {
    pub spent: u64,
    pub lines: u64,
}

impl Customer {
    pub fn add(&mut self, line: &Line) {
        self.spent += line.amount();
        self.lines += 1;
    }
}

impl Route<Order> for Customer {
    fn keys(fact: &Fact<Order>) -> Vec<String> {
        let OrderEvent::LineAdded(line) = fact.event;
        vec![line.customer.clone()]
    }
}

impl Project<Order> for Customer {
    fn project(row: &mut Row<Self>, fact: &Fact<Order>) {
        let OrderEvent::LineAdded(line) = fact.event;
        row.add(line);
    }
}

/// Orders and both views, with default settings.
pub fn orders() -> Builder {
    App::builder().aggregate::<Order>().projection::<Summary>().projection::<Customer>()
}
