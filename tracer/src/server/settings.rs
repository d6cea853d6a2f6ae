//! The settings that shape a server's I/O, read from the postmaster's variables.

use super::variables::Variables;

const BLOCK_KB: u64 = 8;

#[derive(Clone, Copy)]
enum Kind {
    Number,
    Boolean,
    Blocks,
    Kilobytes,
    Megabytes,
    /// An enum's names, indexed by value. They are the same in every supported version.
    Choice(&'static [&'static str]),
}

const SYNC_METHODS: Kind = Kind::Choice(&[
    "fsync",
    "fdatasync",
    "open_sync",
    "fsync_writethrough",
    "open_datasync",
]);
const COMMIT_LEVELS: Kind = Kind::Choice(&["off", "local", "remote_write", "on", "remote_apply"]);
const DIRECT_IO: Kind = Kind::Choice(&[
    "off",
    "data",
    "wal",
    "data,wal",
    "wal_init",
    "data,wal_init",
    "wal,wal_init",
    "data,wal,wal_init",
]);

/// Each setting's name, its C variable and its kind. One whose variable is missing is left out.
#[rustfmt::skip]
const SETTINGS: [(&str, &str, Kind); 23] = [
    ("io_method", "io_method", Kind::Choice(&["sync", "worker", "io_uring"])),
    ("io_workers", "io_workers", Kind::Number),
    ("io_min_workers", "io_min_workers", Kind::Number),
    ("io_max_workers", "io_max_workers", Kind::Number),
    ("effective_io_concurrency", "effective_io_concurrency", Kind::Number),
    ("maintenance_io_concurrency", "maintenance_io_concurrency", Kind::Number),
    ("io_combine_limit", "io_combine_limit", Kind::Blocks),
    ("io_max_concurrency", "io_max_concurrency", Kind::Number),
    ("debug_io_direct", "io_direct_flags", DIRECT_IO),
    ("shared_buffers", "NBuffers", Kind::Blocks),
    ("wal_sync_method", "wal_sync_method", SYNC_METHODS),
    ("wal_sync_method", "sync_method", SYNC_METHODS),
    ("fsync", "enableFsync", Kind::Boolean),
    ("synchronous_commit", "synchronous_commit", COMMIT_LEVELS),
    ("commit_delay", "CommitDelay", Kind::Number),
    ("compute_query_id", "compute_query_id", Kind::Choice(&["off", "on", "auto", "regress"])),
    ("track_activities", "pgstat_track_activities", Kind::Boolean),
    ("work_mem", "work_mem", Kind::Kilobytes),
    ("max_wal_size", "max_wal_size_mb", Kind::Megabytes),
    ("min_wal_size", "min_wal_size_mb", Kind::Megabytes),
    ("max_files_per_process", "max_files_per_process", Kind::Number),
    ("logging_collector", "Logging_collector", Kind::Boolean),
    ("max_connections", "MaxConnections", Kind::Number),
];

pub(super) fn read(variables: &Variables) -> Vec<(String, String)> {
    let show = |variable: &str, kind: Kind| {
        let number = || variables.value::<u32>(variable);
        Some(match kind {
            Kind::Number => number()?.to_string(),
            Kind::Boolean if variables.value::<u8>(variable)? == 0 => "off".into(),
            Kind::Boolean => "on".into(),
            Kind::Blocks => size(u64::from(number()?) * BLOCK_KB),
            Kind::Kilobytes => size(number()?.into()),
            Kind::Megabytes => size(u64::from(number()?) << 10),
            Kind::Choice(names) => (*names.get(number()? as usize)?).into(),
        })
    };
    SETTINGS
        .iter()
        .filter_map(|&(name, variable, kind)| Some((name.to_owned(), show(variable, kind)?)))
        .collect()
}

/// Formats a size in the largest unit that divides it evenly, as `SHOW` does.
fn size(kb: u64) -> String {
    match kb {
        _ if kb.is_multiple_of(1 << 20) => format!("{}GB", kb >> 20),
        _ if kb.is_multiple_of(1 << 10) => format!("{}MB", kb >> 10),
        _ => format!("{kb}kB"),
    }
}
