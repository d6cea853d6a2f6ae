//! Drops a cluster's tables and indexes from the page cache, and nothing else.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use nix::{
    libc,
    sys::statfs::{TMPFS_MAGIC, statfs},
};

use super::discovery::Cluster;
use crate::host::page_cache;

/// Refuses a cluster for which `evict` would do nothing.
pub fn check(cluster: &Cluster) -> Result<()> {
    let base = cluster.postmaster.path("cwd/base");
    let file_system = statfs(&base).context("--cold cannot read the data directory; use sudo")?;
    ensure!(
        file_system.filesystem_type() != TMPFS_MAGIC,
        "--cold cannot work, because {} is on tmpfs, which is only in memory; put the cluster on a disk",
        cluster.data_directory.display()
    );
    Ok(())
}

pub fn evict(cluster: &Cluster) -> Result<()> {
    let data = cluster.postmaster.path("cwd");
    // Clusters of other versions can share a tablespace's directory.
    let own = format!("PG_{}_", cluster.major_on_disk().unwrap_or_default());
    let evict_all = || {
        let mut roots = vec![data.join("base"), data.join("global")];
        for link in entries(&data.join("pg_tblspc"))? {
            // An absolute link is meant in the server's own mount namespace.
            let target = fs::read_link(&link).unwrap_or_default();
            let inside = target
                .strip_prefix("/")
                .map(|path| cluster.postmaster.path("root").join(path));
            let is_own = |path: &PathBuf| {
                (path.file_name())
                    .is_some_and(|name| name.as_encoded_bytes().starts_with(own.as_bytes()))
            };
            roots.extend(entries(&inside.unwrap_or(link))?.into_iter().filter(is_own));
        }
        roots.iter().try_for_each(|root| evict_tree(root, 2))
    };
    evict_all().context("--cold cannot evict the cluster's files")
}

fn entries(directory: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(directory)?
        .map(|entry| Ok(entry?.path()))
        .collect()
}

/// Follows no link, so that it stays within the cluster.
fn evict_tree(directory: &Path, depth: u8) -> io::Result<()> {
    for path in entries(directory)? {
        let evicted = fs::symlink_metadata(&path).and_then(|found| {
            if found.is_dir() && depth > 0 {
                evict_tree(&path, depth - 1)
            } else if found.is_file() && found.len() > 0 {
                let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
                page_cache::evict(&File::options().read(true).custom_flags(flags).open(&path)?)
            } else {
                Ok(())
            }
        });
        match evicted {
            // The server removed it meanwhile.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            other => other?,
        }
    }
    Ok(())
}
