//! An aggregate's `#[snapshot(...)]`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{DeriveInput, Error, ExprPath, LitStr, Result};

use crate::{options, serde_fields};

/// The declaration of `SNAPSHOTS`.
pub fn policy(item: &DeriveInput) -> Result<TokenStream> {
    options::only_on_type(item, "snapshot")?;
    let (mut every, mut after, mut when, mut on_passivation) = (None, None, None::<ExprPath>, None);
    let (mut never, mut revision, mut allow_skipped) = (None, None, None);
    options::each(&item.attrs, "snapshot", |option| match option.name() {
        "every" => option.once(&mut every, option.number(1..=u32::MAX.into())?),
        "after" => option.once(&mut after, duration(&option.value()?)?),
        "when" => option.once(&mut when, option.value()?),
        "on_passivation" => option.once(&mut on_passivation, option.flag()?),
        "never" => option.once(&mut never, option.flag()?),
        "allow_skipped" => option.once(&mut allow_skipped, option.flag()?),
        "revision" => option.once(&mut revision, option.number(1..=u32::MAX.into())?),
        _ => Err(option.unknown(&[
            "every",
            "after",
            "when",
            "on_passivation",
            "never",
            "allow_skipped",
            "revision",
        ])),
    })?;

    let conditions = [
        every.map(|events| quote!(.every(#events))),
        after.map(|time| quote!(.after(#time))),
        when.map(|predicate| quote!(.when(#predicate))),
        on_passivation.map(|_| quote!(.on_passivation())),
    ];
    let start = match (never, conditions.iter().any(Option::is_some)) {
        (Some(never), true) => {
            return Err(Error::new(never.span(), "`never` cannot go with another condition"));
        }
        (None, false) => quote!(standard()),
        _ => quote!(never()),
    };
    let revision = revision.map(|revision| quote!(.revision(#revision)));
    let allow_skipped = allow_skipped.map(|_| quote!(.allow_skipped()));
    let skipped = serde_fields::having(item, &serde_fields::SKIPS);
    let skipped = skipped.iter().map(|(name, of)| quote!(.skipping::<#of>(#name)));
    let converted = serde_fields::having(item, &serde_fields::CONVERSIONS);
    let converted = converted.iter().map(|(name, _)| name);
    let differs = quote! {
        |state, copy| {
            #[allow(unused_imports)]
            use ::evenfold::__equality::{Comparable as _, Incomparable as _};
            (&::evenfold::__equality::Pair(state, copy)).differs()
        }
    };
    Ok(quote! {
        const SNAPSHOTS: ::evenfold::SnapshotPolicy<Self> =
            ::evenfold::SnapshotPolicy::<Self>::#start #(#conditions)* #revision
                #allow_skipped .compared(#differs, &[#(#converted),*]) #(#skipped)*;
    })
}

fn duration(text: &LitStr) -> Result<TokenStream> {
    let time = humantime::parse_duration(&text.value()).map_err(|_| {
        Error::new(text.span(), r#"this is not a length of time, such as "90s", "10m" or "1h 30m""#)
    })?;
    let (seconds, nanos) = (time.as_secs(), time.subsec_nanos());
    Ok(quote!(::core::time::Duration::new(#seconds, #nanos)))
}
