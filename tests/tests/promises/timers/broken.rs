//! Timers in great numbers, and timers whose decision panics.

use std::time::Instant;

use evenfold::Slice;

use super::*;

on_every_store!(a_broken_timer_shows_in_the_status_until_it_fires_or_is_cancelled);

#[derive(Clone, Serialize, Deserialize, Event)]
enum BellEvent {
    Struck,
    Jammed(bool),
}

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "bell", event = BellEvent, timer = Strike)]
struct Bell {
    strikes: usize,
    is_jammed: bool,
}

impl Evolve for Bell {
    fn evolve(&mut self, event: &BellEvent) {
        match event {
            BellEvent::Struck => self.strikes += 1,
            BellEvent::Jammed(is_jammed) => self.is_jammed = *is_jammed,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Strike;

impl Decide<Strike> for Bell {
    type Reply = ();

    fn decide(&self, _: &Strike, _: &Context<Self>) -> Decision<Self> {
        if self.is_jammed {
            // Unlike `panic!`, this prints nothing.
            std::panic::resume_unwind(Box::new("it is jammed"));
        }
        Ok(emit(BellEvent::Struck))
    }
}

enum Order {
    Jam(bool),
    /// Sets the timers with these numbers for a minute.
    Set(std::ops::Range<u32>, u32),
    Cancel(u32),
}

impl Decide<Order> for Bell {
    type Reply = ();

    fn decide(&self, order: &Order, _: &Context<Self>) -> Decision<Self> {
        Ok(match order {
            Order::Jam(is_jammed) => emit(BellEvent::Jammed(*is_jammed)),
            Order::Set(keys, minute) => keys.clone().fold(reply(()), |effect, key| {
                effect.schedule(key.to_string(), Timestamp::EPOCH + *minute * MINUTE, Strike)
            }),
            Order::Cancel(key) => reply(()).cancel(key.to_string()),
        })
    }
}

async fn open(site: &Site, clock: &Clock) -> App {
    alarms(clock).aggregate::<Bell>().open(site.location()).await.unwrap()
}

async fn order(app: &App, id: &str, orders: impl IntoIterator<Item = Order>) {
    for order in orders {
        app.entity::<Bell>(id).send(order).await.unwrap();
    }
}

async fn strikes(app: &App, id: &str) -> usize {
    app.entity::<Bell>(id).read(|bell| bell.strikes).await.unwrap().value
}

async fn strikes_reach(app: &App, id: &str, count: usize) {
    until("the bell has struck", async || strikes(app, id).await >= count).await;
}

/// Ids whose timers one shard fires.
fn neighbours<const COUNT: usize>() -> [String; COUNT] {
    let mut ids = (0u32..).map(|number| number.to_string()).filter(|id| Slice::of(id).get() == 0);
    std::array::from_fn(|_| ids.next().unwrap())
}

async fn a_broken_timer_shows_in_the_status_until_it_fires_or_is_cancelled(site: Site) {
    let clock = Clock::manual(Timestamp::EPOCH);
    let app = open(&site, &clock).await;
    let broken = async || app.status().await.broken_timers;
    order(&app, "a", [Order::Jam(true), Order::Set(0..1, 2), Order::Set(1..2, 1)]).await;
    assert_eq!(broken().await, []);
    clock.advance(2 * MINUTE);
    let tried_again = async || broken().await.iter().filter(|timer| timer.attempts > 1).count();
    until("both have been tried again", async || tried_again().await == 2).await;
    let first = broken().await.remove(0);
    assert_eq!((first.entity.id(), &*first.key, first.due), ("a", "1", Timestamp::EPOCH + MINUTE));
    assert_eq!(first.last_error, "decide panicked: it is jammed");

    order(&app, "a", [Order::Cancel(1)]).await;
    until("one is left", async || broken().await.len() == 1).await;
    order(&app, "a", [Order::Jam(false)]).await;
    until("none is left", async || broken().await.is_empty()).await;
    assert_eq!(strikes(&app, "a").await, 1);
    app.shutdown().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_broken_timer_keeps_its_back_off_while_sound_ones_fire() {
    let app = open(&Site::new(Engine::Memory), &Clock::manual(Timestamp::EPOCH)).await;
    let ([jammed, sound], began) = (neighbours(), Instant::now());
    order(&app, &jammed, [Order::Jam(true), Order::Set(0..1, 0)]).await;
    until("it has failed", async || !app.status().await.broken_timers.is_empty()).await;
    for count in 1..=100 {
        order(&app, &sound, [Order::Set(0..1, 0)]).await;
        strikes_reach(&app, &sound, count).await;
    }
    let attempts = app.status().await.broken_timers[0].attempts;
    // Pauses double from 50 ms to 30 s, and jitter takes up to a quarter off.
    let pause = |number| Duration::from_millis(50 << u32::min(number, 10)).min(MINUTE / 2) * 3 / 4;
    let least: Duration = (0..attempts - 1).map(pause).sum();
    assert!(began.elapsed() >= least, "{attempts} attempts in {:?}", began.elapsed());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn more_timers_than_a_shard_holds_can_be_changed_and_each_fires_when_due() {
    let (site, clock) = (Site::new(Engine::Memory), Clock::manual(Timestamp::EPOCH));
    let app = open(&site, &clock).await;
    let ids: [_; 30] = neighbours();
    for id in &ids {
        let timers = [Order::Set(0..100, 3), Order::Set(100..200, 1), Order::Set(200..300, 2)];
        order(&app, id, timers).await;
    }
    for id in &ids {
        order(&app, id, [Order::Set(0..10, 1), Order::Set(100..130, 3), Order::Cancel(299)]).await;
    }
    for count in [80, 179, 299] {
        clock.advance(MINUTE);
        for id in &ids {
            strikes_reach(&app, id, count).await;
        }
        for id in &ids {
            assert_eq!(strikes(&app, id).await, count);
        }
    }
    pending_are(&app, &[]).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn more_broken_timers_than_a_shard_holds_stop_no_sound_one_and_are_not_lost() {
    let clock = Clock::manual(Timestamp::EPOCH);
    let app = open(&Site::new(Engine::Memory), &clock).await;
    let [sound, jammed @ ..]: [_; 101] = neighbours();
    // A shard keeps the back-off of 16,384.
    for id in &jammed {
        order(&app, id, [Order::Jam(true), Order::Set(0..170, 1)]).await;
    }
    order(&app, &sound, [Order::Set(0..1, 2)]).await;
    clock.advance(2 * MINUTE);
    strikes_reach(&app, &sound, 1).await;
    assert_eq!(app.status().await.broken_timers.len(), 100);

    for id in &jammed {
        order(&app, id, [Order::Jam(false)]).await;
    }
    for id in &jammed {
        strikes_reach(&app, id, 170).await;
    }
    pending_are(&app, &[]).await;
}
