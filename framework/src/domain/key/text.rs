//! Keys as people read and type them, without their Rust types.
//!
//! A key is read back from its JSON, or from the content of that if it is a string.

use serde_json::Value;
use serde_json::value::RawValue;

use super::Key;
use super::layout::KeyLayout;
use crate::domain::Invalid;

/// An encoded key as JSON: one value for a single part, and an array for several.
///
/// An integer that JavaScript would round is a string. A key of unknown layout is a string of hex
/// digits after `0x`.
pub(crate) fn key_to_json(outline: &str, encoded: &[u8]) -> Value {
    let mut rest = encoded;
    let json = KeyLayout::of(outline).and_then(|layout| show(&layout, &mut rest));
    json.filter(|_| rest.is_empty()).unwrap_or_else(|| format!("0x{}", hex::encode(encoded)).into())
}

/// Encodes what a person typed: plain text for a single part, and a JSON array for several.
pub(crate) fn key_from_text(outline: &str, text: &str) -> Result<Vec<u8>, Invalid> {
    let mut out = Vec::new();
    let encoded = match KeyLayout::of(outline) {
        Some(layout) => encode(&layout, KeyInput::Plain(text), &mut out).map(|()| out),
        None => hex::decode(text.trim().trim_start_matches("0x"))
            .map_err(|_| "its type has no text form, so write its bytes in hex".to_owned()),
    };
    encoded.map_err(|reason| Invalid::malformed("the key", reason))
}

fn show(layout: &KeyLayout, bytes: &mut &[u8]) -> Option<Value> {
    match layout {
        KeyLayout::Scalar(scalar) => (scalar.show)(bytes),
        KeyLayout::Variants(_) => String::decode(bytes).map(Value::String),
        KeyLayout::Parts(parts) => parts.iter().map(|part| show(part, bytes)).collect(),
        KeyLayout::Optional(_) if !bool::decode(bytes)? => Some(Value::Null),
        KeyLayout::Optional(inner) => {
            let value = show(inner, bytes)?;
            // Brackets tell `Some` from `None` where the value alone would not.
            let is_ambiguous = match &value {
                Value::Null => true,
                Value::Array(items) => items.len() == 1,
                Value::String(text) => text == "null" || text.starts_with('['),
                _ => false,
            };
            Some(if is_ambiguous { Value::Array(vec![value]) } else { value })
        }
        KeyLayout::Reversed(inner) => {
            let plain: Vec<u8> = bytes.iter().map(|byte| !byte).collect();
            let mut rest = plain.as_slice();
            let value = show(inner, &mut rest)?;
            *bytes = &bytes[plain.len() - rest.len()..];
            Some(value)
        }
    }
}

/// JSON stays text until its type is known, so that no number is rounded on the way.
#[derive(Clone, Copy)]
enum KeyInput<'a> {
    Plain(&'a str),
    Json(&'a str),
}

impl KeyInput<'_> {
    fn source(&self) -> &str {
        let (Self::Plain(text) | Self::Json(text)) = self;
        text
    }

    fn items(&self) -> Option<Vec<KeyInput<'_>>> {
        let items: Vec<&RawValue> = serde_json::from_str(self.source()).ok()?;
        Some(items.into_iter().map(|item| KeyInput::Json(item.get())).collect())
    }

    fn single(self) -> Result<String, String> {
        match self {
            Self::Json(json) if json.starts_with('"') => {
                serde_json::from_str(json).map_err(|error| error.to_string())
            }
            Self::Json(json) if json == "null" || json.starts_with(['[', '{']) => {
                Err(format!("{json} stands where a single value belongs"))
            }
            _ => Ok(self.source().to_owned()),
        }
    }
}

fn encode(layout: &KeyLayout, typed: KeyInput, out: &mut Vec<u8>) -> Result<(), String> {
    match layout {
        KeyLayout::Scalar(scalar) => {
            let text = typed.single()?;
            (scalar.encode)(&text, out).ok_or_else(|| format!("{text:?} is not {}", scalar.wanted))
        }
        KeyLayout::Variants(names) => match typed.single()? {
            name if names.contains(&name.as_str()) => {
                name.encode(out);
                Ok(())
            }
            name => Err(format!("{name:?} is not one of {}", names.join(", "))),
        },
        KeyLayout::Parts(parts) if parts.is_empty() && typed.source().trim().is_empty() => Ok(()),
        KeyLayout::Parts(parts) => {
            let items = typed.items().filter(|items| items.len() == parts.len());
            let items = items.ok_or_else(|| {
                format!("write a JSON array of {} parts, not {}", parts.len(), typed.source())
            })?;
            parts.iter().zip(items).try_for_each(|(part, item)| encode(part, item, out))
        }
        KeyLayout::Optional(inner) => {
            let is_some = typed.source() != "null";
            is_some.encode(out);
            match typed.items().as_deref() {
                _ if !is_some => Ok(()),
                Some([item]) if typed.source().starts_with('[') => encode(inner, *item, out),
                _ => encode(inner, typed, out),
            }
        }
        KeyLayout::Reversed(inner) => {
            let start = out.len();
            encode(inner, typed, out)?;
            out[start..].iter_mut().for_each(|byte| *byte = !*byte);
            Ok(())
        }
    }
}
