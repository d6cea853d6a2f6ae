//! Opens a directory to write in, refusing symlinks that another user could have planted.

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

/// An open directory. Renaming or replacing its path afterwards does not change which one it is.
pub struct Directory(File);

pub enum OpenError {
    /// The path goes through this symlink, which belongs to another user.
    ForeignLink(OsString),
    Failed(io::Error),
}

impl<E: Into<io::Error>> From<E> for OpenError {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl Directory {
    /// Follows only symlinks that belong to root, to this user, or to `also_trusted`.
    pub fn open(path: &Path, also_trusted: Option<Uid>) -> Result<Self, OpenError> {
        let flags = OFlag::O_PATH | OFlag::O_CLOEXEC;
        let components = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let (mut remaining, mut links) = (components(path), 0);
        let mut here: Option<File> = None;
        while let Some(name) = remaining.pop() {
            let from = here.as_ref().map_or(AT_FDCWD, AsFd::as_fd);
            let open = |flags| openat(from, &*name, flags, Mode::empty()).map(File::from);
            let next = open(flags | OFlag::O_NOFOLLOW)?;
            let found = next.metadata()?;
            let owner = Uid::from_raw(found.uid());
            if !found.is_symlink() {
                here = Some(next);
            } else if !(owner.is_root() || owner == Uid::effective() || Some(owner) == also_trusted)
            {
                return Err(OpenError::ForeignLink(name));
            } else if fstatfs(&next)?.filesystem_type() == PROC_SUPER_MAGIC {
                // Only the kernel can follow a link such as /proc/PID/root. Its text leads
                // elsewhere.
                here = Some(open(flags)?);
            } else if links < MOST_LINKS {
                links += 1;
                remaining.extend(components(readlinkat(&next, "")?.as_ref()));
            } else {
                return Err(Errno::ELOOP.into());
            }
        }
        let current = || openat(AT_FDCWD, ".", flags, Mode::empty()).map(File::from);
        Ok(Self(here.map_or_else(current, Ok)?))
    }

    /// A path to the directory that is valid until this value is dropped.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}
