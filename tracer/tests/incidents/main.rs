//! Incidents with known causes, and healthy loads, staged on real servers.
//!
//! As a test, this checks the first finding of those that are quick and do not depend on the
//! machine's speed. With `--table`, as `cargo xtask incidents` runs it, it stages all of them and
//! also measures what following each one's advice gains.

mod commits;
mod computing;
mod files;
mod healthy;
mod locks;
mod reads;
mod stage;
#[path = "../support/mod.rs"]
mod support;

use std::process::ExitCode;

use stage::Stage;
use support::Report;

/// How often a load is timed with and without the advice, in turns.
const ROUNDS: usize = 3;

pub struct Incident {
    name: &'static str,
    /// The id of the first finding. `None` for a healthy load, which must get no warning.
    cause: Option<&'static str>,
    /// Words of that finding.
    says: &'static str,
    /// Words of the advice that `Stage::follows_advice` stands for.
    advice: Option<&'static str>,
    is_in_ci: bool,
    stage: fn(&mut Stage),
}

impl Incident {
    const fn new(name: &'static str, cause: &'static str, stage: fn(&mut Stage)) -> Self {
        Self {
            cause: Some(cause),
            ..Self::healthy(name, stage)
        }
    }

    const fn healthy(name: &'static str, stage: fn(&mut Stage)) -> Self {
        Self {
            name,
            cause: None,
            says: "",
            advice: None,
            is_in_ci: false,
            stage,
        }
    }

    const fn says(self, says: &'static str) -> Self {
        Self { says, ..self }
    }

    const fn advises(self, advice: &'static str) -> Self {
        Self {
            advice: Some(advice),
            ..self
        }
    }

    const fn in_ci(self) -> Self {
        Self {
            is_in_ci: true,
            ..self
        }
    }

    fn is_right(&self, report: &Report) -> bool {
        let (findings, first) = (report.list("findings"), &report["findings"][0]);
        let has = |finding: &serde_json::Value, key: &str, words| {
            finding[key]
                .as_str()
                .is_some_and(|text| text.contains(words))
        };
        match self.cause {
            None => report["findings_verdict"].is_string(),
            Some(cause) => {
                first["id"] == cause
                    && has(first, "summary", self.says)
                    && self.advice.is_none_or(|words| {
                        findings.iter().any(|finding| has(finding, "advice", words))
                    })
            }
        }
    }

    /// Prints its row of the table, and returns whether pgstrace was right.
    fn run(&self, measures_advice: bool) -> bool {
        let mut stage = Stage::new();
        let report = stage.traced(self.stage);
        let first = &report["findings"][0];
        let found = match (first["id"].as_str(), first["severity"].as_str()) {
            _ if self.cause.is_none() && self.is_right(&report) => "no warning".into(),
            (Some(id), Some("warning")) => format!("`{id}`"),
            (Some(id), _) => format!("`{id}` (info)"),
            (None, _) => "none".into(),
        };
        let effect = self.advice.filter(|_| measures_advice).map(|words| {
            let mut ratios = [(); ROUNDS]
                .map(|()| stage.timed(self.stage, true) / stage.timed(self.stage, false));
            ratios.sort_by(f64::total_cmp);
            format!(
                "{words} | {:.2} ({:.2} to {:.2})",
                ratios[ROUNDS / 2],
                ratios[0],
                ratios[ROUNDS - 1]
            )
        });
        let mark = if self.is_right(&report) { "" } else { " WRONG" };
        println!(
            "| {} | {found}{mark} | {} |",
            self.name,
            effect.unwrap_or(" |".into())
        );
        if !self.is_right(&report) || std::env::var_os("PGSTRACE_TEST_VERBOSE").is_some() {
            eprintln!(
                "{}",
                stage.text.lines().take(32).collect::<Vec<_>>().join("\n")
            );
        }
        self.is_right(&report)
    }
}

fn main() -> ExitCode {
    let (flags, names): (Vec<_>, Vec<_>) = std::env::args()
        .skip(1)
        .partition(|word| word.starts_with('-'));
    let is_table = flags.iter().any(|flag| flag == "--table");
    let groups = [
        locks::ALL,
        computing::ALL,
        reads::ALL,
        commits::ALL,
        files::ALL,
        healthy::ALL,
    ];
    let chosen = Vec::from_iter(groups.into_iter().flatten().filter(|incident| {
        let is_named = names.is_empty() || names.iter().any(|name| incident.name.contains(name));
        is_named && (is_table || incident.is_in_ci) && !flags.iter().any(|flag| flag == "--list")
    }));
    if chosen.is_empty() {
        return ExitCode::SUCCESS;
    }
    println!(
        "| staged | first finding | advice followed | time with it, for 1 without |\n|---|---|---|---|"
    );
    // A thread for each, so that one can have mounts of its own, and a panic fails only that one.
    let is_right = |incident: &&&Incident| {
        std::thread::scope(|scope| {
            scope
                .spawn(|| incident.run(is_table))
                .join()
                .unwrap_or(false)
        })
    };
    let right = chosen.iter().filter(is_right).count();
    println!("\n{right} of {} are right.", chosen.len());
    if right == chosen.len() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
