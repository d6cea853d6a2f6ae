//! Finds the cluster to trace among the running processes.

use std::{
    fs::{self, File},
    io::{ErrorKind, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::unistd::Uid;

use crate::host::{
    invocation,
    process::{self, HostPid, same_file},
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
        Some(owner) if running.is_empty() || !pids.is_empty() => anyhow!(
            "a PostgreSQL server is running as {owner}, and only its owner or root can look into it. Run:\n  sudo -u {owner} {}",
            invocation::as_typed()
        ),
        _ => error,
    })
}

/// The owner of a server process that this user may not look into, if there is one.
fn hidden_owner(pids: &[HostPid]) -> Option<String> {
    let is_denied = |it: &HostPid| {
        fs::read_link(it.path("cwd")).is_err_and(|it| it.kind() == ErrorKind::PermissionDenied)
    };
    let hidden = candidates()
        .filter(|it| pids.is_empty() || pids.contains(it))
        .find(is_denied)?;
    Some(hidden.owner().filter(|it| it.uid != Uid::effective())?.name)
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
    for &pid in pids {
        ensure!(
            owning(running, pid)?.postmaster == cluster.postmaster,
            "process {pid} is not in the cluster at {}; trace one cluster at a time",
            cluster.data_directory.display()
        );
    }
    let whole = pids.contains(&cluster.postmaster);
    Ok(Target {
        cluster: cluster.clone(),
        backends: if whole { Vec::new() } else { pids.to_vec() },
    })
}

fn running() -> Vec<Cluster> {
    candidates().filter_map(cluster_of).collect()
}

/// A postmaster works in its data directory, where the lock file holds its pid.
fn cluster_of(pid: HostPid) -> Option<Cluster> {
    // The server's owner controls this file, so it may be a link, a FIFO or huge.
    let flags = nix::libc::O_NOFOLLOW | nix::libc::O_NONBLOCK;
    let mut options = File::options();
    let file = options.read(true).custom_flags(flags);
    let mut lock = Vec::new();
    let file = file.open(pid.path("cwd/postmaster.pid")).ok()?;
    file.take(8192).read_to_end(&mut lock).ok()?;
    let lock = String::from_utf8_lossy(&lock);
    let lines: Vec<_> = lock.lines().collect();
    (lines.first()?.parse() == Ok(pid.in_own_namespace()?)).then_some(Cluster {
        postmaster: pid,
        data_directory: fs::read_link(pid.path("cwd")).ok()?,
        port: lines.get(3).and_then(|port| port.parse().ok()),
    })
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
    running.iter().find(uses_it).ok_or_else(|| {
        let shown = directory.display();
        let cause = match fs::metadata(directory) {
            Err(error) => format!("cannot use {shown} ({origin}): {error}."),
            Ok(_) if directory.join("PG_VERSION").exists() => {
                format!("no server is running in {shown} ({origin}). Start it first.")
            }
            Ok(_) => format!(
                "{shown} ({origin}) is not a PostgreSQL data directory: it has no PG_VERSION."
            ),
        };
        anyhow!("{cause} {}", alternatives(running))
    })
}

/// Debian keeps the configuration apart from the data, and `postgres -D` takes either.
fn is_configured_in(postmaster: HostPid, directory: &Path) -> bool {
    let arguments = postmaster.process().and_then(|process| process.cmdline());
    let arguments = arguments.unwrap_or_default();
    arguments.windows(2).any(|pair| {
        let named = match pair[1].strip_prefix("config_file=") {
            Some(file) => Path::new(file).parent(),
            None => (pair[0] == "-D").then(|| Path::new(&pair[1])),
        };
        let root = postmaster.path("root");
        let named = named.and_then(|path| path.strip_prefix("/").ok());
        named.is_some_and(|named| same_file(&root.join(named), directory))
    })
}

fn owning(running: &[Cluster], pid: HostPid) -> Result<&Cluster> {
    let stat = pid.stat().with_context(|| {
        format!("there is no process {pid}; take a pid from pg_stat_activity, or use -D")
    })?;
    let owns = |cluster: &&Cluster| [pid.0, stat.ppid].contains(&cluster.postmaster.0);
    running.iter().find(owns).with_context(|| {
        let others = alternatives(running);
        format!(
            "process {pid} ({}) is not part of a PostgreSQL server. {others}",
            stat.comm
        )
    })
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
        if same_file(directory, &pid.path("cwd")) {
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
