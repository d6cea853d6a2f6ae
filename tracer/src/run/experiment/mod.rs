//! Runs a command under several variants, round after round, with and without tracing.

mod command;
mod evidence;
mod routes;
mod runner;
mod subject;
mod template;
mod tracing;
pub mod variants;

use std::{ffi::OsString, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use pgstrace_user::UnixUser;

use self::{routes::Route, runner::Runner, subject::Subject, variants::Variant};
use super::{Signals, sides};
use crate::{
    analysis::{
        comparison::Verdicts,
        diff::Diff,
        experiment::{Applied, Experiment},
        selection::Selection,
    },
    capture::folder,
    model::{
        runs::{Margin, MeasureChoice},
        time_range::TimeRange,
    },
    output::progress,
    server::connection::Address,
};

const STILL_WARM: &str = "--cold empties only the page cache. Without --restart, shared buffers stay warm, so what fits in them is not read again.";

#[derive(Default)]
pub struct Plan {
    pub directory: Option<PathBuf>,
    pub address: Option<Address>,
    pub variants: Vec<Variant>,
    pub command: Vec<OsString>,
    pub rounds: u32,
    /// After three rounds, no round begins that would end later than this.
    pub most_time: Option<Duration>,
    pub restart: bool,
    pub cold: bool,
    pub prepare: Option<String>,
    pub traces: bool,
    pub measure: MeasureChoice,
    pub margin: Margin,
    pub output: Option<PathBuf>,
    /// It does not say what will be restarted, for a cluster that is pgstrace's own.
    pub is_throwaway: bool,
}

/// Why an experiment ends early.
pub enum Stop {
    Interrupted,
    /// With the command's status, as a shell would give it.
    CommandFailed(u8, String),
    Failed(anyhow::Error),
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error)
    }
}

impl Stop {
    pub fn describe(&self) -> String {
        match self {
            Self::Interrupted => "interrupted".into(),
            Self::CommandFailed(_, text) => text.clone(),
            Self::Failed(error) => format!("{error:#}"),
        }
    }
}

pub struct Outcome {
    /// `None` if it stopped before any run was timed.
    pub report: Option<Experiment>,
    pub stop: Option<Stop>,
}

pub async fn run(plan: &Plan, signals: &mut Signals) -> Result<Outcome> {
    let subject = Subject::examine(plan)?;
    let replaces_options = |word: &OsString| {
        let word = word.to_string_lossy();
        word.contains("PGOPTIONS=") && !word.contains("$PGOPTIONS") || word.contains("options=")
    };
    ensure!(
        subject.routed(Route::Options).next().is_none()
            || !plan.command.iter().any(replaces_options),
        "the command gives its own options, which would replace the PGOPTIONS that carry each variant; give them to --set, each with one value"
    );
    // Under sudo it stays root's, as nothing in it outlives this function.
    let scratch = tempfile::tempdir().context("cannot make a temporary directory")?;
    let owner = plan.output.as_ref().and_then(|_| UnixUser::behind_sudo());
    let top = plan.output.as_deref().unwrap_or(scratch.path());
    folder::create(top, owner.as_ref())?;
    let folders = (plan.variants.iter().enumerate())
        .map(|(index, variant)| top.join(variant.folder_name(index, plan.variants.len())));
    let folders = Vec::from_iter(folders);

    if !plan.is_throwaway {
        subject.announce();
    }
    if plan.cold && !subject.restarts() && plan.prepare.is_none() {
        progress(STILL_WARM);
    }
    let mut runner = Runner::new(plan, subject, &folders, owner);
    let mut stop = runner.run(signals).await.err();
    // Ctrl-C also reaches the programs that were running, and they then fail.
    if stop.is_some() && signals.are_pending().await {
        stop = Some(Stop::Interrupted);
    }
    if let Err(error) = runner.subject.restore() {
        stop.inspect(|stop| progress(&format!("Stopped: {}", stop.describe())));
        stop = Some(Stop::Failed(error));
    }
    let has_runs = runner.logs.iter().any(|log| !log.runs.is_empty());
    let report = has_runs
        .then(|| report(plan, &runner, &folders, stop.as_ref()))
        .transpose();
    match (report, stop) {
        (Ok(report), stop) => Ok(Outcome { report, stop }),
        (Err(error), None) => Err(error),
        (Err(_), stop) => Ok(Outcome { report: None, stop }),
    }
}

