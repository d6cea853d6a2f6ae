//! Turns the probes' cells and events into records.

use std::ops::Range;

use lru::LruCache;
use pgstrace_ebpf::{
    abi::{
        cell::{Cell, CellKey, CellKind, ProcessDetail},
        config::SyscallTraits,
        event,
        event::{Link, Resolved, RoleKnown},
        owner::{ClientNumber, OwnerKey},
        task::{Caller, RoleKey, Task, TaskId},
    },
    rules::path,
};
use rustc_hash::FxHashMap;

use super::{
    client_numbers::ClientNumbers,
    events::{Event, c_string},
    measures,
    names::{Names, RawRow},
    observation::Observation,
    owners::{Lookup, Owners},
    processes::Processes,
    recent_statements::RecentStatements,
};
use crate::{
    model::{
        calls::Calls,
        errno::{Errno, Errnos},
        histogram::Bucket,
        measure::Measure,
        part::Part,
        quality::{Instrument, Shortfall},
        record::{
            DatabaseOid, Header, NonQuery, Owner, PartialCall, Pid, QueryId, Record, Replies,
            Scope, SearchPath, SeriesId, SingleCall, SlowCall, SlowTrip,
        },
        role::Role,
        storage::DiskOperations,
    },
    server::{Server, activity::RawStatement},
    source::catalog::{Catalog, SeriesKind, SeriesKindId},
};

/// How many intervals calls wait for an event that names their owner.
const MOST_INTERVALS_HELD: u64 = 60;

pub struct Translator {
    pub names: Names,
    pub(super) catalog: Catalog,
    pub(super) clients: ClientNumbers,
    /// The `text_key` of each statement in a transaction, by `Statements::id`.
    pub(super) shapes: LruCache<u64, Vec<u64>>,
    owners: Owners,
    /// In a trace that retires queries, this has the statements' keys instead of `owners`.
    pub recent: Option<RecentStatements>,
    processes: Processes,
    /// A cache, so that a row's names are not built again for each cell.
    kinds: FxHashMap<RawRow, SeriesKindId>,
    /// With the interval in which each arrived.
    held: Vec<(Observation, u64)>,
    header: Option<Header>,
    pub(super) scope: Scope,
    interval: u64,
    pub(super) started_ns: u64,
    has_budgets: bool,
    has_device_bytes: bool,
}

impl Translator {
    pub fn new(server: &Server, scope: &Scope, most_queries: usize) -> Self {
        Self {
            names: Names::new(server),
            catalog: Catalog::for_queries(most_queries),
            clients: ClientNumbers::default(),
            shapes: LruCache::unbounded(),
            owners: Owners::default(),
            recent: None,
            processes: Processes::default(),
            kinds: FxHashMap::default(),
            held: Vec::new(),
            header: None,
            scope: scope.clone(),
            interval: 0,
            started_ns: 0,
            has_budgets: false,
            has_device_bytes: false,
        }
    }

    pub fn begin(&mut self, started_ns: u64, header: Header) {
        self.started_ns = started_ns;
        self.has_budgets = header.has(Instrument::Budgets);
        self.has_device_bytes = header.has(Instrument::DeviceBytes);
        self.header = Some(header);
    }

    pub fn push(&mut self, record: Record) {
        self.catalog.push(record);
    }

    pub fn add_shortfall(&mut self, shortfall: Shortfall, count: u64) {
        self.catalog.add_shortfall(shortfall, count);
    }

    /// The header comes first, although attaching defines things before it is known.
    pub fn take_records(&mut self) -> Vec<Record> {
        let header = self.header.take().map(Record::Header);
        header
            .into_iter()
            .chain(self.catalog.take_records())
            .collect()
    }

    pub fn learn_statement(&mut self, key: OwnerKey, statement: RawStatement) {
        let statement = statement.into_statement(self.scope.raw_text);
        if let Some(recent) = &mut self.recent {
            return recent.learn(key, statement);
        }
        let owner = self.catalog.define_statement(statement);
        self.owners.learn_statement(key, owner);
    }

    /// Call it before `add_cells`. Returns whether `renumber` should come in between.
    pub fn weigh(&mut self, cells: &[(CellKey, Cell)], now_ns: u64) -> bool {
        let calls = cells.iter().filter(|(key, _)| key.kind == CellKind::CALLS);
        let times_ns = calls.map(|(key, cell)| {
            let key = self.owners.resolve(OwnerKey(key.owner_or_task));
            (key.without_client(), cell.total_ns + cell.gap_ns)
        });
        (self.recent.as_mut())
            .is_some_and(|recent| recent.weigh(times_ns, now_ns, &mut self.catalog))
    }

