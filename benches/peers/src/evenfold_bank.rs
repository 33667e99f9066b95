//! The deposits and transfers on Evenfold, with default settings. The clock runs until the views have caught up.

use std::time::Instant;

use anyhow::{Result, ensure};
use evenfold::App;
use evenfold_benches::bank::{Account, Deposit, Statement, bank, confirmed_deposits};
use evenfold_benches::load::in_namespace;
use evenfold_benches::transfers::{Popularity, Request, measure};
use futures::TryStreamExt;

use crate::load::{Load, Run, Score};
use crate::sql::{PoolSize, in_postgres};

pub async fn on_sled(load: Load) -> Result<Score> {
    let folder = tempfile::tempdir()?;
    let app = bank().open(folder.path()).await?;
    let mut run = deposit(&app, load).await?;
    let ended = Instant::now();
    let confirmed = confirmed_deposits(&app).await?;
    run.elapsed += ended.elapsed();
    let counted = run.acknowledged;
    ensure!(confirmed == counted, "{counted} deposits were counted, {confirmed} are in the view");
    score(app, run).await
}

pub async fn on_postgres(load: Load, url: &str, has_view: bool) -> Result<Score> {
    in_postgres(url, PoolSize(1), async |_, schema| {
        let builder = App::builder().aggregate::<Account>();
        let builder = if has_view { builder.projection::<Statement>() } else { builder };
        let app = builder.open(in_namespace(url, schema)).await?;
        let mut run = deposit(&app, load).await?;
        if has_view {
            let ended = Instant::now();
            app.view::<Statement>().caught_up().await?;
            run.elapsed += ended.elapsed();
        }
        score(app, run).await
    })
    .await
}

pub async fn transfers_on_postgres(
    load: Load,
    url: &str,
    popularity: &Popularity,
) -> Result<Score> {
    in_postgres(url, PoolSize(1), async |_, schema| {
        let location = in_namespace(url, schema);
        let measured = measure(&location, Request::Transfer, popularity.clone(), load.time).await?;
        Ok(Score {
            rate: measured.rate,
            setting: format!("defaults, {} retries", measured.retries),
        })
    })
    .await
}

async fn deposit(app: &App, load: Load) -> Result<Run> {
    let app = app.clone();
    load.run(move |account, amount| {
        let sent = app.entity::<Account>(account).send(Deposit(amount));
        async { Ok(sent.await.map(drop)?) }
    })
    .await
}

async fn score(app: App, run: Run) -> Result<Score> {
    let (mut commits, mut stored) = (app.commits().of::<Account>().read(), 0);
    while let Some(commit) = commits.try_next().await? {
        stored += commit.facts::<Account>()?.len() as u64;
    }
    app.shutdown().await;
    Ok(Score { rate: run.rate(stored)?, setting: "defaults".to_owned() })
}
