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

use std::io;
use std::mem::take;
use std::path::PathBuf;

use serde_bytes::{ByteBuf, Bytes};

use crate::store::embedded::engine::{Database, File, Files, KeyValue, io_error, refusal};
use crate::store::embedded::errors::damaged;
use crate::store::framing::{
    add_checksum, decode_checksummed, decode_record, encode_checksummed, encode_record_into,
    strip_checksum,
};
use crate::store::{StoreError, StoreErrorKind};

const FILE: &str = "ring";
const RING_BYTES: usize = 1024 * 1024;
const DISK_PAGE: usize = 4096;
const FRAME_HEADER: usize = 16;
/// The lap's key in the engine. It sorts after the chunks, or each of fjall's tables would span
/// the whole log.
pub const LAP: &[u8] = b"l";

pub struct Ring {
    file: Box<dyn File>,
    path: PathBuf,
    lap: u64,
    /// Where the next frame starts.
    offset: usize,
    /// The writes since the last sync.
    writes: Vec<u8>,
    /// Whether the next sync must be the engine's, because a frame cannot hold those writes.
    is_lap_over: bool,
    /// Whether no write or sync has failed. After a failed sync, a later one proves nothing.
    is_sound: bool,
}

impl Ring {
    /// Gives the engine what a crash kept from it. Damage is an error, unless the caller
    /// `accepts_loss` of the frames from there on.
    pub fn open(
        engine: &dyn KeyValue,
        files: &dyn Files,
        accepts_loss: bool,
    ) -> Result<Self, StoreError> {
        let path = files.path(FILE);
        let failed = |error| io_error(&path, error);
        let file = files.open(FILE, true).map_err(failed)?;
        let mut bytes = vec![0; file.size().map_err(failed)?.min(RING_BYTES as u64) as usize];
        file.read_at(0, &mut bytes).map_err(failed)?;

        if let Some(framed) = engine.get(LAP)? {
            let lap = decode_checksummed(&framed)
                .ok_or_else(|| damaged(format_args!("the lap of {} is damaged", path.display())))?;
            let (frames, end) = frames_of(&bytes, lap);
            // Frames are synced one at a time, so only the last can be torn.
            let mut later =
                (end..RING_BYTES).step_by(DISK_PAGE).filter_map(|at| frame_at(&bytes, at, lap));
            if !accepts_loss && (bytes.len() < RING_BYTES || later.next().is_some()) {
                return Err(refusal(&path, end as u64, Database::Log));
            }
            frames.into_iter().try_for_each(|writes| replay(writes, engine))?;
        }

        file.write_at(bytes.len() as u64, &vec![0; RING_BYTES - bytes.len()]).map_err(failed)?;
        file.sync().and_then(|()| files.sync()).map_err(failed)?;
        let writes = Vec::new();
        let mut ring =
            Self { file, path, lap: 0, offset: 0, writes, is_lap_over: false, is_sound: true };
        ring.next_lap(engine)?;
        Ok(ring)
    }

    /// Keeps a write, which the caller makes to the engine too, for the next frame.
    pub fn put(&mut self, key: &[u8], value: &[u8]) {
        if !self.is_lap_over {
            encode_record_into(&(Bytes::new(key), Bytes::new(value)), &mut self.writes);
            self.is_lap_over = self.offset + FRAME_HEADER + self.writes.len() > RING_BYTES;
        }
    }

    /// Has the next sync be the engine's.
    pub fn end_lap(&mut self) {
        self.is_lap_over = true;
    }

    /// Keeps the frames for the next opening, because the engine has failed.
    pub fn distrust(&mut self) {
        self.is_sound = false;
    }

    pub fn sync(&mut self, engine: &dyn KeyValue) -> Result<(), StoreError> {
        let was_sound = take(&mut self.is_sound);
        match self.is_lap_over {
            true => self.next_lap(engine)?,
            false if self.writes.is_empty() => {}
            false => self.add_frame().map_err(|error| io_error(&self.path, error))?,
        }
        self.is_sound = was_sound;
        Ok(())
    }

    /// Leaves everything in the engine, so that a closed store has no use for the frames.
    pub fn close(mut self, engine: &dyn KeyValue) {
        if self.is_sound
            && self.offset > 0
            && let Err(error) = self.next_lap(engine)
        {
            tracing::warn!(%error, "the log's latest writes stay in its ring");
        }
    }

    fn add_frame(&mut self) -> io::Result<()> {
        let framed = add_checksum(&[&stamp(self.lap, self.offset), &self.writes]);
        let mut frame = [&(framed.len() as u32).to_le_bytes()[..], &framed].concat();
        // A part of a page would have to be read first, if the system no longer has it.
        frame.resize(frame.len().next_multiple_of(DISK_PAGE), 0);
        self.file.write_at(self.offset as u64, &frame)?;
        self.file.sync()?;
        self.offset += frame.len();
        self.writes.clear();
        Ok(())
    }

    fn next_lap(&mut self, engine: &dyn KeyValue) -> Result<(), StoreError> {
        self.lap = getrandom::u64().map_err(|why| StoreErrorKind::Unavailable.because(why))?;
        // The new number disowns the frames, so all that they hold must be on the disk before it.
        engine.sync()?;
        engine.put(LAP, &encode_checksummed(&self.lap))?;
        engine.sync()?;
        (self.offset, self.is_lap_over) = (0, false);
        self.writes.clear();
        Ok(())
    }
}

fn stamp(lap: u64, offset: usize) -> [u8; 8] {
    lap.wrapping_add(offset as u64).to_le_bytes()
}

/// The writes of the frame at `offset`, if it is intact and was written there in this lap.
fn frame_at(ring: &[u8], offset: usize, lap: u64) -> Option<&[u8]> {
    let (length, rest) = ring.get(offset..)?.split_first_chunk()?;
    strip_checksum(rest.get(..u32::from_le_bytes(*length) as usize)?)?
        .strip_prefix(&stamp(lap, offset))
}

/// The lap's frames as far as they are unbroken, and the offset at which they end.
fn frames_of(ring: &[u8], lap: u64) -> (Vec<&[u8]>, usize) {
    let (mut frames, mut end) = (Vec::new(), 0);
    while let Some(writes) = frame_at(ring, end, lap) {
        end += (FRAME_HEADER + writes.len()).next_multiple_of(DISK_PAGE);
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
