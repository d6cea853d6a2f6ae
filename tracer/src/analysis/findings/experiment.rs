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

/// For advice that says only "more" or "higher", and what to multiply by.
const RAISED: [(&str, u64); 4] = [
    ("shared_buffers", 2),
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

struct Trial {
    name: String,
    /// `None` for the server's own, which the trace does not hold.
    from: Option<String>,
    to: String,
    flag: Option<String>,
}

/// The command, in pieces that are quoted for a shell. `None` where no setting would test the cause.
pub fn of(finding: &Finding, summary: &Summary) -> Option<Vec<String>> {
    // A client's session does not reach autovacuum, and a log's settings are unknown.
    if finding.is_background || summary.header.scope.imported {
        return None;
    }
    let Trial {
        name,
        from,
        to,
        mut flag,
    } = trial(finding, summary)?;
    let server = &summary.header.server;
    let mut pieces = vec!["sudo pgstrace experiment".to_owned()];
    pieces.extend((server.data_directory.as_deref()).map(|path| format!("-D {}", quote(path))));
    pieces.push(match from {
        Some(from) if from == to => return None,
        Some(from) => format!("--set {name}={from},{to}"),
        None => format!("--variant '' --variant {name}={to}"),
    });
    let is_cold = COLD.contains(&finding.id);
    if is_cold {
        flag.get_or_insert("--restart".into());
    }
    pieces.extend(flag);
    pieces.extend(is_cold.then(|| "--cold".into()));
    // The statement itself is not given: its literals are gone, and it is another user's text.
    let database = finding.query().and_then(|query| query.database.as_deref());
    let database = database.filter(|name| is_plain(name) && !name.starts_with('-'));
    pieces.push(match UNDER_LOAD.contains(&finding.id) {
        true => {
            let seconds = if name.ends_with("_wal_size") { 60 } else { 5 };
            format!("-- pgbench -n -c4 -T{seconds} -f workload.sql")
        }
        false => "-- psql -f workload.sql".into(),
    });
    pieces.extend(database.map(String::from));
    Some(pieces)
}

fn trial(finding: &Finding, summary: &Summary) -> Option<Trial> {
    let advice = finding.conclusion.advice.as_str();
    let is_warning = finding.conclusion.severity == Severity::Warning;
    let session = |name: &str, to: &str| Trial {
        from: current(finding, summary, name),
        name: name.into(),
        to: to.into(),
        flag: None,
    };
    match finding.id {
        "commit-flush" if !is_warning => None,
        "sync-replication-wait" => advice
            .contains("local")
            .then(|| session("synchronous_commit", "local")),
        "cpu-starved" => {
            let name = "max_parallel_workers_per_gather";
            advice.contains(name).then(|| session(name, "0"))
        }
        "log-writes" => advice.contains("log_statement").then(|| Trial {
            from: None,
            ..session(
                "'log_statement",
                "none log_min_duration_statement=-1 log_duration=off'",
            )
        }),
        _ => on_read_ahead(advice, summary).or_else(|| {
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
                Some(Trial {
                    flag: restarts.then(|| "--restart".into()),
                    ..session(name, &to)
                })
            })
        }),
    }
}

fn assignment(word: &str) -> Option<(&str, String)> {
    let (name, value) = word.split_once('=')?;
    (is_plain(name) && is_plain(value)).then(|| (name, value.into()))
}

fn raised(phrase: &str, summary: &Summary) -> Option<(&'static str, String)> {
    let server = &summary.header.server;
    let (name, factor) = RAISED.into_iter().find(|(name, _)| phrase.contains(name))?;
    let now = server.setting(name)?;
    let (number, unit) = now.split_at(now.find(|c: char| !c.is_ascii_digit()).unwrap_or(now.len()));
    let higher = number.parse::<u64>().ok()?.checked_mul(factor)?;
    Some((name, format!("{higher}{unit}"))).filter(|(_, value)| is_plain(value))
}

fn on_read_ahead(advice: &str, summary: &Summary) -> Option<Trial> {
    let (_, rest) = advice.split_once("ry read_ahead_kb=")?;
    let to = rest.split(|c: char| !c.is_ascii_digit()).next()?;
    let volume = summary.header.storage.data.as_ref()?;
    let device = volume.device.as_deref().filter(|name| is_plain(name))?;
    Some(Trial {
        name: "read_ahead_kb".into(),
        from: Some(volume.read_ahead_kb?.to_string()),
        to: to.into(),
        flag: Some(format!(
            "--restart --prepare 'sudo blockdev --setra $(( {{read_ahead_kb}} * 2 )) /dev/{device}'"
        )),
    })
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
    let value = own.or_else(|| summary.header.server.setting(name).map(String::from));
    value.filter(|value| is_plain(value))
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
        let line = of(&finding, &example.summary())?.join(" ");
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
            assert_eq!(command("temp-spill", advice), None, "{advice}");
        }
    }
}
