//! Throwaway PostgreSQL clusters for pgstrace's demo and tests. Internal: it changes with them.

mod cluster;
mod installation;

pub use cluster::Cluster;
pub use installation::{Installation, TOOLS_DIRECTORY};
