//! The server to trace, and which of its processes strace must attach to.

use std::sync::Arc;

use anyhow::Result;

use super::{SLOWDOWN, child, lookup::ProcLookup};
use crate::{
    host::{process::HostPid, ptrace},
    model::{record::ServerInfo, role::Role},
    server::{Server, discovery::Cluster, internals::Internals},
    source::{
        Options, require_own_work,
        strace::infer::{Identity, ProcessLookup},
    },
};

pub struct Target {
    pub cluster: Cluster,
    pub info: ServerInfo,
    /// `None` if it could not be examined.
    pub server: Option<Box<Server>>,
    lookup: ProcLookup,
    /// The error says why the server's memory is not read.
    pub(super) memory: Result<Arc<Internals>, String>,
}

impl Target {
    /// A server that cannot be examined, such as one of an unknown version, can still be traced.
    pub fn new(cluster: Cluster, examined: Result<Server>, protocol_only: bool) -> Self {
        let info = examined.as_ref().map_or_else(
            |_| ServerInfo {
                version: cluster.major_on_disk(),
                data_directory: Some(cluster.data_directory.display().to_string()),
                port: cluster.port,
                ..ServerInfo::default()
            },
            |server| server.info.clone(),
        );
        let unusable = |cause: &str| {
            let cause = cause.split(". ").next().unwrap_or_default();
            Err(format!("the server's memory cannot be used ({cause})"))
        };
        let memory = match examined.as_ref().map(|server| &server.internals) {
            _ if protocol_only => Err("--protocol-only leaves the server's memory unread".into()),
            Ok(Ok(internals)) => match &internals.why_events_are_unnamed {
                None => Ok(internals.clone()),
                Some(cause) => unusable(cause),
            },
            Ok(Err(cause)) => unusable(cause),
            Err(error) => unusable(&error.to_string()),
        };
        Self {
            lookup: ProcLookup::new(cluster.postmaster, None),
            cluster,
            info,
            server: examined.ok().map(Box::new),
            memory,
        }
    }

    pub fn reads_memory(&self) -> bool {
        self.memory.is_ok()
    }

    /// The processes to attach to. The postmaster comes first, so that few new children are missed.
    pub(super) fn processes(&self, options: &Options) -> Vec<HostPid> {
        let postmaster = self.cluster.postmaster;
        let mut children = Vec::from_iter(postmaster.children());
        children.retain(|&child| {
            Some(child) != options.ignored
                && child.stat().is_some()
                && !child.runs_another_program_than(postmaster)
        });
        if options.backends.is_empty() {
            return [vec![postmaster], children].concat();
        }
        children.retain(|child| {
            let helps = self.identity(*child).is_some_and(|identity| {
                let leader = identity.leader.zip(options.scope.pids.as_ref());
                identity.role.0 == Role::IO_WORKER
                    || leader.is_some_and(|(leader, chosen)| chosen.contains(&leader))
            });
            helps || options.backends.contains(child)
        });
        children
    }

    /// Whether the pool has a worker that strace is not attached to.
    pub(super) fn has_untraced_io_worker(&self) -> bool {
        let is_worker = |child: HostPid| {
            self.identity(child)
                .is_some_and(|identity| identity.role.0 == Role::IO_WORKER)
        };
        let mut children = self.cluster.postmaster.children();
        children.any(|child| is_worker(child) && child.tracer().is_none() && child.stat().is_some())
    }

    fn identity(&self, process: HostPid) -> Option<Identity> {
        self.lookup.identity(process.0.cast_unsigned())
    }

    /// Fails early on what strace could not attach to.
    pub fn require_attachable(&self, options: &Options) -> Result<()> {
        for &pid in &options.backends {
            let role = self
                .identity(pid)
                .map_or_else(Role::unknown, |identity| identity.role);
            require_own_work(pid, &role)?;
        }
        child::version()?;
        self.processes(options)
            .into_iter()
            .try_for_each(ptrace::require_untraced)
    }

    pub fn warning(&self, options: &Options) -> String {
        let whom = match self.processes(options).len() {
            _ if options.backends.is_empty() => "every process of this server",
            count if count > options.backends.len() => {
                "the chosen backends, and the io workers that all backends share"
            }
            _ => "the chosen backends",
        };
        format!("Warning: strace will slow {whom}. {SLOWDOWN}, and latencies are inflated.")
    }
}
