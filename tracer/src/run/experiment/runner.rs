//! The warm-up and the rounds.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use anyhow::anyhow;
use pgstrace_user::UnixUser;

use super::{
    Plan, Stop,
    command::{Finished, Running},
    evidence::{Evidence, Expectation},
    subject::Subject,
    template,
    tracing::Tracing,
    variants::{self, Variant},
};
use crate::{
    capture::{CaptureFile, folder},
    host::{clock, sudo},
    model::runs::{MeasureChoice, Run, RunLog},
    output::experiment_progress::Progress,
    run::Signals,
    server::{connection::Activity, pg_settings},
};

/// A shorter command is timed several times in each round, if changing variant costs nothing.
const ENOUGH_TIME: Duration = Duration::from_secs(1);
const MOST_PASSES: u32 = 5;

/// With `Plan::most_time`.
const FEWEST_ROUNDS: u32 = 3;

const APPLICATION: &str = "pgstrace-experiment";

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    WarmUp,
    Untraced,
    Traced,
}

pub struct Runner<'a> {
    plan: &'a Plan,
    pub subject: Subject<'a>,
    folders: &'a [PathBuf],
    owner: Option<UnixUser>,
    application: OsString,
    pub logs: Vec<RunLog>,
    pub evidence: Evidence,
    pub rounds_done: u32,
    pub has_restarted: bool,
}

impl<'a> Runner<'a> {
    pub fn new(
        plan: &'a Plan,
        subject: Subject<'a>,
        folders: &'a [PathBuf],
        owner: Option<UnixUser>,
    ) -> Self {
        let started_ns = clock::unix_ns();
        let log = |variant: &Variant| RunLog {
            started_ns,
            variant: variant.label.clone(),
            settings: variant.values.0.clone(),
            margin: plan.margin,
            measure: plan.measure,
            ..RunLog::default()
        };
        Self {
            logs: plan.variants.iter().map(log).collect(),
            application: sudo::variable("PGAPPNAME").unwrap_or_else(|| APPLICATION.into()),
            evidence: Evidence::default(),
            rounds_done: 0,
            has_restarted: false,
            plan,
            subject,
            folders,
            owner,
        }
    }

    pub async fn run(&mut self, signals: &mut Signals) -> Result<(), Stop> {
        let (plan, began) = (self.plan, Instant::now());
        let count = plan.variants.len();
        let mut progress = Progress::new(plan.rounds);
        let mut longest = Duration::from_millis(1);
        for (index, variant) in plan.variants.iter().enumerate() {
            progress.warming_up(&variant.label);
            self.has_restarted |= self.subject.apply(variant, true, signals).await?;
            longest = longest.max(self.run_once(index, Kind::WarmUp, signals).await?);
        }
        // Only now, so that after an early failure the same -o can be given again.
        for path in self.folders {
            folder::create(path, self.owner.as_ref())?;
        }
        self.save()?;

        let passes = match self.subject.restarts() || plan.cold || plan.prepare.is_some() {
            true => 1,
            false => (ENOUGH_TIME.div_duration_f64(longest) as u32).clamp(1, MOST_PASSES),
        };
        let runs_in_round = passes + u32::from(plan.traces);
        progress.begin_rounds(
            count as u32 * passes,
            began.elapsed() * runs_in_round / passes / count as u32,
        );
        let mut random = fastrand::Rng::new();
        let mut is_traced_first = random.bool();
        for mut order in variants::orders(count, &mut random).take(plan.rounds as usize) {
            let round_began = Instant::now();
            for pass in 0..passes {
                let kinds = match (plan.traces && pass == 0, is_traced_first) {
                    (false, _) => &[Kind::Untraced][..],
                    (true, false) => &[Kind::Untraced, Kind::Traced],
                    (true, true) => &[Kind::Traced, Kind::Untraced],
                };
                for &index in &order {
                    progress.begin_step(&plan.variants[index].label);
                    self.take_turn(index, kinds, signals).await?;
                    progress.end_step();
                }
                order.reverse();
            }
            is_traced_first ^= true;
            self.rounds_done += 1;
            let next_ends = began.elapsed() + round_began.elapsed();
            if self.rounds_done >= FEWEST_ROUNDS
                && plan.most_time.is_some_and(|most| next_ends > most)
            {
                break;
            }
        }
        Ok(())
    }

