//! Finds the cluster to trace among the running processes.

use std::{
    fs::{self, File},
    io::{ErrorKind, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, bail};
use nix::unistd::{Uid, User};

use crate::host::{
    invocation, privilege, process,
    process::{HostPid, same_file},
    sudo,
};

/// A running postmaster.
#[derive(Clone, Debug)]
pub struct Cluster {
    pub postmaster: HostPid,
    pub data_directory: PathBuf,
    pub port: Option<u16>,
}

#[derive(Clone, Debug)]
pub struct Target {
    pub cluster: Cluster,
    /// Empty for the whole cluster.
    pub backends: Vec<HostPid>,
}

/// Takes `-p` and `-D`, else `$PGDATA`, else the only cluster running.
pub fn choose(directory: Option<&Path>, pids: &[HostPid]) -> Result<Target> {
    let running = running();
    choose_among(&running, directory, pids).map_err(|error| match hidden_owner(pids) {
        Some(owner) if running.is_empty() || !pids.is_empty() => hidden(&owner),
        _ => error,
    })
}

/// The owner of a server process that this user may not look into, if there is one.
fn hidden_owner(pids: &[HostPid]) -> Option<String> {
    let is_denied = |it: &HostPid| {
        let lock = fs::metadata(it.path("cwd/postmaster.pid"));
        lock.is_err_and(|it| it.kind() == ErrorKind::PermissionDenied)
    };
    let mut hidden = candidates().filter(|it| pids.is_empty() || pids.contains(it));
    let uid = hidden
        .find(is_denied)?
        .uid()
        .filter(|&it| it != Uid::effective())?;
    // A container's user may have no name here.
    let user = User::from_uid(uid).ok().flatten();
    Some(user.map_or_else(|| format!("'#{uid}'"), |it| it.name))
}

fn hidden(owner: &str) -> anyhow::Error {
    if Uid::effective().is_root() || privilege::require_ebpf().is_ok() {
        let purpose = format!("looking into the server that runs as {owner}");
        return privilege::lacking(&purpose, privilege::TO_READ_OTHERS);
    }
    anyhow!(
        "a PostgreSQL server is running as {owner}, and only its owner or root can look into it. Run:\n  sudo -u {owner} {}",
        invocation::as_typed()
    )
}

fn candidates() -> impl Iterator<Item = HostPid> {
    let named =
        process::all().filter(|it| it.comm.contains("postgres") || it.comm.contains("postmaster"));
    named.map(|it| HostPid(it.pid))
}

fn choose_among(running: &[Cluster], directory: Option<&Path>, pids: &[HostPid]) -> Result<Target> {
    let from_environment = sudo::variable("PGDATA");
    let cluster = match (directory, pids.first(), from_environment) {
        (Some(directory), ..) => in_directory(running, directory, "-D")?,
        (None, Some(&pid), _) => owning(running, pid)?,
        (None, None, Some(directory)) => in_directory(running, Path::new(&directory), "$PGDATA")?,
        (None, None, None) => only(running)?,
    };
    let member = |&pid: &HostPid| match cluster.member(pid).or_else(|| cluster.known_inside_as(pid))
    {
        Some(member) => Ok(member),
        None => owning(running, pid).and(Err(anyhow!(
            "process {pid} is not in the cluster at {}; trace one cluster at a time",
            cluster.data_directory.display()
        ))),
    };
    let mut backends: Vec<_> = pids.iter().map(member).collect::<Result<_>>()?;
    if backends.contains(&cluster.postmaster) {
        backends.clear();
    }
    let cluster = cluster.clone();
    Ok(Target { cluster, backends })
}

pub fn running() -> Vec<Cluster> {
    candidates().filter_map(Cluster::of).collect()
}

impl Cluster {
    /// A postmaster works in its data directory, where the lock file holds its pid.
    fn of(pid: HostPid) -> Option<Self> {
        let lock = small_file(&pid.path("cwd/postmaster.pid"))?;
        let lines: Vec<_> = lock.lines().collect();
        (lines.first()?.parse() == Ok(pid.in_own_namespace()?)).then_some(Self {
            postmaster: pid,
            data_directory: fs::read_link(pid.path("cwd")).ok()?,
            port: lines.get(3).and_then(|port| port.parse().ok()),
        })
    }

    pub fn major_on_disk(&self) -> Option<String> {
        let text = small_file(&self.postmaster.path("cwd/PG_VERSION"))?;
        Some(text.trim().chars().take(16).collect())
    }

    /// Whether its data directory has the same path for this process, as it may not in a container.
    pub fn is_at_its_path(&self) -> bool {
        same_file(&self.data_directory, &self.postmaster.path("cwd"))
    }

    fn member(&self, pid: HostPid) -> Option<HostPid> {
        let stat = pid.stat()?;
        [pid.0, stat.ppid]
            .contains(&self.postmaster.0)
            .then_some(pid)
    }

    /// The process that has this pid in `pg_stat_activity`.
    fn known_inside_as(&self, pid: HostPid) -> Option<HostPid> {
        let mut members = self
            .postmaster
            .children()
            .into_iter()
            .chain([self.postmaster]);
        members.find(|it| it.in_own_namespace() == Some(pid.0.cast_unsigned()))
    }
}

/// The server's owner controls its files, so one may be a link, a FIFO, a device or huge.
fn small_file(path: &Path) -> Option<String> {
    fs::symlink_metadata(path)
        .ok()
        .filter(fs::Metadata::is_file)?;
    let flags = nix::libc::O_NOFOLLOW | nix::libc::O_NONBLOCK;
    let file = File::options().read(true).custom_flags(flags).open(path);
    let mut text = Vec::new();
    file.ok()?.take(8192).read_to_end(&mut text).ok()?;
    Some(String::from_utf8_lossy(&text).into())
}

fn only(running: &[Cluster]) -> Result<&Cluster> {
    match running {
        [cluster] => Ok(cluster),
        [] => bail!(
            "no PostgreSQL server is running on this machine. Start one, run pgstrace on the \
             server's host, or try `pgstrace demo`."
        ),
        _ => bail!(
            "several PostgreSQL servers are running. Choose one:{}",
            choices(running)
        ),
    }
}

fn in_directory<'a>(running: &'a [Cluster], directory: &Path, origin: &str) -> Result<&'a Cluster> {
    let uses_it = |cluster: &&Cluster| {
        same_file(directory, &cluster.postmaster.path("cwd"))
            || is_configured_in(cluster.postmaster, directory)
    };
    if let Some(cluster) = running.iter().find(uses_it) {
        return Ok(cluster);
    }
    let (shown, is_cluster) = (directory.display(), directory.join("PG_VERSION").exists());
    // A container's path means nothing here, unless a cluster of this machine has it too.
    let has_it_inside = |it: &&Cluster| !is_cluster && it.data_directory == directory;
    let cause = match (
        &Vec::from_iter(running.iter().filter(has_it_inside))[..],
        fs::metadata(directory),
    ) {
        (&[cluster], _) => return Ok(cluster),
        ([_, ..], _) => format!("several containers have a server in {shown} ({origin})."),
        (_, Err(error)) => format!("cannot use {shown} ({origin}): {error}."),
        _ if is_cluster || directory.join("postgresql.conf").exists() => {
            let stale = small_file(&directory.join("postmaster.pid")).map_or("", |_| {
                ", and its postmaster.pid is stale: the server crashed or was killed, or runs \
                 where this process cannot see it, as in another container"
            });
            format!("no server is running in {shown} ({origin}){stale}. Start it first.")
        }
        _ => {
            format!("{shown} ({origin}) is not a PostgreSQL data directory: it has no PG_VERSION.")
        }
    };
    bail!("{cause} {}", alternatives(running))
}

