//! What `--dsn` asks the server: its I/O counters, its settings, and the names of the files in use.
//!
//! The connection string may hold a password, and psql's errors may quote it, so neither is logged.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use anyhow::{Context, Result, anyhow};
use log::debug;
use serde_json::Value;

use super::{discovery::Cluster, pg_settings, psql::Psql};
use crate::{
    host::process::HostPid,
    model::{
        locks::RelationId,
        measure::{ReadSettings, RelationPath},
        record::Record,
        statistics::IoStatistics,
    },
};

/// `pg_stat_io` is new in 16. It counts blocks in 16 and 17, and calls from 18 on.
const BLOCK_COUNTERS: &str = "\
    select jsonb_build_object('read_bytes', sum(reads * op_bytes)::bigint, \
    'write_bytes', sum(writes * op_bytes)::bigint) from pg_stat_io";
const CALL_COUNTERS: &str = "\
    select jsonb_build_object(\
    'reads', sum(reads) filter (where object <> 'wal'), \
    'read_bytes', sum(read_bytes) filter (where object <> 'wal'), \
    'write_bytes', sum(write_bytes) filter (where object <> 'wal'), \
    'wal_writes', sum(writes) filter (where object = 'wal' and context = 'normal'), \
    'wal_fsyncs', sum(fsyncs) filter (where object = 'wal' and context = 'normal')) \
    from pg_stat_io";

/// How long a backend may take, on a busy machine, from its fork to setting `backend_start`.
const AGE_SLACK_S: f64 = 0.25;

/// The database oid of shared catalogs. Their names can be looked up in any database.
const SHARED_CATALOGS: u32 = 0;

pub struct DsnSession {
    conninfo: String,
    postmaster: HostPid,
    /// Opened before the trace and idle during it, so it adds to neither the traced calls nor
    /// `pg_stat_io`.
    psql: Psql,
    pub backend: HostPid,
    counters_query: Option<&'static str>,
    before: Option<IoStatistics>,
}

impl DsnSession {
    pub fn open(conninfo: &str, cluster: &Cluster) -> Result<Self> {
        let postmaster = cluster.postmaster;
        let mut psql = Psql::start(conninfo, postmaster)?;
        let (backend, major) = identify(&mut psql, cluster).map_err(|error| {
            let advice = match error.to_string().contains("password") {
                true => "It asks for no password: use PGPASSWORD or ~/.pgpass.",
                false => "Try the same string with psql.",
            };
            anyhow!("--dsn cannot connect: {error}\n{advice}")
        })?;
        let backend = backend.with_context(|| {
            let port = cluster.port.map(|port| format!(" (port {port})"));
            format!(
                "--dsn leads to another server than the one in {}{}; check its host and port",
                cluster.data_directory.display(),
                port.unwrap_or_default()
            )
        })?;
        debug!(
            "--dsn: connected to PostgreSQL {major} as backend {backend}, which is left out of the trace"
        );
        let counters_query = match major {
            ..16 => None,
            16 | 17 => Some(BLOCK_COUNTERS),
            18.. => Some(CALL_COUNTERS),
        };
        let mut session = Self {
            conninfo: conninfo.into(),
            postmaster,
            psql,
            backend,
            counters_query,
            before: None,
        };
        // A first reading loads the catalogs now, so that those reads are not counted in the trace.
        session.read_starting_counters()?;
        Ok(session)
    }

    /// Call this just before the trace begins.
    pub fn read_starting_counters(&mut self) -> Result<()> {
        self.before = self
            .read_counters()
            .context("--dsn cannot read pg_stat_io")?;
        Ok(())
    }

    fn read_counters(&mut self) -> Result<Option<IoStatistics>> {
        debug!(
            "--dsn: {}",
            self.counters_query
                .map_or("this version has no pg_stat_io", |_| "reading pg_stat_io")
        );
        let script = |query| format!("select pg_stat_force_next_flush() \\gset\n{query}");
        self.counters_query
            .map(|query| self.psql.query(&script(query)))
            .transpose()
    }

    /// Reads the counters again, and names `files` and `locked`. A failure becomes a note, so the trace is kept.
    pub fn finish(
        mut self,
        files: &BTreeSet<RelationPath>,
        locked: &BTreeSet<RelationId>,
    ) -> Vec<Record> {
        let note = Record::note;
        let mut records = vec![
            match self.read_counters().map(|after| after.zip(self.before)) {
                Ok(Some((after, before))) => Record::Statistics(after.since(before)),
                Ok(None) => {
                    note("The comparison with pg_stat_io needs PostgreSQL 16 or later.".into())
                }
                Err(error) => note(format!(
                    "pg_stat_io could not be read after the trace: {error}"
                )),
            },
        ];
        records.push(match pg_settings::read(&mut self.psql) {
            Ok(settings) => Record::Settings(pg_settings::without_secrets(&settings)),
            Err(error) => note(format!("pg_settings could not be read: {error}")),
        });
        let mut by_database: BTreeMap<u32, Vec<_>> = BTreeMap::new();
        for (path, file) in files
            .iter()
            .filter_map(|path| Some((path, RelationFile::of(path)?)))
        {
            by_database
                .entry(file.database)
                .or_default()
                .push((path, file));
        }
        for (database, files) in by_database {
            match self.names(database, files.iter().map(|(_, file)| file.node)) {
                Ok(relations) => {
                    for (path, file) in files {
                        if let Some((name, settings)) = relations.get(&file.node) {
                            records.push(Record::Relation(
                                path.clone(),
                                format!("{name}{}", file.fork),
                            ));
                            records.push(Record::Tablespace(path.clone(), *settings));
                        }
                    }
                }
                Err(error) => records.push(note(format!(
                    "Files of the database with oid {database} are not named: {error}"
                ))),
            }
        }
        let locked = Vec::from_iter(locked);
        for ids in locked.chunk_by(|one, other| one.database == other.database) {
            match self.names_by_oid(ids) {
                Ok(mut names) => {
                    records.extend(ids.iter().filter_map(|&&id| {
                        Some(Record::LockedRelation(id, names.remove(&id.oid)?))
                    }))
                }
                Err(error) => {
                    records.push(note(format!("Locked relations are not named: {error}")))
                }
            }
        }
        records
    }

