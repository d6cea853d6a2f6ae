//! The storage under a cluster's WAL, data directory and tablespaces.

use log::debug;

use super::discovery::Cluster;
use crate::{
    host::{
        volume,
        volume::{Disk, DiskCounter},
    },
    model::storage::{DiskOperations, Storage},
};

/// Each tablespace's counters are read every second, and the server's owner could make any number.
const MOST_TABLESPACES: usize = 1024;

pub struct Volumes {
    pub storage: Storage,
    pub wal_disks: Vec<Disk>,
    relation_disks: Vec<Vec<Disk>>,
    previous: DiskOperations,
}

impl Volumes {
    pub fn of(cluster: &Cluster) -> Self {
        let pid = cluster.postmaster;
        let under = |name: &str| {
            let mount = volume::under(pid, &cluster.data_directory.join(name));
            match &mount {
                Some(mount) => debug!("volume: {name} is on {mount}"),
                None => debug!("volume: the mount under {name} cannot be found"),
            }
            mount
        };
        let links = std::fs::read_dir(pid.path("cwd/pg_tblspc"));
        let links = links.into_iter().flatten().flatten().take(MOST_TABLESPACES);
        let tablespaces: Vec<_> = links
            .filter_map(|link| under(&format!("pg_tblspc/{}", link.file_name().display())))
            .collect();
        let (wal, data) = (under("pg_wal"), under("base"));
        let relation_disks = data
            .iter()
            .chain(&tablespaces)
            .map(|mount| mount.disks.clone());
        Self {
            wal_disks: wal.as_ref().map_or(Vec::new(), |mount| mount.disks.clone()),
            relation_disks: relation_disks.collect(),
            storage: Storage {
                wal: wal.map(|mount| mount.volume),
                data: data.map(|mount| mount.volume),
                tablespaces: tablespaces.into_iter().map(|mount| mount.volume).collect(),
            },
            previous: DiskOperations::default(),
        }
    }

    /// The operations that the disks have completed since the previous call.
    pub fn new_operations(&mut self) -> DiskOperations {
        let total = |disks: &[Disk], what: DiskCounter| {
            let sum = disks
                .iter()
                .map(|disk| disk.count(what))
                .sum::<Option<u64>>();
            sum.filter(|_| !disks.is_empty())
        };
        let now = DiskOperations {
            wal_writes: total(&self.wal_disks, DiskCounter::Writes),
            relation_reads: self
                .relation_disks
                .iter()
                .map(|disks| total(disks, DiskCounter::Reads))
                .collect(),
        };
        let before = std::mem::replace(&mut self.previous, now.clone());
        let reads = now.relation_reads.into_iter().zip(before.relation_reads);
        let rise = |now: Option<u64>, before: Option<u64>| now?.checked_sub(before?);
        DiskOperations {
            wal_writes: rise(now.wal_writes, before.wal_writes),
            relation_reads: reads.map(|(now, before)| rise(now, before)).collect(),
        }
    }
}