/// Debian keeps the configuration apart from the data, and `postgres -D` takes either.
fn is_configured_in(postmaster: HostPid, directory: &Path) -> bool {
    let arguments = postmaster.process().and_then(|process| process.cmdline());
    let arguments = arguments.unwrap_or_default();
    arguments.windows(2).any(|pair| {
        let named = match pair[1].trim_start_matches('-').strip_prefix("config_file=") {
            Some(file) => Path::new(file).parent(),
            None => (pair[0] == "-D").then(|| Path::new(&pair[1])),
        };
        let root = postmaster.path("root");
        let named = named.and_then(|path| path.strip_prefix("/").ok());
        named.is_some_and(|named| same_file(&root.join(named), directory))
    })
}

/// A pid is this machine's if it can be, and else a container's.
fn owning(running: &[Cluster], pid: HostPid) -> Result<&Cluster> {
    if let Some(cluster) = running.iter().find(|it| it.member(pid).is_some()) {
        return Ok(cluster);
    }
    let inside: Vec<_> = (running.iter())
        .filter_map(|it| Some((it, it.known_inside_as(pid)?)))
        .collect();
    match (&inside[..], pid.stat()) {
        (&[(cluster, _)], _) => Ok(cluster),
        ([_, ..], _) => {
            let line = |(cluster, outside): &(&Cluster, HostPid)| {
                format!(
                    "\n  -p {outside}    (in {})",
                    cluster.data_directory.display()
                )
            };
            let lines: String = inside.iter().map(line).collect();
            bail!("several containers have a process {pid}. Choose one by its pid here:{lines}")
        }
        (_, None) => {
            bail!("there is no process {pid}; take a pid from pg_stat_activity, or use -D")
        }
        (_, Some(stat)) => bail!(
            "process {pid} ({}) is not part of a PostgreSQL server. {}",
            stat.comm,
            alternatives(running)
        ),
    }
}

fn alternatives(running: &[Cluster]) -> String {
    if running.is_empty() {
        return "No PostgreSQL server is running on this machine.".into();
    }
    format!("To trace a running server, use:{}", choices(running))
}

fn choices(running: &[Cluster]) -> String {
    let line = |cluster: &Cluster| {
        let (pid, directory) = (cluster.postmaster, &cluster.data_directory);
        let port = cluster.port.map(|port| format!(", port {port}"));
        let port = port.unwrap_or_default();
        if cluster.is_at_its_path() {
            format!("\n  -D {}    (pid {pid}{port})", directory.display())
        } else {
            format!(
                "\n  -p {pid}    ({} in a container{port})",
                directory.display()
            )
        }
    };
    running.iter().map(line).collect()
}
