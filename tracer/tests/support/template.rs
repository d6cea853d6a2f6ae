//! New clusters as copies of one `initdb`, which takes several times as long as a copy.

use std::{
    collections::BTreeMap,
    fs::File,
    os::fd::AsRawFd,
    path::PathBuf,
    process::Command,
    sync::{Mutex, PoisonError},
};

use pgstrace_sandbox::{Cluster, Installation};

use super::succeed;

/// A tar archive of a new data directory, for each installation's `bindir`. A static is never
/// dropped, so the files have no names, and the kernel frees them when the tests end.
static ARCHIVES: Mutex<BTreeMap<PathBuf, File>> = Mutex::new(BTreeMap::new());

/// A cluster as `initdb` leaves it.
pub fn new_cluster(installation: &Installation) -> Cluster {
    let cluster = Cluster::without_data(installation).unwrap();
    let mut tar = Command::new("tar");
    tar.args(["--numeric-owner", "-xpC"]).arg(cluster.home());
    succeed(tar.stdin(open_archive(installation)));
    cluster
}

fn open_archive(installation: &Installation) -> File {
    let mut archives = ARCHIVES.lock().unwrap_or_else(PoisonError::into_inner);
    let entry = archives.entry(installation.bindir.clone());
    let archive = entry.or_insert_with(|| make_archive(installation));
    // Opened anew, since a duplicate would share its offset with the other tests.
    File::open(format!("/proc/self/fd/{}", archive.as_raw_fd())).unwrap()
}

fn make_archive(installation: &Installation) -> File {
    let cluster = Cluster::create(installation).unwrap();
    let archive = tempfile::tempfile().unwrap();
    let mut tar = Command::new("tar");
    tar.arg("-cC").arg(cluster.home()).arg("data");
    succeed(tar.stdout(archive.try_clone().unwrap()));
    archive
}