    /// `running` has the statements that are under way, each with its time that is in no cell yet.
    pub fn renumber(&mut self, running: impl Iterator<Item = (OwnerKey, u64)>) {
        if let Some(recent) = &mut self.recent {
            recent.renumber(running, &mut self.catalog);
            self.kinds.clear();
        }
    }

    fn look_up(&mut self, key: OwnerKey) -> Lookup {
        let key = self.owners.resolve(key);
        let recent = (self.recent.as_mut())
            .and_then(|recent| recent.owner(key.without_client(), &mut self.catalog));
        match recent.map_or_else(|| self.owners.look_up(key.without_client()), Lookup::Found) {
            Lookup::Found(owner) if key.client() != ClientNumber::UNSET => Lookup::Found(
                self.catalog
                    .for_client(owner, &self.clients.get(key.client())),
            ),
            other => other,
        }
    }

    /// `None` if it is not the key of a listed statement.
    pub(super) fn text_key(&mut self, key: OwnerKey) -> Option<u64> {
        match self.owner_of(key) {
            Owner::Statement(id) => Some(self.catalog.statement(id).text_key()),
            Owner::NonQuery(_) => None,
        }
    }

    pub fn owner_of(&mut self, owner_key: OwnerKey) -> Owner {
        match self.look_up(owner_key) {
            Lookup::Found(owner) => owner,
            _ => Owner::NonQuery(NonQuery::Unattributed),
        }
    }

    /// With `listed`, the process appears in the report even if it makes no call.
    pub fn learn_task(&mut self, task: TaskId, pid: Pid, role: RoleKey, listed: bool) {
        let (names, catalog) = (&self.names, &mut self.catalog);
        self.processes.learn_task((task, pid, role), names, catalog);
        if listed {
            self.processes.entry(task, role, names, catalog);
        }
    }

    /// The pid and role of a process. `None` for one of its other threads.
    pub fn process(&self, task: TaskId) -> Option<(Pid, Role)> {
        let role = self.names.role(self.processes.role(task)?);
        self.processes
            .is_main_thread(task)
            .then_some((Pid(task.tid()), role))
    }

    pub fn is_new_io_worker(&self, known: &RoleKnown) -> bool {
        self.processes.role(known.task).is_none() && self.names.is_io_worker(known.role)
    }

    pub fn add_event(&mut self, event: Event) {
        match event {
            Event::Statement(key, statement, client) => {
                let client = self.clients.get(client);
                self.learn_statement(
                    key,
                    RawStatement {
                        client,
                        ..statement
                    },
                );
            }
            Event::Client(client) => self.clients.learn(&client),
            Event::TransactionShape(shape) => self.learn_shape(&shape.statements),
            Event::Link(link) => self.link(link),
            Event::Resolved(Resolved { token, owner, .. }) => {
                self.owners.learn_token(token, owner, self.interval)
            }
            Event::RoleKnown(known) => {
                if let name @ [_, ..] = c_string(&known.name) {
                    self.names.learn_role(known.role, name);
                }
                self.learn_task(known.task, Pid(known.pid), known.role, false);
            }
            Event::Exited(exit) => self.processes.exited(exit.task, self.interval),
            Event::Woke(_) => {}
            // These wait for the next drain. By then their statement may be linked to a query id.
            Event::Slow(slow) => self.held.push((Observation::Slow(slow), self.interval)),
            Event::SlowTrip(trip) => self.held.push((Observation::SlowTrip(trip), self.interval)),
            Event::Single(call) => self.held.push((Observation::Single(call), self.interval)),
            Event::File(file) => {
                let had_room = self.names.learn_relation_file(&file);
                self.add_shortfall(Shortfall::FileNamesPastLimit, (!had_room).into());
            }
            Event::Garbled => self.add_shortfall(Shortfall::EventsDropped, 1),
        }
    }

