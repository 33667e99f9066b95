//! `#[derive(Id)]`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, Error, Member, Result, Type};

use crate::generics::{implement, shareable};

pub fn expand(item: &DeriveInput) -> Result<TokenStream> {
    let (field, inner) = only_field(item).ok_or_else(|| {
        let message = "`Id` is derived for a struct with one field; for any other type, write `Display` and `FromStr`";
        Error::new_spanned(&item.ident, message)
    })?;

    let shareable = shareable();
    let (display, from_str) = (quote!(::core::fmt::Display), quote!(::core::str::FromStr));
    let display_head = implement(item, display.clone(), &[quote!(#inner: #display)]);
    let from_str_head = implement(item, from_str.clone(), &[quote!(#inner: #from_str)]);
    let key_bounds = [quote!(#inner: #display + #from_str), quote!(Self: #shareable)];
    let key_head = implement(item, quote!(::evenfold::Key), &key_bounds);
    Ok(quote! {
        #display_head {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                <#inner as #display>::fmt(&self.#field, f)
            }
        }

        #from_str_head {
            type Err = <#inner as #from_str>::Err;

            fn from_str(text: &str) -> ::core::result::Result<Self, Self::Err> {
                <#inner as #from_str>::from_str(text).map(|inner| Self { #field: inner })
            }
        }

        #key_head {
            fn key_outline() -> ::std::string::String {
                <::std::string::String as ::evenfold::Key>::key_outline()
            }

            fn encode(&self, out: &mut ::std::vec::Vec<u8>) {
                ::evenfold::Key::encode(&::std::string::ToString::to_string(self), out);
            }

            fn decode(bytes: &mut &[u8]) -> ::core::option::Option<Self> {
                <::std::string::String as ::evenfold::Key>::decode(bytes)?.parse().ok()
            }
        }
    })
}

fn only_field(item: &DeriveInput) -> Option<(Member, &Type)> {
    let Data::Struct(data) = &item.data else { return None };
    let mut fields = data.fields.members().zip(data.fields.iter().map(|field| &field.ty));
    fields.next().filter(|_| data.fields.len() == 1)
}
