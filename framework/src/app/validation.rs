//! Whether the parts that a builder declares fit together.

use std::collections::HashSet;

use super::Builder;
use super::aliases::PartName;
use crate::base::Settings;
use crate::domain::{Invalid, Metadata, limits};
use crate::entity::Registration;
use crate::handler::Declaration;
use crate::keyring::MasterKeys;
use crate::retention::Policy;
use crate::view::Fold;

impl Builder {
    pub(super) fn names(&self) -> Vec<PartName<'_>> {
        let aggregate = |Registration { schema, .. }: &Registration| PartName {
            kind: "aggregate",
            name: schema.present_name,
            stored_name: schema.name,
        };
        let handlers = self.handlers.iter().map(|it| (&*it.name, &*it.stored_name));
        let models = self.read_models.iter().map(|it| (&*it.name, it.stored_name()));
        let handler = |(name, stored_name)| PartName { kind: "handler", name, stored_name };
        self.aggregates.iter().map(aggregate).chain(handlers.chain(models).map(handler)).collect()
    }

    /// Refuses a program whose parts do not fit.
    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        let Settings { pending_commands, live_entities, passivate_after, lease, .. } =
            &self.settings;
        if *pending_commands == 0
            || *live_entities == Some(0)
            || passivate_after.is_zero()
            || lease.is_zero()
        {
            return Err(Invalid::malformed("a bound or a time given to the builder", "it is zero"));
        }
        if let Some(MasterKeys { primary: None, others }) = &self.master_keys
            && !others.is_empty()
        {
            return Err(Invalid::malformed("an `other_master_key`", "it needs a `master_key` too"));
        }
        if self.authorize.len() > 1 {
            return Err(Invalid::malformed("a second `authorize` hook", "an app has only one"));
        }
        if self.settings.propagated.has(Metadata::HAPPENED_AT) {
            let reason = "what a command sets off happens when it is decided";
            return Err(Invalid::malformed("propagating a command's own time", reason));
        }
        let names = self.names();
        for (kind, what) in [("aggregate", "an aggregate's name"), ("handler", "a handler's name")]
        {
            let named = names.iter().filter(|named| named.kind == kind);
            check_names(what, named.clone().map(|named| named.name))?;
            check_names(what, named.map(|named| named.stored_name))?;
        }
        check_names("a projection's name", self.views.iter().map(Fold::name))?;
        for view in &self.views {
            limits::check("the count of indexes", view.indexes.len(), u8::MAX.into())?;
            check_unique("an index's name", view.indexes.iter().map(|index| index.name))?;
        }
        self.handlers.iter().try_for_each(Declaration::check)?;
        check_unique("an aggregate's policy", self.policies.iter().map(|it| it.schema.name))?;
        for Policy { schema, .. } in &self.policies {
            if !self.aggregates.iter().any(|served| served.schema.type_id == schema.type_id) {
                return Err(Invalid::unknown("aggregate", schema.name));
            }
        }

        let views =
            self.views.iter().map(|view| (view.name(), view.projection.shards, &*view.selection));
        let handlers = self
            .handlers
            .iter()
            .map(|handler| (handler.name.as_str(), handler.shards, &handler.selection));
        let mut schemas: Vec<_> = self.aggregates.iter().map(|found| found.schema).collect();
        for (name, shards, selection) in views.chain(handlers) {
            limits::check("the count of shards", shards.into(), limits::SHARDS)?;
            if shards == 0 || selection.aggregates.is_empty() {
                return Err(Invalid::malformed(
                    "a declaration",
                    format_args!("{name} needs a source and a shard"),
                ));
            }
            check_unique("a source", selection.aggregates.iter().map(String::as_str))?;
            selection.check()?;
            schemas.extend(&selection.schemas);
        }
        schemas.iter().try_for_each(|schema| schema.check())?;
        let types: HashSet<_> =
            schemas.iter().map(|schema| (schema.name, schema.type_id)).collect();
        check_unique("an aggregate's name", types.into_iter().map(|(name, _)| name))
    }
}

fn check_names<'a>(
    what: &'static str,
    names: impl Iterator<Item = &'a str> + Clone,
) -> Result<(), Invalid> {
    names.clone().try_for_each(|name| limits::check_name(what, name))?;
    check_unique(what, names)
}

fn check_unique<'a>(
    what: &'static str,
    mut names: impl Iterator<Item = &'a str>,
) -> Result<(), Invalid> {
    let mut seen = HashSet::new();
    match names.find(|name| !seen.insert(*name)) {
        Some(name) => Err(Invalid::malformed(what, format_args!("{name:?} is used twice"))),
        None => Ok(()),
    }
}
