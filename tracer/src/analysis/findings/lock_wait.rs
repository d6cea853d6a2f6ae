//! Sessions waited for a heavyweight lock that another session held.
//!
//! The time is that of the calls under a `Lock` wait event. Samples of the lock tables say how it
//! divides among those who held the locks.

use std::{cmp::Reverse, collections::BTreeMap};

use serde_json::json;

use super::{Case, Conclusion, Find, Named, Rule, SHORTEST_NS, Severity};
use crate::{
    analysis::{coverage::Need, ratio, summary::QuerySummary, total},
    model::{
        calls::RowKey,
        locks::{Blocking, LastStatement, Session, SessionState},
        part::Part,
    },
    units,
};

pub const RULE: Rule = Rule {
    id: "lock-wait",
    needs: &[Need::ServerState],
    find: Find::Naming(find),
    explains: &[Part::Lock],
    ..Rule::DEFAULT
};

/// Of all the queries' time. A wait of `LONG_NS` in all is named whatever its share.
const NOTABLE: f64 = 0.1;
const LONG_NS: u64 = 1_000_000_000;

/// A younger transaction is not worth the work that ending it would lose.
const WORTH_ENDING_NS: u64 = 1_000_000_000;

/// Less of the waiting than this gets no finding of its own.
const SMALL_BLOCKER: f64 = 0.1;

fn lock_type(row: &RowKey) -> Option<&str> {
    row.wait_event.as_ref()?.0.strip_prefix("Lock:")
}

fn find<'a>(all: &Case<'a>) -> Vec<Named<'a>> {
    let waited = |query: &'a QuerySummary| {
        let case = all.about(query, &[]);
        (
            query,
            case.net_of(
                Part::Lock,
                case.spent(|row| lock_type(row).is_some()).time_ns,
            ),
        )
    };
    let mut victims = Vec::from_iter(
        all.queries
            .iter()
            .copied()
            .map(waited)
            .filter(|&(_, ns)| ns > 0),
    );
    victims.sort_by_key(|&(_, ns)| Reverse(ns));
    let wait_ns = total(victims.iter().map(|&(_, ns)| ns));
    if wait_ns < LONG_NS && all.notable_share(wait_ns, NOTABLE).is_none() {
        return Vec::new();
    }
    let mut by_holder: BTreeMap<_, Vec<&Blocking>> = BTreeMap::new();
    for blocking in &all.summary.lock_waits.blockings {
        let is_judged = victims
            .iter()
            .any(|(query, _)| is_of(&blocking.waiter, query));
        if is_judged
            || !all
                .summary
                .queries
                .iter()
                .any(|query| is_of(&blocking.waiter, query) || query.name.is_of_other_clients())
        {
            by_holder
                .entry(blocking.long_holder())
                .or_default()
                .push(blocking);
        }
    }
    let sampled_ns = |group: &[&Blocking]| total(group.iter().map(|blocking| blocking.sampled_ns));
    let all_sampled_ns = total(by_holder.values().map(|group| sampled_ns(group)));
    let found = by_holder.values().filter_map(|group| {
        let share =
            ratio(sampled_ns(group), all_sampled_ns).filter(|&share| share >= SMALL_BLOCKER)?;
        let longest = group.iter().max_by_key(|blocking| blocking.sampled_ns)?;
        let time_ns = (wait_ns as f64 * share) as u64;
        let is_behind = |(query, _): &(&QuerySummary, u64)| {
            group.iter().any(|blocking| is_of(&blocking.waiter, query))
        };
        let mut behind = Vec::from_iter(victims.iter().copied().filter(is_behind));
        if behind.is_empty() {
            behind.clone_from(&victims);
        }
        // A query may also have waited behind other blockers.
        let kept = ratio(time_ns, total(behind.iter().map(|&(_, ns)| ns)))?.min(1.0);
        (behind.iter_mut()).for_each(|(_, ns)| *ns = (*ns as f64 * kept) as u64);
        (time_ns >= SHORTEST_NS).then(|| (behind, conclude(all, Some(longest), time_ns)))
    });
    let mut found = Vec::from_iter(found);
    if found.is_empty() {
        // Many blockers took turns, or no sample caught a wait.
        let longest = by_holder
            .values()
            .flatten()
            .max_by_key(|blocking| blocking.sampled_ns);
        let mut conclusion = conclude(all, longest.copied(), wait_ns);
        if by_holder.len() > 1 {
            conclusion.observation += &format!(
                " That is one of {} blockers, which took turns.",
                by_holder.len()
            );
        }
        found.push((victims, conclusion));
    }
    found
}

fn is_of(waiter: &Option<LastStatement>, query: &QuerySummary) -> bool {
    waiter.as_ref().is_some_and(|waiter| {
        waiter.text_key == query.name.text_key
            || waiter
                .query_id
                .is_some_and(|id| query.name.query_ids.contains(&id))
    })
}

