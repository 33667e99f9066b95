//! The requests of an ordinary service. Each follows from its number alone, so that every entrant
//! is given the same ones, and none has to hold them in memory.

use anyhow::{Result, ensure};
use fastrand::Rng;

use crate::orders::Line;

pub const ORDERS_PER_CUSTOMER: u64 = 10;
const READ_BACK_ONE_IN: u64 = 10;

const COLOURS: [&str; 12] = [
    "Amber", "Black", "Charcoal", "Cream", "Crimson", "Green", "Indigo", "Ivory", "Navy", "Olive",
    "Silver", "Teal",
];
const MATERIALS: [&str; 10] =
    ["bamboo", "brass", "ceramic", "copper", "cotton", "enamel", "glass", "linen", "oak", "steel"];
const GOODS: [&str; 12] = [
    "basket",
    "bookend",
    "bowl",
    "candlestick",
    "clock",
    "doorstop",
    "lampshade",
    "lantern",
    "planter",
    "shelf",
    "teapot",
    "tray",
];
const STREETS: [&str; 10] = [
    "Abbey Road",
    "Canal Street",
    "Castle Hill",
    "Church Lane",
    "Harbour Way",
    "High Street",
    "Kings Avenue",
    "Mill Lane",
    "Park Crescent",
    "Station Road",
];
const TOWNS: [&str; 10] = [
    "Aberdeen", "Bristol", "Cardiff", "Derby", "Exeter", "Glasgow", "Leeds", "Norwich", "Swansea",
    "York",
];

#[derive(Clone, Copy)]
pub struct Size {
    pub entities: u64,
    pub commands: u64,
}

pub struct Request {
    pub order: String,
    pub key: String,
    pub line: Line,
    pub is_read_back: bool,
}

impl Size {
    /// How many commands are measured: the last fifth.
    pub fn measured(self) -> u64 {
        self.commands / 5
    }

    pub fn first_measured(self) -> u64 {
        self.commands - self.measured()
    }

    pub fn request(self, number: u64) -> Request {
        let mut random = Series::Requests.at(number);
        let order = random.u64(..self.entities);
        Self::request_to(order, number, random)
    }

    /// A request to the order whose number is the rest of its own, so that all get as many.
    pub fn request_in_turn(self, number: u64) -> Request {
        Self::request_to(number % self.entities, number, Series::Requests.at(number))
    }

    fn request_to(order: u64, number: u64, mut random: Rng) -> Request {
        let mut customer = Series::Customers.at(order / ORDERS_PER_CUSTOMER);
        let line = Line {
            customer: uuid(&mut customer),
            sku: format!("SKU-{:07}", random.u32(..10_000_000)),
            description: description(&mut random),
            quantity: random.u64(1..=12),
            unit_price: random.u64(99..20_000),
            warehouse: format!("{} bay {}", pick(&mut random, &TOWNS), random.u8(1..)),
            deliver_to: address(&mut customer),
            address: None,
        };
        Request {
            order: uuid(&mut Series::Orders.at(order)),
            key: uuid(&mut random),
            line,
            is_read_back: number.is_multiple_of(READ_BACK_ONE_IN),
        }
    }

    /// Fails unless `holder` has exactly one line for each command.
    pub fn check(self, holder: &str, lines: u64) -> Result<()> {
        let sent = self.commands;
        ensure!(lines == sent, "{sent} lines were added, and there are {lines} in {holder}");
        Ok(())
    }
}

#[derive(Clone, Copy)]
enum Series {
    Requests,
    Orders,
    Customers,
}

impl Series {
    /// The fork scrambles the seed, since neighbouring seeds would give related numbers.
    fn at(self, number: u64) -> Rng {
        Rng::with_seed((self as u64) << 56 | number).fork()
    }
}

fn uuid(random: &mut Rng) -> String {
    uuid::Builder::from_random_bytes(random.u128(..).to_le_bytes()).into_uuid().to_string()
}

fn description(random: &mut Rng) -> String {
    let (colour, material) = (pick(random, &COLOURS), pick(random, &MATERIALS));
    let (good, width, height) = (pick(random, &GOODS), random.u8(5..120), random.u8(5..120));
    format!("{colour} {material} {good}, {width} x {height} cm")
}

fn address(random: &mut Rng) -> String {
    let (house, street, town) = (random.u8(1..), pick(random, &STREETS), pick(random, &TOWNS));
    format!("{house} {street}, {town} {}", random.u32(10_000..100_000))
}

fn pick(random: &mut Rng, words: &[&'static str]) -> &'static str {
    words[random.usize(..words.len())]
}
