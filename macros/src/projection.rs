//! `#[derive(Projection)]`.

use proc_macro2::{Literal, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{DeriveInput, Error, ExprPath, Ident, LitStr, Result, Type, parse_quote_spanned};

use crate::generics::{implement, storable};
use crate::options::{self, Setting};
use crate::{index, serde_fields, text};

/// As `evenfold::limits::SHARDS`.
const SHARDS: u64 = 64;

#[derive(Default)]
struct Declared {
    name: Option<LitStr>,
    sources: Vec<Type>,
    key: Option<Type>,
    tags: Vec<LitStr>,
    events: Vec<LitStr>,
    shards: Option<Literal>,
    revision: Option<Literal>,
    codec: Option<TokenStream>,
    park: Option<Ident>,
    indexes: Vec<ExprPath>,
    mirror: Option<Ident>,
    states: Option<Ident>,
    accept_purged: Option<Ident>,
}

impl Declared {
    fn read(&mut self, option: &Setting) -> Result<()> {
        match option.name() {
            "name" => option.once(&mut self.name, text::plain_name(option.value()?)?),
            "from" => option.add(&mut self.sources, option.value()?),
            "key" => option.once(&mut self.key, option.value()?),
            "tag" => option.add(&mut self.tags, text::tag(option.value()?)?),
            "event" => option.add(&mut self.events, text::name(option.value()?)?),
            "shards" => option.once(&mut self.shards, option.number(1..=SHARDS)?),
            "revision" => option.once(&mut self.revision, option.number(1..=u32::MAX.into())?),
            "codec" => option.once(&mut self.codec, option.codec()?),
            "park" => option.once(&mut self.park, option.flag()?),
            "index" => option.add(&mut self.indexes, index::path(option.value()?)),
            "mirror" => option.once(&mut self.mirror, option.flag()?),
            "states" => option.once(&mut self.states, option.flag()?),
            "accept_purged" => option.once(&mut self.accept_purged, option.flag()?),
            _ => Err(option.unknown(&[
                "name",
                "from",
                "key",
                "tag",
                "event",
                "shards",
                "revision",
                "codec",
                "park",
                "index",
                "mirror",
                "states",
                "accept_purged",
            ])),
        }
    }

    /// Makes a mirror its own source.
    fn reflect(&mut self) -> Result<()> {
        let Some(mirror) = &self.mirror else { return Ok(()) };
        let choices = [
            self.sources.first().map(ToTokens::to_token_stream),
            self.key.as_ref().map(ToTokens::to_token_stream),
            self.tags.first().or(self.events.first()).map(ToTokens::to_token_stream),
        ];
        if let Some(choice) = choices.into_iter().flatten().next() {
            return Err(Error::new_spanned(
                choice,
                "a mirror folds all of its own events by id, so it takes no `from`, `key`, `tag` or `event`",
            ));
        }
        self.sources.push(parse_quote_spanned!(mirror.span()=> Self));
        Ok(())
    }
}

pub fn expand(item: &DeriveInput) -> Result<TokenStream> {
    options::only_on_type(item, "projection")?;
    let mut declared = Declared::default();
    options::each(&item.attrs, "projection", |option| declared.read(option))?;
    declared.reflect()?;
    let Declared { sources, tags, events, codec, mut indexes, .. } = declared;

    let storable = storable();
    let mut bounds =
        vec![quote!(Self: ::core::default::Default + ::core::cmp::PartialEq + #storable)];
    bounds.extend(declared.key.iter().map(|key| quote!(#key: ::evenfold::Key)));

    let missing = |example| options::missing(item, "projection", example);
    let name = declared.name.ok_or_else(|| missing("name = \"...\""))?;
    let (key, route) = match (declared.key, sources.as_slice()) {
        (_, []) => return Err(missing("from = ...")),
        (Some(key), _) => (key.into_token_stream(), None),
        (None, [source]) => (
            quote_spanned!(source.span()=> <#source as ::evenfold::Aggregate>::Id),
            Some(route_by_id(item, source, &bounds)),
        ),
        (None, [_, second, ..]) => {
            return Err(Error::new_spanned(
                second,
                "a projection with several sources needs `key = ...`, and a `Route` for each source",
            ));
        }
    };
    let is_routed_by_id = route.is_some();
    let fold = declared.mirror.map(|mirror| fold_by_evolve(item, &mirror, &bounds));

    let revision = declared.revision.map(|revision| quote!(const REVISION: u32 = #revision;));
    let shards = declared.shards.map(|shards| quote!(const SHARDS: u16 = #shards;));
    let park = declared.park.map(|_| {
        quote!(
            const ON_FAILURE: ::evenfold::OnFailure = ::evenfold::OnFailure::Park;
        )
    });
    let states = declared.states.map(|_| {
        quote!(
            const STATES: bool = true;
        )
    });
    let accepts_purged = declared.accept_purged.map(|_| {
        quote!(
            const ACCEPTS_PURGED: bool = true;
        )
    });
    let options = [&serde_fields::SKIPS[..], &serde_fields::CONVERSIONS].concat();
    let inexact = serde_fields::having(item, &options);
    let inexact = inexact.iter().map(|(name, _)| name);
    let field_indexes = index::declare_fields(item, &mut indexes)?;
    let indexes =
        indexes.iter().map(|path| quote_spanned!(path.span()=> ::core::convert::Into::into(#path)));
    let head = implement(item, quote!(::evenfold::Projection), &bounds);
    Ok(quote! {
        #head {
            const NAME: &'static str = #name;
            const TAGS: &'static [&'static str] = &[#(#tags),*];
            const EVENTS: &'static [&'static str] = &[#(#events),*];
            const INEXACT_FIELDS: &'static [&'static str] = &[#(#inexact),*];
            const ROUTED_BY_ID: bool = #is_routed_by_id;
            #revision
            #shards
            #codec
            #park
            #states
            #accepts_purged

            type Key = #key;

            fn sources(sources: &mut impl ::evenfold::Sources<Self>) {
                #(sources.add::<#sources>();)*
            }

            fn indexes() -> ::std::vec::Vec<::evenfold::AnyIndex<Self>> {
                ::std::vec![#(#indexes),*]
            }
        }
        #field_indexes
        #route
        #fold
    })
}

fn route_by_id(item: &DeriveInput, source: &Type, bounds: &[TokenStream]) -> TokenStream {
    let head = implement(item, quote_spanned!(source.span()=> ::evenfold::Route<#source>), bounds);
    quote! {
        #head {
            fn keys(
                fact: &::evenfold::Fact<'_, #source>,
            ) -> ::std::vec::Vec<<Self as ::evenfold::Projection>::Key> {
                ::std::vec![::core::clone::Clone::clone(fact.id)]
            }
        }
    }
}

fn fold_by_evolve(item: &DeriveInput, mirror: &Ident, bounds: &[TokenStream]) -> TokenStream {
    let this = quote_spanned!(mirror.span()=> Self);
    let head = implement(item, quote_spanned!(mirror.span()=> ::evenfold::Project<Self>), bounds);
    quote! {
        #head {
            fn project(row: &mut ::evenfold::Row<Self>, fact: &::evenfold::Fact<'_, #this>) {
                <#this as ::evenfold::Evolve>::evolve(row, fact.event);
            }
        }
    }
}
