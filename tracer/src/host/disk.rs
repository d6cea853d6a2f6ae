//! Block devices, and how md RAID and the device mapper stack them, as sysfs shows it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::model::storage::{Direction, IoUnit, Layer};

/// A whole block device, by its directory in sysfs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Disk(PathBuf);

/// The tool that makes a device-mapper device starts its UUID with one of these.
const MAPPER_KINDS: [(&str, &str); 4] = [
    ("LVM-", "LVM"),
    ("CRYPT-INTEGRITY-", "dm-integrity"),
    ("CRYPT-", "dm-crypt"),
    ("mpath-", "multipath"),
];

impl Disk {
    /// The disk that holds a partition, or the device itself.
    pub fn at(path: &Path) -> Option<Self> {
        let mut path = path.canonicalize().ok()?;
        if path.join("partition").exists() {
            path.pop();
        }
        Some(Self(path))
    }

    /// The devices that a directory has links to, each once.
    pub fn all_in(directory: &Path) -> Vec<Self> {
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        let mut disks = Vec::from_iter(entries.filter_map(|entry| Self::at(&entry.path())));
        disks.sort_by_key(Self::name);
        disks.dedup();
        disks
    }

    pub fn name(&self) -> String {
        self.0.file_name().unwrap_or_default().display().to_string()
    }

    /// As `MAJOR:MINOR`.
    pub fn number(&self) -> Option<String> {
        self.attribute("dev")
    }

    /// Whether the block layer queues requests for this device. zram and md, for example, take bios.
    pub fn has_request_queue(&self) -> bool {
        self.0.join("mq").exists()
    }

    /// What it has completed. A disk's writes include cache flushes that carry no data,
    /// which a cgroup's limit counts too. md leaves those out.
    pub fn completed(&self, direction: Direction, unit: IoUnit) -> Option<u64> {
        const SECTOR: u64 = 512;
        let (column, factor) = match (direction, unit) {
            (Direction::Read, IoUnit::Operations) => (0, 1),
            (Direction::Read, IoUnit::Bytes) => (2, SECTOR),
            (Direction::Write, IoUnit::Operations) => (4, 1),
            (Direction::Write, IoUnit::Bytes) => (6, SECTOR),
        };
        let stat = self.attribute("stat")?;
        stat.split_whitespace()
            .nth(column)?
            .parse::<u64>()
            .ok()?
            .checked_mul(factor)
    }

    pub fn attribute(&self, name: &str) -> Option<String> {
        Some(fs::read_to_string(self.0.join(name)).ok()?.trim().into())
    }

    pub fn as_layer(&self) -> Layer {
        let mapper = self.attribute("dm/uuid").map(|uuid| {
            let known = MAPPER_KINDS.iter().find(|kind| uuid.starts_with(kind.0));
            known.map_or("device mapper", |kind| kind.1).into()
        });
        let raid = self
            .attribute("md/level")
            .map(|level| format!("md {level}"));
        Layer {
            device: self.name(),
            kind: mapper.or(raid),
            name: self.attribute("dm/name"),
        }
    }

    /// Multipath has a request queue, and sends each request down one path to the same disk. So it
    /// counts as that disk.
    fn lower(&self) -> Vec<Self> {
        match self.has_request_queue() {
            true => Vec::new(),
            false => Self::all_in(&self.0.join("slaves")),
        }
    }
}

/// All that lies under some devices, those included.
#[derive(Default)]
pub struct DiskTree {
    /// The devices that pass their work on to others, from the top down.
    pub layers: Vec<Disk>,
    pub disks: Vec<Disk>,
}

impl DiskTree {
    pub fn under(devices: &[Disk]) -> Self {
        let mut tree = Self::default();
        let mut waiting = std::collections::VecDeque::from(devices.to_vec());
        while let Some(device) = waiting.pop_front() {
            if !tree.devices().any(|seen| *seen == device) {
                let lower = device.lower();
                match lower.is_empty() {
                    true => tree.disks.push(device),
                    false => tree.layers.push(device),
                }
                waiting.extend(lower);
            }
        }
        tree
    }

    pub fn devices(&self) -> impl Iterator<Item = &Disk> {
        self.layers.iter().chain(&self.disks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each path is a file, with the text after `=`, or a link to the device after `>`.
    fn tree(top: &str, paths: &str) -> (Vec<String>, Vec<String>) {
        let sysfs = tempfile::tempdir().unwrap();
        for entry in paths.split_whitespace() {
            let (path, rest) = entry.split_once(['=', '>']).unwrap();
            let path = sysfs.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            match entry.contains('>') {
                true => std::os::unix::fs::symlink(sysfs.path().join(rest), path).unwrap(),
                false => fs::write(path, rest).unwrap(),
            }
        }
        let tree = DiskTree::under(&[Disk::at(&sysfs.path().join(top)).unwrap()]);
        let layers = tree.layers.iter().map(|layer| layer.as_layer().to_string());
        (
            layers.collect(),
            tree.disks.iter().map(Disk::name).collect(),
        )
    }

    #[test]
    fn a_disk_that_two_layers_reach_through_its_partitions_is_listed_once() {
        let paths = "dm-2/dm/uuid=LVM-x dm-2/dm/name=vg-wal dm-2/slaves/a>dm-0 dm-2/slaves/b>dm-1
                     dm-0/dm/uuid= dm-0/slaves/a>sda/sda1 dm-1/slaves/a>sda/sda2
                     sda/mq= sda/sda1/partition=1 sda/sda2/partition=2";
        let (layers, disks) = tree("dm-2", paths);
        assert_eq!(
            layers,
            ["dm-2 (LVM vg-wal)", "dm-0 (device mapper)", "dm-1"]
        );
        assert_eq!(disks, ["sda"]);
    }

    #[test]
    fn multipath_is_one_disk() {
        let paths = "md0/md/level=raid0 md0/md0p1/partition=1 md0/slaves/a>dm-0
                     dm-0/mq= dm-0/slaves/a>sda dm-0/slaves/b>sdb sda/mq= sdb/mq=";
        let (layers, disks) = tree("md0/md0p1", paths);
        assert_eq!(layers, ["md0 (md raid0)"]);
        assert_eq!(disks, ["dm-0"]);
    }
}