    fn link(&mut self, link: Link) {
        let query_id = QueryId::from_server(link.query_id);
        if let Some(recent) = &mut self.recent
            && let Some(statement) = recent.statement(link.text_key)
        {
            // A live view shows one id of a folded query.
            if link.key != link.text_key {
                let search_path = SearchPath::from_probes(link.search_path);
                recent.learn(link.key, statement.with_id(query_id, search_path));
            }
            return;
        }
        let owner = match (self.owner_of(link.text_key), query_id) {
            (Owner::Statement(statement), Some(id)) if link.key == link.text_key => {
                return self.catalog.list_id(statement, id);
            }
            _ if link.key == link.text_key => return,
            (Owner::Statement(id), Some(_)) => {
                let statement = self.catalog.statement(id).clone();
                let search_path = SearchPath::from_probes(link.search_path);
                (self.catalog).define_statement(statement.with_id(query_id, search_path))
            }
            // This text found no room, but its query id may be listed, so the calls wait for the
            // id.
            (Owner::NonQuery(NonQuery::Overflow), None) => return,
            (overflow @ Owner::NonQuery(NonQuery::Overflow), Some(id)) => {
                let listed = self.catalog.with_id(DatabaseOid(link.database_oid), id);
                listed.map_or(overflow, Owner::Statement)
            }
            (owner, _) => owner,
        };
        self.owners.learn_execution(link.key, owner);
    }

    pub fn add_cells(&mut self, cells: Vec<(CellKey, Cell)>) {
        for (observation, arrived) in std::mem::take(&mut self.held) {
            self.record_or_hold(observation, arrived);
        }
        for (key, cell) in cells {
            if key.kind == CellKind::PROCESS {
                self.add_to_process(TaskId(key.owner_or_task), &key, &cell);
            } else {
                self.record_or_hold(Observation::Cell(key, cell), self.interval);
            }
        }
    }

    pub fn in_flight(&mut self, task: &Task, stopped_ns: u64) {
        self.record_or_hold(
            Observation::InFlight(Box::new(*task), stopped_ns),
            self.interval,
        );
        let call = &task.call;
        let entered_ns = call.started_ns.max(self.started_ns);
        let part = call.detail.part.get();
        self.add_unfinished_trip(
            call.owner,
            call.detail.caller,
            task.round_trip.started_ns,
            stopped_ns,
        );
        self.add_time(call.owner, call.detail.caller, part, entered_ns..stopped_ns);
        self.add_time(
            call.owner,
            call.detail.caller,
            Part::OutsideSyscalls,
            entered_ns.saturating_sub(call.gap_ns)..entered_ns,
        );
    }

    /// For a round trip still under way when the trace ends. `began_ns` is 0 if it began before it.
    pub fn add_unfinished_trip(
        &mut self,
        owner_key: OwnerKey,
        caller: Caller,
        began_ns: u64,
        stopped_ns: u64,
    ) {
        if self.has_budgets && caller == Caller::BACKEND {
            let seen_ns = stopped_ns.saturating_sub(began_ns.max(self.started_ns));
            self.record_or_hold(
                Observation::Time(
                    owner_key,
                    Measure::UnfinishedTrip,
                    seen_ns,
                    stopped_ns..stopped_ns,
                ),
                self.interval,
            );
        }
    }

    pub fn add_time(
        &mut self,
        owner_key: OwnerKey,
        caller: Caller,
        part: Part,
        span_ns: Range<u64>,
    ) {
        if let Some(measure) = measures::time_in(caller, part) {
            self.add_measured_time(
                owner_key,
                measure,
                span_ns.end.saturating_sub(span_ns.start),
                span_ns,
            );
        }
    }

    pub fn add_measured_time(
        &mut self,
        owner_key: OwnerKey,
        measure: Measure,
        time_ns: u64,
        span_ns: Range<u64>,
    ) {
        if self.has_budgets {
            self.record_or_hold(
                Observation::Time(owner_key, measure, time_ns, span_ns),
                self.interval,
            );
        }
    }

    pub fn add_unplaced(&mut self, next: OwnerKey, span_ns: Range<u64>) {
        if !span_ns.is_empty() {
            let observation = Observation::Time(
                next,
                Measure::Unplaced,
                span_ns.end - span_ns.start,
                span_ns,
            );
            self.record_or_hold(observation, self.interval);
        }
    }

    pub fn give_up_waiting(&mut self) {
        for (observation, _) in std::mem::take(&mut self.held) {
            self.give_up_on(observation);
        }
    }

    pub fn close_interval(&mut self, end_ns: u64, disks: DiskOperations) {
        self.catalog.close_interval(end_ns - self.started_ns, disks);
        self.interval += 1;
        self.owners.forget_old_tokens(self.interval);
        (self.processes).forget_exited(self.interval, &self.names, &mut self.catalog);
    }

