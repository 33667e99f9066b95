//! The model's domain, and one run of an app that records all that it is told.

use std::sync::Arc;
use std::time::Duration;

use evenfold::{
    Aggregate, AnyIndex, App, Context, Decide, Decision, Error, Event, Evolve, Fact, Index,
    Obstacle, Page, Position, Project, Projection, Query, Route, Row, Seen, Sources, Update, View,
    Watch, async_trait, emit_all,
};
use evenfold_tests::faults::Faults;
use evenfold_tests::stores::Site;
use fastrand::Rng;
use futures::StreamExt;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::super::PATIENT;
use super::super::hindered::Hindered;
use super::oracle::{Answer, Owed, Record, Told, Write};

pub const ROWS: u8 = 6;
const LONG_TAIL: usize = 10_000;

#[derive(Debug, Clone, Serialize, Deserialize, Event)]
pub enum Stroke {
    Drawn { rows: Vec<u8>, stamp: u32 },
    Erased { row: u8 },
}

impl Stroke {
    pub fn rows(&self) -> Vec<u8> {
        match self {
            Self::Drawn { rows, .. } => rows.clone(),
            Self::Erased { row } => vec![*row],
        }
    }
}

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "pen", event = Stroke)]
struct Pen;

impl Evolve for Pen {
    fn evolve(&mut self, _: &Stroke) {}
}

impl Decide<Vec<Stroke>> for Pen {
    type Reply = ();

    fn decide(&self, strokes: &Vec<Stroke>, _: &Context<Self>) -> Decision<Self> {
        Ok(emit_all(strokes.clone()))
    }
}

/// The stamps since the row was last erased, so any missing, doubled or misplaced event shows.
#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
struct Trail<const SHARDS: u16>(Vec<u32>);

impl<const N: u16> Trail<N> {
    const LAST: Index<Self, u32> =
        Index::new("last", |trail| trail.0.last().copied().into_iter().collect());
}

impl<const N: u16> Projection for Trail<N> {
    const NAME: &'static str = "trail";
    const SHARDS: u16 = N;
    type Key = u8;

    fn sources(sources: &mut impl Sources<Self>) {
        sources.add::<Pen>();
    }

    fn indexes() -> Vec<AnyIndex<Self>> {
        vec![Self::LAST.into()]
    }
}

impl<const N: u16> Route<Pen> for Trail<N> {
    fn keys(fact: &Fact<Pen>) -> Vec<u8> {
        fact.event.rows()
    }
}

