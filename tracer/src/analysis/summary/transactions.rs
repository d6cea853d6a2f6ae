//! Transactions, summed by their statements, their application and how they ended.

use std::{cmp::Reverse, collections::HashMap, rc::Rc};

use serde::Serialize;

use crate::{
    aggregate::profile::{QueryName, TransactionSums},
    analysis::{
        coverage::{Coverage, Known, Need},
        total,
    },
    model::transaction::Ending,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Committed,
    RolledBack,
    /// By `PREPARE TRANSACTION`. `COMMIT PREPARED` is then a transaction of its own.
    Prepared,
    /// It outlasted the trace.
    Open,
}

/// What a list of statements can hold.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Query(Rc<QueryName>),
    /// Statements that ran before the trace, or that there was no room to list.
    Unlisted,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// Each once, where it first ran.
    pub statements: Vec<Step>,
    pub application: Option<String>,
    pub user: Option<String>,
    pub database: Option<String>,
    pub outcome: Outcome,
    /// Its times are then only those since the trace began.
    pub began_before_trace: bool,
}

#[derive(Clone, Debug)]
pub struct Transactions {
    pub shape: Shape,
    pub count: u64,
    pub round_trips: u64,
    pub wall_ns: u64,
    pub max_ns: u64,
    pub idle_ns: u64,
    pub commit_wait_ns: u64,
    /// `None` where an edge of the trace cut them.
    pub wal_bytes: Option<u64>,
}

impl Shape {
    fn of(sums: &TransactionSums) -> Self {
        let step = |name: &Option<Rc<QueryName>>| name.clone().map_or(Step::Unlisted, Step::Query);
        let unseen = match &sums.earlier {
            // A statement that was running when the trace began is most likely all of its transaction.
            Some(earlier) if earlier.is_empty() && sums.round_trips == Some(1) => None,
            Some(_) if !sums.began_before_trace => None,
            _ => Some(Step::Unlisted),
        };
        let mut statements: Vec<Step> = Vec::new();
        for step in unseen
            .into_iter()
            .chain(sums.earlier.iter().flatten().chain([&sums.last]).map(step))
        {
            // The probes can have several keys for one text.
            if !statements.iter().any(|listed| listed.text() == step.text()) {
                statements.push(step);
            }
        }
        let client = sums.client.as_deref();
        Self {
            statements,
            application: client.and_then(|client| client.application.clone()),
            user: client.and_then(|client| client.user.clone()),
            database: sums.last.as_ref().and_then(|name| name.database.clone()),
            outcome: match sums.ending {
                Ending::Open => Outcome::Open,
                Ending::Failed | Ending::Disconnected => Outcome::RolledBack,
                Ending::Replied => sums
                    .last
                    .as_ref()
                    .map_or(Outcome::Committed, |last| outcome_of(&last.text)),
            },
            began_before_trace: sums.began_before_trace,
        }
    }

    pub fn queries(&self) -> impl DoubleEndedIterator<Item = &Rc<QueryName>> {
        self.statements.iter().filter_map(|step| match step {
            Step::Query(name) => Some(name),
            Step::Unlisted => None,
        })
    }

    /// Whether it says more than its one statement's row does.
    pub fn is_block(&self) -> bool {
        self.statements.len() > 1
    }
}

impl Step {
    pub fn text(&self) -> &str {
        match self {
            Self::Query(name) => &name.text,
            Self::Unlisted => "...",
        }
    }
}

/// How a statement that ended a transaction without an error did so. Of a string, the last counts.
fn outcome_of(text: &str) -> Outcome {
    let last = text
        .trim_end_matches([';', ' '])
        .rsplit(';')
        .next()
        .unwrap_or_default()
        .to_lowercase();
    match Vec::from_iter(last.split_whitespace().take(2))[..] {
        // It commits a transaction of its own.
        ["rollback", "prepared"] => Outcome::Committed,
        ["rollback" | "abort", ..] => Outcome::RolledBack,
        ["prepare", "transaction"] => Outcome::Prepared,
        _ => Outcome::Committed,
    }
}

impl Transactions {
    /// The most wall time first.
    pub fn all(coverage: &Coverage, all: &[TransactionSums]) -> Known<Vec<Self>> {
        coverage.require(&[Need::TransactionShapes])?;
        let (mut places, mut found) = (HashMap::new(), Vec::<Self>::new());
        for sums in all {
            let (shape, wall) = (Shape::of(sums), &sums.wall);
            let is_whole = !shape.began_before_trace && shape.outcome != Outcome::Open;
            let place = *places.entry(shape).or_insert_with_key(|shape| {
                found.push(Self {
                    shape: shape.clone(),
                    count: 0,
                    round_trips: 0,
                    wall_ns: 0,
                    max_ns: 0,
                    idle_ns: 0,
                    commit_wait_ns: 0,
                    wal_bytes: is_whole.then_some(0),
                });
                found.len() - 1
            });
            let sum = &mut found[place];
            sum.count = total([sum.count, wall.count]);
            sum.round_trips = total([sum.round_trips, sums.round_trips.unwrap_or(wall.count)]);
            sum.wall_ns = total([sum.wall_ns, wall.latency.total_ns]);
            sum.max_ns = sum.max_ns.max(wall.latency.max_ns);
            sum.idle_ns = total([sum.idle_ns, sums.idle_ns]);
            sum.commit_wait_ns = total([sum.commit_wait_ns, sums.commit_wait_ns]);
            sum.wal_bytes = sum.wal_bytes.map(|bytes| total([bytes, wall.amount()]));
        }
        found.sort_by_key(|sum| Reverse(sum.wall_ns));
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_statement_says_how_it_ended() {
        for (text, outcome) in [
            ("END;", Outcome::Committed),
            ("update t set rollback = $1", Outcome::Committed),
            ("ROLLBACK AND CHAIN", Outcome::RolledBack),
            ("begin; select $1; abort ;", Outcome::RolledBack),
            ("prepare transaction $1", Outcome::Prepared),
            ("rollback prepared $1", Outcome::Committed),
        ] {
            assert_eq!(outcome_of(text), outcome, "{text}");
        }
    }
}
