//! What `--dsn` asks the server: its own I/O counters, and the names of the files that were used.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use anyhow::{Context, Result, anyhow};
use serde_json::Value;

use super::{discovery::Cluster, psql::Psql};
use crate::{
    host::process::HostPid,
    model::{measure::RelationPath, record::Record, statistics::IoStatistics},
};

/// `pg_stat_io` is new in 16, and counts blocks there and in 17.
const BY_BLOCKS: &str = "\
    select jsonb_build_object('read_bytes', sum(reads * op_bytes)::bigint, \
    'write_bytes', sum(writes * op_bytes)::bigint) from pg_stat_io";
const BY_CALLS: &str = "\
    select jsonb_build_object(\
    'reads', sum(reads) filter (where object <> 'wal'), \
    'read_bytes', sum(read_bytes) filter (where object <> 'wal'), \
    'write_bytes', sum(write_bytes) filter (where object <> 'wal'), \
    'wal_writes', sum(writes) filter (where object = 'wal' and context = 'normal'), \
    'wal_fsyncs', sum(fsyncs) filter (where object = 'wal' and context = 'normal')) \
    from pg_stat_io";

/// From a backend's fork until it reads the clock, on a busy machine.
const AGE_SLACK_S: f64 = 0.25;

/// Shared catalogs have this for their database, and any database can name them.
const SHARED: u32 = 0;

pub struct Inquiry {
    conninfo: String,
    postmaster: HostPid,
    /// Idle while the trace lasts, so that opening it adds nothing to either count.
    psql: Psql,
    pub backend: HostPid,
    counters: Option<&'static str>,
    before: Option<IoStatistics>,
}

impl Inquiry {
    pub fn open(conninfo: &str, cluster: &Cluster) -> Result<Self> {
        let postmaster = cluster.postmaster;
        let mut psql = Psql::start(conninfo, postmaster)?;
        let identity = "select jsonb_build_array(pg_backend_pid(), \
                        current_setting('server_version_num')::int / 10000, \
                        extract(epoch from clock_timestamp() - backend_start)) \
                        from pg_stat_get_activity(pg_backend_pid())";
        // Once it is connected, so that the next answer comes promptly.
        let mut asked = Instant::now();
        let answer = psql.ask::<Value>(identity).and_then(|_| {
            asked = Instant::now();
            psql.ask(identity)
        });
        let (pid, major, age_s): (u32, u32, f64) = answer.map_err(|error| {
            let advice = match error.to_string().contains("password") {
                true => "It asks for no password: use PGPASSWORD or ~/.pgpass.",
                false => "Try the same string with psql.",
            };
            anyhow!("--dsn cannot connect: {error}\n{advice}")
        })?;
        let mut children = postmaster.children().into_iter();
        // Servers in containers have the same pids, but not of the same ages. A pooler's backend
        // may be old enough for the clock to have been adjusted.
        let is_that_old = |it: &HostPid| {
            it.age().is_some_and(|age| {
                let slack_s = AGE_SLACK_S + asked.elapsed().as_secs_f64() + age_s / 100.0;
                (age.as_secs_f64() - age_s).abs() <= slack_s
            })
        };
        let backend = children
            .find(|it| it.in_own_namespace() == Some(pid))
            .filter(is_that_old)
            .with_context(|| {
                let port = cluster.port.map(|it| format!(" (port {it})"));
                format!(
                    "--dsn leads to another server than the one in {}{}; check its host and port",
                    cluster.data_directory.display(),
                    port.unwrap_or_default()
                )
            })?;
        let counters = match major {
            ..16 => None,
            16 | 17 => Some(BY_BLOCKS),
            18.. => Some(BY_CALLS),
        };
        let mut inquiry = Self {
            conninfo: conninfo.into(),
            postmaster,
            psql,
            backend,
            counters,
            before: None,
        };
        // The first reading loads catalogs, and those reads must not fall between the other two.
        inquiry.begin()?;
        Ok(inquiry)
    }

