//! Whether a purge is due or under way, for those who wait until the app has settled.

use super::policy::RetentionShared;
use super::{ClosedEntities, Policy, Purger, Retention, RetentionStatus};
use crate::base::Error;
use crate::domain::{EntityKey, Position};

const UNDER_WAY: &str = "a purge that has begun";

impl Retention {
    /// Describes a purge that is due. It asks the view, because another node may apply the policies.
    pub async fn unfinished_work(&self, end: Position) -> Result<Option<String>, Error> {
        if let Some(work) = self.view.unfinished_work(end).await? {
            return Ok(Some(work));
        }
        let RetentionShared { closed, policies, hurry, purging, .. } = &self.shared;
        let now = self.processor.node.settings.clock.now();
        for (Policy { schema, after }, status) in policies.iter().zip(self.status()) {
            let query = closed.by(ClosedEntities::BY_TIME).prefix((schema.name.to_owned(),));
            let oldest = query.limit(1).await?.value.items.pop();
            if let Some(item) = oldest.filter(|item| item.row.at + *after <= now) {
                hurry.notify_one();
                let entity = EntityKey::new(schema.name, &item.key.1);
                return Ok(Some(format!("the purge of {entity}{}", obstacles(status))));
            }
        }
        Ok(purging.try_lock().is_err().then(|| UNDER_WAY.to_owned()))
    }
}

fn obstacles(RetentionStatus { blockers, last_error, .. }: RetentionStatus) -> String {
    let blockers: Vec<_> = blockers.iter().map(ToString::to_string).collect();
    match last_error {
        Some(last_error) => format!(", which has failed: {last_error}"),
        None if blockers.is_empty() => String::new(),
        None => format!(", which is blocked by {}", blockers.join(", ")),
    }
}

impl Purger {
    /// Describes a purge, on any node, that may have its tombstones and has not removed the rest.
    pub async fn unfinished_work(&self) -> Result<Option<String>, Error> {
        Ok(self.node.purges().await?.unfinished.first().map(|_| UNDER_WAY.to_owned()))
    }
}
