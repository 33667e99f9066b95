//! The load that every entrant is given, the check on its count, and the choice of its settings.

use std::fmt::Display;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use evenfold_benches::bank::ACCOUNTS;
use evenfold_benches::load::closed_loop;

#[derive(Clone, Copy)]
pub struct Load {
    pub clients: u64,
    pub time: Duration,
}

impl Load {
    /// Has the clients call `deposit` with a random account and amount until the time is up.
    pub async fn run<F>(
        self,
        deposit: impl Fn(u64, u64) -> F + Clone + Send + 'static,
    ) -> Result<Run>
    where
        F: Future<Output = Result<()>> + Send,
    {
        let began = Instant::now();
        let deposit = move |number| deposit(number % ACCOUNTS, number / ACCOUNTS % 1000);
        let acknowledged = closed_loop(self.clients, self.time, deposit).await?;
        Ok(Run { acknowledged, elapsed: began.elapsed() })
    }

    /// Tries each setting for a tenth of the time, and measures the fastest afresh for all of it.
    pub async fn at_best<S: Copy + Display>(
        self,
        settings: impl IntoIterator<Item = S>,
        rate: impl AsyncFn(Load, S) -> Result<f64>,
    ) -> Result<Score> {
        let trial = Load { time: self.time / 10, ..self };
        let setting = fastest(settings, async |setting| rate(trial, setting).await).await?;
        Ok(Score { rate: rate(self, setting).await?, setting: setting.to_string() })
    }
}

/// The setting with the highest rate.
pub async fn fastest<S: Copy + Display>(
    settings: impl IntoIterator<Item = S>,
    rate: impl AsyncFn(S) -> Result<f64>,
) -> Result<S> {
    let mut tried = Vec::new();
    for setting in settings {
        let rate = rate(setting).await.with_context(|| format!("with {setting}"))?;
        if std::env::args().any(|argument| argument == "--trials") {
            eprintln!("  {rate:>8.0}/s with {setting}");
        }
        tried.push((rate, setting));
    }
    let fastest = tried.into_iter().max_by(|a, b| a.0.total_cmp(&b.0));
    Ok(fastest.context("there is no setting to try")?.1)
}

pub struct Run {
    pub acknowledged: u64,
    pub elapsed: Duration,
}

impl Run {
    /// Requests per second, provided that the store holds each exactly once.
    pub fn rate(&self, stored: u64) -> Result<f64> {
        let Run { acknowledged, elapsed } = *self;
        ensure!(stored == acknowledged, "{acknowledged} requests were counted, {stored} stored");
        Ok(stored as f64 / elapsed.as_secs_f64())
    }
}

pub struct Score {
    pub rate: f64,
    pub setting: String,
}
