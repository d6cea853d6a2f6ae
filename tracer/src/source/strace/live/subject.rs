//! The server that strace is to attach to, and which of its processes that takes.

use std::sync::Arc;

use anyhow::Result;

use super::{SLOWDOWN, machine::Proc, program};
use crate::{
    host::{process::HostPid, ptrace},
    model::{record::ServerInfo, role::Role},
    pg::title::Titles,
    server::{Server, discovery::Cluster, internals::Internals},
    source::{
        Options, require_own_work,
        strace::infer::{Identity, Machine},
    },
};

pub struct Subject {
    pub cluster: Cluster,
    pub info: ServerInfo,
    /// `None` if it could not be examined.
    pub server: Option<Box<Server>>,
    machine: Proc,
    /// Or why its memory is not read.
    pub(super) memory: Result<Arc<Internals>, String>,
}

impl Subject {
    /// A server that cannot be examined, as one of an unknown version, can still be traced.
    pub fn new(cluster: Cluster, examined: Result<Server>, protocol_only: bool) -> Self {
        let info = examined.as_ref().map_or_else(
            |_| ServerInfo {
                version: cluster.major_on_disk(),
                data_directory: Some(cluster.data_directory.display().to_string()),
                port: cluster.port,
                settings: Vec::new(),
            },
            |server| server.info.clone(),
        );
        let unusable = |cause: &str| {
            let cause = cause.split(". ").next().unwrap_or_default();
            Err(format!("the server's memory cannot be used ({cause})"))
        };
        let memory = match examined.as_ref().map(|it| &it.internals) {
            _ if protocol_only => Err("--protocol-only leaves the server's memory unread".into()),
            Ok(Ok(internals)) => match &internals.why_events_are_unnamed {
                None => Ok(internals.clone()),
                Some(cause) => unusable(cause),
            },
            Ok(Err(cause)) => unusable(cause),
            Err(error) => unusable(&error.to_string()),
        };
        Self {
            machine: Proc {
                postmaster: cluster.postmaster,
                titles: Titles::default(),
                server: None,
            },
            cluster,
            info,
            server: examined.ok().map(Box::new),
            memory,
        }
    }

    /// As they are now. The postmaster comes first, so that few of its children can slip by.
    pub(super) fn processes(&self, options: &Options) -> Vec<HostPid> {
        let postmaster = self.cluster.postmaster;
        let mut children = postmaster.children();
        children.retain(|&it| {
            Some(it) != options.ignored
                && it.stat().is_some()
                && !it.runs_another_program_than(postmaster)
        });
        if options.backends.is_empty() {
            return [vec![postmaster], children].concat();
        }
        children.retain(|it| {
            let helps = self.identity(*it).is_some_and(|identity| {
                let leader = identity.leader.zip(options.scope.pids.as_ref());
                identity.role.0 == Role::IO_WORKER
                    || leader.is_some_and(|(leader, chosen)| chosen.contains(&leader))
            });
            helps || options.backends.contains(it)
        });
        children
    }

    /// Whether the pool has a worker that strace is not attached to.
    pub(super) fn has_untraced_io_worker(&self) -> bool {
        let is_worker = |it: HostPid| {
            self.identity(it)
                .is_some_and(|it| it.role.0 == Role::IO_WORKER)
        };
        let mut children = self.cluster.postmaster.children().into_iter();
        children.any(|it| is_worker(it) && it.tracer().is_none() && it.stat().is_some())
    }

    fn identity(&self, process: HostPid) -> Option<Identity> {
        self.machine.identity(process.0.cast_unsigned())
    }

    /// Refuses what is known beforehand not to work.
    pub fn require_attachable(&self, options: &Options) -> Result<()> {
        for &pid in &options.backends {
            let role = self.identity(pid).map_or_else(Role::unknown, |it| it.role);
            require_own_work(pid, &role)?;
        }
        program::version()?;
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