fn conclude(all: &Case<'_>, blocking: Option<&Blocking>, wait_ns: u64) -> Conclusion {
    let mut observation = format!("Waiting for locks took {}.", all.size(wait_ns));
    let kind = all.longest(lock_type).map(|(kind, _)| kind);
    let advice = match blocking {
        Some(blocking) => {
            observation += &describe(all, blocking);
            advice(blocking)
        }
        None => {
            let why = all.summary.coverage.why_not(Need::Samples);
            observation += &format!(
                " Most of that was for a lock of type {}. Who held it is unknown: {}.",
                kind.unwrap_or(units::NONE),
                why.unwrap_or(
                    "no sample of the lock tables caught a wait with a holder at its end"
                )
            );
            "While it waits, pg_blocking_pids() names the session that holds the lock.".into()
        }
    };
    let (root, lock) = blocking
        .map(|blocking| (&blocking.root, &blocking.root_lock))
        .unzip();
    let client = root.and_then(|root| root.client.as_ref());
    Conclusion {
        severity: Severity::Warning,
        observation,
        advice,
        evidence: json!({
            "wait_ns": wait_ns,
            "lock": lock.map(|lock| &*lock.kind).or(kind),
            "lock_mode": lock.map(|lock| lock.mode),
            "lock_object": lock.map(|lock| all.summary.locked_object(lock)),
            "blocker_pid": root.map(|root| root.pid),
            "blocker_state": root.map(|root| root.state.to_string()),
            "blocker_query": root.and_then(|root| Some(&root.statement.as_ref()?.text)),
            "blocker_application": client.and_then(|client| client.application.as_ref()),
            "blocker_user": client.and_then(|client| client.user.as_ref()),
            "blocker_host": client.and_then(|client| client.host.as_ref()),
            "blocker_transaction_age_ns": root.and_then(|root| root.transaction_age_ns),
        }),
        stake_ns: wait_ns,
    }
}

fn describe(all: &Case<'_>, blocking: &Blocking) -> String {
    let Blocking {
        root, root_lock, ..
    } = blocking;
    let object = all.summary.locked_object(root_lock);
    let wanted = match root_lock.is_for_row() {
        true => format!(
            "a row that it has changed or locked ({:?} on {object})",
            root_lock.mode
        ),
        false if root_lock.kind == "virtualxid" => {
            format!("its transaction to end ({:?} on {object})", root_lock.mode)
        }
        false => format!("{:?} on {object}, which its lock forbids", root_lock.mode),
    };
    let queue = match blocking.lock == *root_lock {
        true => format!("Whoever waits for it wants {wanted}."),
        false => {
            format!("The first in the queue wants {wanted}, and the rest wait behind that one.")
        }
    };
    let who = match root.state {
        SessionState::Prepared => "The blocker is a prepared transaction.".into(),
        _ if root.is_long_holder() => format!("The blocker is {}.", name(root)),
        _ => format!(
            "Short transactions block each other. One blocker was {}.",
            name(root)
        ),
    };
    format!(" {who} {queue}")
}

fn name(root: &Session) -> String {
    let client = root.client.as_ref().and_then(|client| client.description());
    let client = client.map(|names| format!("; {names}")).unwrap_or_default();
    let mut text = format!("pid {} ({}{client})", root.pid.0, root.state);
    text.extend(
        root.transaction_age_ns
            .map(|age_ns| format!(", whose transaction was {} old", units::duration(age_ns))),
    );
    if let Some(statement) = &root.statement {
        let verb = if root.state == SessionState::Active {
            "running"
        } else {
            "after"
        };
        let words = Vec::from_iter(statement.text.split_ascii_whitespace());
        text += &format!(", {verb} \"{}\"", words.join(" "));
    }
    text
}

