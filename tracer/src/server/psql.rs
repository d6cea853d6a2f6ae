//! A connection to the server through psql, so that everything libpq supports works: `PG*`
//! variables, service and password files, TLS and GSSAPI.

use std::{
    ffi::OsString,
    io::{BufRead, BufReader, ErrorKind, Read, Write},
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Stdio},
};

use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;

use crate::host::{process::HostPid, sudo};

const CONNECT_TIMEOUT_S: &str = "10";

/// Sent before each query. With this search path, a database's owner cannot substitute functions of
/// their own for those that the query calls.
const PREAMBLE: &str = "set search_path = pg_catalog; set statement_timeout = '10s'; \
    set client_encoding = 'UTF8'; select count(set_config(name, '0', false)) from pg_settings \
    where name = 'idle_session_timeout' \\gset";

/// Each is a transaction, which the server counts.
pub const PREAMBLE_STATEMENTS: u64 = 4;

pub struct Psql {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Psql {
    /// A failure to connect is reported by the first `query`.
    pub fn start(conninfo: &str, postmaster: HostPid) -> Result<Self> {
        Self::start_with(conninfo, postmaster, None, &[])
    }

    /// The same with more environment variables, and perhaps another psql than that on `PATH`.
    pub fn start_with(
        conninfo: &str,
        postmaster: HostPid,
        program: Option<&Path>,
        variables: &[(&str, OsString)],
    ) -> Result<Self> {
        let spawn = |program: &Path| {
            log::debug!("--dsn: running {}", program.display());
            let mut psql = sudo::command_as_invoker(program.as_os_str(), "PG");
            psql.args(["-XAtqw", "-v", "ON_ERROR_STOP=1", "--dbname", conninfo]);
            for (name, default) in [
                ("PGAPPNAME", "pgstrace"),
                ("PGCONNECT_TIMEOUT", CONNECT_TIMEOUT_S),
            ] {
                psql.env(name, sudo::variable(name).unwrap_or_else(|| default.into()));
            }
            psql.envs(variables.iter().cloned());
            // In its own process group psql survives Ctrl-C. It is still needed after the trace.
            psql.process_group(0);
            psql.stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
        };
        let spawned = spawn(program.unwrap_or("psql".as_ref())).or_else(|error| {
            match psql_beside_server(postmaster) {
                Some(psql) if error.kind() == ErrorKind::NotFound => spawn(&psql),
                _ => Err(error),
            }
        });
        let mut child = spawned.map_err(|error| {
            anyhow!("--dsn needs psql, which cannot be run: {error}; install it, or add it to PATH")
        })?;
        let output = BufReader::new(child.stdout.take().context("psql has no output")?);
        Ok(Self { child, output })
    }

    /// `script` ends in a query for one `jsonb` value, which psql prints on one line.
    pub fn query<T: DeserializeOwned>(&mut self, script: &str) -> Result<T> {
        let input = self.child.stdin.as_mut().context("psql has ended")?;
        let mut line = String::new();
        let answered = writeln!(input, "{PREAMBLE}\n{script};")
            .and_then(|()| self.output.read_line(&mut line));
        if answered.is_ok_and(|length| length > 0) {
            return serde_json::from_str(&line).context("psql gave an unexpected answer");
        }
        self.child.stdin = None;
        let mut message = Vec::new();
        if let Some(errors) = &mut self.child.stderr {
            errors.read_to_end(&mut message)?;
        }
        let message = String::from_utf8_lossy(&message);
        bail!(
            "{}",
            message.split_whitespace().collect::<Vec<_>>().join(" ")
        )
    }

    /// The psql commands that connect to another database of the same server, given its oid.
    pub fn switch_database(database: u32) -> String {
        // Quoted as a connection string, or a database named "host=..." would be taken for one.
        format!(
            r"select format($$dbname='%s'$$, regexp_replace(datname, $$[\\']$$, $$\\\&$$, 'g'))
                as target from pg_database where oid = {database} \gset
            \connect -reuse-previous=on :target
            {PREAMBLE}"
        )
    }
}

impl Drop for Psql {
    fn drop(&mut self) {
        // When its input is closed, psql disconnects cleanly and exits.
        self.child.stdin = None;
        let _ = self.child.wait();
    }
}

/// The psql in the server's bindir, if only root could have put it there: it may be run as root.
fn psql_beside_server(postmaster: HostPid) -> Option<PathBuf> {
    let server = std::fs::read_link(postmaster.path("exe")).ok()?;
    let psql = server.with_file_name("psql").canonicalize().ok()?;
    let only_root_can_write = |path: &Path| {
        path.metadata()
            .is_ok_and(|file| file.uid() == 0 && file.mode() & 0o022 == 0)
    };
    psql.ancestors().all(only_root_can_write).then_some(psql)
}
