//! `#[derive(Event)]`.

use std::collections::HashSet;

use proc_macro2::{Literal, TokenStream};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, ExprPath, Ident, LitStr, Result, Variant};

use crate::generics::{implement, storable};
use crate::options::{self, Setting};
use crate::{serde_fields, text};

/// As `evenfold::limits::TAGS_PER_EVENT`.
const TAGS_PER_EVENT: usize = 64;

pub fn expand(item: &DeriveInput) -> Result<TokenStream> {
    let (_, on_fields) = options::inner_attributes(item);
    options::misplaced(on_fields, "event", "the type or a variant")?;

    let is_enum = matches!(item.data, Data::Enum(_));
    let mut whole = Kind::new(&item.ident);
    let (mut codec, mut upcasters) = (None, None::<ExprPath>);
    options::each(&item.attrs, "event", |option| match option.name() {
        "codec" => option.once(&mut codec, option.codec()?),
        "upcasters" => option.once(&mut upcasters, option.value()?),
        "name" | "was" | "revision" if is_enum => {
            Err(option.error(format!("`{}` belongs on a variant", option.name())))
        }
        "name" | "was" | "revision" | "tag" => whole.read(option),
        _ if is_enum => Err(option.unknown(&["tag", "codec", "upcasters"])),
        _ => Err(option.unknown(&["name", "was", "revision", "tag", "codec", "upcasters"])),
    })?;

    let (kinds, index) = match &item.data {
        Data::Struct(_) => (vec![whole], quote!(0)),
        Data::Enum(data) => {
            let kinds = data.variants.iter().map(|variant| Kind::of(variant, &whole.tags));
            let arms = data
                .variants
                .iter()
                .enumerate()
                .map(|(index, Variant { ident, .. })| quote!(Self::#ident { .. } => #index,));
            (kinds.collect::<Result<_>>()?, quote!(match *self { #(#arms)* }))
        }
        Data::Union(data) => {
            return Err(Error::new_spanned(data.union_token, "an event is an enum or a struct"));
        }
    };
    let mut taken = HashSet::new();
    let kinds = kinds.into_iter().map(|kind| kind.declare(&mut taken));
    let kinds = kinds.collect::<Result<Vec<_>>>()?;
    let kind = if kinds.is_empty() {
        quote!(match *self {})
    } else {
        quote!(&<Self as ::evenfold::Event>::KINDS[#index])
    };

    let may_upcast = upcasters.is_some();
    let upcasters = upcasters.map(|path| {
        quote_spanned! {path.span()=>
            fn upcasters() -> ::std::vec::Vec<::evenfold::Upcaster> { #path() }
        }
    });
    let storable = storable();
    let head = implement(item, quote!(::evenfold::Event), &[quote!(Self: #storable)]);
    Ok(quote! {
        #head {
            const KINDS: &'static [::evenfold::EventKind] = &[#(#kinds),*];
            const MAY_UPCAST: bool = #may_upcast;
            #codec
            fn kind(&self) -> &'static ::evenfold::EventKind { #kind }
            #upcasters
        }
    })
}

/// What is declared about one variant, or about a struct.
struct Kind<'a> {
    ident: &'a Ident,
    name: Option<LitStr>,
    former_names: Vec<LitStr>,
    revision: Option<Literal>,
    tags: Vec<LitStr>,
}

impl<'a> Kind<'a> {
    fn new(ident: &'a Ident) -> Self {
        Self { ident, name: None, former_names: Vec::new(), revision: None, tags: Vec::new() }
    }

    fn of(variant: &'a Variant, common_tags: &[LitStr]) -> Result<Self> {
        refuse_skipping(variant)?;
        let mut kind = Self { tags: common_tags.to_vec(), ..Self::new(&variant.ident) };
        options::each(&variant.attrs, "event", |option| kind.read(option))?;
        Ok(kind)
    }

    fn read(&mut self, option: &Setting) -> Result<()> {
        match option.name() {
            "name" => option.once(&mut self.name, text::name(option.value()?)?),
            "was" => option.add(&mut self.former_names, text::name(option.value()?)?),
            "revision" => option.once(&mut self.revision, option.number(1..=u16::MAX.into())?),
            "tag" if self.tags.len() == TAGS_PER_EVENT => {
                Err(option.error(format!("an event has at most {TAGS_PER_EVENT} tags")))
            }
            "tag" => option.add(&mut self.tags, text::tag(option.value()?)?),
            "codec" | "upcasters" => {
                Err(option.error(format!("`{}` belongs on the enum", option.name())))
            }
            _ => Err(option.unknown(&["name", "was", "revision", "tag"])),
        }
    }

    /// Writes the `EventKind`, and adds its names to those that are taken.
    fn declare(self, taken: &mut HashSet<String>) -> Result<TokenStream> {
        let Self { ident, name, former_names, revision, tags } = self;
        let own_name = || LitStr::new(&ident.unraw().to_string(), ident.span());
        let name = text::name(name.unwrap_or_else(own_name))?;
        let mut names = [&name].into_iter().chain(&former_names);
        if let Some(again) = names.find(|name| !taken.insert(name.value())) {
            let message = format!(
                "the name {:?} is used twice, and a stored event must lead to one variant",
                again.value()
            );
            return Err(Error::new(again.span(), message));
        }
        let revision = revision.map(|revision| quote!(.revision(#revision)));
        Ok(quote! {
            ::evenfold::EventKind::new(#name) #revision .tags(&[#(#tags),*]).was(&[#(#former_names),*])
        })
    }
}

/// An event is decoded by serde's index of its variant, which does not count skipped ones.
fn refuse_skipping(variant: &Variant) -> Result<()> {
    match serde_fields::option(&variant.attrs, &["skip", "skip_deserializing"]) {
        None => Ok(()),
        Some(word) => Err(Error::new_spanned(
            word,
            "every variant of an event must be readable; to retire one, remove it and add an `Upcaster`",
        )),
    }
}