fn advice(blocking: &Blocking) -> String {
    let (root, pid) = (&blocking.root, blocking.root.pid.0);
    let is_autovacuum = (root.statement.iter()).any(|last| last.text.starts_with("autovacuum"));
    let is_young = root.holding_ns.is_some_and(|ns| ns < WORTH_ENDING_NS);
    let mut advice = match root.state {
        _ if is_autovacuum => "Let it finish. Autovacuum gives way after deadlock_timeout, unless it is preventing wraparound: then it starts again if it is cancelled.".into(),
        SessionState::Prepared => "Find it in pg_prepared_xacts, and have its transaction manager commit it or roll it back.".into(),
        SessionState::IdleInTransaction if !root.is_long_holder() && blocking.root_lock.is_for_row() => {
            "It held the lock while it waited for its client, so have the application do its other work outside the transaction. Spread the changes over more rows, or make them last in their transactions.".into()
        }
        _ if !root.is_long_holder() && blocking.root_lock.is_for_row() => {
            "Spread the changes over more rows, or make them last in their transactions. More connections only lengthen the queue.".into()
        }
        _ if !root.is_long_holder() => "Hold that lock for less time, or from fewer sessions at once.".into(),
        SessionState::IdleInTransaction if is_young => "Have its application commit sooner, and do its other work outside the transaction.".into(),
        SessionState::Idle if is_young => "Have its application release the lock sooner.".into(),
        _ if is_young => "Make that transaction shorter, or take the lock later in it.".into(),
        SessionState::IdleInTransaction => format!(
            "Have its application commit or roll back. If pg_stat_activity still shows it so, pg_terminate_backend({pid}) frees the others, and loses its uncommitted work. idle_in_transaction_session_timeout prevents a repeat."
        ),
        SessionState::Idle => format!(
            "Have its application release the lock. If pg_stat_activity still shows it so, pg_terminate_backend({pid}) does too, and ends its session."
        ),
        _ => format!(
            "Let it finish, or make that transaction shorter. If pg_stat_activity still shows it so, pg_cancel_backend({pid}) fails its statement, and its uncommitted work is lost."
        ),
    };
    if blocking.lock != blocking.root_lock && blocking.root_lock.kind == "relation" {
        advice += " Give DDL a lock_timeout, so that others do not queue behind it for long.";
    }
    let mut text = (root.statement.iter()).map(|last| last.text.to_lowercase());
    let builds_index = |text: String| {
        let mut words = text
            .split_ascii_whitespace()
            .filter(|&word| word != "unique");
        words.next() == Some("create")
            && words.next() == Some("index")
            && words.next() != Some("concurrently")
    };
    if text.any(builds_index) {
        advice += " CREATE INDEX CONCURRENTLY lets writes go on.";
    }
    advice
}

#[cfg(test)]
mod tests {
    use super::{super::example::*, *};
    use crate::model::{
        locks::{Lock, LockMode},
        record::Pid,
    };

    fn waiting(ms: u64) -> Example {
        let example = Example::new().second_with(&[(Part::Lock, ms * MS)]);
        example.in_calls("epoll_wait Lock:transactionid", None, 1, ms * MS)
    }

    fn behind(mut example: Example, pid: u32, age_ms: u64, sampled_ms: u64) -> Example {
        let (kind, mode, tag) = ("transactionid".into(), LockMode::ShareLock, Some([7; 4]));
        let lock = Lock { kind, mode, tag };
        example.0.lock_waits.blockings.push(Blocking {
            waiter: None,
            root: Session {
                pid: Pid(pid),
                state: SessionState::IdleInTransaction,
                transaction_age_ns: Some(age_ms * MS),
                holding_ns: Some(age_ms * MS),
                statement: None,
                client: None,
            },
            root_lock: lock.clone(),
            lock,
            sampled_ns: sampled_ms * MS,
        });
        example
    }

    #[test]
    fn it_takes_a_tenth_of_the_time_and_without_samples_names_no_blocker() {
        let evidence = waiting(100).conclusion(&RULE).unwrap().evidence;
        assert!(evidence["lock"] == "transactionid" && evidence["blocker_pid"].is_null());
        assert_eq!(waiting(99).severity(&RULE), None);
    }

    #[test]
    fn samples_divide_the_measured_time_among_the_blockers() {
        let stakes = |other_ms| {
            let found = behind(
                behind(waiting(1000), 1, 900, 100 - other_ms),
                2,
                900,
                other_ms,
            )
            .summary()
            .findings
            .found;
            Vec::from_iter(found.iter().map(|finding| {
                assert_eq!(finding.queries[0].1 / MS, finding.conclusion.stake_ns / MS);
                (
                    finding.conclusion.evidence["blocker_pid"].clone(),
                    finding.conclusion.stake_ns / MS,
                )
            }))
        };
        assert_eq!(stakes(10), [(1.into(), 900), (2.into(), 100)]);
        assert_eq!(stakes(9), [(1.into(), 910)]);
    }

    #[test]
    fn only_a_long_transaction_is_to_be_ended() {
        let advice = |age_ms| {
            behind(waiting(900), 5, age_ms, 900)
                .conclusion(&RULE)
                .unwrap()
                .advice
        };
        assert!(advice(249).contains("Spread") && advice(250).contains("commit sooner"));
        assert!(!advice(999).contains("pg_") && advice(1000).contains("pg_terminate_backend(5)"));
    }

    #[test]
    fn autovacuum_is_not_to_be_cancelled() {
        let mut example = behind(waiting(900), 5, 60_000, 900);
        let root = &mut example.0.lock_waits.blockings[0].root;
        root.state = SessionState::Active;
        root.statement = Some(LastStatement {
            text: "autovacuum: VACUUM public.t (to prevent wraparound)".into(),
            text_key: 1,
            query_id: None,
        });
        let advice = example.conclusion(&RULE).unwrap().advice;
        assert!(advice.starts_with("Let it finish") && !advice.contains("pg_cancel"));
    }
}
