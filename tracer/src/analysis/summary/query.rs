//! One query's figures.

use std::rc::Rc;

use super::{
    Summary, budget::Budget, commits::Commits, prefetch::Prefetch, reads::Reads, workers::Workers,
};
use crate::{
    aggregate::profile::{ClientSums, Query, QueryName},
    analysis::{
        coverage::{Coverage, Known, Need},
        selection::SortKey,
        total,
    },
    model::{
        calls::{Calls, FileClass, RowKey, Rows, add_known},
        latency::Latency,
        measure::{Measure, Measures, Reader},
        part::Part,
        record::{PartialCall, Replies, SlowTrip},
        role::Role,
        syscall::{FIRST_CLASS, Syscall},
    },
};

pub struct QuerySummary {
    pub name: Rc<QueryName>,
    pub replies: Known<Replies>,
    pub rows: Rows,
    /// Its calls that an edge of the trace cut, which are in no row.
    pub partial_calls: Vec<PartialCall>,
    pub slowest_trips: Vec<SlowTrip>,
    pub budget: Known<Budget>,
    pub reads: Known<Reads>,
    pub io_uring_reads: Known<Calls>,
    pub prefetch: Known<Prefetch>,
    /// `None` unless it is known to have used an io worker, or waited for one.
    pub workers: Option<Box<Workers>>,
    pub commits: Known<Commits>,
    pub(in crate::analysis) measures: Measures,
    pub(in crate::analysis) clients: Vec<ClientSums>,
    pub(in crate::analysis) before_range_ns: Vec<(RowKey, u64)>,
}

impl QuerySummary {
    pub fn of(coverage: &Coverage, query: Query, partial_calls: Vec<PartialCall>) -> Self {
        let Query {
            name,
            replies,
            rows,
            measures,
            slowest_trips,
            clients,
            before_range_ns,
        } = query;
        let replies = replies.ok_or_else(|| coverage.why_no_round_trips().into());
        let reads = Reads::of(coverage, &measures);
        Self {
            budget: Budget::of(coverage, &measures, &replies),
            io_uring_reads: (coverage.require(&[Need::Measures, Need::IoUring]))
                .map(|()| measures.reads_by(Reader::IoUring)),
            prefetch: (reads.as_ref().map_err(String::clone))
                .map(|reads| Prefetch::of(coverage, &name, &measures, reads)),
            workers: Workers::of(coverage, &measures).map(Box::new),
            commits: Commits::of(coverage, &measures, name.may_commit_often()),
            name,
            replies,
            rows,
            partial_calls,
            slowest_trips,
            reads,
            measures,
            clients,
            before_range_ns,
        }
    }

    /// All of a summary's queries as if they were one, with the calls outside them in its rows.
    pub fn of_all(summary: &Summary) -> Self {
        let all = Self::of_several(&summary.coverage, &Vec::from_iter(&summary.queries))
            .with_measures(&summary.coverage, &summary.outside_commits);
        Self {
            name: Rc::default(),
            rows: summary.totals(),
            partial_calls: Vec::new(),
            ..all
        }
    }

    /// As if they were one, with the first one's name.
    pub fn of_several(coverage: &Coverage, queries: &[&Self]) -> Self {
        let name = queries.first().map(|query| query.name.clone());
        let mut all = Query {
            rows: Rows::merged(queries.iter().map(|query| &query.rows)),
            ..Query::named(name.unwrap_or_default())
        };
        for query in queries {
            all.measures.add_all(&query.measures);
            all.before_range_ns
                .extend_from_slice(&query.before_range_ns);
            match (&mut all.replies, &query.replies) {
                (Some(sum), Ok(replies)) => sum.add(*replies),
                (sum, _) => *sum = None,
            }
        }
        let partial_calls = queries.iter().flat_map(|query| &query.partial_calls);
        Self::of(coverage, all, partial_calls.cloned().collect())
    }

    /// Parallel workers included.
    pub fn time_ns(&self, parts: &[Part]) -> u64 {
        let time_in = |&part| [Measure::Spent(part), Measure::Parallel(part)];
        total(
            parts
                .iter()
                .flat_map(time_in)
                .map(|measure| self.measures.time_ns(measure)),
        )
    }

    /// Whether no client waits for it, as for autovacuum or a WAL sender.
    pub fn is_background(&self) -> bool {
        let mut keys = (self.rows.0.keys()).chain(self.partial_calls.iter().map(|call| &call.row));
        keys.any(|key| [Role::AUTOVACUUM_WORKER, Role::WAL_SENDER].contains(&key.role.0.as_str()))
    }

    /// The same query, had it also made the calls that `more` measures.
    pub(in crate::analysis) fn with_measures(&self, coverage: &Coverage, more: &Measures) -> Self {
        let mut query = Query {
            replies: self.replies.clone().ok(),
            rows: self.rows.clone(),
            measures: self.measures.clone(),
            before_range_ns: self.before_range_ns.clone(),
            ..Query::named(self.name.clone())
        };
        query.measures.add_all(more);
        Self::of(coverage, query, self.partial_calls.clone())
    }

    pub fn round_trips(&self) -> Option<u64> {
        Some(self.replies.as_ref().ok()?.round_trips)
    }

    /// The time in syscalls of the process that ran it, and that of its workers. They overlap.
    pub fn backend_and_workers_ns(&self) -> [Option<u64>; 2] {
        [false, true].map(|by_workers| {
            let calls = (self.rows).sum_where(|key| key.role.serves_a_backend() == by_workers);
            calls.latency.total().filter(|_| calls.count > 0)
        })
    }

