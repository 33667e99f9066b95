//! Plain files beside the log's database: the seam, and the files of a folder.

use std::fs;
use std::io;
use std::path::PathBuf;

use super::disk::{open_file, sync_folder};

/// What the names of all the vault's files start with.
pub const VAULT_PREFIX: &str = "vault";

/// The files of a [`Volume`](super::Volume), by name. Calls may block, and come from several threads.
///
/// A crash may take back any change to the names since the last [`sync`](Self::sync).
pub trait Files: Send + Sync + 'static {
    /// The name of every file.
    fn list(&self) -> io::Result<Vec<String>>;

    /// Opens a file. One that is missing is made empty if `create` is set, and is an error if not.
    fn open(&self, name: &str, create: bool) -> io::Result<Box<dyn File>>;

    /// Gives a file another name, atomically, in place of any file that has it.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;

    /// Removes a file.
    fn remove(&self, name: &str) -> io::Result<()>;

    /// Makes the names survive a loss of power.
    fn sync(&self) -> io::Result<()>;

    /// What a message calls the file.
    fn path(&self, name: &str) -> PathBuf {
        name.into()
    }

    /// About how many bytes of commits go into each segment file, up to a gigabyte. The vault
    /// brings its index up to date after as many bytes of new records, or 16 MiB.
    fn segment_size(&self) -> usize {
        16 * 1024 * 1024
    }
}

/// An open file. A crash may lose any of the bytes written since the last [`sync`](Self::sync).
pub trait File: Send + Sync + 'static {
    /// Its length.
    fn size(&self) -> io::Result<u64>;

    /// Fills `bytes` from `offset` on, or fails with [`UnexpectedEof`](io::ErrorKind::UnexpectedEof).
    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()>;

    /// Writes all of `bytes` from `offset` on.
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    /// Makes every earlier write survive a loss of power.
    fn sync(&self) -> io::Result<()>;
}

pub struct FilesIn(pub PathBuf);

impl Files for FilesIn {
    fn list(&self) -> io::Result<Vec<String>> {
        let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
        fs::read_dir(&self.0)?.map(|entry| entry.map(name)).collect()
    }

    fn open(&self, name: &str, create: bool) -> io::Result<Box<dyn File>> {
        Ok(Box::new(OnDisk(open_file(&self.path(name), create)?)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path(from), self.path(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path(name))
    }

    fn sync(&self) -> io::Result<()> {
        sync_folder(&self.0)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }
}

struct OnDisk(fs::File);

impl File for OnDisk {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        positioned_io::ReadAt::read_exact_at(&self.0, offset, bytes)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        // Only one thread writes a file, so its own cursor will do.
        let mut file = &self.0;
        io::Seek::seek(&mut file, io::SeekFrom::Start(offset))?;
        io::Write::write_all(&mut file, bytes)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }
}
