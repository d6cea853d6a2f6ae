use std::{
    io::Write,
    ops::{Deref, DerefMut},
    path::{Path, PathBuf},
    process::Command,
};

use pgstrace_sandbox::{Cluster, Installation, TOOLS_DIRECTORY};
use postgres::{Client, NoTls, SimpleQueryMessage};

use super::{free_address, pgstrace, succeed, template::new_cluster, wait_until};

/// Settings that keep the server from doing I/O that a test did not ask for.
const QUIET: [&str; 6] = [
    "autovacuum=off",
    "max_logical_replication_workers=0",
    "bgwriter_lru_maxpages=0",
    "checkpoint_timeout=1h",
    "max_parallel_workers_per_gather=0",
    "jit=off",
];

/// A test that fails while a session waits for its lock would otherwise never end.
const NO_ENDLESS_WAITS: [&str; 1] = ["lock_timeout=2min"];

/// Settings that make a range of `k` a plain bitmap scan.
const BITMAP_SCANS: [&str; 2] = ["enable_seqscan=off", "enable_indexscan=off"];

/// A beta's libpq first asks for a protocol that does not exist, which PgBouncer refuses.
const OLDEST_PROTOCOL: (&str, &str) = ("PGMAXPROTOCOLVERSION", "3.0");

pub fn installation() -> Installation {
    match std::env::var_os("PGSTRACE_TEST_BINDIR") {
        Some(bindir) => Installation::at(Path::new(&bindir)).unwrap(),
        None => Installation::find(18).expect("no PostgreSQL 18: run `cargo xtask test`"),
    }
}

/// conda-forge's build where `cargo xtask test` could get it, and else any.
pub fn of_major(major: u32) -> Installation {
    let conda = Path::new(TOOLS_DIRECTORY).join(format!("postgresql-{major}/bin"));
    let found = Installation::at(&conda)
        .ok()
        .or_else(|| Installation::find(major));
    found.unwrap_or_else(|| panic!("no PostgreSQL {major}: run `cargo xtask test`"))
}

pub fn debians() -> Installation {
    Installation::at("/usr/lib/postgresql/15/bin".as_ref()).expect("run `cargo xtask test`")
}

pub struct Server(Cluster);

impl Deref for Server {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}

impl DerefMut for Server {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.0
    }
}

impl Server {
    pub fn new(settings: &[&str]) -> Self {
        Self::on(&installation(), settings)
    }

    pub fn on(installation: &Installation, settings: &[&str]) -> Self {
        let mut server = Self(new_cluster(installation));
        server.restart(settings);
        server
    }

    /// With tables of about 3,500 blocks, whose keys `k` are scattered over them.
    pub fn with_tables(names: &[&str]) -> Self {
        Self::on_with_tables(&installation(), names)
    }

    pub fn on_with_tables(installation: &Installation, names: &[&str]) -> Self {
        let server = Self::on(installation, &["fsync=off"]);
        for name in names {
            server.run(&[
                &format!(
                    "create table {name} as select id, id * 7919 % 60000 as k, repeat('x', 400) \
                     as padding from generate_series(1, 60000) id"
                ),
                &format!("create index on {name} (k)"),
                &format!("vacuum (freeze, analyze) {name}"),
            ]);
        }
        server
    }

    /// Restarts with no table in shared buffers or the page cache.
    pub fn restart(&mut self, settings: &[&str]) {
        let settings = self.all_settings(settings);
        (self
            .0
            .start_cold(&Vec::from_iter(settings.iter().map(String::as_str))))
        .unwrap();
    }

    /// Empties shared buffers, and leaves the page cache as it is.
    pub fn restart_warm(&mut self, settings: &[&str]) {
        let settings = self.all_settings(settings);
        (self
            .0
            .start(&Vec::from_iter(settings.iter().map(String::as_str))))
        .unwrap();
    }

    fn all_settings(&self, settings: &[&str]) -> Vec<String> {
        let all = [&QUIET[..], &NO_ENDLESS_WAITS, &BITMAP_SCANS, settings].concat();
        let spelled = |setting: &str| match setting.strip_prefix("io_workers=") {
            Some(count) if self.major() >= 19 => {
                vec![
                    format!("io_min_workers={count}"),
                    format!("io_max_workers={count}"),
                ]
            }
            _ => vec![setting.to_owned()],
        };
        all.into_iter().flat_map(spelled).collect()
    }

    /// Builds a library from C, and restarts with it preloaded.
    pub fn restart_with_library(&mut self, source: &str, settings: &[&str]) {
        let library = self.home().join("preloaded.so");
        std::fs::write(library.with_extension("c"), source).unwrap();
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-D_GNU_SOURCE", "-o"]);
        succeed(cc.args([&library, &library.with_extension("c")]));
        self.preload(library);
        self.restart(settings);
    }

    pub fn major(&self) -> u32 {
        self.installation().major
    }

    /// One of the machine's programs, run as the server's owner in its home.
    pub fn as_owner(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        self.installation().owner().impersonate(&mut command);
        command
            .current_dir(self.home())
            .env_remove("SUDO_UID")
            .env_remove("PGDATA");
        command.env("PGHOST", self.home()).env("PGUSER", "postgres");
        command
    }

