//! A state or a row as JSON text of a bounded size, or why it cannot be shown.

use std::any::Any;

use serde_json::{Value, json};

use super::ConsoleShared;
use crate::base::{Error, Obstacle};
use crate::domain::{Codec, Pack, guarded, limits};
use crate::journal::plain;

/// Bytes of JSON that are shown of a value by itself, and of one in a list.
pub(super) const WHOLE: usize = 256 * 1024;
pub(super) const PREVIEW: usize = 2 * 1024;

/// It runs the application's code over a value of any size, so call it in [`on_thread`].
pub(super) fn show(pack: Pack, value: &dyn Any, most: usize) -> Value {
    let text = guarded("serializing", || pack(value))
        .unwrap_or_else(|panic| Err(panic.to_string()))
        .map_err(|reason| format!("it cannot be serialized: {reason}"))
        .and_then(|bytes| {
            let checked = limits::check("its encoding", bytes.len(), limits::SNAPSHOT);
            checked.map_err(|why| why.to_string())?;
            plain(Codec::MessagePack, &bytes)
        });
    match text {
        Ok(text) => {
            let (text, size) = (text.get(), text.get().len());
            json!({ "json": cut(text, most), "size": size, "is_cut": size > most })
        }
        Err(reason) => json!({ "problem": reason }),
    }
}

/// The start of some JSON, up to the end of a member. Half a number would read as another, and half
/// a sealed value would not be recognized as one.
fn cut(json: &str, most: usize) -> &str {
    if json.len() <= most {
        return json;
    }
    let (mut end, mut is_in_text, mut is_escaped) = (0, false, false);
    for (at, byte) in json.bytes().take(most).enumerate() {
        match byte {
            b'"' if !is_escaped => is_in_text = !is_in_text,
            b',' | b':' | b'[' | b'{' if !is_in_text => end = at + 1,
            _ => {}
        }
        is_escaped = byte == b'\\' && !is_escaped;
    }
    &json[..end]
}

pub(super) async fn on_thread<T: Send + 'static>(
    shared: &ConsoleShared,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    let done = shared.app.node().tasks.runtime.spawn_blocking(work).await;
    done.map_err(|_| Obstacle::Stopped.into())
}
