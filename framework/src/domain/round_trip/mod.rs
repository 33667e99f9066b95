//! Whether a value reads back as it was written, and which of its fields does not.
//!
//! Types need not be `PartialEq`, so two values are compared by what they tell a serializer. That
//! shows more than a codec keeps: `Some(None)` differs from `None`, and one width of integer from
//! another. The only code for each type is one `Serialize`, and only a failure allocates.

mod digest;
pub mod equality;
mod locate;
mod nodes;
mod tokens;

use super::{Codec, measure, personal};
use digest::TokenDigest;
use nodes::ValueNode;
use tokens::Tokenize;

/// Decodes bytes as some type, and gives the error if there is one.
type Attempt<'a> = dyn Fn(&[u8]) -> Option<String> + 'a;

/// Refuses a value whose `copy`, which was read back, differs from it.
pub(crate) fn compare(
    codec: Codec,
    value: &dyn Tokenize,
    copy: &dyn Tokenize,
) -> Result<(), String> {
    if TokenDigest::of(value, codec) == TokenDigest::of(copy, codec) {
        return Ok(());
    }
    let (value, copy) = (ValueNode::of(value, codec), ValueNode::of(copy, codec));
    let (path, was, is) = value.difference(&copy);
    let subject = subject(&path);
    Err(match (was.sketch(), is.sketch()) {
        (was, is) if was != is => format!("{subject} is {was}, and would be read back as {is}"),
        _ => format!("{subject} would be read back as another value"),
    })
}

/// The refusal of a value that serializes as its copy does, and is not equal to it.
pub(crate) fn unseen_difference(suspects: &[&str]) -> String {
    let place = match suspects {
        [] => "a field that serde skips or rounds, or a variant that it mistakes".to_owned(),
        _ => format!("its field `{}`, which serde skips or converts", suspects.join("` or `")),
    };
    format!("it would be read back as another value; look at {place}")
}

/// Says which field of a value keeps its `bytes` from decoding, and why.
pub(crate) fn undecodable(
    codec: Codec,
    value: &dyn Tokenize,
    bytes: &[u8],
    decode: &Attempt,
) -> String {
    let reason = decode(bytes).unwrap_or_default();
    let path = locate::failure(codec, value, bytes, decode, &reason);
    format!("{} would not decode again: {reason}", subject(&path))
}

/// Adds to a codec's refusal the field that it is about, if that can be told.
pub(crate) fn unencodable(codec: Codec, value: &dyn Tokenize, reason: String) -> String {
    match ValueNode::of(value, codec).unsupported(codec) {
        Some(path) if !path.is_empty() => format!("{} does not encode: {reason}", subject(&path)),
        _ => reason,
    }
}

/// A hash of a value that is the same in every process, whatever the order of its sets and maps.
pub(crate) fn fingerprint<T: serde::Serialize>(value: &T, salt: &str) -> Result<u64, String> {
    let _scope = personal::scope::fingerprinting();
    measure::check_nesting(value)?;
    TokenDigest::fingerprint(value, salt)
}

fn subject(path: &[String]) -> String {
    match path {
        [] => "it".to_owned(),
        _ => format!("its field `{}`", path.join(".")),
    }
}
