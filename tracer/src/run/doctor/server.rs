//! Checks the server, then attaches the probes to it for a moment.

use std::path::Path;

use anyhow::{Context, Result};

use crate::{
    host::{process::HostPid, sudo},
    model::{
        quality::Instrument,
        record::{Header, Record},
    },
    output::diagnosis::{self, Diagnosis, Health::*},
    server::{
        Server,
        discovery::{self, Cluster, NotRunning},
    },
    source::{Options, Prepared, ebpf::Limits},
};

/// Examines the chosen server, or every running one if none is chosen.
pub fn examine(directory: Option<&Path>, pids: &[HostPid], may_load: bool) -> Vec<Diagnosis> {
    let is_chosen = directory.is_some() || !pids.is_empty() || sudo::variable("PGDATA").is_some();
    let running = discovery::running();
    let clusters = match discovery::choose_among(&running, directory, pids) {
        Ok(target) => vec![target.cluster],
        Err(_) if !is_chosen && !running.is_empty() => running,
        Err(error) => return vec![Broken.of("server", with_start_command(&error, directory))],
    };
    let examine = |cluster| examine_cluster(cluster, may_load);
    clusters.into_iter().flat_map(examine).collect()
}

fn with_start_command(error: &anyhow::Error, directory: Option<&Path>) -> String {
    let text = format!("{error:#}");
    let has_command = text.lines().any(diagnosis::is_command);
    let data_directory = directory.filter(|path| path.join("PG_VERSION").exists());
    match data_directory.and_then(|path| shlex::try_quote(path.to_str()?).ok()) {
        Some(path) if error.is::<NotRunning>() => {
            format!("{text}\nTo start this one, as its owner:\n  pg_ctl start -D {path}")
        }
        _ if has_command => text,
        _ => format!("{text}\n  sudo systemctl start postgresql"),
    }
}

fn examine_cluster(cluster: Cluster, may_load: bool) -> Vec<Diagnosis> {
    let pid = cluster.postmaster;
    let server = match Server::examine(cluster) {
        Ok(server) => server,
        Err(error) => return vec![Broken.of("server", format!("{error:#}"))],
    };
    let mut found = vec![
        Good.of("server", format!("{}, pid {pid}", server.info.title())),
        queries(&server),
    ];
    match may_load.then(|| attach(server)) {
        None => found.push(Unknown.of("probes", "not tried, until the above is mended")),
        Some(Err(error)) => found.push(Broken.of("probes", format!("{error:#}"))),
        Some(Ok(header)) => {
            found.push(Good.of("probes", "they load and attach"));
            found.extend(missing_measurements(&header));
        }
    }
    found
}

fn queries(server: &Server) -> Diagnosis {
    let limited = |text: String| Limited.of("queries", text);
    match server
        .internals
        .as_ref()
        .map(|internals| &internals.why_events_are_unnamed)
    {
        Err(reason) => limited(format!(
            "attribution is off: {reason}. A trace is by role and process. For queries from the \
             clients' messages:\n  pgstrace trace --source strace -p {} -d 10s",
            server.cluster.postmaster
        )),
        Ok(Some(reason)) => limited(format!(
            "wait events go by number, and time budgets are off: {reason}. Look for a newer pgstrace."
        )),
        Ok(None) if server.info.setting("track_activities") == Some("off") => limited(
            "track_activities is off, so round trips cannot be seen. Turn it on:\n  \
             psql -c 'alter system set track_activities = on' -c 'select pg_reload_conf()'"
                .into(),
        ),
        Ok(None) => Good.of("queries", "they can be read"),
    }
}

fn attach(server: Server) -> Result<Header> {
    let (server, limits) = (server.into(), Limits::DEFAULT);
    let mut tracer = Prepared::Ebpf {
        server,
        limits,
        loaded: None,
    }
    .start(Options::default(), || Ok(()))?;
    let header = tracer.poll()?.into_iter().find_map(|record| match record {
        Record::Header(header) => Some(header),
        _ => None,
    });
    header.context("the trace did not begin")
}

fn missing_measurements(header: &Header) -> impl Iterator<Item = Diagnosis> {
    let optional = [
        (Instrument::DeviceBytes, "bytes from storage"),
        (Instrument::BlockLayer, "device operations in WAL syncs"),
        (Instrument::Scheduler, "waits for a CPU"),
        (Instrument::IoUring, "reads through io_uring"),
    ];
    optional.into_iter().filter_map(|(instrument, what)| {
        // If budgets are missing for the same reason, the "queries" check has already given it.
        let reason = (header.lacks(instrument))
            .filter(|&reason| Some(reason) != header.lacks(Instrument::Budgets))?;
        Some(Limited.of("probes", format!("{what} are unavailable: {reason}")))
    })
}