    /// For relations of one database. Looking a name up takes no lock on the relation.
    fn names_by_oid(&self, ids: &[&RelationId]) -> Result<BTreeMap<u32, String>> {
        let database = ids.first().map_or(SHARED_CATALOGS, |id| id.database.0);
        let switch = (database != SHARED_CATALOGS).then(|| Psql::switch_database(database));
        let oids = Vec::from_iter(ids.iter().map(|id| id.oid.to_string()));
        Psql::start(&self.conninfo, self.postmaster)?.query(&format!(
            "{}\nselect coalesce(jsonb_object_agg(oid, oid::regclass::text), '{{}}') \
             from pg_class where oid = any('{{{}}}'::oid[])",
            switch.unwrap_or_default(),
            oids.join(",")
        ))
    }

    /// Each relation's name and its tablespace's settings, by its filenode.
    fn names(
        &self,
        database: u32,
        nodes: impl Iterator<Item = u32>,
    ) -> Result<BTreeMap<u32, (String, ReadSettings)>> {
        let nodes: Vec<_> = nodes.map(|node| node.to_string()).collect();
        debug!(
            "--dsn: looking up {} files in the database with oid {database}",
            nodes.len()
        );
        let switch = (database != SHARED_CATALOGS).then(|| Psql::switch_database(database));
        // A path does not give the tablespace's oid, so every tablespace is tried.
        Psql::start(&self.conninfo, self.postmaster)?.query(&format!(
            "{}\nselect coalesce(jsonb_object_agg(node, jsonb_build_array(relation::text, \
             (select coalesce(jsonb_object_agg(option_name, option_value::numeric::int), '{{}}') \
              from pg_options_to_table(spcoptions) \
              where option_name like '%concurrency' and option_value ~ '^[0-9.]+$'))), '{{}}') \
             from unnest('{{{}}}'::oid[]) as node, pg_tablespace, \
             pg_filenode_relation(pg_tablespace.oid, node) as relation where relation is not null",
            switch.unwrap_or_default(),
            nodes.join(",")
        ))
    }
}

/// The session's backend, if it is one of this cluster's, and the server's major.
pub(super) fn identify(psql: &mut Psql, cluster: &Cluster) -> Result<(Option<HostPid>, u32)> {
    let identity = "select jsonb_build_array(pg_backend_pid(), \
                    current_setting('server_version_num')::int / 10000, \
                    extract(epoch from clock_timestamp() - backend_start)) \
                    from pg_stat_get_activity(pg_backend_pid())";
    // Asked twice: the first answer waits for the connection, so only the second can be timed.
    let mut asked = Instant::now();
    let answer = psql.query::<Value>(identity).and_then(|_| {
        asked = Instant::now();
        psql.query(identity)
    });
    let (pid, major, age_s): (u32, u32, f64) = answer?;
    let mut children = cluster.postmaster.children();
    // Backends in two containers can have the same pid, so the age must match too. 1% of slack
    // allows for clock adjustments during the life of an old, pooled backend.
    let has_same_age = |child: &HostPid| {
        child.age().is_some_and(|age| {
            let slack_s = AGE_SLACK_S + asked.elapsed().as_secs_f64() + age_s / 100.0;
            (age.as_secs_f64() - age_s).abs() <= slack_s
        })
    };
    let backend = children.find(|child| child.in_own_namespace() == Some(pid));
    Ok((backend.filter(has_same_age), major))
}

/// What a relation file's path says: `base/5/16384_vm` is database 5, filenode 16384, and a fork.
#[derive(Debug, PartialEq)]
struct RelationFile {
    database: u32,
    node: u32,
    fork: &'static str,
}

impl RelationFile {
    /// `None` for a temporary table, which only its own session can name.
    fn of(RelationPath(path): &RelationPath) -> Option<Self> {
        let mut parts = path.rsplit('/');
        let name = parts.next()?.split('.').next()?;
        let (node, fork) = name.split_once('_').unwrap_or((name, ""));
        Some(Self {
            database: match parts.next()? {
                "global" => SHARED_CATALOGS,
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
        let file = |path: &str| {
            RelationFile::of(&RelationPath(path.into()))
                .map(|file| (file.database, file.node, file.fork))
        };
        assert_eq!(file("base/5/16384.2"), Some((5, 16384, "")));
        assert_eq!(
            file("global/1260_vm"),
            Some((SHARED_CATALOGS, 1260, " (visibility map)"))
        );
        assert_eq!(file(".../fast/PG_18_202506291/7/900"), Some((7, 900, "")));
        assert_eq!(file("base/5/t3_16390"), None);
        assert_eq!(file("pg_wal/000000010000000000000001"), None);
    }
}
