//! Traces example workloads on a cluster that exists only for that.

mod answer;
mod scenario;

use std::{io::Write, process::Stdio};

use anyhow::{Result, bail};
use pgstrace_sandbox::{Cluster, Installation};

pub use self::scenario::Topic;
use self::scenario::{COMMON_SETTINGS, INSERT, SCAN, SCHEMA, Scenario, Work};
use super::{
    Signals,
    trace::{self, Ending, Plan, Workload},
};
use crate::{
    analysis::{
        diff::{Diff, Side},
        selection::Selection,
        summary::Summary,
    },
    output::{self, DiffFormat, Format, progress},
    server::discovery,
    source::{Method, Options, ebpf::Limits},
};

/// The first version with `io_method`.
const ASYNCHRONOUS_IO: u32 = 18;

const INSERTS_IN_ALL: u32 = 1600;

pub struct Demo {
    cluster: Cluster,
}

impl Demo {
    pub fn new(installation: &Installation) -> Result<Self> {
        progress(&format!(
            "Making a throwaway PostgreSQL {} cluster with a 170 MB table, from {}",
            installation.major,
            installation.bindir.display()
        ));
        let mut cluster = Cluster::create(installation)?;
        cluster.start(&["fsync=off", "wal_level=minimal", "max_wal_senders=0"])?;
        cluster.sql(&SCHEMA)?;
        Ok(Self { cluster })
    }

    pub async fn run(mut self, topics: &[Topic], signals: &mut Signals) -> Result<()> {
        let mut answers = Vec::new();
        for &topic in topics {
            let Some(sides) = self.investigate(topic, signals).await? else {
                return Ok(());
            };
            answers.push((answer::question(topic), answer::of(topic, &sides)));
            if sides.len() > 1 && announce("Side by side") {
                output::print_diff(&Diff::of(sides), None, DiffFormat::Text)?;
            }
        }
        // They come last, where a terminal leaves the reader.
        for (question, answer) in answers {
            output::print_answer(&format!("ANSWER: {question}"), &answer)?;
        }
        Ok(())
    }

    /// `None` if the user has had enough.
    async fn investigate(
        &mut self,
        topic: Topic,
        signals: &mut Signals,
    ) -> Result<Option<Vec<Side>>> {
        let mut sides = Vec::new();
        for scenario in topic.scenarios() {
            if !announce(scenario.title) {
                return Ok(None);
            }
            if let Some(reason) = self.start(&scenario)? {
                let _ = writeln!(std::io::stdout(), "Not shown: {reason}");
                continue;
            }
            let (workload, query) = self.workload(scenario.work)?;
            let profile = match trace::record(self.plan(workload)?, signals).await? {
                (_, Ending::Interrupted) => return Ok(None),
                (_, Ending::Workload(status @ 1..)) => bail!("the workload ended with {status}"),
                (profile, _) => profile,
            };
            let selection = Selection {
                query: Some(query.into()),
                ..Selection::default()
            };
            let (label, summary) = (scenario.title.into(), Summary::of(profile, selection));
            output::print(&summary, Format::Text)?;
            sides.push(Side { label, summary });
        }
        Ok(Some(sides))
    }

    /// Returns the reason if this server or kernel cannot run the scenario.
    fn start(&mut self, scenario: &Scenario) -> Result<Option<String>> {
        let major = self.cluster.installation().major;
        let io_method = match scenario.io_method {
            Some(method) if major >= ASYNCHRONOUS_IO => Some(format!("io_method={method}")),
            None => None,
            Some("sync") => {
                progress(&format!(
                    "PostgreSQL {major} has no io_method, and reads as sync does."
                ));
                None
            }
            Some(method) => {
                return Ok(Some(format!(
                    "io_method={method} needs PostgreSQL {ASYNCHRONOUS_IO}, and this is {major}."
                )));
            }
        };
        let mut settings = [&COMMON_SETTINGS, scenario.settings].concat();
        settings.extend(io_method.as_deref());
        match self.cluster.start_cold(&settings) {
            Err(error) if scenario.io_method == Some("io_uring") => Ok(Some(format!(
                "this PostgreSQL build or this kernel lacks io_uring.\n{error}"
            ))),
            started => started.map(|()| None),
        }
    }

    fn workload(&self, work: Work) -> Result<(Workload, &'static str)> {
        let (mut command, query) = match work {
            Work::ColdScan => (self.cluster.psql(&[SCAN]), SCAN),
            Work::Inserts { clients } => {
                // Through a pipe, since root must not write in a directory that another user owns.
                let (script, mut writer) = std::io::pipe()?;
                writer.write_all(INSERT.as_bytes())?;
                let mut pgbench = self.cluster.client("pgbench");
                pgbench.args(["--no-vacuum", "--file=-"]).stdin(script);
                pgbench.arg(format!("--client={clients}"));
                pgbench.arg(format!("--transactions={}", INSERTS_IN_ALL / clients));
                (pgbench, INSERT)
            }
        };
        command.stdout(Stdio::null());
        Ok((Workload(command), query))
    }

    fn plan(&self, workload: Workload) -> Result<Plan> {
        let target = discovery::choose(Some(&self.cluster.data_directory()), &[])?;
        let method = Method::Ebpf(Limits::DEFAULT);
        Ok(Plan {
            clients: Default::default(),
            method,
            prepared: method.prepare(target.cluster)?,
            options: Options::default(),
            duration: None,
            workload: Some(workload),
            capture: None,
            dsn: None,
        })
    }
}

/// Returns false if the reader has gone, as after `| head`.
fn announce(title: &str) -> bool {
    writeln!(std::io::stdout(), "\n===== {title} =====\n").is_ok()
}
