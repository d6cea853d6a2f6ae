//! A running server, examined: its version, where its globals are, and its shared memory.

use std::io;

use anyhow::{Context, Result, anyhow};

use super::{discovery::Cluster, layout::Layout, settings, validate};
use crate::{
    host::{
        elf::Executable,
        memory::{Address, Memory},
        privilege,
    },
    model::record::ServerInfo,
};

/// More than the auxiliary processes of any version, io workers included.
const AUXILIARY_SLOTS: u32 = 64;

/// PostgreSQL's own `MAX_BACKENDS`.
const MOST_BACKENDS: u32 = (1 << 18) - 1;

pub struct Server {
    pub cluster: Cluster,
    pub info: ServerInfo,
    pub layout: Layout,
    pub globals: Globals,
    /// `track_activity_query_size`.
    pub activity_size: u32,
    /// No process number reaches this.
    pub slots: u32,
    /// `None` without io workers.
    pub io_handles: Option<IoHandles>,
}

/// Exported variables of which each process has its own copy, at the same address.
#[derive(Clone, Copy, Debug)]
pub struct Globals {
    pub pid: Address,
    pub backend_type: Address,
    pub status: Address,
    pub port: Address,
    pub slot: Address,
    pub leader_slot: Address,
    pub bgworker: Address,
    pub wait_event: Address,
    pub query_string: Address,
    pub error_context: Address,
    pub exiting: Address,
    pub standard_strings: Address,
    pub compute_query_id: Address,
    pub query_id_enabled: Address,
    pub last_record_end: Address,
    pub last_commit_end: Address,
    pub synchronous_commit: Address,
    pub commit_delay: Address,
    pub effective_io_concurrency: Address,
    pub maintenance_io_concurrency: Address,
    /// From 17.
    pub io_combine_limit: Option<Address>,
}

/// The shared array of asynchronous I/O handles.
#[derive(Clone, Copy, Debug)]
pub struct IoHandles {
    pub first: Address,
    pub count: u32,
    pub per_backend: u32,
    /// The variable `pgaio_my_backend`.
    pub my_backend: Address,
}

/// The postmaster's exported variables, by name.
pub(super) struct Variables<'a> {
    executable: &'a Executable,
    pub memory: &'a Memory,
}

impl Variables<'_> {
    /// The first of `names` that the server has, as some were renamed.
    fn address(&self, names: &[&str]) -> Result<Address> {
        let found = names
            .iter()
            .find_map(|&it| self.executable.variables.get(it));
        let missing = || format!("this postgres binary does not export {}", names[0]);
        found.copied().with_context(missing)
    }

    pub fn value<T: bytemuck::Pod>(&self, name: &str) -> Option<T> {
        self.memory.read(self.address(&[name]).ok()?)
    }

    fn required(&self, name: &str) -> Result<u32> {
        let value = self.value(name);
        value.with_context(|| format!("cannot read the server's {name}"))
    }
}

impl Server {
    pub fn examine(cluster: Cluster) -> Result<Self> {
        let pid = cluster.postmaster;
        let memory = Memory::of(pid).map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => privilege::lacking(
                "reading the server's memory",
                "CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH",
            ),
            _ => anyhow!("cannot open the memory of postmaster {pid}: {error}"),
        })?;
        let executable = Executable::of(pid);
        let executable = executable.with_context(|| format!("cannot read /proc/{pid}/exe"))?;
        let (version, major) = version_in(&executable.read_only_data)
            .with_context(|| format!("process {pid} has no PostgreSQL version in its binary"))?;
        let layout = Layout::of(major)?;
        let variables = Variables {
            executable: &executable,
            memory: &memory,
        };
        let info = ServerInfo {
            version: Some(version),
            data_directory: Some(cluster.data_directory.display().to_string()),
            port: cluster.port,
            settings: settings::read(&variables),
        };
        let has_io_workers = info.setting("io_method") == Some("worker");
        let server = Self {
            globals: globals(&variables)?,
            activity_size: variables.required("pgstat_track_activity_query_size")?,
            slots: variables.required("MaxBackends")?.min(MOST_BACKENDS) + AUXILIARY_SLOTS,
            io_handles: has_io_workers
                .then(|| io_handles(&variables, &layout))
                .transpose()?,
            cluster,
            info,
            layout,
        };
        validate::layout_fits(&server, &memory)?;
        Ok(server)
    }
}

fn globals(variables: &Variables<'_>) -> Result<Globals> {
    let address = |names: &[&str]| variables.address(names);
    Ok(Globals {
        pid: address(&["MyProcPid"])?,
        backend_type: address(&["MyBackendType"])?,
        status: address(&["MyBEEntry"])?,
        port: address(&["MyProcPort"])?,
        slot: address(&["MyProcNumber", "MyBackendId"])?,
        leader_slot: address(&["ParallelLeaderProcNumber", "ParallelLeaderBackendId"])?,
        bgworker: address(&["MyBgworkerEntry"])?,
        wait_event: address(&["my_wait_event_info"])?,
        query_string: address(&["debug_query_string"])?,
        error_context: address(&["error_context_stack"])?,
        exiting: address(&["proc_exit_inprogress"])?,
        standard_strings: address(&["standard_conforming_strings"])?,
        compute_query_id: address(&["compute_query_id"])?,
        query_id_enabled: address(&["query_id_enabled"])?,
        last_record_end: address(&["XactLastRecEnd"])?,
        last_commit_end: address(&["XactLastCommitEnd"])?,
        synchronous_commit: address(&["synchronous_commit"])?,
        commit_delay: address(&["CommitDelay"])?,
        effective_io_concurrency: address(&["effective_io_concurrency"])?,
        maintenance_io_concurrency: address(&["maintenance_io_concurrency"])?,
        io_combine_limit: address(&["io_combine_limit"]).ok(),
    })
}

fn io_handles(variables: &Variables<'_>, layout: &Layout) -> Result<IoHandles> {
    let find = || {
        let offsets = layout.aio?;
        let control = Address(variables.value("pgaio_ctl")?);
        let memory = variables.memory;
        Some(IoHandles {
            first: memory.pointer(control.plus(offsets.control_handles))?,
            count: memory.read(control.plus(offsets.control_handle_count))?,
            per_backend: variables.value("io_max_concurrency")?,
            my_backend: variables.address(&["pgaio_my_backend"]).ok()?,
        })
    };
    find().context("cannot find the server's I/O handles; if it is still starting, try again")
}

/// Finds what `select version()` returns, and takes the version and its major from it.
fn version_in(constants: &[u8]) -> Option<(String, u32)> {
    memchr::memmem::find_iter(constants, "PostgreSQL ").find_map(|start| {
        let rest = &constants[start..constants.len().min(start + 512)];
        let line = std::str::from_utf8(rest.split(|&byte| byte == 0).next()?).ok()?;
        let version = line.split(' ').nth(1)?;
        let major = version.split(|c: char| !c.is_ascii_digit()).next()?;
        let found = (version.to_owned(), major.parse().ok()?);
        line.contains(", compiled by ").then_some(found)
    })
}

#[cfg(test)]
mod tests {
    use super::version_in;

    #[test]
    fn finds_the_version_among_other_strings() {
        let constants = b"PostgreSQL 9.6 or later\0PostgreSQL JIT\0\
            PostgreSQL 15.18 (Debian 15.18-0+deb12u1) on x86_64, compiled by gcc, 64-bit\0";
        assert_eq!(version_in(constants), Some(("15.18".into(), 15)));
        assert_eq!(version_in(b"PostgreSQL "), None);
    }
}
