//! The storage under a cluster's WAL, data directory and tablespaces.

use super::discovery::Cluster;
use crate::{
    host::{
        volume,
        volume::{Completed, Disk},
    },
    model::storage::{DiskOperations, Storage},
};

/// The server's owner can fill that directory, and each entry is asked about every second.
const MOST_TABLESPACES: usize = 1024;

pub struct Volumes {
    pub storage: Storage,
    pub wal_disks: Vec<Disk>,
    relation_disks: Vec<Vec<Disk>>,
    counted: DiskOperations,
}

impl Volumes {
    pub fn of(cluster: &Cluster) -> Self {
        let pid = cluster.postmaster;
        let under = |name: &str| volume::under(pid, &cluster.data_directory.join(name));
        let links = std::fs::read_dir(pid.path("cwd/pg_tblspc"));
        let links = links.into_iter().flatten().flatten().take(MOST_TABLESPACES);
        let tablespaces: Vec<_> = links
            .filter_map(|link| under(&format!("pg_tblspc/{}", link.file_name().display())))
            .collect();
        let (wal, data) = (under("pg_wal"), under("base"));
        let relation_disks = data.iter().chain(&tablespaces).map(|it| it.disks.clone());
        Self {
            wal_disks: wal.as_ref().map_or(Vec::new(), |it| it.disks.clone()),
            relation_disks: relation_disks.collect(),
            storage: Storage {
                wal: wal.map(|it| it.volume),
                data: data.map(|it| it.volume),
                tablespaces: tablespaces.into_iter().map(|it| it.volume).collect(),
            },
            counted: DiskOperations::default(),
        }
    }

    /// What the disks have completed since the last call.
    pub fn new_operations(&mut self) -> DiskOperations {
        let total = |disks: &[Disk], what: Completed| {
            let sum = disks.iter().map(|it| it.count(what)).sum::<Option<u64>>();
            sum.filter(|_| !disks.is_empty())
        };
        let now = DiskOperations {
            wal_writes: total(&self.wal_disks, Completed::Writes),
            relation_reads: self
                .relation_disks
                .iter()
                .map(|it| total(it, Completed::Reads))
                .collect(),
        };
        let before = std::mem::replace(&mut self.counted, now.clone());
        let reads = now.relation_reads.into_iter().zip(before.relation_reads);
        let rise = |now: Option<u64>, before: Option<u64>| now?.checked_sub(before?);
        DiskOperations {
            wal_writes: rise(now.wal_writes, before.wal_writes),
            relation_reads: reads.map(|(now, before)| rise(now, before)).collect(),
        }
    }
}
