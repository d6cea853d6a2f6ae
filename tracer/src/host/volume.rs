//! The filesystem and the disks under a process's directory.

use std::{
    fs::{self, File},
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use procfs::process::MountInfo;

use super::{cgroup, process::HostPid};
use crate::model::storage::Volume;

/// A whole block device, by its directory in sysfs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Disk(PathBuf);

pub struct Mounted {
    pub volume: Volume,
    /// The lowest devices, under any RAID or device mapper.
    pub disks: Vec<Disk>,
}

/// A column of a disk's `stat` file.
#[derive(Clone, Copy)]
pub enum Completed {
    Reads = 0,
    /// A cache flush that carries no data is among them, as it is for a cgroup's limit.
    Writes = 4,
}

impl Disk {
    /// The disk that holds a partition, or the device itself.
    fn at(path: &Path) -> Option<Self> {
        let mut path = path.canonicalize().ok()?;
        if path.join("partition").exists() {
            path.pop();
        }
        Some(Self(path))
    }

    pub fn name(&self) -> String {
        self.0.file_name().unwrap_or_default().display().to_string()
    }

    /// As `MAJOR:MINOR`.
    pub fn number(&self) -> Option<String> {
        self.attribute("dev")
    }

    /// Whether the block layer queues requests for it, which zram, for one, does without.
    pub fn has_request_queue(&self) -> bool {
        self.0.join("mq").exists()
    }

    pub fn count(&self, what: Completed) -> Option<u64> {
        let stat = self.attribute("stat")?;
        stat.split_whitespace().nth(what as usize)?.parse().ok()
    }

    fn attribute(&self, name: &str) -> Option<String> {
        Some(fs::read_to_string(self.0.join(name)).ok()?.trim().into())
    }

    fn lowest(&self) -> Vec<Self> {
        match disks_in(&self.0.join("slaves"))[..] {
            [] => vec![self.clone()],
            ref lower => lower.iter().flat_map(Self::lowest).collect(),
        }
    }
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

fn disks_in(directory: &Path) -> Vec<Disk> {
    entries(directory).filter_map(|it| Disk::at(&it)).collect()
}

/// `directory` is resolved as the process would resolve it, links included.
pub fn under(pid: HostPid, directory: &Path) -> Option<Mounted> {
    let mount = mount_of(pid, directory)?;
    let devices = devices_of(&mount);
    let mut disks: Vec<_> = devices.iter().flat_map(Disk::lowest).collect();
    disks.sort();
    disks.dedup();

    // A filesystem without a device of its own, such as NFS, has its read-ahead under its number.
    let own = fs::read_to_string(format!("/sys/class/bdi/{}/read_ahead_kb", mount.majmin)).ok();
    let read_ahead = match mount.fs_type.as_str() {
        "btrfs" => btrfs_directory(&mount)
            .and_then(|it| fs::read_to_string(it.join("bdi/read_ahead_kb")).ok()),
        _ => own.or_else(|| devices.first()?.attribute("queue/read_ahead_kb")),
    };
    let numbers: Vec<_> = devices
        .iter()
        .chain(&disks)
        .filter_map(Disk::number)
        .collect();
    let limits = cgroup::iops_limits(pid, &numbers);
    let volume = Volume {
        file_system: mount.fs_type,
        device: devices.first().map(Disk::name),
        read_ahead_kb: read_ahead.and_then(|it| it.trim().parse().ok()),
        read_iops_limit: limits.read,
        write_iops_limit: limits.write,
    };
    Some(Mounted { volume, disks })
}

fn mount_of(pid: HostPid, directory: &Path) -> Option<MountInfo> {
    let root = File::open(pid.path("root")).ok()?;
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC);
    let opened = openat2(&root, directory, how.resolve(ResolveFlag::RESOLVE_IN_ROOT)).ok()?;
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", opened.as_raw_fd())).ok()?;
    let id = info.lines().find_map(|it| it.strip_prefix("mnt_id:"))?;
    let id: i32 = id.trim().parse().ok()?;
    let mounts = pid.process().ok()?.mountinfo().ok()?;
    mounts.into_iter().find(|mount| mount.mnt_id == id)
}

fn devices_of(mount: &MountInfo) -> Vec<Disk> {
    if mount.fs_type == "btrfs" {
        return btrfs_directory(mount).map_or(Vec::new(), |it| disks_in(&it.join("devices")));
    }
    let path = Path::new("/sys/dev/block").join(&mount.majmin);
    Disk::at(&path).into_iter().collect()
}

/// btrfs reports a made-up device number, so it is found by the device that was mounted.
fn btrfs_directory(mount: &MountInfo) -> Option<PathBuf> {
    let source = PathBuf::from(mount.mount_source.as_ref()?);
    let source = source.canonicalize().unwrap_or(source);
    let name = source.file_name()?;
    entries(Path::new("/sys/fs/btrfs")).find(|it| it.join("devices").join(name).exists())
}