/// From the files, as `diff` reads them, so that the two cannot disagree.
fn report(
    plan: &Plan,
    runner: &Runner<'_>,
    folders: &[PathBuf],
    stop: Option<&Stop>,
) -> Result<Experiment> {
    let read = |folder: &PathBuf| sides::read(folder, TimeRange::default(), &Selection::default());
    let (runs, mut sides): (Vec<_>, Vec<_>) = folders.iter().map(read).collect::<Result<_>>()?;
    for (side, variant) in sides.iter_mut().zip(&plan.variants) {
        side.iter_mut()
            .for_each(|side| side.label.clone_from(&variant.label));
    }
    let (subject, evidence) = (&runner.subject, &runner.evidence);
    let applied = subject.names.iter().map(|name| Applied {
        name: name.name.clone(),
        through: name.route.describe(),
        confirmed_by_server: name.route != Route::Argument
            && subject
                .expected
                .iter()
                .any(|values| values.get(&name.name).is_some()),
        confirmed_by_trace: evidence.confirmed.contains(&name.name)
            && !evidence.mixed.contains(&name.name),
    });
    let diff = sides.into_iter().collect::<Option<_>>().map(Diff::of);
    let server = diff
        .as_ref()
        .map(|diff| diff.sides[0].summary.header.server.title());
    Ok(Experiment {
        command: shown(&plan.command),
        server: server.unwrap_or_else(|| {
            format!("PostgreSQL in {}", subject.cluster.data_directory.display())
        }),
        rounds: plan.rounds,
        rounds_done: runner.rounds_done,
        stopped: stop.map(|stop| stop.describe().replace("\n  ", " ")),
        applied: applied.collect(),
        notes: notes(plan, runner),
        verdicts: Verdicts::of(&runs, None),
        diff,
    })
}

fn notes(plan: &Plan, runner: &Runner<'_>) -> Vec<String> {
    let (subject, evidence) = (&runner.subject, &runner.evidence);
    let mut notes = Vec::new();
    if plan.cold && !runner.has_restarted {
        notes.push(STILL_WARM.into());
    }
    if plan.cold && evidence.read_from_storage == Some(false) {
        notes.push("Despite --cold, the queries read nothing from storage.".into());
    }
    if subject.has_other_clients {
        notes.push(match evidence.is_unnamed {
            true => "The server had other clients. Their load adds noise, and their queries are in the explanation.".into(),
            false => "The server had other clients, whose load adds noise.".into(),
        });
    }
    let mut runs = runner.logs.iter().flat_map(|log| &log.runs);
    if subject.has_other_clients
        && plan.measure == MeasureChoice::Throughput
        && runs.any(|run| run.tps.is_none())
    {
        notes.push("The throughput includes the other clients' transactions.".into());
    }
    if !plan.traces && subject.routed(Route::Options).next().is_some() {
        notes.push("With --no-trace, nothing shows that the command itself took PGOPTIONS.".into());
    }
    for name in subject
        .routed(Route::Options)
        .filter(|name| name.setting.is_none())
    {
        notes.push(format!(
            "{} is not in pg_settings, so its spelling and its values could not be checked.",
            name.name
        ));
    }
    for name in &evidence.mixed {
        notes.push(format!(
            "The command changed {name} itself for some of its reads."
        ));
    }
    notes
}

/// A report gets passed around, so an argument that may hold a password is not in it.
fn shown(command: &[OsString]) -> String {
    let word = |word: &OsString| {
        let word = word.to_string_lossy();
        let login = word
            .split_once("://")
            .and_then(|(_, rest)| rest.split_once('@'));
        match word.to_lowercase().contains("password")
            || login.is_some_and(|(login, _)| login.contains(':'))
        {
            true => "(hidden)".into(),
            false => shlex::try_quote(&word).unwrap_or_default().into_owned(),
        }
    };
    Vec::from_iter(command.iter().map(word)).join(" ")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_password_in_the_command_is_not_shown() {
        let words = [
            "psql",
            "postgres://u:pw@h/db",
            "host=h password=pw",
            "-c",
            "select 1",
        ];
        assert_eq!(
            super::shown(&words.map(Into::into)),
            "psql (hidden) (hidden) -c 'select 1'"
        );
    }
}