impl<const N: u16> Project<Pen> for Trail<N> {
    fn project(row: &mut Row<Self>, fact: &Fact<Pen>) {
        match fact.event {
            Stroke::Drawn { stamp, .. } => row.0.push(*stamp),
            Stroke::Erased { .. } => row.remove(),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Ask {
    Row(u8),
    Many,
    /// All rows, through the index.
    Page,
    /// The same, with a filter.
    Filtered,
}

impl Ask {
    pub const OF_ALL_ROWS: [Self; 3] = [Self::Many, Self::Page, Self::Filtered];
}

/// Rows keep entering and leaving what this keeps.
pub fn is_even(trail: &[u32]) -> bool {
    trail.len().is_multiple_of(2)
}

fn even<const N: u16>(view: &View<Trail<N>>) -> Query<Trail<N>, u32> {
    view.by(Trail::LAST).filter(|trail| is_even(&trail.0))
}

/// A view of trails, whatever its count of shards.
#[async_trait]
pub trait Trails: Send + Sync {
    async fn read(&self, ask: Ask, is_confirmed: bool, after: Position) -> Vec<Answer>;
    fn watch(&self, ask: Ask, is_confirmed: bool) -> BoxStream<'static, Told>;
    async fn pause(&self);
    async fn resume(&self);
    async fn rebuild(&self);
    async fn caught_up(&self);
}

fn of_row<const N: u16>(row: u8, seen: &Seen<Option<Trail<N>>>) -> Vec<Answer> {
    let value = seen.value.clone().map(|trail| trail.0);
    let (position, provisional) = (seen.position, seen.provisional);
    vec![Answer { row, value, position, is_position_exact: true, provisional, is_filtered: false }]
}

fn of_many<const N: u16>(seen: &Seen<Vec<Option<Trail<N>>>>) -> Vec<Answer> {
    let answer = |(row, trail): (u8, &Option<Trail<N>>)| Answer {
        row,
        value: trail.clone().map(|trail| trail.0),
        position: seen.position,
        is_position_exact: false,
        provisional: seen.provisional || trail.is_none(),
        is_filtered: false,
    };
    (0..ROWS).zip(&seen.value).map(answer).collect()
}

fn of_page<const N: u16>(seen: &Seen<Page<Trail<N>>>, is_filtered: bool) -> Vec<Answer> {
    let items = &seen.value.items;
    assert!(items.is_sorted_by_key(|item| (item.row.0.last(), item.key)), "out of order");
    let answer = |row| {
        let mut found = items.iter().filter(|item| item.key == row);
        let item = found.next();
        assert!(found.next().is_none(), "row {row} is listed twice");
        Answer {
            row,
            value: item.map(|item| item.row.0.clone()),
            position: seen.position,
            is_position_exact: false,
            provisional: item.is_none_or(|item| item.provisional),
            is_filtered,
        }
    };
    (0..ROWS).map(answer).collect()
}

fn told<T: Send + 'static>(
    watch: Watch<T>,
    answers: impl Fn(&Seen<T>) -> Vec<Answer> + Send + 'static,
) -> BoxStream<'static, Told> {
    let tell = move |update: Result<Update<T>, Error>| match update {
        Err(Error::Unavailable(Obstacle::Stopped)) => None,
        Err(error) => Some(Told::Error(error)),
        Ok(update) => {
            let answers = answers(update.seen());
            let is_corrected = matches!(update, Update::Corrected(_));
            let provisional = update.seen().provisional;
            let is_named_well =
                is_corrected || matches!(update, Update::Optimistic(_)) == provisional;
            Some(Told::Update { answers, provisional, is_corrected, is_named_well })
        }
    };
    watch.filter_map(move |update| std::future::ready(tell(update))).boxed()
}

#[async_trait]
impl<const N: u16> Trails for View<Trail<N>> {
    async fn read(&self, ask: Ask, is_confirmed: bool, after: Position) -> Vec<Answer> {
        macro_rules! ask {
            ($read:expr) => {{
                let read = $read.after(after);
                if is_confirmed { read.confirmed() } else { read }.await.unwrap()
            }};
        }
        match ask {
            Ask::Row(row) => of_row(row, &ask!(self.get(row))),
            Ask::Many => of_many(&ask!(self.get_many(0..ROWS))),
            Ask::Page => of_page(&ask!(self.by(Trail::LAST)), false),
            Ask::Filtered => of_page(&ask!(even(self)), true),
        }
    }

    fn watch(&self, ask: Ask, is_confirmed: bool) -> BoxStream<'static, Told> {
        macro_rules! watch {
            ($read:expr) => {
                if is_confirmed { $read.confirmed().watch() } else { $read.watch() }
            };
        }
        match ask {
            Ask::Row(row) => told(watch!(self.get(row)), move |seen| of_row(row, seen)),
            Ask::Many => told(watch!(self.get_many(0..ROWS)), of_many),
            Ask::Page => told(watch!(self.by(Trail::LAST)), |seen| of_page(seen, false)),
            Ask::Filtered => told(watch!(even(self)), |seen| of_page(seen, true)),
        }
    }

    async fn pause(&self) {
        View::pause(self).await.unwrap();
    }

    async fn resume(&self) {
        View::resume(self).await.unwrap();
    }

    async fn rebuild(&self) {
        View::rebuild(self).await.unwrap();
    }

    async fn caught_up(&self) {
        View::caught_up(self).await.unwrap();
    }
}

