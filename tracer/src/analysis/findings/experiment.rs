//! The `pgstrace experiment` that would confirm a finding. It is made from the change that the
//! advice names, so the two cannot disagree.

use super::{Finding, Severity};
use crate::{
    analysis::summary::{Summary, reads::blocks_as_size},
    model::measure::ReadSettings,
};

/// How advice ends a change of setting, and whether the experiment then takes a restart.
const ENDINGS: [(&str, bool); 3] = [
    (" (SET is enough)", false),
    (" (needs a reload)", true),
    (" (needs a restart)", true),
];

const RESTART: &str = "--restart";

/// For advice that says only "more" or "higher": how the name ends, and what to multiply by.
const RAISED: [(&str, u64); 4] = [
    ("_buffers", 2),
    ("max_wal_size", 4),
    ("min_wal_size", 4),
    ("max_files_per_process", 4),
];

/// These are about reads from storage, which a second run would find in the cache.
const COLD: [&str; 5] = [
    "fadvise-absent",
    "fadvise-issued",
    "worker-pool-saturated",
    "readahead-amplification",
    "storage-reads",
];

/// These show only under sustained load, or with several clients.
const UNDER_LOAD: [&str; 8] = [
    "commit-flush",
    "sync-replication-wait",
    "log-writes",
    "lwlock-contention",
    "cpu-starved",
    "dirty-evictions",
    "forced-checkpoints",
    "wal-segment-creation",
];

/// Where the advice names no setting, it is to change the statement.
const ABOUT_THE_STATEMENT: [&str; 6] = [
    "cpu-bound",
    "file-churn",
    "slow-client",
    "small-reads",
    "storage-reads",
    "temp-spill",
];

pub struct Confirmation {
    /// What to do before running it.
    pub preface: &'static str,
    /// In pieces that are quoted for a shell.
    pub command: Vec<String>,
}

enum Trial {
    /// With the flags that give the variants, and those that allow them.
    Server(String, Vec<String>),
    Statement,
    Connections,
}

/// `None` where no change to a workload or a setting would test the cause, as for a held lock.
pub fn of(finding: &Finding, summary: &Summary) -> Option<Confirmation> {
    // A client's session does not reach autovacuum, and a log's settings are unknown.
    if finding.is_background || summary.header.scope.imported {
        return None;
    }
    let mut preface = "To confirm it, put the statements in workload.sql, and run on a test copy:";
    let mut workload = match UNDER_LOAD.contains(&finding.id) {
        // Checkpoints and new segments come only after much WAL.
        true if finding.conclusion.advice.contains("_wal_size") => {
            "pgbench -n -c4 -T60 -f workload.sql"
        }
        true => "pgbench -n -c4 -T5 -f workload.sql",
        false => "psql -f workload.sql",
    };
    let (variants, mut flags) = match trial(finding, summary)? {
        Trial::Server(variants, flags) => (variants, flags),
        Trial::Statement => {
            preface = "To test a change, put the statements in old.sql and new.sql, and run on a test copy:";
            workload = "psql -f '{file}'";
            ("--set file=old.sql,new.sql".into(), Vec::new())
        }
        Trial::Connections => {
            workload = "pgbench '{flags}' -c4 -T5 -f workload.sql";
            ("--set flags=-nC,-n".into(), Vec::new())
        }
    };
    if COLD.contains(&finding.id) {
        flags.retain(|flag| flag != RESTART);
        flags.extend([RESTART, "--cold"].map(String::from));
    }
    let mut command = vec!["sudo pgstrace experiment".to_owned()];
    let directory = summary.header.server.data_directory.as_deref();
    command.extend(directory.map(|path| format!("-D {}", quote(path))));
    command.extend([variants].into_iter().chain(flags));
    // The statement itself is not given: its literals are gone, and it is another user's text.
    let database = finding.query().and_then(|query| query.database.as_deref());
    command.push(
        match database.filter(|name| is_plain(name) && !name.starts_with('-')) {
            Some(database) => format!("-- {workload} {database}"),
            None => format!("-- {workload}"),
        },
    );
    Some(Confirmation { preface, command })
}

fn trial(finding: &Finding, summary: &Summary) -> Option<Trial> {
    let advice = finding.conclusion.advice.as_str();
    let is_warning = finding.conclusion.severity == Severity::Warning;
    let set = |name: &str, to: &str, restarts: bool| {
        let variants = match current(finding, summary, name) {
            Some(from) if from == to => return None,
            Some(from) => format!("--set {name}={from},{to}"),
            None => format!("--variant '' --variant {name}={to}"),
        };
        Some(Trial::Server(
            variants,
            Vec::from_iter(restarts.then(|| RESTART.into())),
        ))
    };
    let first_change = || {
        let mut changes = Vec::from_iter(ENDINGS.iter().flat_map(|&(ending, restarts)| {
            advice
                .match_indices(ending)
                .map(move |(at, _)| (at, restarts))
        }));
        changes.sort_unstable();
        changes.into_iter().find_map(|(at, restarts)| {
            let phrase = advice[..at].rsplit(". ").next()?;
            let (name, to) =
                assignment(phrase.rsplit(' ').next()?).or_else(|| raised(phrase, summary))?;
            set(name, &to, restarts)
        })
    };
    let if_named = |name: &str, to| advice.contains(name).then(|| set(name, to, false))?;
    match finding.id {
        "commit-flush" if !is_warning => None,
        "connection-churn" => Some(Trial::Connections),
        "sync-replication-wait" => if_named("synchronous_commit", "local"),
        "cpu-starved" => if_named("max_parallel_workers_per_gather", "0"),
        "log-writes" => advice.contains("log_statement").then(|| {
            let quiet = "log_statement=none log_min_duration_statement=-1 log_duration=off";
            Trial::Server("--variant ''".into(), vec![format!("--variant '{quiet}'")])
        }),
        id => (on_read_ahead(advice, summary).or_else(first_change))
            .or((is_warning && ABOUT_THE_STATEMENT.contains(&id)).then_some(Trial::Statement)),
    }
}

