//! An outbox to NATS JetStream that loses and doubles nothing, through a lost acknowledgement and
//! a crash of the broker. It starts a broker of its own.
//!
//! `cargo run --example outbox --features nats -- PATH/TO/nats-server`

mod account;
mod broker;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use account::{Account, Deposit, Deposited};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::{Config, LastRawMessageErrorKind, Stream};
use async_nats::jetstream::{self, Context};
use broker::Broker;
use evenfold::{App, Delivery, Fact, Handle, Handler, HandlerError, Start, async_trait};

struct Publisher {
    jetstream: Context,
    stream: Stream,
    /// For the demonstration: whether the next acknowledgement never arrives.
    loses_an_acknowledgement: AtomicBool,
}

/// JetStream drops a repeated message id only within the stream's duplicate window, and an outage
/// can be longer. So each account has a subject, whose last message tells what the broker has.
#[async_trait]
impl Handle<Account> for Publisher {
    async fn handle(&self, fact: &Fact<'_, Account>, _: &Delivery) -> Result<(), HandlerError> {
        // An id is any text, but dots, spaces and wildcards mean something in a subject.
        let subject = format!("accounts.{}", hex::encode(fact.id));
        let (sequence, published) =
            match self.stream.get_last_raw_message_by_subject(&subject).await {
                Ok(last) => {
                    let version = last.headers.get("Version").ok_or("a message has no version")?;
                    (last.sequence, version.as_str().parse()?)
                }
                Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => (0, 0),
                Err(error) => return Err(error.into()),
            };
        if fact.version <= published {
            return Ok(());
        }
        let message = PublishMessage::build()
            .header("Version", fact.version.to_string())
            .payload(serde_json::to_vec(fact.event)?.into())
            // An earlier attempt may still be on its way. The broker takes only one of the two.
            .expected_last_subject_sequence(sequence);
        let acknowledgement = self.jetstream.send_publish(subject, message).await?;
        if self.loses_an_acknowledgement.swap(false, Ordering::Relaxed) {
            std::future::pending::<()>().await;
        }
        acknowledgement.await?;
        Ok(())
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut broker = Broker::start()?;
    let client = async_nats::ConnectOptions::new().retry_on_initial_connect();
    let mut jetstream = jetstream::new(client.connect(broker.address()).await?);
    jetstream.set_timeout(Duration::from_secs(60));
    let config = Config {
        name: "accounts".into(),
        subjects: vec!["accounts.*".into()],
        // It is as short as can be, to show that nothing rests on it.
        duplicate_window: Duration::from_millis(100),
        ..Config::default()
    };
    let stream = jetstream.create_stream(config).await?;

    let publisher =
        Publisher { jetstream, stream: stream.clone(), loses_an_acknowledgement: true.into() };
    let outbox = Handler::new("outbox", Start::Beginning, publisher)
        .of::<Account>()
        .attempt_timeout(Duration::from_secs(2))
        .retry_forever()
        .stuck_after(Duration::from_secs(1));
    let app = App::builder().aggregate::<Account>().handler(outbox).open("memory:").await?;
    let ada = app.entity::<Account>("ada");

    ada.send(Deposit(1)).await?;
    app.handler("outbox").caught_up().await?;
    println!("the first deposit is published, although its acknowledgement was lost");

    broker.kill()?;
    for amount in 2..=10 {
        ada.send(Deposit(amount)).await?;
    }
    while !app.status().await.handlers[0].stuck.iter().any(|stuck| stuck.attempt > 1) {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    println!("the broker is down: commands go on, and the status shows a stuck delivery");

    broker.restart()?;
    app.handler("outbox").caught_up().await?;
    let mut amounts = Vec::new();
    for sequence in 1..=stream.get_info().await?.state.last_sequence {
        let message = stream.get_raw_message(sequence).await?;
        amounts.push(serde_json::from_slice::<Deposited>(&message.payload)?.amount);
    }
    println!("the broker is back, and has the deposits {amounts:?}");
    assert_eq!(amounts, Vec::from_iter(1..=10));
    app.shutdown().await;
    Ok(())
}
