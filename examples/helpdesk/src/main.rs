//! Serves the helpdesk. It can be killed at any moment, and loses nothing that it acknowledged.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Context;
use clap::Parser;
use helpdesk::{helpdesk, mail::Outbox, master_key::master_key, routes::routes};
use tokio::net::TcpListener;

/// A helpdesk's JSON routes. Nobody is asked to log in, so keep them on loopback.
///
/// The master key is taken from EVENFOLD_MASTER_KEY. Without it, one is made and kept in the folder.
#[derive(Parser)]
struct Arguments {
    /// Where to keep the store and the outbox.
    folder: PathBuf,
    /// The address to serve on.
    #[arg(long, default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Arguments { folder, listen } = Arguments::parse();
    let key = master_key(&folder)?;
    let listener =
        TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
    let app = helpdesk(Outbox(folder.join("outbox")), key).open(folder.join("store")).await?;

    println!("http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, routes(app)).await?)
}
