//! The mail that tells a requester that their ticket is closed, and its removal when they are forgotten.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use evenfold::personal::Erasures;
use evenfold::{Delivery, Fact, Handle, HandlerError, async_trait};
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::task::spawn_blocking;

use crate::person::Person;
use crate::ticket::{Ticket, TicketEvent};

/// A folder for each person, with a JSON file for each mail, in place of a mail service.
pub struct Outbox(pub PathBuf);

#[async_trait]
impl Handle<Ticket> for Outbox {
    /// One key's events are handled in order, so no mail is written after its reader's erasure.
    fn key(&self, fact: &Fact<'_, Ticket>) -> String {
        match fact.event {
            TicketEvent::Closed { requester, .. } => requester.to_string(),
            _ => fact.id.clone(),
        }
    }

    async fn handle(
        &self,
        fact: &Fact<'_, Ticket>,
        delivery: &Delivery,
    ) -> Result<(), HandlerError> {
        let TicketEvent::Closed { requester, answer: Some(answer) } = fact.event else {
            return Ok(());
        };
        let ticket = delivery.entity::<Ticket>(fact.id).read(Ticket::clone).await?.value;
        let person = delivery.entity::<Person>(*requester).read(Person::clone).await?.value;
        let fields = [&person.name, &person.email, &ticket.subject, answer];
        let opened = delivery.personal().open(fields).await?;
        let [Ok(name), Ok(email), Ok(subject), Ok(answer)] = fields.map(|it| opened.get(it)) else {
            // They have been forgotten since.
            return Ok(());
        };
        if email.is_empty() {
            return Err(format!("person {requester} has no address").into());
        }
        let mail = json!({
            "to": email,
            "subject": format!("Closed: {subject}"),
            "text": format!("Dear {name},\n\n{answer}\n"),
        });

        // An event can be delivered again. Its delivery's id is then the same, and so is its file.
        let (folder, name) =
            (self.0.join(requester.to_string()), delivery.id().replace(':', "-") + ".json");
        Ok(spawn_blocking(move || save(&folder, &name, &mail.to_string())).await??)
    }
}

/// A mail is a copy in clear, outside the store, so no erasure reaches it by itself.
#[async_trait]
impl Handle<Erasures> for Outbox {
    fn key(&self, fact: &Fact<'_, Erasures>) -> String {
        fact.event.subject().to_owned()
    }

    async fn handle(&self, fact: &Fact<'_, Erasures>, _: &Delivery) -> Result<(), HandlerError> {
        // An operator can erase any text, and only a person's number may become a path.
        let subject = fact.event.subject();
        if !subject.bytes().all(|byte| byte.is_ascii_digit()) {
            return Ok(());
        }
        let folder = self.0.join(subject);
        match spawn_blocking(move || std::fs::remove_dir_all(folder)).await? {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }
}

/// Writes a file that appears whole or not at all, and only to its owner, unless it is there already.
pub(crate) fn save(folder: &Path, name: &str, text: &str) -> io::Result<()> {
    let path = folder.join(name);
    if !path.try_exists()? {
        std::fs::create_dir_all(folder)?;
        let mut draft = NamedTempFile::new_in(folder)?;
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
    }
    Ok(())
}