fn assignment(word: &str) -> Option<(&str, String)> {
    let (name, value) = word.split_once('=')?;
    (is_plain(name) && is_plain(value)).then(|| (name, value.into()))
}

fn raised<'a>(phrase: &'a str, summary: &Summary) -> Option<(&'a str, String)> {
    let mut words = phrase.split(' ');
    let (name, factor) = words.find_map(|word| {
        Some((
            word,
            RAISED.iter().find(|raised| word.ends_with(raised.0))?.1,
        ))
    })?;
    let now = of_server(summary, name).filter(|_| is_plain(name))?;
    let (number, unit) = now.split_at(now.find(|c: char| !c.is_ascii_digit()).unwrap_or(now.len()));
    let higher = number.parse::<u64>().ok()?.checked_mul(factor)?;
    Some((name, format!("{higher}{unit}"))).filter(|(_, value)| is_plain(value))
}

fn on_read_ahead(advice: &str, summary: &Summary) -> Option<Trial> {
    let (_, rest) = advice.split_once("ry read_ahead_kb=")?;
    let to = rest.split(|c: char| !c.is_ascii_digit()).next()?;
    let volume = summary.header.storage.data.as_ref()?;
    let device = volume.device.as_deref().filter(|name| is_plain(name))?;
    let prepare =
        format!("--prepare 'sudo blockdev --setra $(( {{read_ahead_kb}} * 2 )) /dev/{device}'");
    Some(Trial::Server(
        format!("--set read_ahead_kb={},{to}", volume.read_ahead_kb?),
        vec![prepare],
    ))
}

/// The backend's own value where the trace has it, and else the server's.
fn current(finding: &Finding, summary: &Summary, name: &str) -> Option<String> {
    let own = |settings: &ReadSettings| match name {
        "effective_io_concurrency" => Some(settings.effective_io_concurrency?.to_string()),
        "maintenance_io_concurrency" => Some(settings.maintenance_io_concurrency?.to_string()),
        "io_combine_limit" => settings.io_combine_limit.map(blocks_as_size),
        _ => None,
    };
    let query = summary
        .queries
        .iter()
        .find(|query| Some(&*query.name) == finding.query());
    let own = query.and_then(|query| query.reads.as_ref().ok()?.settings.iter().find_map(own));
    let value = own.or_else(|| of_server(summary, name).map(String::from));
    value.filter(|value| is_plain(value))
}

fn of_server<'a>(summary: &'a Summary, name: &str) -> Option<&'a str> {
    let mut settings = (summary.header.server.settings.iter()).chain(&summary.pg_settings);
    Some(&settings.find(|setting| setting.0 == name)?.1)
}

fn is_plain(text: &str) -> bool {
    !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}

fn quote(text: &str) -> String {
    shlex::try_quote(text).unwrap_or_default().into_owned()
}

#[cfg(test)]
mod tests {
    use super::{
        super::{Conclusion, Rule, example::Example},
        *,
    };

    fn command(id: &'static str, advice: &str) -> Option<String> {
        let mut example = Example::new()
            .setting("work_mem", "4MB")
            .setting("max_wal_size", "1GB");
        example.0.header.server.data_directory = Some("/srv/my db".into());
        let finding = Finding {
            id,
            queries: Vec::new(),
            conclusion: Conclusion {
                severity: Severity::Warning,
                observation: String::new(),
                advice: advice.into(),
                evidence: serde_json::Value::Null,
                stake_ns: 0,
            },
            transaction: None,
            experiment: None,
            rule: &Rule::DEFAULT,
            is_background: false,
        };
        let line = of(&finding, &example.summary())?.command.join(" ");
        Some(
            line.strip_prefix("sudo pgstrace experiment -D '/srv/my db' ")
                .unwrap()
                .into(),
        )
    }

    #[test]
    fn the_experiment_tries_what_the_advice_says() {
        for (id, advice, expected) in [
            (
                "storage-reads",
                "Have the query read less.",
                "--set file=old.sql,new.sql --restart --cold -- psql -f '{file}'",
            ),
            (
                "temp-spill",
                "Try work_mem=64MB (SET is enough), for",
                "--set work_mem=4MB,64MB -- psql -f workload.sql",
            ),
            (
                "temp-spill",
                "Try maintenance_work_mem=1GB (SET is enough).",
                "--variant '' --variant maintenance_work_mem=1GB -- psql -f workload.sql",
            ),
            (
                "forced-checkpoints",
                "Try a max_wal_size that is several times as high (needs a reload).",
                "--set max_wal_size=1GB,4GB --restart -- pgbench -n -c4 -T60 -f workload.sql",
            ),
        ] {
            assert_eq!(command(id, advice).unwrap(), expected);
        }
        for advice in [
            "More max_wal_size would not help.",
            "Try work_mem=4MB (SET is enough).",
            "Try a=$(b) (SET is enough).",
        ] {
            assert_eq!(command("dirty-evictions", advice), None, "{advice}");
        }
    }
}
