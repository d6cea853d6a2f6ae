//! A directory of captures: listing it, and keeping what `record` has written there under a size.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use pgstrace_user::UnixUser;

use super::{CaptureFile, folder, frames::Frame, is_capture, read::unreadable};
use crate::{model::record::Header, units};

/// In the order of their names, except that those of `record` go by their time, as one may be renamed.
pub fn captures_in(directory: &Path) -> Result<Vec<PathBuf>> {
    Ok(Vec::from_iter(
        list(directory)?.into_iter().map(|capture| capture.path),
    ))
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Listed {
    /// `None` unless `record` wrote it, under whatever name.
    recorded_at_ns: Option<u64>,
    path: PathBuf,
}

impl Listed {
    fn at(path: PathBuf) -> Self {
        let recorded = header_of(&path).filter(|header| header.recorded_as.is_some());
        Self {
            recorded_at_ns: recorded.map(|header| header.started_ns),
            path,
        }
    }

    fn is_copy_of(&self, other: &Self) -> bool {
        self.recorded_at_ns.is_some() && self.recorded_at_ns == other.recorded_at_ns
    }
}

fn list(directory: &Path) -> Result<Vec<Listed>> {
    let entries = fs::read_dir(directory).and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    let entries = entries.map_err(|error| unreadable(&directory.display().to_string(), &error))?;
    let shown = entries
        .iter()
        .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    // One that cannot be opened stays in, so that reading it fails and no sum is silently short.
    let is_wanted = |path: &PathBuf| {
        is_capture(path)
            || path.extension().is_some_and(|ending| ending == "pgstrace") && path.is_file()
    };
    let mut captures = Vec::from_iter(
        shown
            .map(fs::DirEntry::path)
            .filter(is_wanted)
            .map(Listed::at),
    );
    captures.sort();
    Ok(captures)
}

/// A user may keep a file of `record` by copying it, and its calls must still count once. Of the copies,
/// the longest stays, since one may have been made while the file was growing.
fn without_copies(sorted: &[Listed]) -> Vec<PathBuf> {
    let size = |capture: &&Listed| capture.path.metadata().map_or(0, |metadata| metadata.len());
    sorted
        .chunk_by(Listed::is_copy_of)
        .filter_map(|copies| copies.iter().max_by_key(size))
        .map(|longest| longest.path.clone())
        .collect()
}

/// Replaces each directory with the captures in it.
pub fn expand(paths: &[impl AsRef<Path>]) -> Result<Vec<PathBuf>> {
    let mut all = Vec::new();
    for path in paths.iter().map(AsRef::as_ref) {
        let found = if path.is_dir() {
            without_copies(&list(path)?)
        } else {
            vec![path.to_owned()]
        };
        ensure!(
            !found.is_empty(),
            "{} holds no capture; give a file that `pgstrace trace -o` wrote, or the directory of `pgstrace record -o`",
            path.display()
        );
        all.extend(found);
    }
    Ok(all)
}

fn header_of(path: &Path) -> Option<Header> {
    let file = File::open(path).ok()?;
    Frame::all(&file).next()?.header(&file)
}

/// Whether `record` wrote it under this very name. A copy, or a file that was renamed, is the user's.
fn is_recorded(path: &Path) -> bool {
    let name = || header_of(path)?.recorded_as;
    path.symlink_metadata()
        .is_ok_and(|metadata| metadata.is_file())
        && name().is_some_and(|name| path.file_name() == Some(name.as_ref()))
}

pub struct RecordingDirectory {
    path: PathBuf,
    owner: Option<UnixUser>,
    /// Oldest first, each with its size. The one that is being written is not among them.
    finished: VecDeque<(PathBuf, u64)>,
    _lock: File,
}

impl RecordingDirectory {
    pub fn open(path: &Path, owner: Option<UnixUser>) -> Result<Self> {
        let shown = path.display();
        if !path.exists() {
            folder::make_private(path, owner.as_ref())?;
        }
        let lock = File::open(path.join(".")).map_err(|error| {
            anyhow!("cannot use {shown}: {error}; give -o a directory, or a new name in one")
        })?;
        ensure!(
            !matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock)),
            "another pgstrace records into {shown}; give each its own directory"
        );
        let own = captures_in(path)?
            .into_iter()
            .filter(|path| is_recorded(path));
        let finished = own
            .filter_map(|path| Some((path.clone(), path.metadata().ok()?.len())))
            .collect();
        // Better now than when the trouble comes.
        drop(CaptureFile::create(&path.join(".trial"), owner.as_ref())?);
        Ok(Self {
            path: path.into(),
            owner,
            finished,
            _lock: lock,
        })
    }

    /// Names a new file after the header's time, and notes that name in the header.
    pub fn create(&self, header: &mut Header) -> Result<(CaptureFile, PathBuf)> {
        let time = units::timestamp(header.started_ns)[..23].replace(['-', ':'], "");
        let name = header.recorded_as.insert(format!("{time}Z.pgstrace"));
        let path = self.path.join(name);
        ensure!(
            path.symlink_metadata().is_err(),
            "{} exists already",
            path.display()
        );
        Ok((CaptureFile::create(&path, self.owner.as_ref())?, path))
    }

    pub fn add_finished(&mut self, path: PathBuf) {
        self.finished
            .extend(path.metadata().ok().map(|metadata| (path, metadata.len())));
    }

    /// Deletes the oldest finished files until the rest take no more than this.
    pub fn shrink_to(&mut self, most_bytes: u64) -> Result<()> {
        let mut bytes: u64 = self.finished.iter().map(|(_, size)| size).sum();
        while let Some((path, size)) = self.finished.pop_front_if(|_| bytes > most_bytes) {
            bytes -= size;
            if is_recorded(&path)
                && let Err(error) = fs::remove_file(&path)
                && error.kind() != ErrorKind::NotFound
            {
                return Err(error).with_context(|| format!("cannot delete {}", path.display()));
            }
        }
        Ok(())
    }
}
