//! Where records come from.

mod blocking;
pub mod catalog;
mod checkpoints;
mod classify;
mod clients;
pub mod ebpf;
mod locks;
mod query_ids;
mod quota;
pub mod sampler;
pub mod strace;

use anyhow::{Result, ensure};

use crate::{
    host::process::HostPid,
    model::{
        cost::Cost,
        ongoing::Ongoing,
        record::{Record, Scope, ServerInfo},
        role::Role,
    },
    server::{NotUp, Server, Untraceable, discovery::Cluster},
};

/// What to trace in a running server.
#[derive(Clone, Default)]
pub struct Options {
    pub scope: Scope,
    /// Empty for the whole cluster.
    pub backends: Vec<HostPid>,
    /// pgstrace's own connection.
    pub ignored: Option<HostPid>,
    /// With eBPF, idle queries make room for new ones. The stream then has `Record::Renumbered`.
    pub retires_queries: bool,
}

impl Options {
    /// For a trace of the whole cluster that may go on for months.
    pub fn endless() -> Self {
        Self {
            retires_queries: true,
            ..Self::default()
        }
    }
}

/// Refuses `-p` for a process whose calls are all for others.
fn require_own_work(process: HostPid, role: &Role) -> Result<()> {
    ensure!(
        !role.serves_a_backend(),
        "process {process} is a worker for other backends' queries. Give -p the backend that \
         runs the query, or trace the cluster with --role '{}'.",
        role.0
    );
    Ok(())
}

/// How to trace it.
#[derive(Clone, Copy)]
pub enum Method {
    Ebpf(ebpf::Limits),
    Strace { protocol_only: bool },
}

impl Method {
    pub fn prepare(self, cluster: Cluster) -> Result<Prepared> {
        Ok(match (self, Server::examine(cluster.clone())) {
            (_, Err(error)) if error.is::<NotUp>() || error.is::<Untraceable>() => {
                return Err(error);
            }
            (Self::Ebpf(limits), examined) => Prepared::Ebpf {
                server: examined?.into(),
                limits,
                loaded: None,
            },
            (Self::Strace { protocol_only }, examined) => {
                Prepared::Strace(strace::live::Target::new(cluster, examined, protocol_only))
            }
        })
    }
}

/// A `Method`, with what it needs to know of one run of the server.
pub enum Prepared {
    Ebpf {
        server: Box<Server>,
        limits: ebpf::Limits,
        loaded: Option<Box<ebpf::Loaded>>,
    },
    Strace(strace::live::Target),
}

/// A trace in progress.
pub trait Tracing {
    /// Whether the processes that the trace is about have all exited.
    fn has_nothing_left(&self) -> bool;
    /// What it has cost so far outside this process.
    fn cost(&self) -> Cost;
    /// Call it many times a second.
    fn poll(&mut self) -> Result<Vec<Record>>;
    /// Calls that have lasted a while and not ended, so they are in no interval yet. The records
    /// from `definitions` define their owners.
    fn ongoing(&mut self) -> Result<Vec<Ongoing>> {
        Ok(Vec::new())
    }
    /// The records so far. Unlike `poll`, it leaves the ids that `ongoing` gave valid.
    fn definitions(&mut self) -> Result<Vec<Record>> {
        self.poll()
    }
    fn finish(self: Box<Self>) -> Result<Vec<Record>>;
}

impl Prepared {
    pub fn cluster(&self) -> &Cluster {
        match self {
            Self::Ebpf { server, .. } => &server.cluster,
            Self::Strace(target) => &target.cluster,
        }
    }

    /// `None` if it could not be examined.
    pub fn server(&self) -> Option<&Server> {
        match self {
            Self::Ebpf { server, .. } => Some(server),
            Self::Strace(target) => target.server.as_deref(),
        }
    }

    /// The server, if the trace may read its memory.
    pub fn readable_server(&self) -> Option<&Server> {
        let is_unread = matches!(self, Self::Strace(target) if !target.reads_memory());
        self.server().filter(|_| !is_unread)
    }

    pub fn info(&self) -> &ServerInfo {
        match self {
            Self::Ebpf { server, .. } => &server.info,
            Self::Strace(target) => &target.info,
        }
    }

    /// Does the slow part of `start` ahead of time. That must then get the same options.
    pub fn load(&mut self, options: &Options) -> Result<()> {
        if let Self::Ebpf {
            server,
            limits,
            loaded,
        } = self
        {
            *loaded = Some(ebpf::Loaded::new(server, options, *limits)?.into());
        }
        Ok(())
    }

    /// When this returns, every later call is counted. `at_last_moment` runs just before that.
    pub fn start(
        self,
        options: Options,
        at_last_moment: impl FnMut() -> Result<()>,
    ) -> Result<Box<dyn Tracing>> {
        Ok(match self {
            Self::Ebpf {
                server,
                limits,
                loaded,
            } => {
                let loaded = loaded.map_or_else(
                    || ebpf::Loaded::new(&server, &options, limits),
                    |loaded| Ok(*loaded),
                )?;
                Box::new(ebpf::Tracer::start(
                    *server,
                    loaded,
                    options,
                    limits,
                    at_last_moment,
                )?)
            }
            Self::Strace(target) => Box::new(strace::live::Tracer::start(
                target,
                &options,
                at_last_moment,
            )?),
        })
    }
}
