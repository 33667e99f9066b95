//! Makes an engine's syncs as cheap as the disk allows, by keeping its latest writes in a file.
//!
//! An engine's own sync extends a file, and sled's also passes between threads. The ring is written
//! in place, so one call syncs it and no metadata changes. When it is full the engine is synced,
//! and a new *lap* starts at the file's beginning.
//!
//! ```text
//! frame = u32 length  crc32  u64 stamp  (key, value)*
//! ```
//!
//! A frame holds the writes of one sync, and starts on a page of its own. Its stamp is its offset
//! plus the lap's random number, which the engine holds. So a frame counts only in its own place,
//! and on top of the state that it followed.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::mem::take;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde_bytes::{ByteBuf, Bytes};

use super::folder::{io_error, open_file, refusal, sync_folder};
use super::{Database, KeyValue, Pair};
use crate::domain::{decode_record, encode_record_into, seal, unseal};
use crate::store::embedded::{damaged, seal_record, unseal_record};
use crate::store::{StoreError, StoreErrorKind};

const FILE: &str = "ring";
const SIZE: usize = 1024 * 1024;
const PAGE: usize = 4096;
const FRAME_HEADER: usize = 16;
/// The lap's key in the engine. It sorts after the chunks, or each of fjall's tables would span
/// the whole log.
const LAP: &[u8] = b"l";

pub struct Ring {
    engine: Box<dyn KeyValue>,
    file: File,
    path: PathBuf,
    lap: Mutex<Lap>,
}

#[derive(Default)]
struct Lap {
    number: u64,
    /// Where the next frame starts.
    offset: usize,
    /// The writes since the last sync.
    writes: Vec<u8>,
    /// Whether the next sync must be the engine's, because a frame cannot hold those writes.
    is_over: bool,
    /// Whether no write or sync has failed. After a failed sync, a later one proves nothing.
    is_sound: bool,
}

impl Ring {
    /// Gives the engine in `folder` what a crash kept from it. Damage is an error, unless the
    /// caller `accepts_loss` of the frames from there on.
    pub fn open(
        engine: Box<dyn KeyValue>,
        folder: &Path,
        accepts_loss: bool,
    ) -> Result<Self, StoreError> {
        let path = folder.join(FILE);
        let failed = |error| io_error(&path, error);
        let (mut file, mut bytes) = (open_file(&path, true).map_err(failed)?, Vec::new());
        (&file).take(SIZE as u64).read_to_end(&mut bytes).map_err(failed)?;

        if let Some(sealed) = engine.get(LAP)? {
            let number = unseal_record(&sealed)
                .ok_or_else(|| damaged(format_args!("the lap of {} is damaged", path.display())))?;
            let (frames, end) = frames_of(&bytes, number);
            // Frames are synced one at a time, so only the last can be torn.
            let mut later = (end..SIZE).step_by(PAGE).filter_map(|at| frame_at(&bytes, at, number));
            if !accepts_loss && (bytes.len() < SIZE || later.next().is_some()) {
                return Err(refusal(&path, end as u64, Database::Log));
            }
            frames.into_iter().try_for_each(|writes| replay(writes, &*engine))?;
        }

        file.write_all(&vec![0; SIZE - bytes.len()]).map_err(failed)?;
        file.sync_data().and_then(|()| sync_folder(folder)).map_err(failed)?;
        let lap = Mutex::new(Lap { is_sound: true, ..Lap::default() });
        let ring = Self { engine, file, path, lap };
        ring.change(|lap| ring.next_lap(lap))?;
        Ok(ring)
    }

    fn change(
        &self,
        change: impl FnOnce(&mut Lap) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut lap = self.lap.lock();
        let was_sound = take(&mut lap.is_sound);
        change(&mut lap)?;
        lap.is_sound = was_sound;
        Ok(())
    }