    async fn take_turn(
        &mut self,
        index: usize,
        kinds: &[Kind],
        signals: &mut Signals,
    ) -> Result<(), Stop> {
        for (at, &kind) in kinds.iter().enumerate() {
            let (variant, cold) = (&self.plan.variants[index], self.plan.cold);
            // A restart empties shared buffers, which only a cold run is meant to find empty.
            if self
                .subject
                .apply(variant, cold || at == 0, signals)
                .await?
                && !cold
            {
                self.run_once(index, Kind::WarmUp, signals).await?;
            }
            self.run_once(index, kind, signals).await?;
        }
        Ok(())
    }

    fn command(&self, variant: &Variant) -> Command {
        let values = self.subject.values(variant);
        let fill = |word: &OsString| {
            word.to_str()
                .map_or(word.clone(), |word| template::in_word(word, &values).into())
        };
        let mut words = self.plan.command.iter().map(fill);
        let mut command = sudo::command_as_invoker(&words.next().unwrap_or_default(), "PG");
        command.args(words).envs(self.subject.variables(variant));
        command.env("PGAPPNAME", &self.application);
        command
    }

    /// Returns how long the command took.
    async fn run_once(
        &mut self,
        index: usize,
        kind: Kind,
        signals: &mut Signals,
    ) -> Result<Duration, Stop> {
        let (variant, round) = (&self.plan.variants[index], self.rounds_done + 1);
        let (mut connection, settings) = self.subject.confirm(index, signals).await?;
        let before = connection.read()?;
        let command = self.command(variant);
        let is_pgbench = Path::new(command.get_program()).ends_with("pgbench");
        let finished = if kind == Kind::Traced {
            let path = self.folders[index].join(format!("round-{round:03}.pgstrace"));
            let tracing = Tracing {
                cluster: &self.subject.cluster,
                own_backend: connection.backend,
                capture: CaptureFile::create(&path, self.owner.as_ref())?,
                settings: pg_settings::without_secrets(&settings),
            };
            let expected = Expectation {
                application: &self.application.to_string_lossy(),
                names: &self.subject.names,
                values: &self.subject.expected[index],
                settings: &settings,
            };
            let checked = tracing
                .run(command, signals)
                .await
                .and_then(|(finished, profile)| {
                    require_success(&finished, variant)?;
                    self.evidence.add(&profile, &expected)?;
                    Ok(finished)
                });
            // It would be taken for a run like the others.
            checked.inspect_err(|_| drop(std::fs::remove_file(&path)))?
        } else {
            let finished = Running::spawn(command)?.wait(signals, None).await?;
            require_success(&finished, variant)?;
            finished
        };

        let tps = finished.tps(is_pgbench);
        let Activity {
            is_alone,
            transactions,
            new_sessions,
        } = connection.activity_since(&before, tps.is_none())?;
        self.subject.has_other_clients |= !is_alone;
        // A pooler's sessions are other clients, and need not be new.
        if is_alone && new_sessions == Some(0) {
            return Err(anyhow!(
                "the command did not connect to this server; check its host and port"
            )
            .into());
        }
        if kind != Kind::WarmUp {
            self.logs[index].runs.push(Run {
                round,
                traced: kind == Kind::Traced,
                elapsed_ns: finished.elapsed.as_nanos() as u64,
                tps,
                transactions: transactions
                    .filter(|_| is_alone || self.plan.measure == MeasureChoice::Throughput),
            });
            self.save()?;
        }
        Ok(finished.elapsed)
    }

    fn save(&mut self) -> anyhow::Result<()> {
        let leaves_others_out = self.subject.has_other_clients && !self.evidence.is_unnamed;
        for (log, path) in self.logs.iter_mut().zip(self.folders) {
            log.application = leaves_others_out.then(|| self.application.to_string_lossy().into());
            folder::write_log(path, log, self.owner.as_ref())?;
        }
        Ok(())
    }
}

fn require_success(finished: &Finished, variant: &Variant) -> Result<(), Stop> {
    let label = &variant.label;
    if let Some((status, failure)) = finished.failure() {
        return Err(Stop::CommandFailed(
            status,
            format!("under {label} the command {failure}"),
        ));
    }
    match finished.sql_error() {
        Some(error) => Err(anyhow!(
            "under {label} a statement failed, so its time would mean nothing.\n  {error:.300}"
        )
        .into()),
        None => Ok(()),
    }
}