    fn record_or_hold(&mut self, observation: Observation, arrived: u64) {
        match self.look_up(observation.owner_key()) {
            Lookup::Found(owner) => self.record(observation, owner),
            Lookup::Ignored => {}
            Lookup::Unknown if arrived + MOST_INTERVALS_HELD < self.interval => {
                self.give_up_on(observation)
            }
            Lookup::Unknown => self.held.push((observation, arrived)),
        }
    }

    fn give_up_on(&mut self, observation: Observation) {
        // A process that never got as far as a role was not working for a chosen backend.
        if self.scope.pids.is_none() || observation.owner_key().starting_task().is_none() {
            self.record(observation, Owner::NonQuery(NonQuery::Unattributed));
        }
    }

    fn record(&mut self, observation: Observation, owner: Owner) {
        let starting = observation.owner_key().starting_task();
        let later_role = starting.and_then(|task| self.processes.role(task));
        let owner = match later_role.or(observation.role()) {
            Some(role) if self.names.is_background_by_title(role) => {
                if matches!(&observation, Observation::Slow(slow) if slow.call.is(SyscallTraits::POLLS))
                {
                    return;
                }
                Owner::NonQuery(NonQuery::Background)
            }
            _ => owner,
        };
        match observation {
            Observation::Cell(mut key, cell) => {
                key.role = later_role.unwrap_or(key.role);
                self.add_to_owner(owner, &key, &cell);
                if let Some(task) = starting.filter(|_| key.kind == CellKind::CALLS) {
                    self.add_to_process(task, &key, &cell);
                }
            }
            Observation::Slow(slow) => self.catalog.add_slow_call(SlowCall {
                start_ns: slow
                    .call
                    .started_ns
                    .wrapping_sub(self.started_ns)
                    .cast_signed(),
                duration_ns: slow.duration_ns,
                pid: Some(Pid(slow.pid)),
                owner,
                row: (self.names).row(RawRow::of(&slow.call, later_role.unwrap_or(slow.role))),
                file: self
                    .names
                    .file(&slow.path, slow.call.file_class)
                    .filter(|_| {
                        let is_background = owner == Owner::NonQuery(NonQuery::Background);
                        path::may_show(slow.call.file_class, is_background, self.scope.raw_text)
                    }),
                result: slow.result,
            }),
            Observation::Single(call) => self.list(owner, later_role.unwrap_or(call.role), &call),
            Observation::InFlight(task, stopped_ns) => self.push(Record::Partial(PartialCall {
                pid: Some(Pid(task.pid)),
                owner,
                row: self.names.row(RawRow::of(&task.call, task.role)),
                observed_ns: stopped_ns.saturating_sub(task.call.started_ns),
                began_before_trace: task.call.started_ns < self.started_ns,
                in_flight_at_end: true,
            })),
            Observation::SlowTrip(trip) => self.add_slow_trip(owner, &trip),
            Observation::Time(_, measure, time_ns, span_ns) => {
                let mut calls = Calls::only_time(time_ns);
                calls.latency.max_ns = time_ns;
                self.catalog.add_measure(owner, measure.clone(), &calls);
                let [start_ns, end_ns] =
                    [span_ns.start, span_ns.end].map(|at_ns| at_ns.saturating_sub(self.started_ns));
                self.catalog
                    .add_long_time((owner, measure), start_ns..end_ns, time_ns, None);
            }
        }
    }

    pub(super) fn series(&mut self, owner: Owner, row: RawRow) -> SeriesId {
        let kind = self.kinds.entry(row);
        let kind =
            *kind.or_insert_with(|| self.catalog.kind_id(SeriesKind::Row(self.names.row(row))));
        self.catalog.series(owner, kind)
    }

    fn list(&mut self, owner: Owner, role: RoleKey, call: &event::SingleCall) {
        let listed = SingleCall {
            series: self.series(owner, RawRow::of_single(call, role)),
            pid: Some(Pid(call.tid)),
            start_ns: call.started_ns.wrapping_sub(self.started_ns).cast_signed(),
            duration_ns: call.duration_ns,
            result: call.result,
            woken: (call.woken != 0).then_some(Pid(call.woken)),
        };
        self.catalog.add_single_call(listed, &self.scope);
    }

