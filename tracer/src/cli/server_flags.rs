//! The flags that choose a whole cluster.

use std::path::{Path, PathBuf};

use crate::host::process::HostPid;

#[derive(clap::Args)]
pub struct ServerFlags {
    /// The server's data directory [default: $PGDATA, else whatever is running]
    #[arg(short = 'D', long, value_name = "PGDATA")]
    pgdata: Option<PathBuf>,
    /// Any of the server's processes
    #[arg(short, long, value_parser = clap::value_parser!(i32).range(1..))]
    pid: Option<i32>,
}

impl ServerFlags {
    pub fn directory_and_pids(&self) -> (Option<&Path>, Vec<HostPid>) {
        (
            self.pgdata.as_deref(),
            Vec::from_iter(self.pid.map(HostPid)),
        )
    }
}
