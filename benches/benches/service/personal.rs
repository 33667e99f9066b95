//! The service with a master key, and the time that erasing one of its subjects takes afterwards.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use evenfold::personal::MasterKey;
use evenfold_benches::orders::{Summary, orders};
use evenfold_benches::requests::Size;
use evenfold_benches::service::{Subject, on_app};

use crate::Run;

const ERASURES: u64 = 15;

pub async fn run(location: &str, size: Size, subject: Subject) -> Result<Run> {
    let app = orders().master_key(MasterKey::from([7; 32])).open(location).await?;
    let (cost, catching_up) = on_app(&app, size, subject).await?;
    let mut times = Vec::<Duration>::new();
    for number in 0..ERASURES {
        let request = size.request(size.commands / ERASURES * number);
        let Some(subject) = subject.of(&request) else { break };
        let began = Instant::now();
        app.personal().erase(subject).await?;
        times.push(began.elapsed());

        let row = app.view::<Summary>().get(&request.order).await?.value.unwrap_or_default();
        let address = row.address.unwrap_or_default();
        ensure!(app.personal().open(&address).await?.get(&address).is_err(), "it still opens");
    }
    app.shutdown().await;
    times.sort();
    Ok(Run { cost, catching_up, erasing: times.get(times.len() / 2).copied() })
}
