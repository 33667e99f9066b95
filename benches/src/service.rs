//! The clients of an ordinary service, and Evenfold serving them.

use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use evenfold::personal::Personal;
use evenfold::{App, Error};
use futures::{TryStreamExt, stream::FuturesUnordered};

use crate::orders::{AddLine, Customer, Order, Summary, orders};
use crate::process::{Cost, Meter};
use crate::requests::{Request, Size};

pub const CLIENTS: u64 = 256;

/// Has the clients send every request, each waiting for its answer. Gives a running meter, which
/// was started as the last fifth began. No client pauses there.
pub async fn send_all<F>(
    size: Size,
    serve: impl Fn(Request) -> F + Clone + Send + 'static,
) -> Result<Meter>
where
    F: Future<Output = Result<()>> + Send,
{
    let next = Arc::new(AtomicU64::new(0));
    let client = |_| {
        let (next, serve) = (next.clone(), serve.clone());
        tokio::spawn(async move {
            let mut meter = None;
            loop {
                let number = next.fetch_add(1, Relaxed);
                if number >= size.commands {
                    return anyhow::Ok(meter);
                }
                if number == size.first_measured() {
                    meter = Some(Meter::start()?);
                }
                serve(size.request(number)).await?;
            }
        })
    };
    let mut clients: FuturesUnordered<_> = (0..CLIENTS).map(client).collect();
    let mut meter = None;
    while let Some(ended) = clients.try_next().await? {
        meter = meter.or(ended?);
    }
    meter.context("there are too few commands to measure a fifth of them")
}

/// Whose personal value each event's address is.
#[derive(Clone, Copy)]
pub enum Subject {
    Nobody,
    Customer,
    Order,
}

impl Subject {
    pub fn of(self, request: &Request) -> Option<String> {
        match self {
            Self::Nobody => None,
            Self::Customer => Some(request.line.customer.clone()),
            Self::Order => Some(request.order.clone()),
        }
    }
}

/// Gives the cost of the last fifth until both views have confirmed it, and how much of its time
/// came after the last reply.
pub async fn on_evenfold(location: &str, size: Size) -> Result<(Cost, Duration)> {
    let app = orders().open(location).await?;
    let measured = on_app(&app, size, Subject::Nobody).await?;
    app.shutdown().await;
    Ok(measured)
}

/// The same, on an app that is open.
pub async fn on_app(app: &App, size: Size, subject: Subject) -> Result<(Cost, Duration)> {
    let (summaries, customers) = (app.view::<Summary>(), app.view::<Customer>());

    let server = app.clone();
    let meter = send_all(size, move |request| serve(server.clone(), request, subject)).await?;
    let answered = Instant::now();
    futures::try_join!(summaries.caught_up(), customers.caught_up())?;
    let (catching_up, cost) = (answered.elapsed(), meter.stop(size.measured())?);

    let lines = summaries.scan().confirmed().fold(0, |sum, item| sum + item.row.lines).await?;
    size.check("the view of orders", lines.value)?;
    let lines = customers.scan().confirmed().fold(0, |sum, item| sum + item.row.lines).await?;
    size.check("the view of customers", lines.value)?;
    Ok((cost, catching_up))
}

async fn serve(app: App, request: Request, subject: Subject) -> Result<()> {
    let (subject, Request { order, key, mut line, is_read_back }) = (subject.of(&request), request);
    line.address = subject.map(|subject| Personal::new(subject, take(&mut line.deliver_to)));
    let receipt = app.entity::<Order>(order.as_str()).send(AddLine(line)).once(key).await?;
    if is_read_back {
        ensure!(lines_shown(&app, &order).await? >= receipt.reply, "a read was stale");
    }
    Ok(())
}

/// A read that times out behind a lagging view is asked again, so the lag counts as time.
async fn lines_shown(app: &App, order: &str) -> Result<u64> {
    loop {
        match app.view::<Summary>().get(order).await {
            Err(Error::Behind { .. }) => {}
            seen => {
                let Some(summary) = seen?.value else { return Ok(0) };
                if let Some(address) = &summary.address {
                    ensure!(!app.personal().open(&summary).await?.get(address)?.is_empty());
                }
                return Ok(summary.lines);
            }
        }
    }
}
