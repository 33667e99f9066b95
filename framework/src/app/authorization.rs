//! Gives an authorization hook its app, which does not exist yet when the first commands are sent.

use std::sync::{Arc, Weak};

use futures::future::BoxFuture;
use tokio::sync::watch;

use super::App;
use super::handle::AppInner;
use crate::base::Obstacle;
use crate::domain::Denial;
use crate::entity::{Envelope, Hook};

pub(super) type Authorize =
    Arc<dyn Fn(App, Envelope) -> BoxFuture<'static, Result<(), Denial>> + Send + Sync>;

/// The app once it has opened. It is weak, so that a hook keeps no app alive between commands.
pub(super) type OpenedApp = watch::Sender<Option<Weak<AppInner>>>;

pub(super) fn hook(authorize: Authorize, opened: &OpenedApp) -> Hook {
    let opened = opened.subscribe();
    Box::new(move |envelope| {
        let (authorize, mut opened) = (authorize.clone(), opened.clone());
        Box::pin(async move {
            let app = opened.wait_for(Option::is_some).await.ok().and_then(|app| app.clone());
            let app = app.and_then(|app| app.upgrade()).ok_or(Obstacle::Stopped)?;
            Ok(authorize(App(app), envelope).await)
        })
    })
}
