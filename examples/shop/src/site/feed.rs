//! A tab's one stream: whole boards, or the reason why there is none.
//!
//! It is never quiet for longer than [`LATE_AFTER`], so the page can tell a hung shop from an idle one.

use std::time::Duration;

use axum::http::StatusCode;
use evenfold::web::Problem;
use evenfold::{Error, Watch};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use serde::Serialize;
use tokio::time::{sleep, timeout};

use super::Site;
use super::board::{BARS, Board};
use super::controls::{Pace, Settings};
use crate::views::{ByBasket, ByCountry, ByProduct};

/// The least time between two boards. A watch skips what happens meanwhile.
const FRAME: Duration = Duration::from_millis(80);
/// How often a board is read even if no watch reports a change.
const PULSE: Duration = Duration::from_secs(1);
/// How long a board may take before the page is told that it is late.
const LATE_AFTER: Duration = Duration::from_secs(3);

#[derive(Serialize)]
#[serde(untagged)]
pub enum Message {
    Board(Box<Board>),
    /// It has the controls, because they may be the way out.
    Problem {
        #[serde(flatten)]
        problem: Problem,
        controls: Settings,
    },
}

pub fn messages(site: Site, basket: String) -> impl Stream<Item = Result<Message, Error>> {
    let controls = site.controls.clone();
    // A read that is late goes on, since the stream holds it.
    let boards = stream::unfold(boards(site, basket).boxed(), |mut boards| async {
        Some((timeout(LATE_AFTER, boards.next()).await.transpose()?, boards))
    });
    boards.map(move |board| {
        let controls = controls.settings();
        let problem = match board {
            Ok(Ok(board)) => return Ok(Message::Board(Box::new(board))),
            Ok(Err(invalid @ Error::Invalid(_))) => return Err(invalid),
            Ok(Err(Error::Behind { .. })) | Err(_) => late(controls.pace),
            Ok(Err(error)) => error.into(),
        };
        Ok(Message::Problem { problem, controls })
    })
}

/// Latest reads wait once a view has more commits to catch up on than the tail holds.
fn late(pace: Pace) -> Problem {
    let message = match pace {
        Pace::Running => "the views are slow to answer",
        _ => "the processors have fallen too far behind: set them to Running",
    };
    Problem::new(StatusCode::SERVICE_UNAVAILABLE, "behind", message)
}

/// The board with this basket now, and again whenever a part of it has changed.
fn boards(site: Site, basket: String) -> impl Stream<Item = Result<Board, Error>> {
    let (baskets, countries) = (site.app.view::<ByBasket>(), site.app.view::<ByCountry>());
    let best = || site.app.view::<ByProduct>().by(ByProduct::BEST_FIRST).limit(BARS);
    let changes = stream::select_all([
        changes(baskets.get(&basket).watch()),
        changes(baskets.get(&basket).confirmed().watch()),
        changes(countries.scan().watch()),
        changes(countries.scan().confirmed().watch()),
        changes(best().watch()),
        changes(best().confirmed().watch()),
        site.controls.changes().map(Ok).boxed(),
        stream::repeat(PULSE).then(sleep).map(Ok).boxed(),
    ]);
    // Whatever has changed within a frame makes one board.
    let frames = stream::iter([()]).chain(stream::repeat(FRAME).then(sleep));
    let changes = changes.ready_chunks(16).zip(frames).map(|(all, ())| Result::from_iter(all));
    changes.and_then(move |()| Board::read(site.clone(), basket.clone()))
}

fn changes<T: 'static>(watch: Watch<T>) -> BoxStream<'static, Result<(), Error>> {
    watch.map_ok(drop).boxed()
}
