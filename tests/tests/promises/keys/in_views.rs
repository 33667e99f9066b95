//! The types of other crates as ids, row keys and index values of a running app.

use std::time::Duration;

use chrono::{DateTime, FixedOffset};
use evenfold::{Aggregate, App, Context, Decide, Decision, Event, Evolve, Fact, Index, Page};
use evenfold::{Project, Projection, Route, Row, emit};
use evenfold_tests::stores::{Engine, Site};
use jiff::civil::{Date, date};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::*;

#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize, Deserialize, Id)]
struct RoomId(Uuid);

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, Event)]
struct Booked {
    room: RoomId,
    night: Date,
    price: Decimal,
    rating: f64,
    paid: DateTime<FixedOffset>,
}

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "booking", event = Booked, id = Uuid)]
struct Booking;

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, Aggregate, Projection)]
#[aggregate(name = "room", event = Booked, id = RoomId)]
#[projection(name = "rooms", mirror)]
struct Room(u8);

impl Evolve for Booking {
    fn evolve(&mut self, _: &Booked) {}
}

impl Evolve for Room {
    fn evolve(&mut self, _: &Booked) {
        self.0 += 1;
    }
}

macro_rules! take_bookings {
    ($($aggregate:ty),*) => {$(
        impl Decide<Booked> for $aggregate {
            type Reply = ();

            fn decide(&self, booked: &Booked, _: &Context<Self>) -> Decision<Self> {
                Ok(emit(booked.clone()))
            }
        }
    )*};
}
take_bookings!(Booking, Room);

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "stays", from = Booking, index = BY_ROOM, shards = 2)]
struct Stay {
    room: Uuid,
    #[index]
    price: Decimal,
    #[index]
    rating: f64,
    #[index]
    paid: DateTime<FixedOffset>,
    #[index]
    made: Option<time::OffsetDateTime>,
}

impl Stay {
    const BY_ROOM: Index<Self, (Uuid, Reverse<Decimal>)> =
        Index::new("by_room", |row| vec![(row.room, Reverse(row.price))]);
}

impl Project<Booking> for Stay {
    fn project(row: &mut Row<Self>, fact: &Fact<Booking>) {
        let Booked { room, price, rating, paid, .. } = *fact.event;
        **row = Self { room: room.0, price, rating, paid, made: fact.time.try_into().ok() };
    }
}

#[derive(Debug, Clone, PartialEq, Key)]
struct Night {
    room: RoomId,
    date: Date,
}

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "takings", from = Booking, key = Night)]
struct Takings(Decimal);

impl Route<Booking> for Takings {
    fn keys(fact: &Fact<Booking>) -> Vec<Night> {
        vec![Night { room: fact.event.room, date: fact.event.night }]
    }
}

impl Project<Booking> for Takings {
    fn project(row: &mut Row<Self>, fact: &Fact<Booking>) {
        row.0 += fact.event.price;
    }
}

async fn open(site: &Site) -> App {
    let app = App::builder().aggregate::<Booking>().aggregate::<Room>().projection::<Room>();
    let app = app.projection::<Stay>().projection::<Takings>().timeout(Duration::from_secs(100));
    app.open(site.location()).await.unwrap()
}

fn room(number: u128) -> RoomId {
    RoomId(Uuid::from_u128(number))
}

fn ids(page: &Page<Stay>) -> Vec<u128> {
    page.items.iter().map(|item| item.key.as_u128()).collect()
}

async fn check_queries(app: &App) {
    let stays = app.view::<Stay>();
    let stay = stays.get(Uuid::from_u128(2)).await.unwrap().value.unwrap();
    assert_eq!(stay.price.to_string(), "100.00");
    assert_eq!(ids(&stays.scan().range(Uuid::from_u128(3)..).await.unwrap().value), [3, 4]);

    let by_price = || stays.by(Stay::PRICE);
    assert_eq!(ids(&by_price().equal(Decimal::from(100)).await.unwrap().value), [2, 4]);
    let first = by_price().limit(3).await.unwrap().value;
    assert_eq!(ids(&first), [3, 1, 2]);
    assert_eq!(ids(&by_price().resume(first.next).await.unwrap().value), [4]);

    assert_eq!(ids(&stays.by(Stay::RATING).range(0.0..).await.unwrap().value), [2, 4, 1]);
    let noon: DateTime<FixedOffset> = "2026-01-01T12:00:00Z".parse().unwrap();
    assert_eq!(ids(&stays.by(Stay::PAID).range(..=noon).await.unwrap().value), [4, 1, 3]);
    let made = stays.by(Stay::MADE).range(time::OffsetDateTime::UNIX_EPOCH..);
    assert_eq!(made.count().await.unwrap().value, 4);
    assert_eq!(ids(&stays.by(Stay::BY_ROOM).prefix((room(7).0,)).await.unwrap().value), [2, 1, 3]);

    let night = |day| Night { room: room(7), date: date(2026, 2, day) };
    let takings = app.view::<Takings>().scan().range(night(1)..night(28)).await.unwrap().value;
    let takings = Vec::from_iter(takings.items.into_iter().map(|it| (it.key, it.row.0)));
    assert_eq!(takings, [(night(9), Decimal::from(100)), (night(10), Decimal::new(925, 2))]);
    assert_eq!(app.view::<Room>().get(room(7)).await.unwrap().value.unwrap().0, 3);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn they_find_rows_by_key_range_prefix_and_cursor_before_and_after_a_restart() {
    let site = Site::new(Engine::Sled);
    let app = open(&site).await;
    for (id, number, day, price, rating, paid) in [
        (1, 7, 10, "9.5", 4.5, "13:00:00+01:00"),
        (2, 7, 9, "100.00", -0.0, "12:00:00.000000001Z"),
        (3, 7, 10, "-0.25", -1.0, "07:00:00-05:00"),
        (4, 8, 9, "100.0", 0.0, "20:00:00+09:00"),
    ] {
        let (price, paid) = (price.parse().unwrap(), format!("2026-01-01T{paid}").parse().unwrap());
        let booked = Booked { room: room(number), night: date(2026, 2, day), price, rating, paid };
        app.entity::<Booking>(Uuid::from_u128(id)).send(booked.clone()).await.unwrap();
        app.entity::<Room>(booked.room).send(booked).await.unwrap();
    }
    check_queries(&app).await;
    app.shutdown().await;

    let app = open(&site).await;
    check_queries(&app).await;
    app.shutdown().await;
}
