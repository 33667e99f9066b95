//! The seam under the embedded layout, and the engines that fill it.

mod copy;
mod db;
mod disk;
mod files;
#[cfg(feature = "fjall")]
mod fjall;
#[cfg(feature = "fjall")]
mod fjall_files;
mod folder;
mod key_value;
mod label;
mod memory;
mod sled;
mod sled_files;
mod volume;

pub use self::copy::temporary_copy;
pub use self::db::Db;
pub use self::disk::{SEGMENT_SUFFIX, has_intact_version, io_error, refusal, remove_tree};
pub use self::files::{File, Files, VAULT_PREFIX};
pub use self::folder::{Folder, LogEngine};
pub use self::key_value::{Database, KeyAndValue, KeyValue};
pub use self::memory::Memory;
pub use self::volume::Volume;
