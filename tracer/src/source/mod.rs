//! Where records come from.

pub mod catalog;
mod classify;
pub mod ebpf;
mod quota;
pub mod strace;

use anyhow::{Result, ensure};

use crate::{
    host::process::HostPid,
    model::{
        cost::Cost,
        record::{Record, Scope, ServerInfo},
        role::Role,
    },
    postgres::server::Server,
};

/// What to trace in a running server.
#[derive(Default)]
pub struct Options {
    pub scope: Scope,
    /// Empty for the whole cluster.
    pub backends: Vec<HostPid>,
    /// pgstrace's own connection.
    pub ignored: Option<HostPid>,
}

/// Refuses `-p` for a process whose calls are all for others.
fn require_own_work(process: HostPid, role: &Role) -> Result<()> {
    ensure!(
        !role.is_helper(),
        "process {process} is a worker for other backends' queries. Give -p the backend that \
         runs the query, or trace the cluster with --role '{}'.",
        role.0
    );
    Ok(())
}

/// How to trace it.
pub enum Means {
    Ebpf {
        server: Box<Server>,
        limits: ebpf::Limits,
    },
    Strace(strace::live::Subject),
}

/// A trace in progress.
pub trait Tracing {
    /// Whether the processes that the trace is about have all exited.
    fn has_nothing_left(&self) -> bool;
    /// What it has cost so far outside this process.
    fn cost(&self) -> Cost;
    /// Call it many times a second.
    fn poll(&mut self) -> Result<Vec<Record>>;
    fn finish(self: Box<Self>) -> Result<Vec<Record>>;
}

impl Means {
    /// `None` where its memory is not read.
    pub fn server(&self) -> Option<&Server> {
        match self {
            Self::Ebpf { server, .. } => Some(server),
            Self::Strace(subject) => subject.server(),
        }
    }

    pub fn info(&self) -> &ServerInfo {
        match self {
            Self::Ebpf { server, .. } => &server.info,
            Self::Strace(subject) => &subject.info,
        }
    }

    /// When this returns, every later call is counted. `at_last_moment` runs just before that.
    pub fn start(
        self,
        options: Options,
        at_last_moment: impl FnMut() -> Result<()>,
    ) -> Result<Box<dyn Tracing>> {
        Ok(match self {
            Self::Ebpf { server, limits } => Box::new(ebpf::Tracer::start(
                *server,
                options,
                limits,
                at_last_moment,
            )?),
            Self::Strace(subject) => Box::new(strace::live::Tracer::start(
                subject,
                &options,
                at_last_moment,
            )?),
        })
    }
}