    /// Whether all of its time passed between other owners' calls, as can happen in a pipeline.
    pub fn ran_without_calls(&self) -> bool {
        let has_time = self.budget.as_ref().is_ok_and(|budget| budget.wall_ns > 0);
        has_time && self.rows.0.is_empty() && self.partial_calls.is_empty()
    }

    /// What was seen of the round trips that an edge of the trace cut. `None` if there were none.
    pub fn cut_round_trips(&self) -> Option<Latency> {
        let cut = [Measure::EarlyTrip, Measure::UnfinishedTrip];
        let cut = self.measures.sum_where(|measure| cut.contains(measure));
        Some(cut.latency).filter(|seen| seen.max_ns > 0)
    }

    /// `None` if an edge of the trace cut none of its calls.
    pub fn partial_ns(&self) -> Option<u64> {
        let times_ns = self.partial_calls.iter().map(|call| call.observed_ns);
        times_ns.reduce(u64::saturating_add)
    }

    /// Of its own backends, when the trace ended.
    pub fn longest_call_in_flight(&self) -> Option<&PartialCall> {
        let is_own =
            |call: &&PartialCall| call.in_flight_at_end && !call.row.role.serves_a_backend();
        let calls = self.partial_calls.iter().filter(is_own);
        calls.max_by_key(|call| call.observed_ns)
    }

    /// From the database's files, io_uring included. `Ok(None)` if it read none.
    pub fn read_bytes(&self, coverage: &Coverage) -> Known<Option<u64>> {
        let may_hide_reads = |key: &RowKey| {
            key.syscall.is_among("io_uring_enter kill")
                || key.syscall.reads() && key.file_class == Some(FileClass::Unknown)
        };
        if self.rows.0.keys().any(may_hide_reads) {
            coverage.require(&[Need::EveryRead])?;
        }
        Ok(self.seen_read_bytes())
    }

    fn seen_read_bytes(&self) -> Option<u64> {
        let by_io_uring = self.measures.reads_by(Reader::IoUring).bytes;
        add_known(self.storage_bytes(Syscall::reads), by_io_uring)
    }

    /// To the database's files. `None` if it wrote none.
    pub fn written_bytes(&self) -> Option<u64> {
        self.storage_bytes(Syscall::writes)
    }

    pub fn temp_writes(&self, coverage: &Coverage) -> Known<Calls> {
        let may_hide_some = |key: &RowKey| {
            key.syscall.is_among("pwrite64 pwritev")
                && key
                    .file_class
                    .is_none_or(|class| class == FileClass::Unknown)
        };
        let is_traced = |name: &str| coverage.header.scope.includes(&Syscall(name.into()));
        if !is_traced("pwrite64") {
            Err("pwrite64 was not among the syscalls of -e".into())
        } else if self.rows.0.keys().any(may_hide_some) {
            Err("some writes are to files whose class is unknown".into())
        } else {
            Ok(self.rows.sum_where(RowKey::writes_temp))
        }
    }

    fn storage_bytes(&self, moves: fn(&Syscall) -> bool) -> Option<u64> {
        let is_wanted =
            |key: &RowKey| moves(&key.syscall) && key.file_class.is_some_and(FileClass::is_storage);
        self.rows.sum_where(is_wanted).bytes
    }

    /// What ranks it under a key, in every output. `None` where that was not measured.
    pub fn sort_value(&self, key: SortKey) -> Option<u64> {
        let calls = self.rows.sum();
        // Calls in flight count too, or a query that is stuck would rank last.
        let in_flight_ns = self.partial_calls.iter().map(|call| call.observed_ns);
        match key {
            SortKey::Wall => match &self.budget {
                Ok(budget) => Some(budget.wall_ns),
                Err(_) => Some(total(in_flight_ns.chain(self.backend_and_workers_ns()[0]))),
            },
            SortKey::Time => Some(total(in_flight_ns.chain([calls.latency.total_ns]))),
            SortKey::Calls => Some(calls.count),
            SortKey::Bytes => add_known(self.seen_read_bytes(), self.written_bytes()),
            SortKey::Max => in_flight_ns.chain([calls.latency.max_ns]).max(),
            SortKey::RoundTrips => self.round_trips(),
        }
    }

    /// Those of the syscalls that people ask about which were traced, and which it never made.
    pub fn syscalls_not_made(&self, coverage: &Coverage) -> Vec<Syscall> {
        let header = &coverage.header;
        let keys = (self.rows.0.keys()).chain(self.partial_calls.iter().map(|call| &call.row));
        let made = Vec::from_iter(keys.map(|key| &key.syscall));
        let names = FIRST_CLASS
            .into_iter()
            .filter(|&name| name != "io_uring_enter" || coverage.uses_io_uring);
        let syscalls = names.map(|name| {
            let syscall = Syscall(name.into());
            (header.architecture).map_or(syscall.clone(), |architecture| syscall.on(architecture))
        });
        // Some C libraries have epoll_wait make another syscall.
        let was_made = |syscall: &Syscall| {
            made.iter()
                .any(|&other| other == syscall || other.polls() && syscall.polls())
        };
        Vec::from_iter(
            syscalls.filter(|syscall| header.scope.includes(syscall) && !was_made(syscall)),
        )
    }
}
