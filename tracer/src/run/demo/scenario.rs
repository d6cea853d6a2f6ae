//! What the demo runs: a server configuration and an experiment for each topic.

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
