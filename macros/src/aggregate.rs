//! `#[derive(Aggregate)]`.

use proc_macro2::{Literal, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{DeriveInput, Error, ExprPath, LitStr, Result, Type, parse_quote};

use crate::generics::{implement, storable};
use crate::options::{self, Setting};
use crate::{snapshot, text};

#[derive(Default)]
struct Declared {
    name: Option<LitStr>,
    was: Option<LitStr>,
    event: Option<Type>,
    rejection: Option<Type>,
    id: Option<Type>,
    timer: Option<Type>,
    codec: Option<TokenStream>,
    key_window: Option<Literal>,
    tags: Option<ExprPath>,
    tags_revision: Option<Literal>,
    timers: Revised,
    rejections: Revised,
}

/// The revision of its timers or of its rejections.
#[derive(Default)]
struct Revised {
    revision: Option<Literal>,
    upcasters: Option<ExprPath>,
}

impl Revised {
    fn read(&mut self, option: &Setting) -> Result<()> {
        match option.name().ends_with("revision") {
            true => option.once(&mut self.revision, option.number(1..=u16::MAX.into())?),
            false => option.once(&mut self.upcasters, option.value()?),
        }
    }

    fn declare(self, constant: TokenStream) -> Option<TokenStream> {
        if self.revision.is_none() && self.upcasters.is_none() {
            return None;
        }
        let revision = self.revision.unwrap_or_else(|| Literal::u16_unsuffixed(1));
        let upcasters = self.upcasters.unwrap_or_else(|| parse_quote!(::std::vec::Vec::new));
        Some(quote! {
            const #constant: ::evenfold::Revision = ::evenfold::Revision::new(#revision, #upcasters);
        })
    }
}

impl Declared {
    fn read(&mut self, option: &Setting) -> Result<()> {
        match option.name() {
            "name" => option.once(&mut self.name, text::plain_name(option.value()?)?),
            "was" if self.was.is_some() => Err(option.error(
                "give only the first name that the aggregate had, under which it is stored",
            )),
            "was" => option.once(&mut self.was, text::plain_name(option.value()?)?),
            "event" => option.once(&mut self.event, option.value()?),
            "rejection" => option.once(&mut self.rejection, option.value()?),
            "id" => option.once(&mut self.id, option.value()?),
            "timer" => option.once(&mut self.timer, option.value()?),
            "codec" => option.once(&mut self.codec, option.codec()?),
            "key_window" => option.once(&mut self.key_window, option.number(1..=u32::MAX.into())?),
            "tags" => option.once(&mut self.tags, option.value()?),
            "tags_revision" => {
                option.once(&mut self.tags_revision, option.number(1..=u16::MAX.into())?)
            }
            "timer_revision" | "timer_upcasters" => self.timers.read(option),
            "rejection_revision" | "rejection_upcasters" => self.rejections.read(option),
            _ => Err(option.unknown(&[
                "name",
                "was",
                "event",
                "rejection",
                "id",
                "timer",
                "codec",
                "key_window",
                "tags",
                "tags_revision",
                "timer_revision",
                "timer_upcasters",
                "rejection_revision",
                "rejection_upcasters",
            ])),
        }
    }
}

pub fn expand(item: &DeriveInput) -> Result<TokenStream> {
    options::only_on_type(item, "aggregate")?;
    let mut declared = Declared::default();
    options::each(&item.attrs, "aggregate", |option| declared.read(option))?;

    let missing = |example| options::missing(item, "aggregate", example);
    let name = declared.name.ok_or_else(|| missing("name = \"...\""))?;
    let renamed = declared.was.as_ref().map(|_| {
        quote! {
            const RENAMED_TO: ::core::option::Option<&'static str> =
                ::core::option::Option::Some(#name);
        }
    });
    let name = declared.was.unwrap_or(name);
    let event = declared.event.ok_or_else(|| missing("event = ..."))?;
    let rejection = declared.rejection.unwrap_or_else(|| parse_quote!(::evenfold::NoRejection));
    let id = declared.id.unwrap_or_else(|| parse_quote!(::std::string::String));
    let timer = declared.timer.unwrap_or_else(|| parse_quote!(::evenfold::NoTimer));
    let codec = declared.codec;
    let key_window = declared.key_window.map(|keys| quote!(const KEY_WINDOW: usize = #keys;));
    let snapshots = snapshot::policy(item)?;
    let tags = computed_tags(declared.tags, declared.tags_revision)?;
    let timers = declared.timers.declare(quote!(TIMER_REVISION));
    let rejections = declared.rejections.declare(quote!(REJECTION_REVISION));

    let storable = storable();
    let bounds = [
        quote!(Self: ::core::default::Default + #storable),
        quote!(#id: ::evenfold::Id),
        quote!(#event: ::evenfold::Event),
    ];
    let head = implement(item, quote!(::evenfold::Aggregate), &bounds);
    Ok(quote! {
        #head {
            const NAME: &'static str = #name;
            #renamed
            #codec
            #snapshots
            #key_window
            #timers
            #rejections

            type Id = #id;
            type Event = #event;
            type Rejection = #rejection;
            type Timer = #timer;

            #tags
        }
    })
}

fn computed_tags(function: Option<ExprPath>, revision: Option<Literal>) -> Result<TokenStream> {
    match (function, revision) {
        (None, None) => Ok(TokenStream::new()),
        (None, Some(revision)) => {
            Err(Error::new(revision.span(), "`tags_revision` needs `tags = ...`"))
        }
        (Some(function), revision) => {
            let revision = revision.unwrap_or_else(|| Literal::u16_unsuffixed(1));
            Ok(quote_spanned! {function.span()=>
                const TAGS_REVISION: u16 = #revision;

                fn tags(
                    &self,
                    event: &<Self as ::evenfold::Aggregate>::Event,
                ) -> ::std::vec::Vec<::std::string::String> {
                    #function(self, event)
                }
            })
        }
    }
}
