//! A handler can read views, and they have its event.

use evenfold::{Delivery, Fact, Handle, Handler, HandlerError, Start, async_trait};
use evenfold_tests::bank::{Account, Deposit, Statement, bank};
use evenfold_tests::on_shared_stores;
use evenfold_tests::stores::Site;
use evenfold_tests::wait::in_time;
use tokio::sync::mpsc;

on_shared_stores!(a_paused_view_shows_a_handler_the_event_of_another_node);

struct Reader(mpsc::UnboundedSender<Option<Statement>>);

#[async_trait]
impl Handle<Account> for Reader {
    async fn handle(&self, fact: &Fact<'_, Account>, by: &Delivery) -> Result<(), HandlerError> {
        Ok(self.0.send(by.view::<Statement>().get(fact.id).await?.value)?)
    }
}

async fn a_paused_view_shows_a_handler_the_event_of_another_node(site: Site) {
    let (tell, mut told) = mpsc::unbounded_channel();
    let handler = Handler::new("reader", Start::Beginning, Reader(tell)).of::<Account>();
    let reader = bank().handler(handler).open(site.location()).await.unwrap();
    reader.view::<Statement>().pause().await.unwrap();
    let writer = evenfold::App::builder().aggregate::<Account>();
    let writer = writer.open(site.location()).await.unwrap();

    writer.entity::<Account>("ada").send(Deposit(5)).await.unwrap();
    let seen = in_time("the handler has read", told.recv()).await.unwrap();
    assert_eq!(seen, Some(Statement { paid_in: 5, paid_out: 0 }));
    writer.shutdown().await;
    reader.shutdown().await;
}
