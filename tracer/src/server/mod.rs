//! A running server, examined: its version, its settings, and whether its queries can be read.

pub mod activity;
pub mod backend_state;
pub mod connection;
pub mod control;
pub mod discovery;
pub mod dsn;
pub mod eviction;
pub mod internals;
mod io_uring;
pub mod lock_table;
pub mod pg_settings;
mod psql;
pub mod restarts;
mod settings;
pub mod status_array;
pub mod supervisor;
mod validate;
mod variables;
pub mod volumes;
mod wait_events;

use std::{fmt, fs, io, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use log::debug;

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

/// Assumed for a server that does not export `MaxBackends`.
const LIKELY_BACKENDS: u32 = 4096;

/// A process that is starting or exiting can fail a check of the layout, so the checks are retried.
const ATTEMPTS: u32 = 5;
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(30);

pub struct Server {
    pub cluster: Cluster,
    pub info: ServerInfo,
    /// An upper bound on the number of its processes. Every process number is below this.
    pub slots: u32,
    /// The error says why queries cannot be read. Calls then go by role and process only.
    pub internals: Result<Arc<Internals>, String>,
}

/// The error for a server that is starting or stopping. Trying again may succeed.
#[derive(Debug)]
pub struct NotUp;

impl fmt::Display for NotUp {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("the server is starting or stopping; try again when it is up")
    }
}

/// The error for a process for which both eBPF and strace would give wrong results.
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
        let mut executable = executable.with_context(|| format!("cannot read /proc/{pid}/exe"))?;
        let version = version_in(&executable.read_only_data.bytes);
        let variables = Variables {
            addresses: std::mem::take(&mut executable.variables),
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
        // A server that is up has its settings and its shared memory in place. Nothing is logged
        // before this point, because after a restart every poll comes this far.
        ensure!(validate::is_up(pid), NotUp);
        let (version, major) = version.unzip();
        let backends = variables.value::<u32>("MaxBackends");
        let slots =
            backends.map_or(LIKELY_BACKENDS, |count| count.min(MOST_BACKENDS)) + AUXILIARY_SLOTS;
        let mut server = Self {
            info: ServerInfo {
                version: version.or_else(|| cluster.major_on_disk()),
                data_directory: Some(cluster.data_directory.display().to_string()),
                port: cluster.port,
                settings: settings::read(&variables),
                io_uring: io_uring::support(pid, &variables, slots),
            },
            slots,
            internals: Err(String::new()),
            cluster,
        };
        debug!(
            "server: postmaster {pid} runs {}, which exports {} variables",
            fs::read_link(pid.path("exe")).unwrap_or_default().display(),
            variables.addresses.len()
        );
        let origin = major.map_or("PG_VERSION, as the binary names none", |_| "the binary");
        let version = server.info.version.as_deref().unwrap_or("unknown");
        debug!(
            "server: version {version}, from {origin}; at most {} processes",
            server.slots
        );
        let found = server.find_internals(major, &variables, &executable);
        ensure!(found.is_ok() || validate::is_up(pid), NotUp);
        if let Err(error) = &found {
            debug!("layout: none is used, so calls go by role and process only: {error}");
        }
        server.internals = found.map(Arc::new).map_err(|error| error.to_string());
        Ok(server)
    }

    pub fn internals(&self) -> Option<&Internals> {
        self.internals.as_deref().ok()
    }

    fn find_internals(
        &self,
        major: Option<u32>,
        variables: &Variables,
        executable: &Executable,
    ) -> Result<Internals> {
        let oldest = *Layout::majors().start();
        if let Some(major) = major.filter(|&major| major < oldest) {
            bail!("this is PostgreSQL {major}, and reading queries takes {oldest} or later");
        }
        let mut found = self.choose_layout(major, variables, executable);
        for attempt in 2..=ATTEMPTS {
            if found.is_err() {
                debug!("layout: checking again, attempt {attempt} of {ATTEMPTS}");
                std::thread::sleep(BETWEEN_ATTEMPTS);
                found = self.choose_layout(major, variables, executable);
            }
        }
        found
    }

    /// Takes the layout of the server's own major, or for an unknown major the newest that fits.
    fn choose_layout(
        &self,
        major: Option<u32>,
        variables: &Variables,
        executable: &Executable,
    ) -> Result<Internals> {
        let postmaster = self.cluster.postmaster;
        let has_io_workers = self.info.setting("io_method") == Some("worker");
        let check = |layout| {
            let internals = Internals::unchecked(layout, variables, self.slots, has_io_workers)?;
            validate::structures(&internals, postmaster, &variables.memory)?;
            anyhow::Ok(internals)
        };
        let try_major = |major| {
            let layout = Layout::of(major)?;
            debug!("layout: trying that of PostgreSQL {major}");
            let result =
                check(layout).inspect_err(|error| debug!("layout: it does not fit: {error}"));
            Some((major, result))
        };
        let (chosen, mut internals, why_unnamed) = if let Some((major, result)) =
            major.and_then(try_major)
        {
            let mut internals = result
                .map_err(|error| anyhow!("this is no standard PostgreSQL {major}: {error}"))?;
            wait_events::correct(&mut internals.layout, executable, variables);
            let differ = !validate::wait_events(&internals, postmaster);
            let reason = format!("its wait events are not those of a standard PostgreSQL {major}");
            (major, internals, differ.then_some(reason))
        } else {
            let known = Layout::majors();
            let unknown = format!(
                "this version is not among those that pgstrace knows, {} to {}",
                known.start(),
                known.end()
            );
            let mut results = known.rev().filter_map(try_major);
            let Some((like, Ok(internals))) = results.find(|(_, result)| result.is_ok()) else {
                bail!("{unknown}, and its structures are like none of theirs");
            };
            let reason = format!("{unknown}, although it passed the checks for {like}");
            (like, internals, Some(reason))
        };
        debug!("layout: using that of PostgreSQL {chosen}");
        if let Some(reason) = why_unnamed {
            debug!("layout: wait events go by number: {reason}");
            internals.layout.forget_event_names();
            internals.why_events_are_unnamed = Some(reason);
        }
        Ok(internals)
    }
}

/// Finds the text of `select version()` in the binary, and returns the version and the major.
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
