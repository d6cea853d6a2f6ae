//! Findings questions about a traced process from `/proc`.

use std::{fs, os::unix::ffi::OsStrExt, sync::Arc};

use crate::{
    host::{clock, process::HostPid},
    model::{calls::FileClass, record::Pid, role::Role},
    pg::title::Titles,
    server::{backend_state::BackendMemory, internals::Internals},
    source::strace::infer::{Identity, ProcessLookup, files::File},
};

pub struct ProcLookup {
    postmaster: HostPid,
    titles: Titles,
    /// For the type of an extension's worker, which its title lacks.
    server: Option<Arc<Internals>>,
}

impl ProcLookup {
    pub fn new(postmaster: HostPid, server: Option<Arc<Internals>>) -> Self {
        Self {
            postmaster,
            titles: Titles::default(),
            server,
        }
    }
}

impl ProcessLookup for ProcLookup {
    fn server_pid(&self, pid: u32) -> Option<Pid> {
        let process = HostPid(pid.cast_signed());
        // A process that has already exited was most likely a short connection.
        let is_servers = process
            .stat()
            .is_none_or(|stat| [stat.pid, stat.ppid].contains(&self.postmaster.0));
        is_servers.then(|| Pid(process.in_own_namespace().unwrap_or(pid)))
    }

    fn identity(&self, pid: u32) -> Option<Identity> {
        let process = HostPid(pid.cast_signed());
        if process == self.postmaster {
            return Some(Identity {
                role: Role::postmaster(),
                database: None,
                leader: None,
            });
        }
        let title = self.titles.parse(&process.title()?)?;
        let in_memory = || BackendMemory::open(process)?.role(self.server.as_deref()?);
        Some(Identity {
            role: (title.role.0 == Role::BACKGROUND_WORKER)
                .then(in_memory)
                .flatten()
                .unwrap_or(title.role),
            database: title.database,
            leader: title.leader.map(Pid),
        })
    }

    fn file(&self, pid: u32, descriptor: u32) -> Option<File> {
        let process = HostPid(pid.cast_signed());
        let target = fs::read_link(process.path(&format!("fd/{descriptor}"))).ok()?;
        let mut file = File::at(target.as_os_str().as_bytes(), false);
        file.is_synced =
            file.class.get() == FileClass::Wal && is_synced(process, descriptor) == Some(true);
        file.looked_up_ns = Some(clock::unix_ns());
        Some(file)
    }
}

fn is_synced(process: HostPid, descriptor: u32) -> Option<bool> {
    let info = fs::read_to_string(process.path(&format!("fdinfo/{descriptor}"))).ok()?;
    let flags = info.lines().find_map(|line| line.strip_prefix("flags:"))?;
    Some(i32::from_str_radix(flags.trim(), 8).ok()? & nix::libc::O_DSYNC != 0)
}
