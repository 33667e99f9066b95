//! Sealed values in what is shown to an operator.

use crate::domain::personal::Sealed;

/// A value's JSON, in which each sealed value, with its quotes, is replaced by what `show` gives.
pub(crate) fn replace_sealed(json: &str, mut show: impl FnMut(Sealed) -> String) -> String {
    let (mut shown, mut rest) = (String::with_capacity(json.len()), json);
    while let Some((before, text)) = rest.split_once('"') {
        let mut is_escaped = false;
        let end = text.bytes().position(|byte| {
            let ends = byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
            ends
        });
        let Some(end) = end else { break };
        let (text, after) = (&text[..end], &text[end + 1..]);
        let is_key = after.trim_start().starts_with(':');
        shown.push_str(before);
        match Sealed::parse(text).filter(|_| !is_key) {
            Some(sealed) => shown.push_str(&show(sealed)),
            None => shown.extend(["\"", text, "\""]),
        }
        rest = after;
    }
    shown + rest
}