    /// Restarts it with TLS on a port of the loopback address, and returns how to connect there.
    pub fn restart_with_tls(&mut self, settings: &[&str]) -> String {
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes \
                       -subj /CN=test -keyout data/server.key -out data/server.crt";
        succeed(self.as_owner("openssl").args(request.split_whitespace()));
        let port = free_address().port();
        let own = [
            "ssl=on",
            "listen_addresses=127.0.0.1",
            &format!("port={port}"),
        ];
        self.restart(&[&own, settings].concat());
        format!("host=127.0.0.1 port={port} sslmode=require")
    }

    /// A standby that streams from this server.
    pub fn standby(&self) -> Self {
        let mut standby = Self(Cluster::without_data(self.installation()).unwrap());
        let mut backup = self.client("pg_basebackup");
        succeed(
            backup
                .args(["-R", "--no-sync", "-cfast", "-D"])
                .arg(standby.data_directory()),
        );
        standby.restart(&[]);
        standby
    }

    /// Runs statements in a new connection, and returns when its backend has exited.
    pub fn run(&self, statements: &[&str]) -> String {
        let mut psql = self.psql(&[&["select pg_backend_pid()"], statements].concat());
        let output = succeed(&mut psql);
        let (pid, rest) = output.split_once('\n').unwrap();
        let process = PathBuf::from(format!("/proc/{pid}"));
        wait_until("the backend has exited", || !process.exists());
        rest.trim().to_owned()
    }

    pub fn connect(&self) -> Session {
        let mut config = postgres::Config::new();
        let config = config.host_path(self.home()).user("postgres");
        let mut session = Session {
            client: config.connect(NoTls).unwrap(),
            pid: 0,
        };
        session.pid = session.number("select pg_backend_pid()") as u32;
        session
    }

    pub fn pgbench(&self, script: &str, arguments: &[&str]) {
        let (reader, mut writer) = std::io::pipe().unwrap();
        writer.write_all(script.as_bytes()).unwrap();
        drop(writer);
        let mut pgbench = self.client("pgbench");
        pgbench.env(OLDEST_PROTOCOL.0, OLDEST_PROTOCOL.1);
        succeed(pgbench.args(["-n", "-f-"]).args(arguments).stdin(reader));
    }

    /// A copy of pgstrace that the server's owner can run.
    pub fn shared_program(&self) -> PathBuf {
        let program = self.home().join("pgstrace");
        if !program.exists() {
            // Another process makes the copy. If this one did, another test's fork could inherit
            // the open file, and exec would fail with ETXTBSY.
            succeed(Command::new("cp").arg(super::PGSTRACE).arg(&program));
        }
        program
    }

    /// `pgstrace trace` on this server, as its owner, who has no privilege.
    pub fn trace_as_owner(&self, arguments: &[&str]) -> Command {
        let mut command = self.as_owner(self.shared_program());
        command
            .args(["trace", "-D"])
            .arg(self.data_directory())
            .args(arguments);
        command
    }

    /// `pgstrace trace` on this server.
    pub fn trace_command(&self) -> Command {
        let mut command = pgstrace();
        command.args(["trace", "-D"]).arg(self.data_directory());
        command.env("PGHOST", self.home()).env("PGUSER", "postgres");
        command
    }
}

pub struct Session {
    pub client: Client,
    pub pid: u32,
}

impl Session {
    /// Sends a simple query, and returns its first column.
    pub fn column(&mut self, sql: &str) -> Vec<String> {
        let messages = self.client.simple_query(sql).unwrap();
        let first = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => Some(row.get(0).unwrap_or_default().to_owned()),
            _ => None,
        };
        messages.iter().filter_map(first).collect()
    }

    pub fn number(&mut self, sql: &str) -> u64 {
        self.column(sql)[0].parse().unwrap()
    }

    /// A figure from the statistics views, with this session's own share flushed first.
    pub fn statistic(&mut self, sql: &str) -> u64 {
        // The first run may read catalogs.
        self.number(sql);
        self.column("select pg_stat_force_next_flush()");
        self.number(sql)
    }

    /// The blocks that EXPLAIN says a statement read. Call `warm_up` first.
    pub fn blocks_read(&mut self, sql: &str) -> u64 {
        let plan = self.column(&format!("explain (analyze, buffers, format json) {sql}"));
        let plan: serde_json::Value = serde_json::from_str(&plan[0]).unwrap();
        let read = |part: &str| plan[0][part]["Shared Read Blocks"].as_u64().unwrap();
        read("Plan") + read("Planning")
    }

    /// Reads the catalogs that a scan of a table needs, which EXPLAIN would not count.
    pub fn warm_up(&mut self, table: &str) {
        self.blocks_read(&format!(
            "select sum(id) from {table} where k between -2 and -1"
        ));
    }

    pub fn wait_for_wait_event(&mut self, pid: u32, event: &str) {
        let sql = format!("select wait_event from pg_stat_activity where pid = {pid}");
        wait_until(event, || self.column(&sql) == [event] && is_asleep(pid));
    }
}

fn is_asleep(pid: u32) -> bool {
    let stat = procfs::process::Process::new(pid as i32).and_then(|process| process.stat());
    stat.is_ok_and(|stat| stat.state == 'S')
}
