//! A projection's indexes: `#[index]` on a field, and `index = ...` on the type.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{
    Data, DeriveInput, Error, ExprPath, Field, GenericArgument, Ident, LitStr, PathArguments,
    Result, Type, parse_quote_spanned,
};

use crate::{options, text};

const PLACE: &str = "a named field of a struct";

/// A lone name stands for an associated constant.
pub fn path(given: ExprPath) -> ExprPath {
    match given.path.get_ident() {
        Some(name) => parse_quote_spanned!(name.span()=> Self::#name),
        None => given,
    }
}

/// Declares a constant for each field with `#[index]`, and adds it to `listed`.
pub fn declare_fields(item: &DeriveInput, listed: &mut Vec<ExprPath>) -> Result<TokenStream> {
    options::misplaced(&item.attrs, "index", PLACE)?;
    let Data::Struct(data) = &item.data else {
        let (on_variants, on_fields) = options::inner_attributes(item);
        options::misplaced(on_variants.into_iter().chain(on_fields), "index", PLACE)?;
        return Ok(TokenStream::new());
    };

    let mut constants = Vec::new();
    for field in &data.fields {
        let Some((name, values)) = indexed(field)? else { continue };
        // With the span of the field's type, the error for a value that is no key points there.
        let at = element(&field.ty).unwrap_or(&field.ty).span();
        let constant = format_ident!("{}", name.unraw().to_string().to_uppercase(), span = at);
        let is_it = |path: &&ExprPath| {
            path.path
                .segments
                .iter()
                .map(|part| &part.ident)
                .eq([&format_ident!("Self"), &constant])
        };
        if let Some(again) = listed.iter().find(is_it) {
            return Err(Error::new_spanned(again, format!("`#[index]` on `{name}` lists this")));
        }
        constants.push(declare(field, name, values, &constant)?);
        listed.push(parse_quote_spanned!(at=> Self::#constant));
    }

    let name = &item.ident;
    let (parameters, arguments, clause) = item.generics.split_for_impl();
    Ok(quote!(impl #parameters #name #arguments #clause { #(#constants)* }))
}

/// What an index holds of its field.
#[derive(Clone, Copy)]
enum Values {
    Whole,
    Words,
}

/// The field's name, if it has `#[index]`.
fn indexed(field: &Field) -> Result<Option<(&Ident, Values)>> {
    let Some(attribute) = options::named(&field.attrs, "index").next() else { return Ok(None) };
    let values = if attribute.meta.require_path_only().is_ok() {
        Values::Whole
    } else if attribute.parse_args::<Ident>().is_ok_and(|option| option == "words") {
        Values::Words
    } else {
        let message = "`#[index]` takes only `words`; for more, write an `Index` and list it with `index = ...`";
        return Err(Error::new_spanned(attribute, message));
    };
    if field.ident.is_none() {
        options::misplaced([attribute], "index", PLACE)?;
    }
    Ok(field.ident.as_ref().map(|name| (name, values)))
}

fn declare(
    Field { vis, ty, .. }: &Field,
    field: &Ident,
    values: Values,
    constant: &Ident,
) -> Result<TokenStream> {
    let name = text::name(LitStr::new(&field.unraw().to_string(), field.span()))?;
    let doc = format!("Finds rows by `{}`.", name.value());
    let (value, values) = match (values, element(ty)) {
        (Values::Whole, Some(element)) => {
            (quote!(#element), quote!(row.#field.iter().cloned().collect()))
        }
        (Values::Whole, None) => {
            (quote!(#ty), quote!(::std::vec![::core::clone::Clone::clone(&row.#field)]))
        }
        (Values::Words, element) => {
            let texts = if element.is_some() { quote!(&row.#field) } else { quote!([&row.#field]) };
            (quote!(::evenfold::Word), quote_spanned!(ty.span()=> ::evenfold::Word::all_in(#texts)))
        }
    };
    Ok(quote! {
        #[doc = #doc]
        #vis const #constant: ::evenfold::Index<Self, #value> =
            ::evenfold::Index::new(#name, |row| #values);
    })
}

/// The `T` of a type that holds any number of them.
fn element(container: &Type) -> Option<&Type> {
    let last = match container {
        Type::Group(group) => return element(&group.elem),
        Type::Path(path) => path.path.segments.last()?,
        _ => return None,
    };
    let known = ["Option", "Vec", "BTreeSet", "HashSet"].iter().any(|name| last.ident == name);
    let PathArguments::AngleBracketed(arguments) = &last.arguments else { return None };
    match arguments.args.first()? {
        GenericArgument::Type(element) if known => Some(element),
        _ => None,
    }
}
