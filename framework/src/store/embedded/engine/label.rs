//! The file that says what a folder is, in which format, and that holds its lock.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use super::disk::{create_folder, io_error, open_file, patiently, sync_folder};
use crate::store::StoreError;
use crate::store::StoreErrorKind::{Locked, Unusable};
use crate::store::format::{NEWEST, readable};

pub const LABEL: &str = "evenfold";

/// The kind of folder that the label in `path` names, if there is one. [`claim`] checks it properly.
pub fn kind_of(path: &Path) -> Option<String> {
    let text = File::open(path.join(LABEL)).and_then(|label| read_label(&label)).ok()?;
    str::from_utf8(&text).ok()?.split_whitespace().nth(3).map(str::to_owned)
}

/// Gives a label that has been claimed the newest format. Only one byte of it changes, so a power
/// cut leaves either the old label or the new.
pub fn raise_format(mut label: &File, kind: &str) -> io::Result<()> {
    label.rewind()?;
    let (text, newest) = (read_label(label)?, label_text(kind));
    if text != newest.as_bytes() {
        label.rewind()?;
        label.write_all(newest.as_bytes())?;
        label.set_len(newest.len() as u64)?;
    }
    // A killed process may have left the new label only in the system's cache.
    label.sync_data()
}

/// Locks the folder and checks its label. Nothing is changed in a folder that is refused.
pub fn claim(path: &Path, kind: &str, create: bool) -> Result<File, StoreError> {
    let shown = path.display();
    let failed = |error| io_error(path, error);
    let label_path = path.join(LABEL);
    let foreign = || {
        Unusable.because(format_args!(
            "{shown} holds other files and is not an Evenfold store: name a new or empty folder"
        ))
    };
    if path.as_os_str().is_empty() {
        return Err(Unusable.because("the store's location is empty"));
    }
    if path.exists() && !path.is_dir() {
        return Err(Unusable.because(format_args!("{shown} is a file, not a store's folder")));
    }
    if !label_path.is_file() {
        if holds_more_than_label(path).map_err(failed)? {
            return Err(foreign());
        }
        if !create {
            return Err(Unusable.because(format_args!("there is no Evenfold store at {shown}")));
        }
        create_folder(path).map_err(failed)?;
    }

    let mut label = open_file(&label_path, create).map_err(failed)?;
    let held = |error: &TryLockError| matches!(error, TryLockError::WouldBlock);
    patiently(|| label.try_lock(), held).map_err(|error| match error {
        TryLockError::WouldBlock => Locked.because(format_args!(
            "{shown} is locked: another app has it open, and a folder serves one at a time"
        )),
        TryLockError::Error(error) => failed(error),
    })?;

    let text = read_label(&label).map_err(failed)?;
    let words: Vec<&str> = str::from_utf8(&text).unwrap_or_default().split_whitespace().collect();
    match words[..] {
        ["evenfold", "format", number, ..] if number.parse::<i64>().is_err() => Err(foreign()),
        ["evenfold", "format", number, ..]
            if let Ok(Err(reason)) = number.parse().map(readable) =>
        {
            Err(Unusable.because(format_args!("{shown} {reason}")))
        }
        ["evenfold", "format", _, found] if found == kind => Ok(label),
        ["evenfold", "format", _, found] => Err(Unusable
            .because(format_args!("{shown} is a {found} folder, and was opened as a {kind} one"))),
        // The label is written before anything else, so this is a creation that was cut short.
        _ if text.iter().all(|&byte| byte == 0)
            && !holds_more_than_label(path).map_err(failed)? =>
        {
            let text = label_text(kind);
            label.rewind().and_then(|()| label.write_all(text.as_bytes())).map_err(failed)?;
            label.sync_all().and_then(|()| sync_folder(path)).map_err(failed)?;
            Ok(label)
        }
        _ => Err(foreign()),
    }
}

fn label_text(kind: &str) -> String {
    format!("evenfold format {NEWEST} {kind}\n")
}

fn read_label(label: &File) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    label.take(256).read_to_end(&mut text).map(|_| text)
}

fn holds_more_than_label(path: &Path) -> io::Result<bool> {
    // What file systems, desktops and version control leave in an empty folder.
    const LITTER: [&str; 6] =
        ["lost+found", ".DS_Store", "Thumbs.db", "desktop.ini", ".gitkeep", ".gitignore"];
    if !path.exists() {
        return Ok(false);
    }
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        let name = entry.file_name();
        let is_label = name == LABEL && entry.file_type()?.is_file();
        if !is_label && !LITTER.iter().any(|litter| name == *litter) {
            return Ok(true);
        }
    }
    Ok(false)
}
