//! Finds or makes a namespace's streams, and checks that they are safe to use.
//!
//! The journal's stream is made first. Whichever node makes it chooses the store's identity, and
//! the other two streams carry that identity too.

use std::sync::Arc;

use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::address::NatsUrl;
use super::api::{Info, code};
use super::link::NatsLink;
use super::retry::Retry;
use super::stream::Stream;
use crate::store::StoreErrorKind::{Damaged, Unavailable, Unusable};
use crate::store::{StoreError, format};

const FORMAT_KEY: &str = "evenfold.format";
const IDENTITY_KEY: &str = "evenfold.identity";

pub(super) struct Streams {
    pub identity: u128,
    pub journal: Stream,
    pub marks: Stream,
    pub snapshots: Stream,
}

pub(super) async fn open(
    link: &Arc<NatsLink>,
    address: &NatsUrl,
    create: bool,
) -> Result<Streams, StoreError> {
    let [journal, marks, snapshots] =
        ["journal", "marks", "snapshots"].map(|role| Stream::new(link, &address.namespace, role));

    let info = match find(&journal).await? {
        Some(info) => info,
        None if create => {
            let settings =
                json!({ "allow_direct": true, "allow_atomic": true, "deny_delete": true });
            make(&journal, address, random_identity()?, address.replicas.into(), settings).await?
        }
        None => return Err(journal.error(Unusable, "does not exist, so there is no store here")),
    };
    let identity = label(&journal, &info)?.identity;
    check_keeps_all(&journal, &info, &["max_age", "max_msgs", "max_msgs_per_subject"])?;
    check_replicas(&journal, &info, address.replicas)?;
    Retry::new().run(|| journal.forbid_gaps(&info)).await?;
    link.check_path_to(info.cluster.as_ref().and_then(|cluster| cluster.name.as_deref()))?;
    let replicas = replicas(&info);

    // No node appends before all three streams are there, so an empty journal's may be unfinished.
    let marks_info = match find(&marks).await? {
        Some(info) => info,
        None if info.state.last_seq == 0 => {
            let settings =
                json!({ "max_msgs_per_subject": 1, "allow_msg_ttl": true, "deny_purge": true });
            make(&marks, address, identity, replicas, settings).await?
        }
        None => return Err(marks.error(Damaged, "is gone, and handlers' checkpoints with it")),
    };
    check_belongs(&marks, &marks_info, identity)?;
    check_keeps_all(&marks, &marks_info, &["max_age", "max_msgs"])?;
    check_replicas(&marks, &marks_info, address.replicas)?;

    let snapshots_info = match find(&snapshots).await? {
        Some(info) => info,
        None => {
            let settings = json!({ "max_msgs_per_subject": 1 });
            make(&snapshots, address, identity, replicas, settings).await?
        }
    };
    check_belongs(&snapshots, &snapshots_info, identity)?;

    Ok(Streams { identity, journal, marks, snapshots })
}

/// Says whether the vault's stream is there, after making it if `create` is set.
///
/// It may be another journal's, as after an import, because its records say whose keys they are.
pub(super) async fn open_vault(
    vault: &Stream,
    address: &NatsUrl,
    create: bool,
) -> Result<bool, StoreError> {
    let info = match find(vault).await? {
        Some(info) => info,
        None if create => {
            let journal = Stream::new(&vault.link, &address.namespace, "journal");
            let info = find(&journal).await?.ok_or_else(|| journal.gone())?;
            let settings = json!({ "allow_direct": true, "deny_purge": true });
            make(vault, address, label(&journal, &info)?.identity, replicas(&info), settings)
                .await?
        }
        None => return Ok(false),
    };
    label(vault, &info)?;
    check_keeps_all(vault, &info, &["max_age", "max_msgs", "max_msgs_per_subject"])?;
    check_replicas(vault, &info, address.replicas)?;
    if info.config["deny_delete"] == true {
        return Err(vault.error(Unusable, "denies deletion, so no key in it could be erased"));
    }
    Ok(true)
}

async fn find(stream: &Stream) -> Result<Option<Info>, StoreError> {
    stream.info(json!({})).await
}

