//! Folds an endless record stream into sums that never fall, in bounded memory.
//!
//! A `Profile` will not do for that: it regroups queries as it learns their ids.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    applications::Applications,
    top_queries::{QueryNumber, TopQueries},
};
use crate::model::{
    calls::{Calls, RowKey},
    client::Client,
    cost::Cost,
    measure::{Measure, Measures},
    quality::{Quality, Shortfall},
    record::{Header, Interval, NonQuery, Owner, Record, Series, StatementId},
};

/// Extensions name roles and wait events freely. Past this many rows, new ones lose both.
const MOST_ROWS: usize = 2_000;

pub struct Counters {
    /// Of the latest run of the server.
    pub header: Option<Header>,
    pub restarts: u64,
    pub timed_checkpoints: u64,
    pub forced_checkpoints: u64,
    /// With no file classes.
    pub rows: BTreeMap<RowKey, Calls>,
    /// Those of commits and of the WAL.
    pub measures: Measures,
    pub queries: TopQueries,
    pub applications: Applications,
    pub quality: Quality,
    unattributed_calls: u64,
    overflow_calls: u64,
    earlier_cost: Option<Cost>,
    cost: Option<Cost>,
    statements: Vec<QueryNumber>,
    /// Of each statement.
    clients: Vec<Option<Arc<Client>>>,
    series: Vec<Series>,
    /// Of the latest interval, since its stream began.
    end_ns: u64,
}

impl Counters {
    pub fn new(most_queries: usize) -> Self {
        Self {
            header: None,
            restarts: 0,
            timed_checkpoints: 0,
            forced_checkpoints: 0,
            rows: BTreeMap::new(),
            measures: Measures::default(),
            queries: TopQueries::new(most_queries),
            applications: Applications::default(),
            clients: Vec::new(),
            quality: Quality::default(),
            overflow_calls: 0,
            unattributed_calls: 0,
            earlier_cost: None,
            cost: None,
            statements: Vec::new(),
            series: Vec::new(),
            end_ns: 0,
        }
    }

    pub fn cost(&self) -> Option<Cost> {
        let both = [self.earlier_cost.clone(), self.cost.clone()];
        both.into_iter().flatten().reduce(Cost::plus)
    }

    pub fn push(&mut self, record: Record) {
        match record {
            Record::Header(header) => {
                self.restarts += u64::from(self.header.replace(header).is_some());
                (self.earlier_cost, self.cost) = (self.cost(), None);
                self.end_ns = 0;
                self.forget_ids();
            }
            Record::Statement(statement) => {
                self.clients.push(statement.client.clone());
                self.statements.push(self.queries.number(statement));
            }
            Record::Series(series) => self.series.push(series),
            Record::Renumbered => self.forget_ids(),
            Record::Interval(interval) => self.add(&interval),
            Record::Checkpoint(checkpoint) if checkpoint.is_forced => self.forced_checkpoints += 1,
            Record::Checkpoint(_) => self.timed_checkpoints += 1,
            Record::Cost(cost) => self.cost = Some(cost),
            _ => {}
        }
    }

    fn forget_ids(&mut self) {
        self.series.clear();
        self.clients.clear();
        (self.statements.drain(..)).for_each(|query| self.queries.release(query));
    }

    fn add(&mut self, interval: &Interval) {
        let (series, statements) = (&self.series, &self.statements);
        let each = || {
            (interval.calls.iter())
                .filter_map(|(id, calls)| Some((series.get(id.0 as usize)?, calls)))
        };
        // `None` for a call that is no query's, and then `None` for one whose query is not known.
        let query_of = |owner: &Owner| match owner {
            Owner::Statement(id) => Some(statements.get(id.0 as usize).copied()),
            Owner::NonQuery(NonQuery::Overflow) => Some(None),
            Owner::NonQuery(_) => None,
        };
        let client_of = |id: &StatementId| self.clients.get(id.0 as usize)?.as_deref();
        // A query's syscalls are within its wall time, and are not to be added to it.
        let weights = each().filter_map(|(series, calls)| match series {
            Series::Measure(owner, Measure::Spent(_)) => {
                Some((query_of(owner)??, calls.latency.total_ns))
            }
            _ => None,
        });
        let began_ns = std::mem::replace(&mut self.end_ns, interval.end_ns);
        (self.queries).choose(weights, interval.end_ns.saturating_sub(began_ns));

        for (series, calls) in each() {
            match series {
                Series::Row(owner, key) => {
                    add_row(&mut self.rows, key, calls);
                    if let Some(query) = query_of(owner) {
                        self.queries.sums(query).calls += calls.count;
                    }
                    match owner {
                        Owner::NonQuery(NonQuery::Unattributed) => {
                            self.unattributed_calls += calls.count
                        }
                        Owner::NonQuery(NonQuery::Overflow) => self.overflow_calls += calls.count,
                        _ => {}
                    }
                }
                Series::Measure(owner, measure) => {
                    if is_of_wal(measure) {
                        self.measures.add(measure.clone(), calls);
                    }
                    if let (Owner::Statement(id), Measure::Spent(_) | Measure::Commit(_)) =
                        (owner, measure)
                        && let Some(sums) = self.applications.sums(client_of(id))
                    {
                        sums.measures.add(measure.clone(), calls);
                    }
                    if let Some(query) = query_of(owner).filter(|_| is_of_query(measure)) {
                        self.queries
                            .sums(query)
                            .measures
                            .add(measure.clone(), calls);
                    }
                }
                Series::Process(..) | Series::Busy(_) => {}
            }
        }
        for (id, replies) in &interval.replies {
            let query = statements.get(id.0 as usize).copied();
            self.queries.sums(query).round_trips += replies.round_trips;
            if let Some(sums) = self.applications.sums(client_of(id)) {
                sums.round_trips += replies.round_trips;
            }
        }
        for &(shortfall, count) in &interval.shortfalls {
            self.quality.count(shortfall, count);
            if let Shortfall::RoundTripsOverflowed | Shortfall::RoundTripsUnattributed = shortfall {
                self.queries.others.round_trips += count;
            }
        }
        (self.quality).set_unplaced(self.unattributed_calls, self.overflow_calls);
    }
}

fn add_row(rows: &mut BTreeMap<RowKey, Calls>, key: &RowKey, calls: &Calls) {
    let mut key = key.without_file_class();
    if rows.len() >= MOST_ROWS && !rows.contains_key(&key) {
        (key.role.0, key.wait_event) = ("other".into(), None);
    }
    rows.entry(key).or_default().add(calls);
}

fn is_of_query(measure: &Measure) -> bool {
    matches!(
        measure,
        Measure::Spent(_)
            | Measure::RoundTrip
            | Measure::Read(_)
            | Measure::RunQueue(_)
            | Measure::Blocked(_)
    )
}

fn is_of_wal(measure: &Measure) -> bool {
    use Measure::*;
    matches!(
        measure,
        Commit(_) | WalSync(_) | WalWritten | SyncWrites | SyncFlushes
    )
}
