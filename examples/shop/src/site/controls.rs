//! The page's two switches: the pace of the processors, and made-up visitors.

use std::sync::Arc;
use std::time::Duration;

use evenfold::{App, Error, Projection, ShardState};
use futures::{Stream, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};
use tokio::time::{sleep, timeout};

use crate::basket::{AddLine, Basket, CheckOut};
use crate::sample;
use crate::views::{ByBasket, ByCountry, ByCustomer, ByProduct};

/// How long slow processors rest between catching up.
const REST: Duration = Duration::from_secs(4);
/// How often the switch is compared with the shards, which the console can pause and resume too.
const POLL: Duration = Duration::from_millis(500);
/// The time between two visitors.
const FOOTFALL: Duration = Duration::from_millis(300);

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Pace {
    #[default]
    Running,
    Slow,
    Paused,
    /// Some shards are running and some are not, which only the console or a failure brings about.
    #[serde(skip_deserializing)]
    Mixed,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Settings {
    pub pace: Pace,
    visitors: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Change {
    pace: Option<Pace>,
    visitors: Option<bool>,
}

#[derive(Clone)]
pub struct Controls {
    app: App,
    settings: watch::Sender<Settings>,
    /// Held while processors are paused or resumed, so that the last order is the one that stands.
    turn: Arc<Mutex<()>>,
}

impl Controls {
    pub fn new(app: App) -> Self {
        Self { app, settings: watch::Sender::default(), turn: Arc::default() }
    }

    pub fn settings(&self) -> Settings {
        *self.settings.borrow()
    }

    /// Yields whenever the settings have changed.
    pub fn changes(&self) -> impl Stream<Item = ()> + use<> {
        stream::unfold(self.settings.subscribe(), |mut settings| async {
            settings.changed().await.ok().map(|()| ((), settings))
        })
    }

    /// Returns once the change is in force.
    pub async fn change(&self, Change { pace, visitors }: Change) -> Result<Settings, Error> {
        let _turn = self.turn.lock().await;
        match pace {
            Some(Pace::Running) => self.resume().await?,
            Some(_) => self.on_every_view(Order::Pause).await?,
            None => self.match_shards().await,
        }
        self.settings.send_modify(|settings| {
            settings.pace = pace.unwrap_or(settings.pace);
            settings.visitors = visitors.unwrap_or(settings.visitors);
        });
        Ok(self.settings())
    }

    /// Does what the settings call for, for ever. What fails is not tried again: its like follows.
    pub async fn run(&self) {
        let slowing = async {
            loop {
                sleep(REST).await;
                let _ = self.catch_up_if_slow().await;
            }
        };
        let polling = async {
            loop {
                let turn = self.turn.lock().await;
                self.match_shards().await;
                drop(turn);
                sleep(POLL).await;
            }
        };
        let visiting = async {
            loop {
                let _ = self.settings.subscribe().wait_for(|settings| settings.visitors).await;
                let _ = self.visit().await;
                sleep(FOOTFALL).await;
            }
        };
        tokio::join!(slowing, polling, visiting);
    }

    /// Sets the switch to what the shards are doing. Slow ones are paused between their turns, so
    /// to resume one in the console ends the slow pace. The caller holds the turn.
    async fn match_shards(&self) {
        let Some(found) = self.pace_of_shards().await else { return };
        self.settings.send_if_modified(|settings| {
            let is_resting = (settings.pace, found) == (Pace::Slow, Pace::Paused);
            !is_resting && std::mem::replace(&mut settings.pace, found) != found
        });
    }

    /// `None` if other nodes run them all.
    async fn pace_of_shards(&self) -> Option<Pace> {
        let shards = self.app.status().await.views.into_iter().flat_map(|view| view.shards);
        let paces = shards.filter_map(|shard| match shard.state {
            ShardState::Running | ShardState::Retrying(_) => Some(Pace::Running),
            ShardState::Paused => Some(Pace::Paused),
            ShardState::Elsewhere => None,
            _ => Some(Pace::Mixed),
        });
        paces.reduce(|one, other| if one == other { one } else { Pace::Mixed })
    }

    async fn catch_up_if_slow(&self) -> Result<(), Error> {
        let _turn = self.turn.lock().await;
        self.match_shards().await;
        if self.settings().pace == Pace::Slow {
            self.on_every_view(Order::Resume).await?;
            let _ = timeout(REST, self.on_every_view(Order::CatchUp)).await;
            self.on_every_view(Order::Pause).await?;
        }
        Ok(())
    }

    /// Shards start a moment after they are told to. Until then the switch would jump back.
    async fn resume(&self) -> Result<(), Error> {
        self.on_every_view(Order::Resume).await?;
        let started = async {
            while self.pace_of_shards().await.is_some_and(|pace| pace != Pace::Running) {
                sleep(Duration::from_millis(5)).await;
            }
        };
        let _ = timeout(REST, started).await;
        Ok(())
    }

    async fn on_every_view(&self, order: Order) -> Result<(), Error> {
        let app = &self.app;
        tokio::try_join!(
            order.give::<ByBasket>(app),
            order.give::<ByCountry>(app),
            order.give::<ByProduct>(app),
            order.give::<ByCustomer>(app),
        )?;
        Ok(())
    }

    async fn visit(&self) -> anyhow::Result<()> {
        let basket = self.app.entity::<Basket>(format!("visitor-{:016x}", fastrand::u64(..)));
        for line in sample::visit(&mut fastrand::Rng::new()) {
            basket.send(AddLine(line)).await?;
        }
        basket.send(CheckOut).await?;
        Ok(())
    }
}

#[derive(Clone, Copy)]
enum Order {
    Pause,
    Resume,
    CatchUp,
}

impl Order {
    async fn give<P: Projection>(self, app: &App) -> Result<(), Error> {
        let view = app.view::<P>();
        match self {
            Self::Pause => view.pause().await,
            Self::Resume => view.resume().await,
            Self::CatchUp => view.caught_up().await,
        }
    }
}
