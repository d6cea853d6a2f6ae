//! Turns the probes' cells of transactions into measures, and adds the transactions that are still
//! open when the trace ends.

use bytemuck::Zeroable;
use pgstrace_ebpf::{
    abi::{
        cell::{Cell, CellKey},
        owner::OwnerKey,
        task::Task,
    },
    mix,
    rules::transaction::{Statements, TransactionDetail},
};

use super::{Tracer, measures, translate::Translator};
use crate::{
    host::process::HostPid,
    model::{
        calls::Calls,
        histogram::Bucket,
        measure::Measure,
        record::Owner,
        transaction::{Ending, TransactionShape, TransactionTime},
    },
    server::activity::LastActivity,
    source::catalog::Catalog,
};

/// More than the probes remember, so they send a forgotten list again.
const MOST_LISTS: usize = 16_384;

/// The `text_key` that stands for statements which are not known.
const UNKNOWN: u64 = 0;

impl Translator {
    pub(super) fn learn_shape(&mut self, statements: &Statements) {
        let keys = self.text_keys(statements);
        self.shapes.put(statements.id(), keys);
        if self.shapes.len() > MOST_LISTS {
            self.shapes.pop_lru();
        }
    }

    fn text_keys(&mut self, statements: &Statements) -> Vec<u64> {
        let known = statements
            .keys()
            .iter()
            .map(|&key| self.text_key(key).unwrap_or(UNKNOWN));
        known
            .chain(statements.is_cut().then_some(UNKNOWN))
            .collect()
    }

    pub(super) fn add_transactions(&mut self, owner: Owner, key: &CellKey, cell: &Cell) {
        let detail = TransactionDetail(key.detail);
        let earlier = match detail.statements_id() {
            0 => Some(Vec::new()),
            id => (self.shapes.get(&id)).and_then(|earlier| self.catalog.admit_shape(earlier)),
        };
        let shape = TransactionShape {
            earlier,
            ending: match detail {
                _ if detail.has(TransactionDetail::DISCONNECTED) => Ending::Disconnected,
                _ if detail.has(TransactionDetail::FAILED) => Ending::Failed,
                _ => Ending::Replied,
            },
            began_before_trace: detail.has(TransactionDetail::BEGAN_UNSEEN),
        };
        let is_round_trip = detail.has(TransactionDetail::IS_ROUND_TRIP);
        if is_round_trip {
            let mut trips = measures::sums(&Cell {
                errors: 0,
                bytes: 0,
                ..*cell
            });
            trips.latency.buckets.add(Bucket(key.bucket), trips.count);
            self.catalog.add_measure(owner, Measure::RoundTrip, &trips);
        }
        add(&mut self.catalog, owner, shape, cell, is_round_trip);
    }

    /// `latest` is the statement that the task is running, or else the last that it ran.
    fn add_open_transaction(&mut self, task: &Task, latest: OwnerKey, trace_ns: (u64, u64)) {
        let (transaction, call) = (&task.transaction, &task.call);
        let is_seen = transaction.is_open.get();
        let began_ns = if is_seen { transaction.started_ns } else { 0 };
        let wall_ns = trace_ns.1.saturating_sub(began_ns.max(trace_ns.0));
        let in_call_ns = |is_meant: bool| match is_meant && call.started_ns != 0 {
            true => trace_ns
                .1
                .saturating_sub(call.started_ns)
                .saturating_add(call.gap_ns),
            false => 0,
        };
        let idle_ns = transaction
            .idle_ns
            .saturating_add(in_call_ns(call.owner.is_idle()));
        let cell = Cell {
            count: 1,
            errors: transaction.round_trips,
            total_ns: wall_ns,
            max_ns: wall_ns,
            device_bytes: in_call_ns(call.detail.part.get().makes_durable()).min(wall_ns),
            gap_ns: if is_seen {
                idle_ns.min(wall_ns)
            } else {
                wall_ns
            },
            bytes: 0,
        };
        let earlier = self.text_keys(&transaction.statements);
        let shape = TransactionShape {
            earlier: self.catalog.admit_shape(&earlier),
            ending: Ending::Open,
            began_before_trace: began_ns == 0,
        };
        let owner = self.owner_of(latest);
        add(&mut self.catalog, owner, shape, &cell, false);
    }
}

fn add(
    catalog: &mut Catalog,
    owner: Owner,
    shape: TransactionShape,
    cell: &Cell,
    is_round_trip: bool,
) {
    let mut add = |time, calls: Calls| {
        catalog.add_measure(
            owner,
            Measure::Transaction(shape.clone().into(), time),
            &calls,
        );
    };
    add(
        TransactionTime::Wall,
        measures::sums(&Cell { errors: 0, ..*cell }),
    );
    if !is_round_trip {
        let count = cell.errors.into();
        add(
            TransactionTime::Idle,
            Calls {
                count,
                ..Calls::only_time(cell.gap_ns)
            },
        );
    }
    if cell.device_bytes > 0 {
        add(
            TransactionTime::CommitWait,
            Calls::only_time(cell.device_bytes),
        );
    }
}

impl Tracer {
    /// `tasks` have stopped changing.
    pub(super) fn add_open_transactions(&mut self, tasks: &[Task], stopped_ns: u64) {
        let trace_ns = (self.started_ns, stopped_ns);
        for task in tasks {
            let is_idle_in_one =
                task.call.started_ns != 0 && task.call.owner == OwnerKey::IDLE_IN_TRANSACTION;
            if task.transaction.is_open.get() || is_idle_in_one {
                self.translator
                    .add_open_transaction(task, task.session.statement, trace_ns);
            }
        }
        let asleep = self
            .sleepers
            .iter()
            .filter(|sleeper| sleeper.owner_key == OwnerKey::IDLE_IN_TRANSACTION);
        for (id, pid) in Vec::from_iter(asleep.map(|sleeper| (sleeper.task, sleeper.pid))) {
            let key = self
                .learn_last_statement(pid, id.tid())
                .unwrap_or(OwnerKey::UNATTRIBUTED);
            self.translator
                .add_open_transaction(&Task::zeroed(), key, trace_ns);
        }
    }

    /// For a session that the probes have never seen, since it slept through the trace.
    fn learn_last_statement(&mut self, pid: HostPid, own_pid: u32) -> Option<OwnerKey> {
        let last = LastActivity::read(self.server.internals()?, pid, own_pid)?;
        let key = OwnerKey::statement(mix(own_pid.into(), last.statement_start));
        self.translator.learn_statement(key, last.statement?);
        Some(key)
    }
}
