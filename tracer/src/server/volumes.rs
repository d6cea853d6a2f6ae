//! The storage under a cluster's WAL, data directory and tablespaces.

use log::debug;

use super::discovery::Cluster;
use crate::{
    host::{
        disk::Disk,
        volume::{self, Mounted},
    },
    model::storage::{DiskOperations, Storage},
};

/// Each tablespace's counters are read every second, and the server's owner could make any number.
const MOST_TABLESPACES: usize = 1024;

pub struct Volumes {
    pub storage: Storage,
    pub wal_disks: Vec<Disk>,
    /// What the WAL's filesystem is on: the same disks, or the top layer above them.
    pub wal_devices: Vec<Disk>,
    wal: Option<Mounted>,
    relations: Vec<Mounted>,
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
        let storage = Storage {
            wal: wal.as_ref().map(|mount| mount.volume.clone()),
            data: data.as_ref().map(|mount| mount.volume.clone()),
            tablespaces: Vec::from_iter(tablespaces.iter().map(|mount| mount.volume.clone())),
        };
        Self {
            storage,
            wal_disks: wal.as_ref().map_or(Vec::new(), |mount| mount.disks.clone()),
            wal_devices: wal
                .as_ref()
                .map_or(Vec::new(), |mount| mount.devices.clone()),
            wal,
            relations: data.into_iter().chain(tablespaces).collect(),
        }
    }

    /// The operations since the previous call.
    pub fn new_operations(&mut self) -> DiskOperations {
        let relations = self.relations.iter_mut();
        let (relation_reads, relation_bytes) = relations
            .map(|mount| (mount.reads.rise(), mount.read_bytes.rise()))
            .unzip();
        DiskOperations {
            wal_writes: self.wal.as_mut().and_then(|mount| mount.writes.rise()),
            wal_bytes: self
                .wal
                .as_mut()
                .and_then(|mount| mount.written_bytes.rise()),
            relation_reads,
            relation_bytes,
        }
    }
}
