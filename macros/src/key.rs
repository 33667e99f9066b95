//! `#[derive(Key)]`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::{Data, DataEnum, DeriveInput, Error, Field, Fields, Result};

use crate::generics::{implement, shareable};

pub fn expand(item: &DeriveInput) -> Result<TokenStream> {
    let shareable = shareable();
    let mut bounds = vec![quote!(Self: #shareable)];
    let (encode, decode, parts) = match &item.data {
        Data::Struct(data) => {
            let types = data.fields.iter().map(|field| &field.ty);
            bounds.extend(types.map(|part| quote!(#part: ::evenfold::Key)));
            by_fields(&data.fields)
        }
        Data::Enum(data) => by_name(data)?,
        Data::Union(data) => {
            return Err(Error::new_spanned(data.union_token, "a key is a struct or an enum"));
        }
    };
    let head = implement(item, quote!(::evenfold::Key), &bounds);
    Ok(quote! {
        #head {
            fn encode(&self, out: &mut ::std::vec::Vec<u8>) { #encode }
            fn decode(bytes: &mut &[u8]) -> ::core::option::Option<Self> { #decode }
            fn key_outline() -> ::std::string::String {
                let parts: &[::std::string::String] = &[#(#parts),*];
                ::std::format!("({})", parts.join(", "))
            }
        }
    })
}

/// The bodies of `encode` and `decode`, and the text for each part of the outline.
type Code = (TokenStream, TokenStream, Vec<TokenStream>);

fn by_fields(fields: &Fields) -> Code {
    let names: Vec<_> = fields.members().collect();
    let types: Vec<_> = fields.iter().map(|field| &field.ty).collect();
    let encode = quote!(#(<#types as ::evenfold::Key>::encode(&self.#names, out);)*);
    let decode = quote! {
        ::core::option::Option::Some(Self { #(#names: <#types as ::evenfold::Key>::decode(bytes)?,)* })
    };
    let parts = fields.iter().map(|Field { ident, ty, .. }| {
        let label = ident.as_ref().map(|name| format!("{} ", name.unraw())).unwrap_or_default();
        quote!(::std::format!("{}{}", #label, <#ty as ::evenfold::Key>::key_outline()))
    });
    (encode, decode, parts.collect())
}

fn by_name(data: &DataEnum) -> Result<Code> {
    if let Some(variant) = data.variants.iter().find(|variant| !variant.fields.is_empty()) {
        let message =
            "`Key` is derived only for an enum without fields; write it in terms of other keys";
        return Err(Error::new_spanned(&variant.fields, message));
    }
    let variants: Vec<_> = data.variants.iter().map(|variant| &variant.ident).collect();
    let names: Vec<_> = variants.iter().map(|variant| variant.unraw().to_string()).collect();
    let encode = quote! {
        let name: &str = match *self { #(Self::#variants { .. } => #names,)* };
        ::evenfold::Key::encode(&::std::string::String::from(name), out);
    };
    let decode = quote! {
        match <::std::string::String as ::evenfold::Key>::decode(bytes)?.as_str() {
            #(#names => ::core::option::Option::Some(Self::#variants {}),)*
            _ => ::core::option::Option::None,
        }
    };
    // They are stored by name, so their order does not matter.
    let sorted = std::collections::BTreeSet::from_iter(&names).into_iter();
    Ok((encode, decode, sorted.map(|name| quote!(::std::string::String::from(#name))).collect()))
}
