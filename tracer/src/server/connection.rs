//! The connection through which an experiment checks settings, and counts clients and transactions.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};

use super::{
    discovery::{self, Cluster},
    dsn,
    pg_settings::{self, Setting},
    psql::{PREAMBLE_STATEMENTS, Psql},
};
use crate::host::{process::HostPid, sudo};

/// For the backends of a command that has ended to exit too.
const TIME_TO_EXIT: Duration = Duration::from_secs(2);

/// Up to 14 the statistics may be half a second old.
const COLLECTOR_DELAY: Duration = Duration::from_millis(600);

/// Without privilege another user's `backend_type` is null, so its clients are found another way.
const READING: &str = "\
    select jsonb_build_array((select coalesce(jsonb_agg(format('pid %s (%s)', pid, \
    concat_ws(', ', usename, nullif(application_name, '')))), '[]') from pg_stat_activity \
    where pid <> pg_backend_pid() and (backend_type = 'client backend' \
    or pid in (select pid from pg_stat_replication) \
    or backend_type is null and datid is not null and usesysid is not null)), \
    (select sum(xact_commit + xact_rollback) from pg_stat_database), \
    (select sum((to_jsonb(d) ->> 'sessions')::bigint) from pg_stat_database as d \
    where current_setting('track_counts')::bool))";

pub type Variables = Vec<(&'static str, OsString)>;

/// How to reach the server.
#[derive(Clone, Default)]
pub struct Address {
    pub conninfo: String,
    /// In place of the one on `PATH`.
    pub psql: Option<PathBuf>,
}

/// `PGHOST` and `PGPORT` for this cluster, unless the user has chosen a server in the environment.
/// Without them a command would go to the default server, which may be another.
pub fn variables_for(cluster: &Cluster) -> Variables {
    let is_set = |name: &str| sudo::variable(name).is_some();
    let lock = discovery::read_small_file(&cluster.postmaster.path("cwd/postmaster.pid"));
    let lines = Vec::from_iter(lock.iter().flat_map(|lock| lock.lines()));
    let (Some(port), false) = (
        cluster.port,
        is_set("PGSERVICE") || !cluster.has_same_path_here(),
    ) else {
        return Vec::new();
    };
    let host = match lines.get(4).copied().unwrap_or_default() {
        "" => OsString::from("localhost"),
        name if name.starts_with('@') => name.into(),
        directory => cluster.data_directory.join(Path::new(directory)).into(),
    };
    let mut variables = vec![("PGHOST", host), ("PGPORT", port.to_string().into())];
    variables.retain(|(name, _)| !is_set(name));
    variables
}

pub struct Connection {
    psql: Psql,
    pub backend: HostPid,
    pub major: u32,
    readings: u64,
}

/// The server at one moment.
pub struct Reading {
    /// Other than this connection. Standbys count.
    pub clients: Vec<String>,
    transactions: u64,
    sessions: Option<u64>,
    number: u64,
}

/// What happened between two readings.
pub struct Activity {
    /// No other client was connected at either.
    pub is_alone: bool,
    pub transactions: Option<u64>,
    /// `None` where the server's counts may lag or are off.
    pub new_sessions: Option<u64>,
}

impl Connection {
    pub fn open(address: &Address, cluster: &Cluster, variables: &Variables) -> Result<Self> {
        let mut psql = Psql::start_with(
            &address.conninfo,
            cluster.postmaster,
            address.psql.as_deref(),
            variables,
        )?;
        match dsn::identify(&mut psql, cluster)? {
            (Some(backend), major) => Ok(Self {
                psql,
                backend,
                major,
                readings: 0,
            }),
            (None, _) => bail!(
                "the connection leads to another server than the one in {}",
                cluster.data_directory.display()
            ),
        }
    }

    pub fn settings(&mut self) -> Result<Vec<Setting>> {
        pg_settings::read(&mut self.psql)
    }

    /// For a name that `pg_settings` does not list.
    pub fn custom_setting(&mut self, name: &str) -> Result<Option<String>> {
        let name = name.replace(['\'', '\\'], "");
        let query = format!("select jsonb_build_array(current_setting('{name}', true))");
        Ok(self.psql.query::<(Option<String>,)>(&query)?.0)
    }

    pub fn read(&mut self) -> Result<Reading> {
        // It reads a table, because a backend with nothing else to report does not flush.
        let flush = if self.major >= 15 {
            "select pg_stat_force_next_flush() from pg_database limit 1 \\gset\n"
        } else {
            ""
        };
        let (clients, transactions, sessions) = self.psql.query(&format!("{flush}{READING}"))?;
        self.readings += 1;
        Ok(Reading {
            clients,
            transactions,
            sessions,
            number: self.readings,
        })
    }

    /// Gives clients beyond `expected` a moment to leave.
    pub fn read_when_settled(&mut self, expected: usize) -> Result<Reading> {
        let deadline = Instant::now() + TIME_TO_EXIT;
        loop {
            let reading = self.read()?;
            if reading.clients.len() <= expected || Instant::now() > deadline {
                return Ok(reading);
            }
            sleep(Duration::from_millis(10));
        }
    }

    /// A backend reports its last transactions as it exits, so this waits for that.
    pub fn activity_since(&mut self, before: &Reading, wants_count: bool) -> Result<Activity> {
        let mut after = self.read_when_settled(before.clients.len())?;
        let is_prompt = self.major >= 15;
        if wants_count && !is_prompt {
            sleep(COLLECTOR_DELAY);
            after = self.read()?;
        }
        let own = (PREAMBLE_STATEMENTS + 1 + u64::from(is_prompt)) * (after.number - before.number);
        let rise = after.transactions.checked_sub(before.transactions);
        let sessions = after.sessions.zip(before.sessions).filter(|_| is_prompt);
        Ok(Activity {
            is_alone: before.clients.is_empty() && after.clients.is_empty(),
            transactions: (rise.filter(|_| wants_count || is_prompt))
                .map(|rise| rise.saturating_sub(own)),
            new_sessions: sessions.and_then(|(after, before)| after.checked_sub(before)),
        })
    }
}
