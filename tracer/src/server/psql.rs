//! A connection to the server, through psql. That brings libpq's conventions whole: `PG*`
//! variables, service and password files, TLS and GSSAPI.

use std::{
    io::{BufRead, BufReader, ErrorKind, Read, Write},
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Stdio},
};

use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;

use crate::host::{process::HostPid, sudo};

const CONNECT_TIMEOUT_S: &str = "10";

/// The search path keeps a database's owner from lending the queries functions of their own.
const PREAMBLE: &str = "set search_path = pg_catalog; set statement_timeout = '10s'; \
    set client_encoding = 'UTF8'; select count(set_config(name, '0', false)) from pg_settings \
    where name = 'idle_session_timeout' \\gset";

pub struct Psql {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Psql {
    /// Failure to connect shows at the first question.
    pub fn start(conninfo: &str, postmaster: HostPid) -> Result<Self> {
        let spawn = |program: &Path| {
            let mut psql = sudo::command_as_invoker(program.as_os_str(), "PG");
            psql.args(["-XAtqw", "-v", "ON_ERROR_STOP=1", "--dbname", conninfo]);
            for (name, default) in [
                ("PGAPPNAME", "pgstrace"),
                ("PGCONNECT_TIMEOUT", CONNECT_TIMEOUT_S),
            ] {
                psql.env(name, sudo::variable(name).unwrap_or_else(|| default.into()));
            }
            // Its own group keeps Ctrl-C from it, since it is needed after the trace.
            psql.process_group(0);
            psql.stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
        };
        let spawned = spawn(Path::new("psql")).or_else(|error| match beside_server(postmaster) {
            Some(psql) if error.kind() == ErrorKind::NotFound => spawn(&psql),
            _ => Err(error),
        });
        let mut child = spawned.map_err(|error| {
            anyhow!("--dsn needs psql, which cannot be run: {error}; install it, or add it to PATH")
        })?;
        let answers = BufReader::new(child.stdout.take().context("psql has no output")?);
        Ok(Self { child, answers })
    }

    /// `script` ends in a query for one `jsonb` value, which psql prints on one line.
    pub fn ask<T: DeserializeOwned>(&mut self, script: &str) -> Result<T> {
        let input = self.child.stdin.as_mut().context("psql has ended")?;
        let mut line = String::new();
        let answered = writeln!(input, "{PREAMBLE}\n{script};")
            .and_then(|()| self.answers.read_line(&mut line));
        if answered.is_ok_and(|length| length > 0) {
            return serde_json::from_str(&line).context("psql gave an unexpected answer");
        }
        self.child.stdin = None;
        let mut complaint = Vec::new();
        if let Some(errors) = &mut self.child.stderr {
            errors.read_to_end(&mut complaint)?;
        }
        let complaint = String::from_utf8_lossy(&complaint);
        bail!(
            "{}",
            complaint.split_whitespace().collect::<Vec<_>>().join(" ")
        )
    }

    /// Moves to another database of the same server, by its oid.
    pub fn move_to(database: u32) -> String {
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
        // At the end of its input, it says goodbye to the server and exits.
        self.child.stdin = None;
        let _ = self.child.wait();
    }
}

/// Only one that root alone could have put there, since it may run as root.
fn beside_server(postmaster: HostPid) -> Option<PathBuf> {
    let server = std::fs::read_link(postmaster.path("exe")).ok()?;
    let psql = server.with_file_name("psql").canonicalize().ok()?;
    let is_roots = |path: &Path| {
        path.metadata()
            .is_ok_and(|it| it.uid() == 0 && it.mode() & 0o022 == 0)
    };
    psql.ancestors().all(is_roots).then_some(psql)
}
