//! Erasing and readmitting a subject, and its aliases.

use futures::future::BoxFuture;
use tokio::sync::oneshot;

use super::{Erasure, Erasures, PersonalData};
use crate::base::{Error, Obstacle, SendError};
use crate::domain::Invalid;
use crate::domain::personal::check_subject;
use crate::keyring::RecordErasure;
use crate::store::Swap;
use crate::unique::{Retire, Unique};

/// `None` if the command was rejected.
fn unless_rejected<T, R>(sent: Result<T, SendError<R>>) -> Result<Option<T>, Error> {
    match sent {
        Ok(receipt) => Ok(Some(receipt)),
        Err(SendError::Rejected(_)) => Ok(None),
        Err(SendError::NotApplied(obstacle) | SendError::InDoubt(obstacle)) => Err(obstacle.into()),
        Err(SendError::Invalid(invalid)) => Err(invalid.into()),
    }
}

impl PersonalData {
    /// Erases the subject up to a generation, or up to its present one.
    pub(crate) fn erase_through(
        &self,
        subject: String,
        generation: Option<u16>,
    ) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async move {
            check_subject(&subject)?;
            let (personal, (reply, erased)) = (self.clone(), oneshot::channel());
            self.keyring()?.node.tasks.spawn(async move {
                let _ = reply.send(personal.erase_to_end(subject, generation).await);
            });
            erased.await.map_err(|_| Obstacle::Stopped)?
        })
    }

    async fn erase_to_end(&self, subject: String, generation: Option<u16>) -> Result<(), Error> {
        let keyring = self.keyring()?;
        keyring.catch_up().await?;
        let (present, is_erased) = keyring.vault.state_of(&subject).await?;
        // A restored vault may lack a readmission, whose key a later restore must not bring back.
        // It cannot lack two, since the journal has the erasure between them.
        let generation = generation.unwrap_or(present.saturating_add(is_erased.into()));
        self.record(Erasure::Erased { subject: subject.clone(), generation }).await?;
        let leases_end = keyring.leases_end();
        if generation >= present {
            self.drop_aliases(subject).await?;
        }
        leases_end.await;
        Ok(())
    }

    pub(super) fn readmit_boxed(&self, subject: String) -> BoxFuture<'_, Result<bool, Error>> {
        self.run(move |keyring| async move {
            check_subject(&subject)?;
            loop {
                keyring.catch_up().await?;
                let (erased, true) = keyring.vault.state_of(&subject).await? else {
                    return Ok(false);
                };
                // Until then another node might seal a new value with the destroyed key.
                keyring.leases_end().await;
                if keyring.vault.readmit(&subject, erased).await? == Swap::Done {
                    return Ok(true);
                }
            }
        })
    }

    async fn record(&self, erasure: Erasure) -> Result<(), Error> {
        let erasures = self.entities.entity::<Erasures>(&Erasures::ID.to_owned());
        unless_rejected(erasures.send(RecordErasure(erasure)).internal().await)?;
        Ok(self.keyring()?.catch_up().await?)
    }

    /// The journal settles whose each alias is. One that is retired can never be claimed again, so
    /// nobody comes to hold an alias that no longer stands for its value.
    async fn drop_aliases(&self, subject: String) -> Result<(), Error> {
        let mut aliases = Vec::new();
        for alias in self.keyring()?.vault.aliases_of(&subject).await? {
            let retire = self.entities.entity::<Unique>(&alias).send(Retire(subject.clone()));
            let is_retired = match retire.internal().await {
                Err(SendError::Invalid(Invalid::Closed { .. } | Invalid::Purged { .. })) => true,
                sent => unless_rejected(sent)?.is_some(),
            };
            aliases.extend(is_retired.then_some(alias));
        }
        match aliases.is_empty() {
            true => Ok(()),
            false => self.record(Erasure::AliasesDropped { subject, aliases }).await,
        }
    }

    pub(super) fn make_alias(
        &self,
        subject: String,
        value: String,
    ) -> BoxFuture<'_, Result<String, Error>> {
        let personal = self.clone();
        self.run(move |keyring| async move {
            check_subject(&subject)?;
            keyring.catch_up().await?;
            while !keyring.vault.state_of(&subject).await?.1 {
                let alias = keyring.vault.alias(&subject, &value).await?;
                let claim = personal.entities.entity::<Unique>(&alias);
                if claim.read(Unique::is_retired).await?.value {
                    // The erasure that retired it may have been cut short.
                    keyring.vault.drop_aliases(&[alias]).await?;
                    continue;
                }
                // Either this sees an erasure that has begun meanwhile, or that sees the alias.
                if !keyring.vault.state_of(&subject).await?.1 {
                    return Ok(alias);
                }
                personal.drop_aliases(subject.clone()).await?;
            }
            Err(Invalid::SubjectErased { subject }.into())
        })
    }
}
