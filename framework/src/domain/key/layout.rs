//! What a key's outline says about its bytes.

use super::scalar::Scalar;

pub(super) enum KeyLayout<'a> {
    Scalar(&'static Scalar),
    /// An enum, with its variants' names.
    Variants(Vec<&'a str>),
    Optional(Box<Self>),
    Reversed(Box<Self>),
    /// A tuple or a struct. One that has a single part is that part.
    Parts(Vec<Self>),
}

impl<'a> KeyLayout<'a> {
    /// Gives `None` if any part of the key is written by hand.
    pub fn of(outline: &'a str) -> Option<Self> {
        if let Some(inner) = outline.strip_prefix("optional ") {
            return Some(Self::Optional(Self::of(inner)?.into()));
        }
        if let Some(inner) = outline.strip_prefix("reversed ") {
            return Some(Self::Reversed(Self::of(inner)?.into()));
        }
        let Some(list) = outline.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')) else {
            return Scalar::named(outline).map(Self::Scalar);
        };
        let items = split(list);
        let tuple = || items.iter().map(|item| Self::of(item)).collect::<Option<Vec<_>>>();
        let fields = || items.iter().map(|item| Self::of(item.split_once(' ')?.1)).collect();
        let is_name = |item: &&str| !item.contains([' ', '(']) && *item != super::Outline::UNKNOWN;
        match tuple().or_else(fields) {
            Some(mut parts) if parts.len() == 1 => parts.pop(),
            Some(parts) => Some(Self::Parts(parts)),
            None => items.iter().all(is_name).then_some(Self::Variants(items)),
        }
    }
}

/// Splits at the commas that are outside all brackets.
fn split(list: &str) -> Vec<&str> {
    let mut depth = 0;
    let ends_item = |c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth == 0
    };
    list.split(ends_item).map(str::trim).filter(|item| !item.is_empty()).collect()
}
