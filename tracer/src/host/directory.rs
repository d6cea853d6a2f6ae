//! Opens a directory to write in, through no link that another user could have planted.

use std::{
    ffi::OsString,
    fs::File,
    io,
    os::{
        fd::{AsFd, AsRawFd},
        unix::fs::MetadataExt,
    },
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    fcntl::{AT_FDCWD, OFlag, openat, readlinkat},
    sys::{
        stat::Mode,
        statfs::{PROC_SUPER_MAGIC, fstatfs},
    },
    unistd::Uid,
};

/// The kernel's own limit.
const MOST_LINKS: u32 = 40;

/// It stays the same directory, whatever is done to its path afterwards.
pub struct Directory(File);

pub enum Refusal {
    /// By its name.
    ForeignLink(OsString),
    Failed(io::Error),
}

impl<E: Into<io::Error>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl Directory {
    /// It follows root's links, this user's, and those of `also_trusted`.
    pub fn open(path: &Path, also_trusted: Option<Uid>) -> Result<Self, Refusal> {
        let flags = OFlag::O_PATH | OFlag::O_CLOEXEC;
        let steps = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let (mut ahead, mut links) = (steps(path), 0);
        let mut here: Option<File> = None;
        while let Some(name) = ahead.pop() {
            let from = here.as_ref().map_or(AT_FDCWD, AsFd::as_fd);
            let open = |flags| openat(from, &*name, flags, Mode::empty()).map(File::from);
            let next = open(flags | OFlag::O_NOFOLLOW)?;
            let found = next.metadata()?;
            let owner = Uid::from_raw(found.uid());
            if !found.is_symlink() {
                here = Some(next);
            } else if !(owner.is_root() || owner == Uid::effective() || Some(owner) == also_trusted)
            {
                return Err(Refusal::ForeignLink(name));
            } else if fstatfs(&next)?.filesystem_type() == PROC_SUPER_MAGIC {
                // Such a link leads into a process's own view, which its text does not.
                here = Some(open(flags)?);
            } else if links < MOST_LINKS {
                links += 1;
                ahead.extend(steps(readlinkat(&next, "")?.as_ref()));
            } else {
                return Err(Errno::ELOOP.into());
            }
        }
        let current = || openat(AT_FDCWD, ".", flags, Mode::empty()).map(File::from);
        Ok(Self(here.map_or_else(current, Ok)?))
    }

    /// A path to it that holds for as long as this value lives.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}
