//! A directory that holds the runs of one variant: their captures, and perhaps their timings.

use std::{
    fs,
    io::Write,
    os::unix::fs::{DirBuilderExt, fchown, lchown},
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};
use pgstrace_user::UnixUser;
use tempfile::NamedTempFile;

use crate::{
    host::directory::{Directory, OpenError},
    model::runs::RunLog,
};

const LOG: &str = "runs.json";

/// `None` for a directory that `experiment` did not write.
pub fn read_log(folder: &Path) -> Result<Option<RunLog>> {
    let path = folder.join(LOG);
    if !path.is_file() {
        return Ok(None);
    }
    let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&path)?)?);
    read().map(Some).with_context(|| {
        let path = path.display();
        format!("cannot read {path}; remove it to compare the captures alone")
    })
}

/// Replaces the log in one step, so that it is whole whenever the experiment ends.
pub fn write_log(folder: &Path, log: &RunLog, owner: Option<&UnixUser>) -> Result<()> {
    let write = || {
        let directory = open(folder, owner)?;
        let mut file = NamedTempFile::with_prefix_in(".pgstrace-", directory.path())?;
        if let Some(owner) = owner {
            fchown(&file, Some(owner.uid.as_raw()), Some(owner.gid.as_raw()))?;
        }
        file.write_all(&serde_json::to_vec_pretty(log)?)?;
        file.persist(directory.path().join(LOG))?;
        anyhow::Ok(())
    };
    write().with_context(|| format!("cannot write {}", folder.join(LOG).display()))
}

/// Makes a private directory. An empty one will do too.
pub fn create(path: &Path, owner: Option<&UnixUser>) -> Result<()> {
    let shown = path.display();
    if let Ok(mut entries) = fs::read_dir(path) {
        ensure!(
            entries.next().is_none(),
            "{shown} is not empty, and runs of two experiments must not be mixed; give -o a new directory"
        );
        return Ok(());
    }
    make_private(path, owner)
}

/// Makes a new directory that only `owner`, or else this user, can read.
pub(super) fn make_private(path: &Path, owner: Option<&UnixUser>) -> Result<()> {
    let make = || {
        let (parent, name) = (path.parent().zip(path.file_name())).context("it has no name")?;
        let parent = open(parent, owner)?;
        let path = parent.path().join(name);
        fs::DirBuilder::new().mode(0o700).create(&path)?;
        if let Some(owner) = owner {
            lchown(&path, Some(owner.uid.as_raw()), Some(owner.gid.as_raw()))?;
        }
        anyhow::Ok(())
    };
    make().map_err(|error| {
        let shown = path.display();
        anyhow!("cannot create {shown}: {error}; give -o a new name in a writable directory")
    })
}

fn open(path: &Path, owner: Option<&UnixUser>) -> Result<Directory> {
    Directory::open(path, owner.map(|user| user.uid)).map_err(|error| match error {
        OpenError::Failed(error) => error.into(),
        OpenError::ForeignLink(link) => anyhow!("{} is another user's link", link.display()),
    })
}
