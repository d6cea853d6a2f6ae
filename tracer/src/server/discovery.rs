//! Finds the cluster to trace among the running processes.

use std::{
    collections::BTreeMap,
    fmt,
    fs::{self, File},
    io::{ErrorKind, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, bail};
use log::debug;
use nix::unistd::{Uid, User};
use procfs::process::Stat;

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

/// The error for a data directory in which no server is running.
#[derive(Debug)]
pub struct NotRunning(String);

impl fmt::Display for NotRunning {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

/// Chooses by `-D`, else by `-p`, else by `$PGDATA`, else the only cluster running.
pub fn choose(directory: Option<&Path>, pids: &[HostPid]) -> Result<Target> {
    choose_among(&running(), directory, pids)
}

pub fn choose_among(
    running: &[Cluster],
    directory: Option<&Path>,
    pids: &[HostPid],
) -> Result<Target> {
    find_target(running, directory, pids).map_err(|error| match owner_of_unreadable_server(pids) {
        Some(owner) if running.is_empty() || !pids.is_empty() => unreadable_server_error(&owner),
        _ => error,
    })
}

/// The owner of a server whose `/proc` entries this user may not read, if there is one.
fn owner_of_unreadable_server(pids: &[HostPid]) -> Option<String> {
    let is_denied = |pid: &HostPid| {
        let lock = fs::metadata(pid.path("cwd/postmaster.pid"));
        lock.is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
    };
    let servers = candidates().map(|stat| HostPid(stat.pid));
    let mut wanted = servers.filter(|pid| pids.is_empty() || pids.contains(pid));
    let uid = wanted
        .find(is_denied)?
        .uid()
        .filter(|&uid| uid != Uid::effective())?;
    // A container's user may have no name here.
    let user = User::from_uid(uid).ok().flatten();
    Some(user.map_or_else(|| format!("'#{uid}'"), |user| user.name))
}

fn unreadable_server_error(owner: &str) -> anyhow::Error {
    if Uid::effective().is_root() || privilege::require_ebpf().is_ok() {
        let purpose = format!("looking into the server that runs as {owner}");
        return privilege::lacking(&purpose, privilege::TO_READ_OTHERS);
    }
    anyhow!(
        "a PostgreSQL server is running as {owner}, and only its owner or root can look into it. Run:\n  sudo -u {owner} {}",
        invocation::as_typed()
    )
}

/// The processes that are named like PostgreSQL's.
fn candidates() -> impl Iterator<Item = Stat> {
    process::all().filter(|stat| stat.comm.contains("postgres") || stat.comm.contains("postmaster"))
}

fn find_target(running: &[Cluster], directory: Option<&Path>, pids: &[HostPid]) -> Result<Target> {
    let (cluster, reason) = match (directory, pids.first(), sudo::variable("PGDATA")) {
        (Some(directory), ..) => (
            in_directory(running, directory, "-D")?,
            "-D names its directory",
        ),
        (None, Some(&pid), _) => (
            cluster_of_process(running, pid)?,
            "-p names one of its processes",
        ),
        (None, None, Some(directory)) => (
            in_directory(running, Path::new(&directory), "$PGDATA")?,
            "$PGDATA names its directory",
        ),
        (None, None, None) => (only_cluster(running)?, "it is the only one running"),
    };
    debug!(
        "discovery: chose postmaster {}, because {reason}",
        cluster.postmaster
    );
    let host_pid = |&pid: &HostPid| {
        if cluster.has_process(pid) {
            return Ok(pid);
        }
        if let Some(host_pid) = cluster.by_namespace_pid(pid) {
            debug!(
                "discovery: -p {pid} is a pid in the server's namespace, and is {host_pid} here"
            );
            return Ok(host_pid);
        }
        // For a pid that is in no cluster at all, this has the better message.
        cluster_of_process(running, pid)?;
        bail!(
            "process {pid} is not in the cluster at {}; trace one cluster at a time",
            cluster.data_directory.display()
        )
    };
    let mut backends: Vec<_> = pids.iter().map(host_pid).collect::<Result<_>>()?;
    if backends.contains(&cluster.postmaster) {
        backends.clear();
    }
    let cluster = cluster.clone();
    Ok(Target { cluster, backends })
}

/// Every running cluster. It logs each process that could be a postmaster.
pub fn running() -> Vec<Cluster> {
    let parents: BTreeMap<_, _> = candidates().map(|stat| (stat.pid, stat.ppid)).collect();
    let mut clusters = Vec::new();
    for (&pid, parent) in &parents {
        match Cluster::of(HostPid(pid)) {
            Ok(cluster) => {
                debug!("discovery: {}", cluster.describe());
                clusters.push(cluster);
            }
            // A backend, of which there may be thousands.
            Err(_) if parents.contains_key(parent) => {}
            Err(reason) => debug!("discovery: process {pid} is passed over: {reason}"),
        }
    }
    clusters
}

/// As `running`, for a caller that asks at every poll.
pub fn running_unlogged() -> impl Iterator<Item = Cluster> {
    candidates().filter_map(|stat| Cluster::of(HostPid(stat.pid)).ok())
}

impl Cluster {
    /// A postmaster's working directory is its data directory, where `postmaster.pid` has its pid.
    /// The error says why the process is not taken for a postmaster.
    fn of(pid: HostPid) -> Result<Self, &'static str> {
        const EXITED: &str = "it has exited";
        let lock = read_small_file(&pid.path("cwd/postmaster.pid"))
            .ok_or("no postmaster.pid can be read in its working directory")?;
        let own_pid = pid.in_own_namespace().ok_or(EXITED)?;
        if lock.lines().next().map(str::parse) != Some(Ok(own_pid)) {
            return Err("the postmaster.pid in its working directory has another pid");
        }
        Ok(Self {
            postmaster: pid,
            data_directory: fs::read_link(pid.path("cwd")).or(Err(EXITED))?,
            port: lock.lines().nth(3).and_then(|port| port.parse().ok()),
        })
    }

    /// For the log.
    fn describe(&self) -> String {
        let pid = self.postmaster;
        let mut text = format!("postmaster {pid} runs in {}", self.data_directory.display());
        text.extend(self.port.map(|port| format!(", port {port}")));
        if !same_file(&pid.path("ns/pid"), Path::new("/proc/self/ns/pid")) {
            let inside = pid.in_own_namespace();
            text.extend(inside.map(|inside| format!(", as pid {inside} of another PID namespace")));
        }
        if !self.has_same_path_here() {
            text.push_str(", under a path that only its own mount namespace has");
        }
        text
    }

    pub fn major_on_disk(&self) -> Option<String> {
        let text = read_small_file(&self.postmaster.path("cwd/PG_VERSION"))?;
        Some(text.trim().chars().take(16).collect())
    }

    /// Whether `data_directory` leads to the same directory for pgstrace. A container's may not.
    pub fn has_same_path_here(&self) -> bool {
        same_file(&self.data_directory, &self.postmaster.path("cwd"))
    }

    fn has_process(&self, pid: HostPid) -> bool {
        pid.stat()
            .is_some_and(|stat| [pid.0, stat.ppid].contains(&self.postmaster.0))
    }

    /// The process that has this pid in the server's PID namespace, and so in `pg_stat_activity`.
    fn by_namespace_pid(&self, pid: HostPid) -> Option<HostPid> {
        let mut processes = self.postmaster.children().chain([self.postmaster]);
        processes.find(|process| process.in_own_namespace() == Some(pid.0.cast_unsigned()))
    }
}

/// Reads the start of a regular file. The server's owner could put a symlink, a FIFO, a device or a
/// huge file in its place, and none of those may hang or mislead pgstrace.
pub(super) fn read_small_file(path: &Path) -> Option<String> {
    fs::symlink_metadata(path)
        .ok()
        .filter(fs::Metadata::is_file)?;
    let flags = nix::libc::O_NOFOLLOW | nix::libc::O_NONBLOCK;
    let file = File::options().read(true).custom_flags(flags).open(path);
    let mut text = Vec::new();
    file.ok()?.take(8192).read_to_end(&mut text).ok()?;
    Some(String::from_utf8_lossy(&text).into())
}

fn only_cluster(running: &[Cluster]) -> Result<&Cluster> {
    match running {
        [cluster] => Ok(cluster),
        [] => bail!(
            "no PostgreSQL server is running on this machine. Start one, run pgstrace on the \
             server's host, or try `pgstrace demo`."
        ),
        _ => bail!(
            "several PostgreSQL servers are running. Choose one:{}",
            flags_to_choose(running)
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
    // The path may be one inside a container, unless it is a data directory on the host too.
    let has_it_in_container =
        |cluster: &&Cluster| !is_cluster && cluster.data_directory == directory;
    let cause = match (
        &Vec::from_iter(running.iter().filter(has_it_in_container))[..],
        fs::metadata(directory),
    ) {
        (&[cluster], _) => return Ok(cluster),
        ([_, ..], _) => format!("several containers have a server in {shown} ({origin})."),
        (_, Err(error)) => format!("cannot use {shown} ({origin}): {error}."),
        _ if is_cluster || directory.join("postgresql.conf").exists() => {
            let stale = read_small_file(&directory.join("postmaster.pid")).map_or("", |_| {
                ", and its postmaster.pid is stale: the server crashed or was killed, or runs \
                 where this process cannot see it, as in another container"
            });
            let advice = advice_on_running(running);
            bail!(NotRunning(format!(
                "no server is running in {shown} ({origin}){stale}. Start it first. {advice}"
            )))
        }
        _ => {
            format!("{shown} ({origin}) is not a PostgreSQL data directory: it has no PG_VERSION.")
        }
    };
    bail!("{cause} {}", advice_on_running(running))
}

/// Whether the postmaster was started with its configuration in `directory`. Debian keeps that
/// apart from the data, and `postgres -D` accepts either directory.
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

/// Tries `pid` as a pid on the host first, and then as a pid inside each container.
fn cluster_of_process(running: &[Cluster], pid: HostPid) -> Result<&Cluster> {
    if let Some(cluster) = running.iter().find(|cluster| cluster.has_process(pid)) {
        return Ok(cluster);
    }
    let inside: Vec<_> = (running.iter())
        .filter_map(|cluster| Some((cluster, cluster.by_namespace_pid(pid)?)))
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
            advice_on_running(running)
        ),
    }
}

fn advice_on_running(running: &[Cluster]) -> String {
    if running.is_empty() {
        return "No PostgreSQL server is running on this machine.".into();
    }
    format!(
        "To trace a running server, use:{}",
        flags_to_choose(running)
    )
}

fn flags_to_choose(running: &[Cluster]) -> String {
    let line = |cluster: &Cluster| {
        let (pid, directory) = (cluster.postmaster, &cluster.data_directory);
        let port = cluster.port.map(|port| format!(", port {port}"));
        let port = port.unwrap_or_default();
        if cluster.has_same_path_here() {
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
