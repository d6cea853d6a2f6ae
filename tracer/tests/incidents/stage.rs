//! A server and its surroundings, on which one incident is staged several times.

use std::{process::Command, time::Instant};

use crate::support::{CpuCap, IoCap, Report, Server, Trace, Volume, succeed};

/// Undoes what the other tests' servers have.
const PLANNER_DEFAULTS: [&str; 2] = ["enable_seqscan=on", "enable_indexscan=on"];

pub const BITMAP_SCANS: &str = "set enable_seqscan = off; set enable_indexscan = off";

/// The fields are dropped in this order.
pub struct Stage {
    pub standby: Option<Server>,
    pub server: Server,
    pub io_cap: Option<IoCap>,
    pub cpu_cap: Option<CpuCap>,
    pub volume: Option<Volume>,
    pub follows_advice: bool,
    /// The text report of the traced run.
    pub text: String,
    is_first_run: bool,
    report: Option<Report>,
    seconds: f64,
}

impl Stage {
    pub fn new() -> Self {
        Self {
            standby: None,
            server: Server::new(&PLANNER_DEFAULTS),
            io_cap: None,
            cpu_cap: None,
            volume: None,
            follows_advice: false,
            text: String::new(),
            is_first_run: true,
            report: None,
            seconds: 0.0,
        }
    }

    /// Call it first, and once.
    pub fn traced(&mut self, incident: fn(&mut Self)) -> Report {
        incident(self);
        self.is_first_run = false;
        self.report.take().expect("it measured nothing")
    }

    /// Untraced, in seconds.
    pub fn timed(&mut self, incident: fn(&mut Self), follows_advice: bool) -> f64 {
        self.follows_advice = follows_advice;
        incident(self);
        self.seconds
    }

    /// Runs the load that suffers.
    pub fn measure(&mut self, load: impl FnOnce(&Server)) {
        let trace = self.is_first_run.then(|| Trace::start(&self.server, &[]));
        let began = Instant::now();
        load(&self.server);
        self.seconds = began.elapsed().as_secs_f64();
        if let Some(mut trace) = trace {
            self.report = Some(trace.finish());
            self.text = trace.text(&[]);
        }
    }

    pub fn measure_sql(&mut self, statements: &[&str]) {
        self.measure(|server| drop(server.run(statements)));
    }

    pub fn measure_pgbench(&mut self, script: &str, arguments: &[&str]) {
        self.measure(|server| server.pgbench(script, arguments));
    }

    pub fn either<T>(&self, as_staged: T, as_advised: T) -> T {
        if self.follows_advice {
            as_advised
        } else {
            as_staged
        }
    }

    pub fn once(&mut self, prepare: impl FnOnce(&mut Self)) {
        if self.is_first_run {
            prepare(self);
        }
    }

    pub fn create(&mut self, statements: &[&str]) {
        self.once(|stage| {
            drop(
                stage
                    .server
                    .run(&[statements, &["vacuum (freeze, analyze)", "checkpoint"]].concat()),
            )
        });
    }

    /// A table `a` with a block for each four rows, whose keys `k` are scattered.
    pub fn create_table(&mut self, rows: u32) {
        self.create(&[
            &format!(
                "create table a as select id, id::bigint * 7919 % {rows} as k, repeat('x', 1900) as padding from generate_series(1, {rows}) id"
            ),
            "create index on a (k)",
        ]);
    }

    /// Puts one of the data directory's directories on a volume, under a cgroup with no limit yet.
    pub fn relocate(&mut self, name: &str, volume: fn() -> Volume) {
        self.once(|stage| {
            let volume = stage.volume.get_or_insert_with(volume);
            Volume::relocate(&mut stage.server, name, &volume.path());
            stage.io_cap.get_or_insert_with(|| IoCap::on(volume));
        });
    }

    /// With the page cache as it is.
    pub fn restart(&mut self, settings: &[&str]) {
        self.server
            .restart_warm(&[&PLANNER_DEFAULTS, settings].concat());
        self.io_cap.iter().for_each(|cap| cap.admit(&self.server));
        self.cpu_cap
            .iter()
            .for_each(|cap| cap.0.admit(&self.server));
    }

    /// With table `a` out of the page cache.
    pub fn restart_cold(&mut self, settings: &[&str]) {
        self.restart(settings);
        let path = self.server.run(&["select pg_relation_filepath('a')"]);
        let path = self.server.data_directory().join(path);
        succeed(Command::new("sync").arg(&path));
        succeed(
            Command::new("dd")
                .arg(format!("if={}", path.display()))
                .args(["iflag=nocache", "count=0"]),
        );
    }

    /// The advice is to raise it, to four times as much.
    pub fn limit_io(&self, unit: &str, operation: &str, limit: u64) {
        (self.io_cap.as_ref().unwrap()).limit_in(unit, operation, self.either(limit, limit * 4));
    }
}
