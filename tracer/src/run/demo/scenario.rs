//! What the demo runs: a server configuration and a workload for each report.

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Topic {
    /// A cold bitmap scan under each io_method
    Worker,
    /// The same scan with and without prefetching
    Fadvise,
    /// One-row INSERTs from 1 and from 16 clients
    Commit,
}

/// The keys are scattered, so that a range of them touches blocks all over the table.
pub const SCHEMA: [&str; 5] = [
    "create table bench as select id, (id * 7919::bigint % 400000)::int as k, \
     repeat('x', 400) as padding from generate_series(1, 400000) as id",
    "create index on bench (k)",
    "create table events (value int)",
    "vacuum (freeze, analyze) bench",
    "checkpoint",
];

pub const SCAN: &str = "select sum(id) from bench where k between 1000 and 6000";
pub const INSERT: &str = "insert into events values (42)";

/// They force a plain bitmap scan, and keep other work out of the picture.
pub const COMMON_SETTINGS: [&str; 5] = [
    "autovacuum=off",
    "enable_seqscan=off",
    "enable_indexscan=off",
    "max_parallel_workers_per_gather=0",
    "effective_io_concurrency=16",
];

#[derive(Clone, Copy)]
pub enum Work {
    ColdScan,
    Inserts { clients: u32 },
}

pub struct Scenario {
    pub title: &'static str,
    /// `None` for the default. Before 18 every server behaves as `sync`.
    pub io_method: Option<&'static str>,
    pub settings: &'static [&'static str],
    pub work: Work,
}

impl Topic {
    pub fn scenarios(self) -> Vec<Scenario> {
        let scan = |title, io_method, settings| Scenario {
            title,
            io_method: Some(io_method),
            settings,
            work: Work::ColdScan,
        };
        let inserts = |title, clients| Scenario {
            title,
            io_method: None,
            settings: &[],
            work: Work::Inserts { clients },
        };
        match self {
            Self::Worker => vec![
                scan("A cold bitmap scan, io_method=sync", "sync", &[]),
                scan("A cold bitmap scan, io_method=worker", "worker", &[]),
                scan("A cold bitmap scan, io_method=io_uring", "io_uring", &[]),
            ],
            Self::Fadvise => vec![
                scan(
                    "A cold bitmap scan, effective_io_concurrency=16",
                    "sync",
                    &[],
                ),
                scan(
                    "A cold bitmap scan, effective_io_concurrency=0",
                    "sync",
                    &["effective_io_concurrency=0"],
                ),
            ],
            Self::Commit => vec![
                inserts("One-row INSERTs from 1 client", 1),
                inserts("One-row INSERTs from 16 clients", 16),
            ],
        }
    }
}
