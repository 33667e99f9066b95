//! The simulated disk's plain files, which forget unsynced sectors and unsynced names.

use std::collections::BTreeMap;
use std::io;

use evenfold::store::{File, Files};
use fastrand::Rng;

use super::simulated::{Disk, Loss, State, Target, VaultCalls};

const SECTOR: usize = 512;
/// The vault's slots are smaller than a sector, so its writes are torn into pieces of this size.
const SHRED: usize = 16;

/// Which of the contents each name stands for.
type Names = BTreeMap<String, usize>;

#[derive(Default)]
pub struct Folder {
    contents: Vec<Contents>,
    names: Names,
    /// The names as they were before each change since their last sync.
    earlier_names: Vec<Names>,
}

#[derive(Default)]
struct Contents {
    visible: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<(usize, Vec<u8>)>,
    is_vault: bool,
    calls: VaultCalls,
}

fn overwrite(file: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    let kept = file.len().saturating_sub(offset).min(bytes.len());
    file.resize(file.len().max(offset), 0);
    file[offset..offset + kept].copy_from_slice(&bytes[..kept]);
    file.extend_from_slice(&bytes[kept..]);
}

impl Contents {
    fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|(at, bytes)| overwrite(&mut self.durable, at, &bytes));
    }

    fn lose(&mut self, loss: Loss, rng: &mut Rng) {
        let size = if self.is_vault && rng.bool() { SHRED } else { SECTOR };
        let sectors = self.unsynced.iter().flat_map(|(offset, bytes)| {
            (*offset..).step_by(size).zip(bytes.chunks(size).map(<[u8]>::to_vec))
        });
        self.unsynced = sectors.collect();
        match loss {
            Loss::None | Loss::All => self.unsynced.clear(),
            Loss::Suffix => self.unsynced.truncate(rng.usize(..=self.unsynced.len())),
            Loss::Scattered => self.unsynced.retain(|_| rng.u8(..4) > 0),
        }
        self.sync();
        self.visible.clone_from(&self.durable);
    }
}

impl Folder {
    pub fn lose(&mut self, loss: Loss, rng: &mut Rng) {
        let kept = match loss {
            Loss::None => return,
            Loss::All => 0,
            Loss::Suffix | Loss::Scattered => rng.usize(..=self.earlier_names.len()),
        };
        if let Some(names) = self.earlier_names.drain(..).nth(kept) {
            self.names = names;
        }
        self.contents.iter_mut().for_each(|contents| contents.lose(loss, rng));
    }

    pub fn segments(&self) -> usize {
        self.names.keys().filter(|name| name.ends_with(".segment")).count()
    }

    pub fn files(&self) -> impl Iterator<Item = (&String, &Vec<u8>)> {
        self.names.iter().map(|(name, number)| (name, &self.contents[*number].visible))
    }

    pub fn vault_bytes(&self) -> Vec<Vec<u8>> {
        let files = self.contents.iter().filter(|file| file.is_vault);
        files.flat_map(|file| [file.visible.clone(), file.durable.clone()]).collect()
    }

    pub fn vault_calls(&self) -> VaultCalls {
        let calls = || self.contents.iter().filter(|file| file.is_vault).map(|file| file.calls);
        VaultCalls {
            reads: calls().map(|it| it.reads).sum(),
            syncs: calls().map(|it| it.syncs).sum(),
        }
    }

    fn change_names(&mut self) -> &mut Names {
        self.earlier_names.push(self.names.clone());
        &mut self.names
    }
}

fn call<T>(
    disk: &Disk,
    target: Target,
    is_read: bool,
    call: impl FnOnce(&mut State) -> Option<T>,
    otherwise: io::ErrorKind,
) -> io::Result<T> {
    disk.call(target, is_read, call).map_err(io::Error::other)?.ok_or(otherwise.into())
}

pub struct SimulatedFiles(pub Disk);

impl SimulatedFiles {
    fn call<T>(&self, is_read: bool, on: impl FnOnce(&mut State) -> Option<T>) -> io::Result<T> {
        call(&self.0, Target::Segments, is_read, on, io::ErrorKind::NotFound)
    }
}

impl Files for SimulatedFiles {
    fn list(&self) -> io::Result<Vec<String>> {
        self.call(true, |state| Some(state.folder.names.keys().cloned().collect()))
    }

    fn open(&self, name: &str, create: bool) -> io::Result<Box<dyn File>> {
        let is_vault = name.starts_with("vault");
        let number = self.call(!create, |State { folder, .. }| {
            if create && !folder.names.contains_key(name) {
                let number = folder.contents.len();
                folder.contents.push(Contents { is_vault, ..Contents::default() });
                folder.change_names().insert(name.to_owned(), number);
            }
            folder.names.get(name).copied()
        })?;
        let target = if name == "ring" { Target::Ring } else { Target::Segments };
        let target = if is_vault { Target::Vault } else { target };
        Ok(Box::new(SimulatedFile { disk: self.0.clone(), target, number }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.call(false, |state| {
            let names = state.folder.change_names();
            names.remove(from).map(|number| _ = names.insert(to.to_owned(), number))
        })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.call(false, |state| state.folder.change_names().remove(name).map(drop))
    }

    fn sync(&self) -> io::Result<()> {
        self.call(false, |state| {
            state.folder.earlier_names.retain(|_| state.skips_syncs);
            Some(())
        })
    }

    fn segment_size(&self) -> usize {
        3000
    }
}

struct SimulatedFile {
    disk: Disk,
    target: Target,
    number: usize,
}

impl SimulatedFile {
    /// `on` is told whether syncs are skipped.
    fn call<T>(
        &self,
        is_read: bool,
        on: impl FnOnce(&mut Contents, bool) -> Option<T>,
    ) -> io::Result<T> {
        let on = |state: &mut State| on(&mut state.folder.contents[self.number], state.skips_syncs);
        call(&self.disk, self.target, is_read, on, io::ErrorKind::UnexpectedEof)
    }
}

impl File for SimulatedFile {
    fn size(&self) -> io::Result<u64> {
        self.call(true, |file, _| Some(file.visible.len() as u64))
    }

    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        let range = offset as usize..offset as usize + bytes.len();
        self.call(true, |file, _| {
            file.calls.reads += 1;
            file.visible.get(range).map(|read| bytes.copy_from_slice(read))
        })
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.call(false, |file, _| {
            overwrite(&mut file.visible, offset as usize, bytes);
            file.unsynced.push((offset as usize, bytes.to_vec()));
            Some(())
        })
    }

    fn sync(&self) -> io::Result<()> {
        self.call(false, |file, is_skipped| {
            file.calls.syncs += 1;
            if !is_skipped {
                file.sync();
            }
            Some(())
        })
    }
}
