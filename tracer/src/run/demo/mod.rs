//! Runs example experiments on a cluster that exists only for that.

mod answer;
mod scenario;

use std::{ffi::OsString, io::Write, time::Duration};

use anyhow::{Result, bail};
use pgstrace_sandbox::{Cluster, Installation};

pub use self::scenario::Topic;
use self::scenario::{COMMON_SETTINGS, INSERT, SCAN, SCHEMA};
use super::{
    Signals,
    experiment::{
        self, Plan, Stop,
        variants::{self, Choice},
    },
};
use crate::{
    output::{self, DiffFormat, progress},
    server::connection::Address,
};

/// The first version with `io_method`.
const ASYNCHRONOUS_IO: u32 = 18;

/// For each variant. The three topics have seven, so on a slow disk the demo does fewer rounds and
/// still ends within three minutes.
const MOST_TIME: Duration = Duration::from_secs(20);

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

    pub async fn run(mut self, topics: &[Topic], rounds: u32, signals: &mut Signals) -> Result<()> {
        let mut answers = Vec::new();
        for &topic in topics {
            if !announce(answer::question(topic)) {
                return Ok(());
            }
            let choice = match self.start(topic)? {
                Ok(choice) => choice,
                Err(reason) => {
                    answers.push((topic, vec![format!("Not shown: {reason}")]));
                    continue;
                }
            };
            let outcome = experiment::run(&self.plan(topic, &choice, rounds)?, signals).await?;
            match (outcome.report, outcome.stop) {
                (Some(report), None) => {
                    output::print_experiment(&report, DiffFormat::Text)?;
                    answers.push((topic, answer::of(topic, &report)));
                }
                (_, None | Some(Stop::Interrupted)) => return Ok(()),
                (_, Some(stop)) => bail!(stop.describe()),
            }
        }
        // They come last, where a terminal leaves the reader.
        for (topic, answer) in answers {
            output::print_answer(&format!("ANSWER: {}", answer::question(topic)), &answer)?;
        }
        Ok(())
    }

    /// Returns what `--set` would be given, or else why this server cannot show the topic.
    fn start(&mut self, topic: Topic) -> Result<Result<String, String>> {
        let major = self.cluster.installation().major;
        let mut start = |more: Option<&str>| {
            self.cluster
                .start(&Vec::from_iter(COMMON_SETTINGS.into_iter().chain(more)))
        };
        let choice = match topic {
            Topic::Worker if major < ASYNCHRONOUS_IO => {
                return Ok(Err(format!(
                    "io_method needs PostgreSQL {ASYNCHRONOUS_IO}, and this is {major}."
                )));
            }
            Topic::Worker if start(Some("io_method=io_uring")).is_ok() => {
                "io_method=sync,worker,io_uring"
            }
            Topic::Worker => {
                progress("io_uring is not shown: this PostgreSQL build or this kernel lacks it.");
                "io_method=sync,worker"
            }
            Topic::Fadvise => "effective_io_concurrency=0,16",
            Topic::Commit => "clients=1,16",
        };
        // Before 18 every server reads as `sync` does.
        start((major >= ASYNCHRONOUS_IO && topic != Topic::Commit).then_some("io_method=sync"))?;
        Ok(Ok(choice.into()))
    }

    fn plan(&self, topic: Topic, choice: &str, rounds: u32) -> Result<Plan> {
        let program = |name: &str| self.cluster.installation().bindir.join(name);
        let conninfo = format!(
            "host={} port=5432 user=postgres dbname=postgres",
            self.cluster.home().display()
        );
        let command: Vec<OsString> = match topic {
            Topic::Commit => {
                // The server writes it, since root must not write in another user's directory.
                let script = self.cluster.home().join("insert.sql");
                self.cluster.sql(&[&format!(
                    "copy (select '{INSERT}') to '{}'",
                    script.display()
                )])?;
                let flags = ["-n", "-T1", "-c{clients}", "-f"].map(OsString::from);
                [&[program("pgbench").into()], &flags[..], &[script.into()]].concat()
            }
            _ => vec![program("psql").into(), "-Xc".into(), SCAN.into()],
        };
        let variants = variants::product(&[Choice::parse(choice)?])?;
        Ok(Plan {
            directory: Some(self.cluster.data_directory()),
            command: command
                .into_iter()
                .chain([conninfo.clone().into()])
                .collect(),
            address: Some(Address {
                conninfo,
                psql: Some(program("psql")),
            }),
            most_time: Some(MOST_TIME * variants.len() as u32),
            variants,
            rounds,
            restart: topic != Topic::Commit,
            cold: topic != Topic::Commit,
            traces: true,
            is_throwaway: true,
            ..Plan::default()
        })
    }
}

/// Returns false if the reader has gone, as after `| head`.
fn announce(title: &str) -> bool {
    writeln!(std::io::stdout(), "\n===== {title} =====\n").is_ok()
}