    fn add_frame(&self, lap: &mut Lap) -> io::Result<()> {
        let sealed = seal(&[&stamp(lap.number, lap.offset), &lap.writes]);
        let mut frame = [&(sealed.len() as u32).to_le_bytes()[..], &sealed].concat();
        // A part of a page would have to be read first, if the system no longer has it.
        frame.resize(frame.len().next_multiple_of(PAGE), 0);
        let mut file = &self.file;
        file.seek(SeekFrom::Start(lap.offset as u64))?;
        file.write_all(&frame)?;
        file.sync_data()?;
        lap.offset += frame.len();
        lap.writes.clear();
        Ok(())
    }

    fn next_lap(&self, lap: &mut Lap) -> Result<(), StoreError> {
        lap.number = getrandom::u64().map_err(|why| StoreErrorKind::Unavailable.because(why))?;
        // The new number disowns the frames, so all that they hold must be on the disk before it.
        self.engine.sync()?;
        self.engine.put(LAP, &seal_record(&lap.number))?;
        self.engine.sync()?;
        (lap.offset, lap.is_over) = (0, false);
        lap.writes.clear();
        Ok(())
    }
}

fn stamp(lap: u64, offset: usize) -> [u8; 8] {
    lap.wrapping_add(offset as u64).to_le_bytes()
}

/// The writes of the frame at `offset`, if it is intact and was written there in this lap.
fn frame_at(ring: &[u8], offset: usize, lap: u64) -> Option<&[u8]> {
    let (length, rest) = ring.get(offset..)?.split_first_chunk()?;
    unseal(rest.get(..u32::from_le_bytes(*length) as usize)?)?.strip_prefix(&stamp(lap, offset))
}

/// The lap's frames as far as they are unbroken, and the offset at which they end.
fn frames_of(ring: &[u8], lap: u64) -> (Vec<&[u8]>, usize) {
    let (mut frames, mut end) = (Vec::new(), 0);
    while let Some(writes) = frame_at(ring, end, lap) {
        end += (FRAME_HEADER + writes.len()).next_multiple_of(PAGE);
        frames.push(writes);
    }
    (frames, end)
}

fn replay(mut writes: &[u8], engine: &dyn KeyValue) -> Result<(), StoreError> {
    while !writes.is_empty() {
        let ((key, value), rest): ((ByteBuf, ByteBuf), _) = decode_record(writes)
            .map_err(|why| damaged(format_args!("a frame of the `{FILE}` is damaged: {why}")))?;
        engine.put(&key, &value)?;
        writes = rest;
    }
    Ok(())
}

/// Leaves everything in the engine, so that a closed store has no use for the frames.
impl Drop for Ring {
    fn drop(&mut self) {
        let mut lap = self.lap.lock();
        if lap.is_sound
            && lap.offset > 0
            && let Err(error) = self.next_lap(&mut lap)
        {
            tracing::warn!(%error, "the log's latest writes stay in its ring");
        }
    }
}

impl KeyValue for Ring {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.engine.get(key)
    }

    fn first_from(&self, key: &[u8]) -> Result<Option<Pair>, StoreError> {
        match self.engine.first_from(key)? {
            Some((key, _)) if key == LAP => self.engine.first_from(&[LAP, &[0]].concat()),
            first => Ok(first),
        }
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<(), StoreError> {
        self.change(|lap| {
            if !lap.is_over {
                encode_record_into(&(Bytes::new(key), Bytes::new(value)), &mut lap.writes);
                lap.is_over = lap.offset + FRAME_HEADER + lap.writes.len() > SIZE;
            }
            self.engine.put(key, value)
        })
    }

    /// The engine can be ahead of the frames that survive, so no frame may remove anything.
    fn delete(&self, key: &[u8]) -> Result<(), StoreError> {
        self.change(|lap| {
            lap.is_over = true;
            self.engine.delete(key)
        })
    }

    fn sync(&self) -> Result<(), StoreError> {
        self.change(|lap| match lap.is_over {
            true => self.next_lap(lap),
            false if lap.writes.is_empty() => Ok(()),
            false => self.add_frame(lap).map_err(|error| io_error(&self.path, error)),
        })
    }
}
