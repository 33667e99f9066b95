//! A handler whose key has changed under its dead letters.

use super::*;

on_every_store!(a_dead_letter_whose_key_has_changed_is_kept_and_says_so);

struct Keyed {
    prefix: &'static str,
    /// It fails without one.
    log: Option<Log<Position>>,
}

#[async_trait]
impl Handle<bank::Account> for Keyed {
    fn key(&self, fact: &Fact<'_, bank::Account>) -> String {
        format!("{}{}", self.prefix, fact.id)
    }

    async fn handle(
        &self,
        fact: &Fact<'_, bank::Account>,
        _: &Delivery,
    ) -> Result<(), HandlerError> {
        self.log.as_ref().ok_or("it is down")?.lock().push(fact.position);
        Ok(())
    }
}

async fn a_dead_letter_whose_key_has_changed_is_kept_and_says_so(site: Site) {
    let release = async |prefix, log| {
        let handler = Handler::new("mail", Start::Beginning, Keyed { prefix, log }).attempts(1);
        open(old().handler(handler.of::<bank::Account>().on_failure(OnFailure::Park)), &site).await
    };
    let app = release("", None).await;
    let stored = [deposit(&app, "ada", 1).await, deposit(&app, "ada", 2).await];
    app.handler("mail").reached(stored[1]).await.unwrap();
    app.shutdown().await;

    let log = Log::default();
    let app = release("to ", Some(log.clone())).await;
    app.handler("mail").retry("ada").await.unwrap();
    until("it is parked again", async || {
        let letters = app.handler("mail").dead_letters().await.unwrap();
        let letter = letters.first().expect("it is not dropped");
        letter.failure.reason.contains(r#"has changed to "to ada""#)
    })
    .await;
    app.shutdown().await;

    let app = release("", Some(log.clone())).await;
    app.handler("mail").retry("ada").await.unwrap();
    until("both events are delivered", async || *log.lock() == stored).await;
    app.shutdown().await;
}
