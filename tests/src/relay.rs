//! One command that sets off a handler's command, a timer and a handler's transaction, in turn.

use std::time::Duration;

use evenfold::{
    Aggregate, App, Builder, Clock, Context, Decide, Decision, Delivery, Event, Evolve, Fact,
    Handle, Handler, HandlerError, Recorded, Start, async_trait, emit,
};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use crate::wait::in_time;

/// How long after `Received` its timer is due.
pub const DELAY: Duration = Duration::from_secs(60);

/// Each is also the command that stores it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, Event)]
pub enum Step {
    Started,
    Received,
    Expired,
    Finished,
}

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "runner", event = Step, timer = Step)]
pub struct Runner {
    steps: u32,
}

impl Evolve for Runner {
    fn evolve(&mut self, _: &Step) {
        self.steps += 1;
    }
}

impl Decide<Step> for Runner {
    type Reply = ();

    fn decide(&self, &step: &Step, context: &Context<Self>) -> Decision<Self> {
        Ok(match step {
            Step::Received => emit(step).schedule("expiry", context.now + DELAY, Step::Expired),
            _ => emit(step),
        })
    }
}

struct Relay;

#[async_trait]
impl Handle<Runner> for Relay {
    async fn handle(&self, fact: &Fact<'_, Runner>, by: &Delivery) -> Result<(), HandlerError> {
        let (second, third) = (by.entity::<Runner>("second"), by.entity::<Runner>("third"));
        match fact.event {
            Step::Started => drop(second.send("pass", Step::Received).await?),
            Step::Expired => {
                by.transact("end", (third, second), |(it, _)| it.send(Step::Finished)).await?;
            }
            Step::Received | Step::Finished => {}
        }
        Ok(())
    }
}

pub fn relay(clock: &Clock) -> Builder {
    let handler = Handler::new("relay", Start::Beginning, Relay).of::<Runner>();
    App::builder().clock(clock.clone()).aggregate::<Runner>().handler(handler)
}

/// The journal's first commits, once there are so many.
pub async fn first_commits(app: &App, count: usize) -> Vec<Recorded> {
    let commits = app.commits().follow().take(count).try_collect();
    in_time("the relay has got so far", commits).await.expect("the journal can be read")
}
