//! A node that renames members and opens their names, and says when each attempt began.

use std::time::SystemTime;

use anyhow::Result;
use evenfold::{Invalid, SendError, Timestamp};
use evenfold_tests::members::{Member, club, name_of, rename};
use futures::future::join_all;

/// Each line is `MEMBER MICROSECONDS OUTCOME`. An attempt that fails for want of time prints none.
pub async fn run(store: &str, members: &[&str]) -> Result<()> {
    let app = club().open(store).await?;
    let now = || Timestamp::from(SystemTime::now()).as_micros();
    join_all(members.iter().map(async |id| {
        loop {
            let began = now();
            match app.entity::<Member>(*id).send(rename("Ada")).await {
                Ok(_) => println!("{id} {began} stored"),
                Err(SendError::Invalid(Invalid::SubjectErased { .. })) => {
                    println!("{id} {began} refused");
                }
                Err(_) => {}
            }
            let began = now();
            match name_of(&app, id).await {
                Ok(Some(_)) => println!("{id} {began} opened"),
                Ok(None) => println!("{id} {began} erased"),
                Err(_) => {}
            }
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    }))
    .await;
    Ok(())
}
