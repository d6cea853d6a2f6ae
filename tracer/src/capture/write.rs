//! Writes a capture as the trace goes.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::fchown,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use pgstrace_user::UnixUser;
use tempfile::{NamedTempFile, TempPath};

use super::{MAGIC, VERSION, body, columns};
use crate::{
    host::directory::{Directory, OpenError},
    model::{
        record::{Interval, Record, SeriesId},
        sums::Sums,
    },
};

/// A running total is written after this many bytes of intervals, which take well under a second to
/// decode. That bounds the time to open a capture that is still growing, or was cut.
const BYTES_BETWEEN_SUMS: usize = 2 << 20;

const BYTES_BEFORE_LAST_SUMS: usize = 256 << 10;

/// Large totals are this many times their own size apart, so that they stay a small part of the
/// file.
const SUMS_SPACING_FACTOR: usize = 6;

pub struct CaptureFile {
    path: PathBuf,
    file: File,
    /// The file's temporary and final names, until `publish` renames it. A trace that fails to
    /// start thus leaves an existing capture alone.
    temporary: Option<(TempPath, PathBuf)>,
    /// Both names are paths through this descriptor, so it must be dropped after them.
    _directory: Directory,
    /// Of intervals, before compression.
    bytes_since_sums: usize,
    /// The size of the last running total, before compression.
    sums_bytes: usize,
    written_bytes: u64,
}

impl CaptureFile {
    /// Makes a file that only `owner`, or else this user, can read.
    pub fn create(path: &Path, owner: Option<&UnixUser>) -> Result<Self> {
        let shown = path.display();
        ensure!(
            path != Path::new("-"),
            "a capture cannot go to standard output, which has the report; give -o a file name"
        );
        let cannot_create = |error: io::Error| {
            // The error's own text would show the temporary name.
            let cause = match error.kind() {
                io::ErrorKind::NotFound => "no such directory".into(),
                kind => kind.to_string(),
            };
            let advice = match error.kind() {
                io::ErrorKind::StorageFull => "make room, or give -o another path",
                _ => "give -o a path in a writable directory",
            };
            anyhow!("cannot create {shown}: {cause}; {advice}")
        };
        let is_not_regular = match fs::symlink_metadata(path) {
            Ok(existing) => !existing.is_file(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => false,
            Err(error) => return Err(cannot_create(error)),
        };
        let is_file_name = !is_not_regular && !path.as_os_str().as_encoded_bytes().ends_with(b"/");
        let (Some(parent), Some(name), true) = (path.parent(), path.file_name(), is_file_name)
        else {
            bail!("{shown} is a directory, link or device; give -o the name of a regular file");
        };
        let directory = Directory::open(parent, owner.map(|user| user.uid)).map_err(|error| match error {
            OpenError::Failed(error) => cannot_create(error),
            OpenError::ForeignLink(link) => anyhow!(
                "cannot create {shown}: {} is another user's link, which could lead anywhere; give \
                 -o the directory's real path",
                link.display()
            ),
        })?;
        let create = || -> io::Result<(File, TempPath)> {
            let mut file = NamedTempFile::with_prefix_in(".pgstrace-", directory.path())?;
            if let Some(owner) = owner {
                fchown(&file, Some(owner.uid.as_raw()), Some(owner.gid.as_raw()))?;
            }
            file.write_all(MAGIC)?;
            file.write_all(&VERSION.to_le_bytes())?;
            Ok(file.into_parts())
        };
        let (file, temporary) = create().map_err(cannot_create)?;
        Ok(Self {
            path: path.to_owned(),
            file,
            temporary: Some((temporary, directory.path().join(name))),
            _directory: directory,
            bytes_since_sums: 0,
            sums_bytes: 0,
            written_bytes: 0,
        })
    }

    /// Writes without buffering, so that the records survive if pgstrace is killed.
    pub fn append(&mut self, records: &[Record]) -> Result<()> {
        self.write(records)?;
        self.publish()
    }

    /// Renames the file to its final name, replacing any file of that name.
    pub fn publish(&mut self) -> Result<()> {
        let temporary = self.temporary.take();
        let named = temporary.map_or(Ok(()), |(name, destination)| {
            name.persist(destination).map_err(|failed| failed.error)
        });
        named.with_context(|| self.failure())
    }

    fn failure(&self) -> String {
        format!("cannot write {}", self.path.display())
    }

    /// Nothing shows under the capture's name until `publish`.
    pub fn write(&mut self, records: &[Record]) -> Result<()> {
        let mut bytes = Vec::new();
        for record in records {
            let size = encode(record, &mut bytes)?;
            if matches!(record, Record::Interval(_)) {
                self.bytes_since_sums += size;
            }
        }
        self.write_bytes(&bytes)
    }

    fn write_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.written_bytes += bytes.len() as u64;
        self.file.write_all(bytes).with_context(|| self.failure())
    }

    pub fn written_bytes(&self) -> u64 {
        self.written_bytes
    }

    /// Whether enough has been written since the previous running total.
    pub fn are_sums_due(&self) -> bool {
        self.bytes_since_sums >= BYTES_BETWEEN_SUMS.max(SUMS_SPACING_FACTOR * self.sums_bytes)
    }

    /// Whether a last running total would spare a reader enough to be worth its room.
    pub fn are_last_sums_due(&self) -> bool {
        self.bytes_since_sums >= BYTES_BEFORE_LAST_SUMS
    }

    pub fn write_sums(&mut self, sums: &Sums) -> Result<()> {
        let mut bytes = Vec::new();
        (self.sums_bytes, self.bytes_since_sums) = (encode_sums(sums, &mut bytes)?, 0);
        self.write_bytes(&bytes)
    }
}

/// Returns its size before compression.
fn encode(record: &Record, file: &mut Vec<u8>) -> Result<usize> {
    let Record::Interval(interval) = record else {
        return append(file, &rmp_serde::to_vec(record)?);
    };
    let mut encoded = rmp_serde::to_vec(&Record::Interval(Interval {
        end_ns: interval.end_ns,
        calls: Vec::new(),
        replies: interval.replies.clone(),
        shortfalls: interval.shortfalls.clone(),
        disks: interval.disks.clone(),
        joined: interval.joined.clone(),
    }))?;
    columns::pack(
        interval.calls.iter().map(|(id, calls)| (*id, calls)),
        &mut encoded,
    )?;
    append(file, &encoded)
}

fn encode_sums(sums: &Sums, file: &mut Vec<u8>) -> Result<usize> {
    let mut encoded = rmp_serde::to_vec(&Record::Sums(Sums {
        duration_ns: sums.duration_ns,
        calls: Vec::new(),
        replies: sums.replies.clone(),
        shortfalls: sums.shortfalls.clone(),
        intervals: sums.intervals.clone(),
    }))?;
    columns::pack((0..).map(SeriesId).zip(&sums.calls), &mut encoded)?;
    append(file, &encoded)
}

fn append(file: &mut Vec<u8>, encoded: &[u8]) -> Result<usize> {
    body::append(file, encoded).map(|()| encoded.len())
}
