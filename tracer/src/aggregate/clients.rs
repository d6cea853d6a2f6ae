//! Keeps what each client did, and its transactions, when its statements are joined into queries.

use std::{collections::BTreeMap, rc::Rc, sync::Arc};

use super::profile::{ClientSums, QueryName, TransactionSums};
use crate::model::{
    calls::{FileClass, RowKey, Rows},
    client::Client,
    measure::{CommitKind, Measure, Measures, Reader},
    part::Part,
    record::{Replies, Statement},
    syscall::Syscall,
    transaction::TransactionTime,
};

pub fn sums(
    client: Option<Arc<Client>>,
    replies: Replies,
    rows: &Rows,
    measures: &Measures,
) -> ClientSums {
    let moved = |moves: fn(&Syscall) -> bool| {
        let is_wanted =
            |key: &RowKey| moves(&key.syscall) && key.file_class.is_some_and(FileClass::is_storage);
        let wanted = rows.0.iter().filter(|(key, _)| is_wanted(key));
        wanted.fold(0u64, |sum, (_, calls)| sum.saturating_add(calls.amount()))
    };
    let commits = measures.sum_where(
        |measure| matches!(measure, Measure::Commit(kind) if *kind != CommitKind::WithoutXid),
    );
    let parts_ns = Part::ALL.map(|part| (part, measures.time_ns(Measure::Spent(part))));
    ClientSums {
        client,
        parts_ns: parts_ns
            .into_iter()
            .filter(|&(_, time_ns)| time_ns > 0)
            .collect(),
        round_trips: replies.round_trips,
        calls: rows
            .0
            .values()
            .fold(0, |sum, calls| sum.saturating_add(calls.count)),
        commits: commits.count,
        read_bytes: moved(Syscall::reads)
            .saturating_add(measures.reads_by(Reader::IoUring).amount()),
        written_bytes: moved(Syscall::writes),
    }
}

/// Finds the queries that a transaction's `text_key`s stand for.
pub struct Texts(BTreeMap<u64, Rc<QueryName>>);

impl Texts {
    /// Takes each statement with the name of its query.
    pub fn new<'a>(all: impl Iterator<Item = (&'a Statement, Rc<QueryName>)>) -> Self {
        let mut names = BTreeMap::new();
        for (statement, name) in all {
            names.entry(statement.text_key()).or_insert(name);
        }
        Self(names)
    }

    pub fn into_names(self) -> BTreeMap<u64, Rc<QueryName>> {
        self.0
    }

    /// Moves the transactions out of the measures of their last statement.
    pub fn take_transactions(
        &self,
        last: Option<(&Rc<QueryName>, &Statement)>,
        measures: &mut Measures,
    ) -> impl Iterator<Item = TransactionSums> + use<> {
        let mut by_shape = BTreeMap::new();
        for (measure, calls) in measures
            .0
            .extract_if(.., |measure, _| matches!(measure, Measure::Transaction(..)))
        {
            let Measure::Transaction(shape, time) = measure else {
                continue;
            };
            let sums = by_shape
                .entry(shape)
                .or_insert_with_key(|shape| TransactionSums {
                    earlier: (shape.earlier.as_ref())
                        .map(|keys| keys.iter().map(|key| self.0.get(key).cloned()).collect()),
                    last: last.map(|(name, _)| name.clone()),
                    client: last.and_then(|(_, statement)| statement.client.clone()),
                    ending: shape.ending,
                    began_before_trace: shape.began_before_trace,
                    wall: Default::default(),
                    round_trips: None,
                    idle_ns: 0,
                    commit_wait_ns: 0,
                });
            match time {
                TransactionTime::Wall => sums.wall = calls,
                TransactionTime::Idle => {
                    (sums.round_trips, sums.idle_ns) = (Some(calls.count), calls.latency.total_ns)
                }
                TransactionTime::CommitWait => sums.commit_wait_ns = calls.latency.total_ns,
            }
        }
        by_shape.into_values()
    }
}