    fn add_slow_trip(&mut self, owner: Owner, trip: &event::SlowTrip) {
        let began_ns = trip.ended_ns.saturating_sub(trip.duration_ns);
        // The probes also time round trips while the trace is being set up.
        let (Owner::Statement(statement), true) = (owner, trip.ended_ns > self.started_ns) else {
            return;
        };
        let parts_ns = Part::ALL.into_iter().zip(trip.parts_ns);
        self.catalog.add_slow_trip(SlowTrip {
            statement,
            pid: Some(Pid(trip.pid as u32)),
            start_ns: began_ns.wrapping_sub(self.started_ns).cast_signed(),
            duration_ns: trip.duration_ns,
            parts_ns: parts_ns.filter(|part| part.1 > 0).collect(),
        });
    }

    fn add_to_owner(&mut self, owner: Owner, key: &CellKey, cell: &Cell) {
        if key.kind == CellKind::TRANSACTIONS {
            return self.add_transactions(owner, key, cell);
        }
        if [CellKind::LONG_CALL, CellKind::LONG_MEASURE].contains(&key.kind) {
            return self.add_long_time(owner, key, cell);
        }
        if key.kind == CellKind::MEASURE {
            return measures::of_measure((key, cell), &mut self.names, |measure, calls| {
                self.catalog.add_measure(owner, measure, calls);
            });
        }
        if key.kind != CellKind::CALLS {
            let count = |kind: CellKind| u64::from(key.kind == kind) * u64::from(cell.count);
            let replies = Replies {
                round_trips: count(CellKind::ROUND_TRIPS),
                prepares: count(CellKind::PREPARES),
            };
            if owner == Owner::NonQuery(NonQuery::Unattributed) {
                self.add_shortfall(Shortfall::RoundTripsUnattributed, replies.round_trips);
            }
            return self.catalog.add_replies(owner, replies);
        }
        let series = self.series(owner, RawRow::of_cell(key));
        let is_unlisted = owner == Owner::NonQuery(NonQuery::Overflow)
            && OwnerKey(key.owner_or_task).is_dynamic()
            && (self.recent.is_some() || !self.catalog.is_full());
        if is_unlisted {
            self.add_shortfall(Shortfall::CallsOfUnlistedQueries, cell.count.into());
        }
        if OwnerKey(key.owner_or_task) == OwnerKey::OVERFLOW {
            self.add_shortfall(Shortfall::CallsPastCellLimit, cell.count.into());
        }
        let mut calls = self.calls(key, cell);
        calls.latency.buckets.add(Bucket(key.bucket), calls.count);
        self.catalog.add_calls(series, &calls);
        if self.has_budgets {
            if owner == Owner::NonQuery(NonQuery::Connection) {
                let time = Calls::only_time(cell.total_ns.saturating_add(cell.gap_ns));
                self.catalog.add_measure(owner, Measure::Connecting, &time);
            }
            let traits = self.names.syscall(key.syscall).1;
            measures::of_calls((key, cell), traits, &calls, |measure, calls| {
                self.catalog.add_measure(owner, measure, calls);
            });
        }
    }

    fn add_to_process(&mut self, task: TaskId, key: &CellKey, cell: &Cell) {
        let process = (self.processes).entry(task, key.role, &self.names, &mut self.catalog);
        self.processes.count(task, cell.count.into());
        let syscall = &self.names.syscall(key.syscall).0;
        let series = self.catalog.process_series(process, syscall);
        let calls = self.calls(key, cell);
        self.catalog.add_calls(series, &calls);
        // Under -p, a worker's calls for other backends are in no cell.
        let sees_all = self.has_budgets && self.scope.pids.is_none();
        if sees_all && key.kind == CellKind::PROCESS && self.names.is_io_worker(key.role) {
            let detail: ProcessDetail = bytemuck::must_cast(key.detail);
            let working_ns = if detail.was_waiting.get() {
                0
            } else {
                cell.total_ns
            };
            self.catalog
                .add_busy_time(process, cell.gap_ns + working_ns);
        }
    }

    fn calls(&mut self, key: &CellKey, cell: &Cell) -> Calls {
        let traits = self.names.syscall(key.syscall).1;
        let counts_bytes =
            traits.has(SyscallTraits::RETURNS_BYTES.with(SyscallTraits::TAKES_LENGTH));
        let fetches = traits.fetches(key.file_class);
        let mut errnos = Errnos::default();
        if let Some(number) = key.errno().number() {
            errnos.add(Errno(number), cell.errors.into());
        }
        Calls {
            errnos,
            bytes: counts_bytes.then_some(cell.bytes),
            device_bytes: (fetches && self.has_device_bytes).then_some(cell.device_bytes),
            ..measures::sums(cell)
        }
    }
}