    /// Call it just before the trace begins.
    pub fn begin(&mut self) -> Result<()> {
        self.before = self
            .read_counters()
            .context("--dsn cannot read pg_stat_io")?;
        Ok(())
    }

    fn read_counters(&mut self) -> Result<Option<IoStatistics>> {
        let script = |query| format!("select pg_stat_force_next_flush() \\gset\n{query}");
        self.counters
            .map(|query| self.psql.ask(&script(query)))
            .transpose()
    }

    /// The trace is worth keeping without these, so what fails becomes a note.
    pub fn finish(mut self, files: &BTreeSet<RelationPath>) -> Vec<Record> {
        let note = Record::note;
        let mut records = vec![match self.read_counters().map(|it| it.zip(self.before)) {
            Ok(Some((after, before))) => Record::Statistics(after.since(before)),
            Ok(None) => note("The comparison with pg_stat_io needs PostgreSQL 16 or later.".into()),
            Err(error) => note(format!(
                "pg_stat_io could not be read after the trace: {error}"
            )),
        }];
        let mut by_database: BTreeMap<u32, Vec<_>> = BTreeMap::new();
        for (path, place) in files.iter().filter_map(|it| Some((it, Place::of(it)?))) {
            by_database
                .entry(place.database)
                .or_default()
                .push((path, place));
        }
        for (database, files) in by_database {
            match self.names(database, files.iter().map(|it| it.1.node)) {
                Ok(names) => records.extend(files.iter().filter_map(|&(path, ref place)| {
                    let name = format!("{}{}", names.get(&place.node)?, place.fork);
                    Some(Record::Relation(path.clone(), name))
                })),
                Err(error) => records.push(note(format!(
                    "Files of the database with oid {database} are not named: {error}"
                ))),
            }
        }
        records
    }

    fn names(
        &self,
        database: u32,
        nodes: impl Iterator<Item = u32>,
    ) -> Result<BTreeMap<u32, String>> {
        let nodes: Vec<_> = nodes.map(|it| it.to_string()).collect();
        let there = (database != SHARED).then(|| Psql::move_to(database));
        // A path shows a tablespace's directory and not its oid, so each is tried.
        Psql::start(&self.conninfo, self.postmaster)?.ask(&format!(
            "{}\nselect coalesce(jsonb_object_agg(node, relation::text), '{{}}') \
             from unnest('{{{}}}'::oid[]) as node, pg_tablespace, \
             pg_filenode_relation(pg_tablespace.oid, node) as relation where relation is not null",
            there.unwrap_or_default(),
            nodes.join(",")
        ))
    }
}

#[derive(Debug, PartialEq)]
struct Place {
    database: u32,
    node: u32,
    fork: &'static str,
}

impl Place {
    /// `None` for a temporary table, which only its own session can name.
    fn of(RelationPath(path): &RelationPath) -> Option<Self> {
        let mut parts = path.rsplit('/');
        let name = parts.next()?.split('.').next()?;
        let (node, fork) = name.split_once('_').unwrap_or((name, ""));
        Some(Self {
            database: match parts.next()? {
                "global" => SHARED,
                oid => oid.parse().ok()?,
            },
            node: node.parse().ok()?,
            fork: match fork {
                "fsm" => " (free space map)",
                "vm" => " (visibility map)",
                _ => "",
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_relation_in_each_kind_of_path() {
        let place = |path: &str| {
            Place::of(&RelationPath(path.into())).map(|it| (it.database, it.node, it.fork))
        };
        assert_eq!(place("base/5/16384.2"), Some((5, 16384, "")));
        assert_eq!(
            place("global/1260_vm"),
            Some((SHARED, 1260, " (visibility map)"))
        );
        assert_eq!(place(".../fast/PG_18_202506291/7/900"), Some((7, 900, "")));
        assert_eq!(place("base/5/t3_16390"), None);
        assert_eq!(place("pg_wal/000000010000000000000001"), None);
    }
}
