//! The filesystem and the disks under a process's directory.

use std::{
    fmt,
    fs::{self, File},
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use procfs::process::MountInfo;

use super::{
    cgroup::{self, IoLimit},
    disk::{Disk, DiskTree},
    process::HostPid,
};
use crate::model::storage::{Direction, IoUnit, Stack, Volume};

pub struct Mounted {
    pub volume: Volume,
    /// What the filesystem is on. Only btrfs can have several.
    pub devices: Vec<Disk>,
    /// The lowest devices, under any RAID or device mapper.
    pub disks: Vec<Disk>,
    pub reads: Meter,
    pub writes: Meter,
    pub read_bytes: Meter,
    pub written_bytes: Meter,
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
        for layer in self.volume.layers() {
            write!(out, ", layer {layer}")?;
        }
        let figures = [
            ("read_ahead_kb", self.volume.read_ahead_kb),
            ("read IOPS limit", self.volume.read_iops_limit),
            ("write IOPS limit", self.volume.write_iops_limit),
            ("read bytes limit", self.volume.read_bps_limit),
            ("write bytes limit", self.volume.write_bps_limit),
        ];
        for (name, value) in figures {
            value.map_or(Ok(()), |value| write!(out, ", {name} {value}"))?;
        }
        Ok(())
    }
}

/// Counts operations or bytes where a limit on them would apply: at the devices that the cgroup limits, or
/// else at the disks. A limit is for one device, so the devices' counts are never added up.
pub struct Meter {
    direction: Direction,
    unit: IoUnit,
    devices: Vec<Disk>,
    limit: Option<IoLimit>,
    previous: Vec<Option<u64>>,
}

impl Meter {
    fn new(pid: HostPid, tree: &DiskTree, direction: Direction, unit: IoUnit) -> Self {
        let numbers = Vec::from_iter(tree.devices().filter_map(Disk::number));
        let limit = cgroup::lowest_io_limit(pid, &numbers, direction, unit);
        let devices = match &limit {
            Some(limit) => {
                let has_it = |number| limit.devices.contains(&number);
                let limited = tree
                    .devices()
                    .filter(|disk| disk.number().is_some_and(has_it));
                limited.cloned().collect()
            }
            None => tree.disks.clone(),
        };
        Self {
            direction,
            unit,
            devices,
            limit,
            previous: Vec::new(),
        }
    }

    /// The count of the busiest device since the previous call.
    pub fn rise(&mut self) -> Option<u64> {
        let count = |disk: &Disk| match &self.limit {
            // The counters of md and the device mapper are not of what the limit counts.
            Some(limit) if !disk.has_request_queue() => limit.charged(&disk.number()?),
            _ => disk.completed(self.direction, self.unit),
        };
        let now = self.devices.iter().map(count).collect();
        let before = std::mem::replace(&mut self.previous, now);
        let rises = self.previous.iter().zip(before);
        let rises = rises.map(|(now, before)| (*now)?.checked_sub(before?));
        rises.collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    fn limit(&self) -> Option<u64> {
        self.limit.as_ref().map(|limit| limit.per_second)
    }
}

/// The mount that holds `directory`. The path and its symlinks are resolved in the process's root.
pub fn under(pid: HostPid, directory: &Path) -> Option<Mounted> {
    let mount = mount_of(pid, directory)?;
    let devices = devices_of(&mount);
    let tree = DiskTree::under(&devices);

    // A filesystem with no block device, such as NFS, has its read-ahead in /sys/class/bdi.
    let own = fs::read_to_string(format!("/sys/class/bdi/{}/read_ahead_kb", mount.majmin)).ok();
    let read_ahead = match mount.fs_type.as_str() {
        "btrfs" => btrfs_directory(&mount)
            .and_then(|sysfs| fs::read_to_string(sysfs.join("bdi/read_ahead_kb")).ok()),
        _ => own.or_else(|| devices.first()?.attribute("queue/read_ahead_kb")),
    };
    let meters = |unit| {
        [Direction::Read, Direction::Write].map(|direction| Meter::new(pid, &tree, direction, unit))
    };
    let ([reads, writes], [read_bytes, written_bytes]) =
        (meters(IoUnit::Operations), meters(IoUnit::Bytes));
    let names = |disks: &[Disk]| disks.iter().map(Disk::name).collect();
    let stack = (tree.devices().count() > 1).then(|| Stack {
        layers: tree.layers.iter().map(Disk::as_layer).collect(),
        disks: names(&tree.disks),
        reads_counted_on: names(&reads.devices),
        writes_counted_on: names(&writes.devices),
    });
    let volume = Volume {
        file_system: mount.fs_type,
        device: devices.first().map(Disk::name),
        read_ahead_kb: read_ahead.and_then(|kb| kb.trim().parse().ok()),
        read_iops_limit: reads.limit(),
        write_iops_limit: writes.limit(),
        stack,
        read_bps_limit: read_bytes.limit(),
        write_bps_limit: written_bytes.limit(),
    };
    Some(Mounted {
        volume,
        devices,
        disks: tree.disks,
        reads,
        writes,
        read_bytes,
        written_bytes,
    })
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
        return btrfs_directory(mount)
            .map_or(Vec::new(), |sysfs| Disk::all_in(&sysfs.join("devices")));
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
    let mut all = fs::read_dir("/sys/fs/btrfs")
        .ok()?
        .flatten()
        .map(|entry| entry.path());
    all.find(|sysfs| sysfs.join("devices").join(name).exists())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_meter_has_the_busiest_disks_rise_and_none_if_a_disk_is_gone() {
        let disks = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let mut meter = Meter {
            direction: Direction::Write,
            unit: IoUnit::Operations,
            devices: Vec::from_iter(disks.iter().filter_map(|disk| Disk::at(disk.path()))),
            limit: None,
            previous: Vec::new(),
        };
        let mut after = |writes: [&str; 2]| {
            for (disk, writes) in disks.iter().zip(writes) {
                fs::write(disk.path().join("stat"), format!("1 2 3 4 {writes}")).unwrap();
            }
            meter.rise()
        };
        assert_eq!(after(["900", "10"]), None);
        assert_eq!(after(["997", "111"]), Some(101));
        assert_eq!(after(["999", ""]), None);
    }
}
