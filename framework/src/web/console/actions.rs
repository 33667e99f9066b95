//! What an operator may ask for, where the host allows it.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use axum::http::StatusCode;
use serde::Deserialize;
use tokio::time::timeout;

use super::ConsoleShared;
use crate::base::Obstacle;
use crate::domain::Invalid;
use crate::web::{Problem, SameOrigin};

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum ConsoleAction {
    PauseView {
        name: String,
    },
    ResumeView {
        name: String,
    },
    /// Replaces a rebuild that is under way.
    RebuildView {
        name: String,
    },
    /// Is refused while one is under way.
    StartRebuild {
        name: String,
    },
    CancelRebuild {
        name: String,
    },
    PauseHandler {
        name: String,
    },
    ResumeHandler {
        name: String,
    },
    Retry {
        name: String,
        key: String,
    },
    Discard {
        name: String,
        key: String,
    },
    Erase {
        subject: String,
        confirmation: String,
    },
}

impl ConsoleAction {
    async fn carry_out(self, shared: Arc<ConsoleShared>) -> Result<(), Problem> {
        let app = &shared.app;
        match self {
            Self::PauseView { name } => app.view_named(&name)?.pause().await?,
            Self::ResumeView { name } => app.view_named(&name)?.resume().await?,
            Self::RebuildView { name } => app.view_named(&name)?.rebuild().await?,
            Self::StartRebuild { name } => {
                let (view, _alone) = (app.view_named(&name)?, shared.starting_rebuild.lock().await);
                view.refresh().await?;
                if view.status().await.rebuild.is_some() {
                    let message = format_args!("{name} is being rebuilt already");
                    return Err(Problem::new(StatusCode::CONFLICT, "rebuilding", message));
                }
                view.rebuild().await?;
            }
            Self::CancelRebuild { name } => {
                if !app.view_named(&name)?.cancel_rebuild().await? {
                    let message = format_args!("{name} has no rebuild that can be cancelled");
                    return Err(Problem::new(StatusCode::CONFLICT, "not_rebuilding", message));
                }
            }
            Self::PauseHandler { name } => app.handler(&name).pause().await?,
            Self::ResumeHandler { name } => app.handler(&name).resume().await?,
            Self::Retry { name, key } => app.handler(&name).retry(&key).await?,
            Self::Discard { name, key } => app.handler(&name).discard(&key).await?,
            Self::Erase { subject, confirmation } if confirmation != subject => {
                return Err(Invalid::malformed("the confirmation", "it is not the subject").into());
            }
            Self::Erase { subject, .. } => app.personal().erase(subject).await?,
        }
        Ok(())
    }
}

/// Answers 204 when the action is done, and 202 if it is still under way at the app's timeout.
pub(super) async fn serve(
    _: SameOrigin,
    State(shared): State<Arc<ConsoleShared>>,
    action: Result<Json<ConsoleAction>, JsonRejection>,
) -> Result<StatusCode, Problem> {
    if !shared.has_actions {
        return Err(Problem::new(StatusCode::FORBIDDEN, "read_only", "this console is read-only"));
    }
    let node = shared.app.node();
    // On a task of its own, so that a client that leaves does not stop it half way.
    let work = action?.0.carry_out(shared.clone());
    let work = node.tasks.runtime.spawn(node.tasks.stopped.clone().run_until_cancelled_owned(work));
    let Ok(ended) = timeout(node.settings.timeout, work).await else {
        return Ok(StatusCode::ACCEPTED);
    };
    ended.ok().flatten().ok_or(Obstacle::Stopped)??;
    Ok(StatusCode::NO_CONTENT)
}
