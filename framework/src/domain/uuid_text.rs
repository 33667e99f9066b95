//! The usual text of a UUID, for showing one in a program that lacks the `uuid` crate.

pub(crate) fn uuid_text(bytes: &[u8; 16]) -> String {
    [&bytes[..4], &bytes[4..6], &bytes[6..8], &bytes[8..10], &bytes[10..]]
        .map(hex::encode)
        .join("-")
}

#[cfg(any(feature = "axum", feature = "cli"))]
pub(crate) fn uuid_from_text(text: &str) -> Option<[u8; 16]> {
    hex::decode(text.replace('-', "")).ok()?.try_into().ok()
}