/// Makes the stream unless another node is first, and says what is there afterwards.
async fn make(
    stream: &Stream,
    address: &NatsUrl,
    identity: u128,
    replicas: u64,
    mut config: Value,
) -> Result<Info, StoreError> {
    config["name"] = json!(stream.name);
    config["subjects"] = json!([stream.subject(">")]);
    config["storage"] = json!("file");
    config["discard"] = json!("new");
    config["num_replicas"] = json!(replicas);
    config["max_bytes"] = json!(address.max_bytes.unwrap_or(-1));
    config["metadata"] =
        json!({ FORMAT_KEY: format::FIRST.to_string(), IDENTITY_KEY: format!("{identity:032x}") });
    let mut retry = Retry::new();
    loop {
        let made = stream.call::<IgnoredAny>("CREATE", &config).await?;
        if let Some(info) = find(stream).await? {
            return Ok(info);
        }
        let error = match made {
            Err(api_error) if api_error.code != code::NAME_TAKEN => stream.denied(&api_error),
            _ => stream.error(Unavailable, "is still being made"),
        };
        retry.back_off(error).await?;
    }
}

/// What a stream's metadata says.
pub(super) struct StreamLabel {
    pub format: u32,
    /// The identity of the store to which the stream belongs.
    pub identity: u128,
}

/// A stream's label, if this release can read the stream.
pub(super) fn label(stream: &Stream, info: &Info) -> Result<StreamLabel, StoreError> {
    let foreign = || stream.error(Unusable, "was not made by Evenfold; choose another `namespace`");
    let found = metadata(info, FORMAT_KEY).parse().map_err(|_| foreign())?;
    let format = format::readable(found).map_err(|reason| stream.error(Unusable, reason))?;
    Ok(StreamLabel { format, identity: identity(info).ok_or_else(foreign)? })
}

/// Writes a format into the configuration that `info` holds, and allows atomic batches.
///
/// The server has no conditional update, so this could overwrite a higher format that is written
/// at the same moment. Format 3 must therefore be written to the marks' stream too, which opening
/// checks and this never touches.
pub(super) async fn upgrade(
    journal: &Stream,
    Info { mut config, .. }: Info,
    format: u32,
) -> Result<(), StoreError> {
    config["metadata"][FORMAT_KEY] = json!(format.to_string());
    config["allow_atomic"] = json!(true);
    let error = match journal.call::<IgnoredAny>("UPDATE", &config).await {
        Ok(Ok(_)) => return Ok(()),
        Ok(Err(api_error)) => journal.denied(&api_error),
        // Which is all that a user without the permission gets to see.
        Err(error) => error,
    };
    Err(error.kind().because(format_args!(
        "{error}, while giving the stream {name} format {format} and `allow_atomic`; this user \
         must be allowed to publish to $JS.API.STREAM.UPDATE.{name}",
        name = journal.name
    )))
}

pub(super) fn identity(info: &Info) -> Option<u128> {
    u128::from_str_radix(metadata(info, IDENTITY_KEY), 16).ok()
}

fn metadata<'a>(info: &'a Info, key: &str) -> &'a str {
    info.config["metadata"][key].as_str().unwrap_or_default()
}

fn check_belongs(stream: &Stream, info: &Info, identity: u128) -> Result<(), StoreError> {
    if label(stream, info)?.identity == identity {
        return Ok(());
    }
    Err(stream.error(Unusable, "belongs to another journal; restore that one, or remove this"))
}

/// Refuses settings under which the server drops messages. A limit on bytes is harmless while a
/// full stream turns new messages away.
fn check_keeps_all(stream: &Stream, info: &Info, limits: &[&str]) -> Result<(), StoreError> {
    for (setting, safe) in [("retention", "limits"), ("persist_mode", "default")] {
        if let Some(found) = info.config[setting].as_str().filter(|&found| found != safe) {
            let what = format_args!("would lose messages; its {setting} is {found}, not {safe}");
            return Err(stream.error(Unusable, what));
        }
    }
    let is_set = |limit: &&str| info.config[limit].as_i64().is_some_and(|value| value > 0);
    let drops_old = is_set(&"max_bytes") && info.config["discard"] != "new";
    match limits.iter().copied().find(is_set).or(drops_old.then_some("max_bytes")) {
        Some(limit) => {
            Err(stream.error(Unusable, format_args!("would lose messages; unset its {limit}")))
        }
        None => Ok(()),
    }
}

fn check_replicas(stream: &Stream, info: &Info, wanted: u8) -> Result<(), StoreError> {
    match replicas(info) {
        has if has < wanted.into() => Err(stream.error(
            Unusable,
            format_args!("has {has} of the {wanted} replicas that the URL asks for"),
        )),
        _ => Ok(()),
    }
}

fn replicas(info: &Info) -> u64 {
    info.config["num_replicas"].as_u64().unwrap_or(1)
}

fn random_identity() -> Result<u128, StoreError> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)
        .map_err(|error| Unavailable.because(format_args!("no random numbers: {error}")))?;
    Ok(u128::from_le_bytes(bytes))
}
