//! The filesystem and the disks under a process's directory.

use std::{
    fmt,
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

impl fmt::Display for Mounted {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let disks = Vec::from_iter(self.disks.iter().map(Disk::name));
        write!(
            out,
            "{}, disks [{}]",
            self.volume.file_system,
            disks.join(", ")
        )?;
        let figures = [
            ("read_ahead_kb", self.volume.read_ahead_kb),
            ("read IOPS limit", self.volume.read_iops_limit),
            ("write IOPS limit", self.volume.write_iops_limit),
        ];
        for (name, value) in figures {
            value.map_or(Ok(()), |value| write!(out, ", {name} {value}"))?;
        }
        Ok(())
    }
}

/// A column of a disk's `stat` file.
#[derive(Clone, Copy)]
pub enum DiskCounter {
    Reads = 0,
    /// Includes cache flushes that carry no data. A cgroup's IOPS limit counts those too.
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

    /// Whether the block layer queues requests for this disk. zram, for example, has no queue.
    pub fn has_request_queue(&self) -> bool {
        self.0.join("mq").exists()
    }

    pub fn count(&self, what: DiskCounter) -> Option<u64> {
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
    entries(directory)
        .filter_map(|path| Disk::at(&path))
        .collect()
}

/// The mount that holds `directory`. The path and its symlinks are resolved in the process's root.
pub fn under(pid: HostPid, directory: &Path) -> Option<Mounted> {
    let mount = mount_of(pid, directory)?;
    let devices = devices_of(&mount);
    let mut disks: Vec<_> = devices.iter().flat_map(Disk::lowest).collect();
    disks.sort();
    disks.dedup();

    // A filesystem with no block device, such as NFS, has its read-ahead in /sys/class/bdi.
    let own = fs::read_to_string(format!("/sys/class/bdi/{}/read_ahead_kb", mount.majmin)).ok();
    let read_ahead = match mount.fs_type.as_str() {
        "btrfs" => btrfs_directory(&mount)
            .and_then(|sysfs| fs::read_to_string(sysfs.join("bdi/read_ahead_kb")).ok()),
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
        read_ahead_kb: read_ahead.and_then(|kb| kb.trim().parse().ok()),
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
    let id = info.lines().find_map(|line| line.strip_prefix("mnt_id:"))?;
    let id: i32 = id.trim().parse().ok()?;
    let mounts = pid.process().ok()?.mountinfo().ok()?;
    mounts.into_iter().find(|mount| mount.mnt_id == id)
}

fn devices_of(mount: &MountInfo) -> Vec<Disk> {
    if mount.fs_type == "btrfs" {
        return btrfs_directory(mount).map_or(Vec::new(), |sysfs| disks_in(&sysfs.join("devices")));
    }
    let path = Path::new("/sys/dev/block").join(&mount.majmin);
    Disk::at(&path).into_iter().collect()
}

/// The filesystem's directory in sysfs. btrfs reports an anonymous device number, so the search
/// goes by the name of the mounted device.
fn btrfs_directory(mount: &MountInfo) -> Option<PathBuf> {
    let source = PathBuf::from(mount.mount_source.as_ref()?);
    let source = source.canonicalize().unwrap_or(source);
    let name = source.file_name()?;
    entries(Path::new("/sys/fs/btrfs")).find(|sysfs| sysfs.join("devices").join(name).exists())
}