pub struct Node {
    pub id: u32,
    pub app: App,
    pub view: Box<dyn Trails>,
    pub journal: Arc<Faults>,
    pub rows: Arc<Hindered>,
    pub record: Arc<Record>,
    /// What its latest reads owe from now on.
    owed: Mutex<Owed>,
    /// The highest position at which it has shown each row as confirmed.
    confirmed: Mutex<[Position; ROWS as usize]>,
}

impl Node {
    pub async fn open(site: &Site, record: &Arc<Record>, rng: &mut Rng) -> Arc<Self> {
        let (store, journal) = Faults::around(site.store().await);
        let (store, rows) = Hindered::around(store);
        let tail = if rng.u8(..3) == 0 { rng.usize(1..12) } else { LONG_TAIL };
        let builder = App::builder().aggregate::<Pen>().timeout(PATIENT).tail(tail);
        let builder = builder.lease(Duration::from_millis(400));
        let (app, view): (_, Box<dyn Trails>) = if rng.bool() {
            let app = builder.projection::<Trail<2>>().open(store).await.unwrap();
            (app.clone(), Box::new(app.view::<Trail<2>>()))
        } else {
            let app = builder.projection::<Trail<5>>().open(store).await.unwrap();
            (app.clone(), Box::new(app.view::<Trail<5>>()))
        };

        let id = rng.u32(..);
        let owed = Owed { node: id, all_through: record.end(), own_through: Position::START };
        // Some come twice, so that a slow watcher may share its reads with a quick one.
        let latest = (0..ROWS).chain([0]).map(Ask::Row).chain(Ask::OF_ALL_ROWS.repeat(2));
        let stored = [Ask::Row(1), Ask::Filtered].map(|ask| (ask, true));
        let watched = latest.map(|ask| (ask, false)).chain(stored);
        // A third of the runs have no watcher, because nothing then reads between the writes.
        for (ask, is_confirmed) in watched.filter(|_| !id.is_multiple_of(3)) {
            let log = record.watcher(owed, tail == LONG_TAIL, is_confirmed);
            let (mut updates, is_slow) = (view.watch(ask, is_confirmed), rng.u8(..3) == 0);
            tokio::spawn(async move {
                while let Some(told) = updates.next().await {
                    log.lock().push(told);
                    if is_slow {
                        tokio::time::sleep(Duration::from_millis(15)).await;
                    }
                }
            });
        }
        let confirmed = Mutex::new([owed.all_through; _]);
        let (record, owed) = (record.clone(), Mutex::new(owed));
        Arc::new(Self { id, app, view, journal, rows, record, owed, confirmed })
    }

    pub async fn write(&self, pen: String, strokes: Vec<Stroke>) {
        let position = self.app.entity::<Pen>(&pen).send(strokes.clone()).await.unwrap().position;
        self.record.wrote(Write { position, node: self.id, pen, strokes });
        let own_through = &mut self.owed.lock().own_through;
        *own_through = position.max(*own_through);
    }

    pub async fn read(&self, ask: Ask, is_confirmed: bool, after: Position) {
        let (owed, confirmed) = (*self.owed.lock(), *self.confirmed.lock());
        let answers = self.view.read(ask, is_confirmed, after).await;
        if !is_confirmed {
            let all_through = owed.all_through.max(after);
            self.record.read_together(Owed { all_through, ..owed }, answers.clone());
        }
        for mut answer in answers {
            let row = usize::from(answer.row);
            let mut owed = Owed { all_through: confirmed[row].max(after), ..owed };
            if is_confirmed {
                assert!(!answer.provisional || answer.value.is_none() && !answer.is_position_exact);
                (answer.provisional, owed.own_through) = (false, Position::START);
            }
            if answer.is_position_exact && !answer.provisional {
                let shown = &mut self.confirmed.lock()[row];
                *shown = answer.position.max(*shown);
            }
            self.record.read(owed, answer);
        }
    }
}
