//! The ordinary service on Evenfold, in PostgreSQL, exactly as the benchmark `service` runs it.

use anyhow::Result;
use evenfold_benches::load::in_namespace;
use evenfold_benches::requests::Size;
use evenfold_benches::service::on_evenfold;

use crate::load::Score;
use crate::sql::{PoolSize, in_postgres};

pub async fn on_postgres(size: Size, url: &str) -> Result<Score> {
    in_postgres(url, PoolSize(1), async |_, schema| {
        let (cost, _) = on_evenfold(&in_namespace(url, schema), size).await?;
        Ok(Score { rate: cost.rate, setting: "defaults".to_owned() })
    })
    .await
}
