//! The program that wrote the kept stores. What it declares must stay as it is.

use std::sync::Arc;
use std::time::Duration;

use evenfold::{
    Aggregate, App, Builder, Clock, Context, Decide, Decision, Delivery, Event, Evolve, Fact,
    Handle, Handler, HandlerError, OnFailure, Project, Projection, Row, Start, async_trait, emit,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, Event)]
pub enum BookEvent {
    Acquired {
        author: String,
    },
    #[event(tag = "loan", revision = 2)]
    Lent {
        days: u32,
    },
    #[event(tag = "loan")]
    Returned,
    Overdue,
    Reviewed(String),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct AlreadyOut;

#[derive(Serialize, Deserialize)]
pub struct Remind;

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "book", event = BookEvent, rejection = AlreadyOut, timer = Remind, tags = by_author)]
#[snapshot(every = 5, allow_skipped)]
pub struct Book {
    pub author: String,
    pub is_out: bool,
    pub reminders: u32,
    /// The events that were folded since it was loaded from a snapshot, or from nothing.
    #[serde(skip)]
    pub replayed: u64,
}

fn by_author(book: &Book, _: &BookEvent) -> Vec<String> {
    vec![format!("by {}", book.author)]
}

impl Evolve for Book {
    fn evolve(&mut self, event: &BookEvent) {
        self.replayed += 1;
        match event {
            BookEvent::Acquired { author } => self.author.clone_from(author),
            BookEvent::Lent { .. } => self.is_out = true,
            BookEvent::Returned => self.is_out = false,
            BookEvent::Overdue => self.reminders += 1,
            BookEvent::Reviewed(_) => {}
        }
    }
}

/// Each event is also the command that asks for it. The reply is the version before.
impl Decide<BookEvent> for Book {
    type Reply = u64;

    fn decide(&self, event: &BookEvent, context: &Context<Self>) -> Decision<Self, u64> {
        let effect = emit(event.clone()).reply(context.version);
        match *event {
            BookEvent::Lent { .. } if self.is_out => Err(AlreadyOut),
            BookEvent::Lent { days } => {
                Ok(effect.schedule("due", context.now + DAY * days, Remind))
            }
            BookEvent::Returned => Ok(effect.cancel("due")),
            _ => Ok(effect),
        }
    }
}

impl Decide<Remind> for Book {
    type Reply = ();

    fn decide(&self, _: &Remind, _: &Context<Self>) -> Decision<Self> {
        Ok(emit(BookEvent::Overdue))
    }
}

/// Declares an aggregate that sums numbers, and stores them in another codec.
macro_rules! tally {
    ($tally:ident, $event:ident, $name:literal, $codec:ident) => {
        #[derive(Clone, Serialize, Deserialize, Event)]
        #[event(codec = $codec)]
        pub enum $event {
            Added { amount: u32 },
        }

        #[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
        #[aggregate(name = $name, event = $event, codec = $codec)]
        #[snapshot(every = 2)]
        pub struct $tally(pub u32);

        impl Evolve for $tally {
            fn evolve(&mut self, $event::Added { amount }: &$event) {
                self.0 += amount;
            }
        }

        impl Decide<u32> for $tally {
            type Reply = u32;

            fn decide(&self, &amount: &u32, _: &Context<Self>) -> Decision<Self, u32> {
                Ok(emit($event::Added { amount }).reply(self.0 + amount))
            }
        }
    };
}
tally!(Loans, LoansEvent, "loans", json);
tally!(Days, DaysEvent, "days", bincode);

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "catalogue", from = Book, shards = 2)]
pub struct Card {
    #[index]
    pub author: String,
    pub review: String,
}

impl Project<Book> for Card {
    fn project(row: &mut Row<Self>, fact: &Fact<Book>) {
        match fact.event {
            BookEvent::Acquired { author } => row.author.clone_from(author),
            BookEvent::Reviewed(text) => row.review.clone_from(text),
            _ => {}
        }
    }
}

/// Counts loans and their days.
#[derive(Clone, Default)]
pub struct Clerk {
    /// Makes it fail on the books `lost` and `torn`, and never finish with `slow`.
    pub is_troubled: bool,
    pub handled: Arc<Mutex<Vec<(String, u64)>>>,
}

#[async_trait]
impl Handle<Book> for Clerk {
    async fn handle(&self, fact: &Fact<'_, Book>, by: &Delivery) -> Result<(), HandlerError> {
        match fact.id.as_str() {
            "lost" | "torn" if self.is_troubled => return Err("it is not on the shelf".into()),
            "slow" if self.is_troubled => std::future::pending().await,
            _ => {}
        }
        if let BookEvent::Lent { days } = *fact.event {
            by.entity::<Loans>("all").send("count", 1).await?;
            by.entity::<Days>("all").send("count", days).await?;
        }
        self.handled.lock().push((fact.id.clone(), fact.version));
        Ok(())
    }
}

pub fn library(clock: &Clock, clerk: &Clerk) -> Builder {
    let clerk = Handler::new("clerk", Start::Beginning, clerk.clone()).of::<Book>();
    App::builder()
        .aggregate::<Book>()
        .aggregate::<Loans>()
        .aggregate::<Days>()
        .projection::<Card>()
        .handler(clerk.attempts(1).on_failure(OnFailure::Park))
        .clock(clock.clone())
        .lease(Duration::from_secs(2))
        .timeout(Duration::from_secs(120))
}
