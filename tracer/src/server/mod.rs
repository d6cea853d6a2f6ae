//! A running server, examined: its version, its settings, and whether its queries can be read.

pub mod activity;
pub mod backend_state;
pub mod discovery;
pub mod dsn;
pub mod internals;
mod psql;
pub mod restarts;
mod settings;
mod validate;
mod variables;
pub mod volumes;

use std::{fmt, io, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};

use self::{discovery::Cluster, internals::Internals, variables::Variables};
use crate::{
    host::{elf::Executable, memory::Memory, privilege, ptrace},
    model::record::ServerInfo,
    pg::layout::Layout,
};

/// More than the auxiliary processes of any version, io workers included.
const AUXILIARY_SLOTS: u32 = 64;

/// PostgreSQL's own `MAX_BACKENDS`.
const MOST_BACKENDS: u32 = (1 << 18) - 1;

/// For a server that does not export `MaxBackends`.
const LIKELY_BACKENDS: u32 = 4096;

/// A process that is starting or exiting can fail a check, so only a lasting failure counts.
const ATTEMPTS: u32 = 5;
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(30);

pub struct Server {
    pub cluster: Cluster,
    pub info: ServerInfo,
    /// It has no more processes than this, and no process number reaches it.
    pub slots: u32,
    /// Or why its queries cannot be read, which leaves roles and processes.
    pub internals: Result<Arc<Internals>, String>,
}

/// The error for a server that may be fit to trace in a moment.
#[derive(Debug)]
pub struct NotUp;

impl fmt::Display for NotUp {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("the server is starting or stopping; try again when it is up")
    }
}

/// The error for a process that neither source could trace truthfully.
#[derive(Debug)]
pub struct Untraceable(String);

impl fmt::Display for Untraceable {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl Server {
    pub fn examine(cluster: Cluster) -> Result<Self> {
        let pid = cluster.postmaster;
        let is_own = pid.uid() == Some(nix::unistd::Uid::effective());
        let memory = Memory::of(pid).map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied if is_own && ptrace::yama_scope() > Some(0) => {
                privilege::lacking("under Yama, reading the server's memory", "CAP_SYS_PTRACE")
            }
            io::ErrorKind::PermissionDenied => {
                privilege::lacking("reading the server's memory", privilege::TO_READ_OTHERS)
            }
            _ => anyhow!("cannot open the memory of postmaster {pid}: {error}"),
        })?;
        let executable = Executable::of(pid);
        let executable = executable.with_context(|| format!("cannot read /proc/{pid}/exe"))?;
        let version = version_in(&executable.read_only_data);
        let variables = Variables {
            addresses: executable.variables,
            memory,
        };
        ensure!(
            version.is_some() || variables.address(&["PostmasterPid"]).is_ok(),
            Untraceable(format!(
                "process {pid} is not PostgreSQL, so the postmaster.pid in {} is stale. Start the server.",
                cluster.data_directory.display()
            ))
        );
        ensure!(
            variables.address(&["postgres_exec_path"]).is_err(),
            Untraceable(
                "this server is built with EXEC_BACKEND, so its new processes cannot be followed. \
                 Build it without, or run `strace -f` yourself and give its log to `pgstrace import`."
                    .into()
            )
        );
        // By then its settings and its shared memory are in place.
        ensure!(validate::is_up(pid), NotUp);
        let (version, major) = version.unzip();
        let backends = variables.value::<u32>("MaxBackends");
        let mut server = Self {
            info: ServerInfo {
                version: version.or_else(|| cluster.major_on_disk()),
                data_directory: Some(cluster.data_directory.display().to_string()),
                port: cluster.port,
                settings: settings::read(&variables),
            },
            slots: backends.map_or(LIKELY_BACKENDS, |it| it.min(MOST_BACKENDS)) + AUXILIARY_SLOTS,
            internals: Err(String::new()),
            cluster,
        };
        let mut found = server.look_inside(major, &variables);
        for _ in 1..ATTEMPTS {
            if found.is_err() {
                std::thread::sleep(BETWEEN_ATTEMPTS);
                found = server.look_inside(major, &variables);
            }
        }
        ensure!(found.is_ok() || validate::is_up(pid), NotUp);
        server.internals = found.map(Arc::new).map_err(|it| it.to_string());
        Ok(server)
    }

    pub fn internals(&self) -> Option<&Internals> {
        self.internals.as_deref().ok()
    }

    fn look_inside(&self, major: Option<u32>, variables: &Variables) -> Result<Internals> {
        let postmaster = self.cluster.postmaster;
        let has_io_workers = self.info.setting("io_method") == Some("worker");
        let with = |layout| {
            let internals = Internals::assume(layout, variables, self.slots, has_io_workers)?;
            validate::structures(&internals, postmaster, &variables.memory)?;
            anyhow::Ok(internals)
        };
        let known = Layout::majors();
        let (mut internals, doubt) = match major.map(|it| (it, Layout::of(it))) {
            Some((major, Some(layout))) => {
                let internals = with(layout)
                    .map_err(|error| anyhow!("this is no standard PostgreSQL {major}: {error}"))?;
                let differ = !validate::wait_events(&internals, postmaster);
                let doubt =
                    format!("its wait events are not those of a standard PostgreSQL {major}");
                (internals, differ.then_some(doubt))
            }
            Some((major, None)) if major < *known.start() => bail!(
                "this is PostgreSQL {major}, and reading queries takes {} or later",
                known.start()
            ),
            _ => {
                let fitting = |major| Some((major, with(Layout::of(major)?).ok()?));
                let unknown = format!(
                    "this version is not among those that pgstrace knows, {} to {}",
                    known.start(),
                    known.end()
                );
                let Some((like, internals)) = known.rev().find_map(fitting) else {
                    bail!("{unknown}, and its structures are like none of theirs");
                };
                (
                    internals,
                    Some(format!(
                        "{unknown}, although it passed the checks for {like}"
                    )),
                )
            }
        };
        if doubt.is_some() {
            internals.layout.forget_event_names();
            internals.why_events_are_unnamed = doubt;
        }
        Ok(internals)
    }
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
