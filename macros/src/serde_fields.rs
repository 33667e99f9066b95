//! The fields that serde's attributes keep from being stored as they are.

use proc_macro2::TokenTree;
use syn::ext::IdentExt;
use syn::{Attribute, Data, DeriveInput, Fields, Ident, Type};

use crate::options;

pub const SKIPS: [&str; 3] = ["skip", "skip_serializing", "skip_deserializing"];
pub const CONVERSIONS: [&str; 4] =
    ["with", "serialize_with", "deserialize_with", "skip_serializing_if"];

/// The first of `words` that is an option in a `#[serde(...)]`.
pub fn option(attributes: &[Attribute], words: &[&str]) -> Option<Ident> {
    options::named(attributes, "serde")
        .filter_map(|attribute| attribute.meta.require_list().ok())
        .flat_map(|list| list.tokens.clone())
        .find_map(|token| match token {
            TokenTree::Ident(word) if words.iter().any(|wanted| word == wanted) => Some(word),
            _ => None,
        })
}

/// The name and the type of each field that has one of these options.
pub fn having<'a>(item: &'a DeriveInput, words: &[&str]) -> Vec<(String, &'a Type)> {
    let groups: Vec<(String, &Fields)> = match &item.data {
        Data::Struct(data) => vec![(String::new(), &data.fields)],
        Data::Enum(data) => {
            data.variants.iter().map(|it| (format!("{}.", it.ident.unraw()), &it.fields)).collect()
        }
        Data::Union(_) => Vec::new(),
    };
    let mut found = Vec::new();
    for (prefix, fields) in groups {
        for (index, field) in fields.iter().enumerate() {
            if option(&field.attrs, words).is_some() {
                let name =
                    field.ident.as_ref().map_or(index.to_string(), |it| it.unraw().to_string());
                found.push((format!("{prefix}{name}"), &field.ty));
            }
        }
    }
    found
}
