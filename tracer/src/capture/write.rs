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

use super::{MAGIC, VERSION, frame};
use crate::{
    host::directory::{Directory, Refusal},
    model::{record::Record, sums::Sums},
};

/// Sums are written after this many bytes, which a reader decodes in well under a second.
const BYTES_BETWEEN_SUMS: usize = 4 << 20;

/// Or after this many times their own size, so that they are never much of the file.
const SHARE_OF_SUMS: usize = 8;

/// Is encoded as the `Record` of that name, with no copy made.
#[derive(serde::Serialize)]
enum Borrowed<'a> {
    Sums(&'a Sums),
}

pub struct CaptureFile {
    path: PathBuf,
    file: File,
    /// Its name until it is published, so a trace that fails to start replaces nothing, and after.
    provisional: Option<(TempPath, PathBuf)>,
    /// Both names go through it, so it is dropped after them.
    _directory: Directory,
    bytes_until_sums: usize,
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
            // The error's own text would show the provisional name.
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
        let is_other = match fs::symlink_metadata(path) {
            Ok(existing) => !existing.is_file(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => false,
            Err(error) => return Err(cannot_create(error)),
        };
        let is_file_name = !is_other && !path.as_os_str().as_encoded_bytes().ends_with(b"/");
        let (Some(parent), Some(name), true) = (path.parent(), path.file_name(), is_file_name)
        else {
            bail!("{shown} is a directory, link or device; give -o the name of a regular file");
        };
        let directory = Directory::open(parent, owner.map(|it| it.uid)).map_err(|it| match it {
            Refusal::Failed(error) => cannot_create(error),
            Refusal::ForeignLink(link) => anyhow!(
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
        let (file, provisional) = create().map_err(cannot_create)?;
        Ok(Self {
            path: path.to_owned(),
            file,
            provisional: Some((provisional, directory.path().join(name))),
            _directory: directory,
            bytes_until_sums: BYTES_BETWEEN_SUMS,
        })
    }

    /// Hands the records to the kernel at once, so that they outlive a killed pgstrace.
    pub fn append(&mut self, records: &[Record]) -> Result<()> {
        self.write(records)?;
        self.publish()
    }

    /// Gives the file its name, in place of any other that has it.
    pub fn publish(&mut self) -> Result<()> {
        let provisional = self.provisional.take();
        let named = provisional.map_or(Ok(()), |(name, last)| {
            name.persist(last).map_err(|it| it.error)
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
            encode(record, &mut bytes)?;
        }
        self.bytes_until_sums = self.bytes_until_sums.saturating_sub(bytes.len());
        self.file.write_all(&bytes).with_context(|| self.failure())
    }

    /// Writes the sums of all that has been written, if they are due.
    pub fn offer_sums(&mut self, sums: &Sums) -> Result<()> {
        if self.bytes_until_sums > 0 {
            return Ok(());
        }
        let mut bytes = Vec::new();
        encode(&Borrowed::Sums(sums), &mut bytes)?;
        self.bytes_until_sums = BYTES_BETWEEN_SUMS.max(SHARE_OF_SUMS * bytes.len());
        self.file.write_all(&bytes).with_context(|| self.failure())
    }
}

fn encode(record: &impl serde::Serialize, file: &mut Vec<u8>) -> Result<()> {
    frame(file, |body| Ok(rmp_serde::encode::write(body, record)?))
}
