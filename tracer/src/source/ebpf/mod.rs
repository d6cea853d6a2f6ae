//! The eBPF source: loads the probes, and turns what they count into records.

mod attach;
mod cells;
mod client_numbers;
mod computing;
mod config;
mod events;
mod failures;
mod features;
mod load_error;
mod long_times;
mod measures;
mod names;
mod observation;
mod ongoing;
mod owners;
mod probes;
mod processes;
mod programs;
mod recent_statements;
mod retirement;
mod scheduler;
mod tasks;
mod timing;
mod transactions;
mod translate;

use std::{fmt, time::Duration};

use anyhow::{Context, Result};
use nix::{
    sys::signal::Signal,
    time::{ClockId, clock_gettime},
};
use pgstrace_ebpf::abi::{
    event::TaskEvent,
    owner::OwnerKey,
    task::{Task, TaskId},
};

use self::{
    attach::Sleeper, events::Event, probes::Probes, recent_statements::RecentStatements,
    scheduler::CpuLimits, timing::Timing, translate::Translator,
};
use super::{Options, Tracing};
use crate::{
    host::{clock, memory::Memory, process::HostPid},
    model::{
        cost::Cost,
        measure::Measure,
        ongoing::Ongoing,
        quality::{Instrument, Shortfall},
        record::{Clock, Header, Record, Source},
        syscall::Architecture,
    },
    server::{Server, activity, status_array::StatusArray, volumes::Volumes},
    units,
};

const INTERVAL_NS: u64 = 1_000_000_000;

/// A server that crashes again and again would otherwise fill the report with them.
const MOST_KILLS_NOTED: u32 = 10;

/// More than the default buffer holds.
const MOST_SINGLE_CALLS_AT_ONCE: u32 = 1 << 20;

/// What bounds a trace's memory.
#[derive(Clone, Copy)]
pub struct Limits {
    /// How many cells the kernel can hold for one interval.
    pub cells: u32,
    pub queries: u32,
    /// The size of the buffer for events. That for slow calls is half of it, that for all calls
    /// double.
    pub buffer_kb: u32,
    /// `None` for as many as the server can have.
    pub tasks: Option<u32>,
    /// How many of io_uring's reads can be in progress at once.
    pub io_uring_requests: u32,
}

impl Limits {
    pub const DEFAULT: Self = Self {
        cells: 1 << 17,
        queries: 20_000,
        buffer_kb: 8192,
        tasks: None,
        io_uring_requests: 16_384,
    };
}

/// Marks an error that the kernel is to blame for, rather than the server.
#[derive(Debug)]
pub struct CannotLoad;

impl fmt::Display for CannotLoad {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("cannot trace with eBPF")
    }
}

pub struct Tracer {
    server: Server,
    volumes: Volumes,
    cpu_limits: CpuLimits,
    probes: Probes,
    translator: Translator,
    timing: Timing,
    /// Processes that are still in the call they were in when the trace began.
    sleepers: Vec<Sleeper>,
    /// Backends that were idle when it began, until they have been looked at.
    idle: Vec<(HostPid, Task)>,
    /// How many processes a signal has killed.
    kills: u32,
    /// The chosen backends that have not exited.
    watched: Vec<TaskId>,
    started_ns: u64,
    drained_ns: u64,
}

/// The clock of `bpf_ktime_get_ns`.
fn now_ns() -> Result<u64> {
    Ok(Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC)?).as_nanos() as u64)
}

/// Probes that are in the kernel, but not attached.
pub struct Loaded {
    volumes: Volumes,
    probes: Probes,
    statuses: Option<StatusArray>,
}

impl Loaded {
    pub fn new(server: &Server, options: &Options, limits: Limits) -> Result<Self> {
        let volumes = Volumes::of(&server.cluster);
        let probes = Probes::load(server, &volumes, options, limits).context(CannotLoad)?;
        Ok(Self {
            volumes,
            probes,
            statuses: StatusArray::find(server),
        })
    }
}

impl Tracer {
    pub fn start(
        server: Server,
        Loaded {
            mut volumes,
            mut probes,
            statuses,
        }: Loaded,
        options: Options,
        limits: Limits,
        at_last_moment: impl FnOnce() -> Result<()>,
    ) -> Result<Self> {
        probes.attach(&server).context(CannotLoad)?;
        let mut translator = Translator::new(&server, &options.scope, limits.queries as usize);
        translator.recent =
            (options.retires_queries).then(|| RecentStatements::new(limits.queries as usize));
        let attached = attach::follow_cluster(
            &server,
            &options,
            statuses.as_ref(),
            &mut probes,
            &mut translator,
        )?;

        at_last_moment()?;
        volumes.new_operations();
        let cpu_limits = CpuLimits::of(server.cluster.postmaster);
        let started_ns = now_ns()?;
        let started_unix_ns = clock::unix_ns();
        probes.start_recording(started_ns)?;
        translator.begin(
            started_ns,
            Header {
                source: Source::Ebpf,
                clock: Clock::Unix,
                started_ns: started_unix_ns,
                server: server.info.clone(),
                scope: options.scope,
                unavailable: Some(probes.features.unavailable.clone()),
                storage: volumes.storage.clone().into(),
                follows_transactions: true,
                architecture: Architecture::NATIVE,
                cpus: Some(cpu_limits.cpus),
                recorded_as: None,
            },
        );
        if let Some(reason) = server
            .internals()
            .and_then(|internals| internals.why_events_are_unnamed.as_ref())
        {
            translator.push(Record::note(format!(
                "Wait events go by number, and time budgets and findings are off: {reason}."
            )));
        }
        Ok(Self {
            server,
            volumes,
            cpu_limits,
            probes,
            translator,
            timing: Timing::new(),
            sleepers: attached.sleepers,
            idle: attached.idle,
            kills: 0,
            watched: attached.watched,
            started_ns,
            drained_ns: started_ns,
        })
    }
}

impl Tracing for Tracer {
    fn has_nothing_left(&self) -> bool {
        // A trace of the whole cluster waits for a restart.
        self.translator.scope.pids.is_some() && self.watched.is_empty()
    }

    fn cost(&self) -> Cost {
        Cost {
            cpu_ns: Some(0),
            kernel_map_bytes: self.probes.map_bytes,
            probes: self.timing.sum,
            ..Cost::default()
        }
    }

    /// Empties the ring buffers, and ends an interval when one is due.
    fn poll(&mut self) -> Result<Vec<Record>> {
        self.timing.poll(&self.probes);
        self.read_events()?;
        let now_ns = now_ns()?;
        // Counted from the start, so that intervals keep to the offsets that --from and --to take.
        let second = |at_ns: u64| (at_ns - self.started_ns) / INTERVAL_NS;
        let due = second(now_ns) > second(self.drained_ns);
        if due || self.probes.cells.is_filling()? {
            let disks = self.volumes.new_operations();
            self.drain(now_ns)?;
            self.translator.close_interval(now_ns, disks);
            if due {
                self.sweep_client_numbers()?;
            }
            self.drained_ns = now_ns;
        }
        Ok(self.translator.take_records())
    }

    fn ongoing(&mut self) -> Result<Vec<Ongoing>> {
        let mut tasks = self.probes.tasks.all()?;
        // A table that changes under a listing can give an entry twice.
        tasks.sort_by_key(|task| task.id.0);
        tasks.dedup_by_key(|task| task.id);
        // After the tasks, so that their statements are known.
        self.read_events()?;
        let trace_ns = (self.started_ns, now_ns()?);
        tasks.retain(|task| !self.is_asleep(task.id));
        let asleep = self.sleepers.iter().map(|sleeper| {
            let (mut call, part) = (sleeper.call.clone(), sleeper.part);
            (call.observed_ns, call.in_flight_at_end) = (trace_ns.1 - trace_ns.0, true);
            Ongoing { call, part }
        });
        let awake = ongoing::of(&self.server, &mut self.translator, &tasks, trace_ns);
        Ok(asleep
            .chain(awake)
            .filter(|ongoing| !ongoing.call.is_idle())
            .collect())
    }

    fn definitions(&mut self) -> Result<Vec<Record>> {
        Ok(self.translator.take_records())
    }

    fn finish(mut self: Box<Self>) -> Result<Vec<Record>> {
        self.probes.stop_recording()?;
        let stopped_ns = now_ns()?;
        let disks = self.volumes.new_operations();
        // Draining waits for the probes that are running, so the tasks do not change after it.
        self.drain(stopped_ns)?;
        self.probes.failures.log_suppressed()?;
        self.probes.failures.log_reads()?;
        while let Some(call) = self.probes.next_single_call() {
            self.translator.add_event(call);
        }
        self.translator.add_cells(Vec::new());
        let tasks = self.probes.tasks.all()?;
        if self.probes.features.has(Instrument::Budgets) {
            self.add_open_transactions(&tasks, stopped_ns);
        }
        let (in_calls, mut others): (Vec<_>, _) = tasks
            .into_iter()
            .partition(|task| task.call.started_ns != 0);
        for task in &in_calls {
            self.translator.in_flight(task, stopped_ns);
        }
        if self.probes.features.has(Instrument::Budgets) {
            others.retain(|task| !self.is_asleep(task.id));
            let trace_ns = (self.started_ns, stopped_ns);
            computing::add(&self.server, &mut self.translator, &others, trace_ns);
        }
        for sleeper in std::mem::take(&mut self.sleepers) {
            (self.translator).add_unfinished_trip(sleeper.owner_key, sleeper.caller, 0, stopped_ns);
            self.report(sleeper, stopped_ns, true);
        }
        self.translator.give_up_waiting();
        self.translator.close_interval(stopped_ns, disks);
        Ok(self.translator.take_records())
    }
}

impl Tracer {
    fn is_asleep(&self, task: TaskId) -> bool {
        self.sleepers.iter().any(|sleeper| sleeper.task == task)
    }

    fn drain(&mut self, now_ns: u64) -> Result<()> {
        let cells = self.probes.drain_cells(now_ns)?;
        // After the cells, so that every event that explains one of them has been seen.
        self.read_events()?;
        self.retire_queries(&cells)?;
        self.translator.add_cells(cells);
        if let Some(time_ns) = self.cpu_limits.new_throttled_ns() {
            (self.translator).add_measured_time(
                OwnerKey::BACKGROUND,
                Measure::Throttled,
                time_ns,
                now_ns..now_ns,
            );
        }
        for (shortfall, count) in self.probes.new_shortfalls()? {
            if shortfall == Shortfall::OwnerUnreadable && count > 0 {
                self.prepare_io_workers()?;
            }
            self.translator.add_shortfall(shortfall, count);
        }
        Ok(())
    }

    fn read_events(&mut self) -> Result<()> {
        self.probes.failures.poll_log()?;
        // Before the events that say who has woken.
        if !self.idle.is_empty() {
            let (idle, scope) = (
                std::mem::take(&mut self.idle),
                self.translator.scope.clone(),
            );
            let (probes, translator) = (&mut self.probes, &mut self.translator);
            let found = attach::find_idle_sleepers(&self.server, &scope, idle, probes, translator)?;
            self.sleepers.extend(found);
        }
        let mut new_io_worker = false;
        while let Some(event) = self.probes.next_event() {
            match &event {
                Event::Woke(woke) => self.wake(woke.task, woke.at_ns),
                Event::Exited(exit) => self.note_exit(exit),
                Event::RoleKnown(known) => new_io_worker |= self.translator.is_new_io_worker(known),
                _ => {}
            }
            self.translator.add_event(event);
        }
        // The server can make calls faster than this loop reads them, so the loop needs a limit.
        for _ in 0..MOST_SINGLE_CALLS_AT_ONCE {
            let Some(call) = self.probes.next_single_call() else {
                break;
            };
            self.translator.add_event(call);
        }
        if new_io_worker {
            self.prepare_io_workers()?;
        }
        Ok(())
    }

    fn prepare_io_workers(&mut self) -> Result<()> {
        let Some(internals) = self.server.internals() else {
            return Ok(());
        };
        let mut first_handle = None;
        for child in self.server.cluster.postmaster.children() {
            if activity::expose_statuses_to_io_worker(internals, child).is_some() {
                let memory = Memory::of(child).ok();
                first_handle = memory
                    .and_then(|memory| internals.first_io_handle_now(&memory))
                    .or(first_handle);
            }
        }
        first_handle.map_or(Ok(()), |handle| self.probes.move_io_handles(handle))
    }

    fn wake(&mut self, task: TaskId, at_ns: u64) {
        if let Some(index) = self
            .sleepers
            .iter()
            .position(|sleeper| sleeper.task == task)
        {
            let sleeper = self.sleepers.swap_remove(index);
            // A wait for work, or for a client, is not worth reporting.
            if at_ns > self.started_ns && !sleeper.call.is_idle() {
                self.report(sleeper, at_ns, false);
            }
        }
    }

    fn note_exit(&mut self, exit: &TaskEvent) {
        self.wake(exit.task, exit.at_ns);
        self.watched.retain(|&task| task != exit.task);
        let killed = (exit.signal != 0).then(|| self.translator.process(exit.task));
        let Some((pid, role)) = killed.flatten().filter(|_| self.kills <= MOST_KILLS_NOTED) else {
            return;
        };
        self.kills += 1;
        let signal = Signal::try_from(exit.signal as i32).map_or("a signal", Signal::as_str);
        let when = units::time_of_day(clock::unix_ns());
        self.translator.push(Record::note(match self.kills {
            ..=MOST_KILLS_NOTED => format!(
                "Process {} ({}) was killed by {signal} at {when}.",
                pid.0, role.0
            ),
            _ => "More processes were killed by signals.".into(),
        }));
    }

    fn report(&mut self, mut sleeper: Sleeper, until_ns: u64, in_flight_at_end: bool) {
        sleeper.call.observed_ns = until_ns.saturating_sub(self.started_ns);
        sleeper.call.in_flight_at_end = in_flight_at_end;
        let span_ns = self.started_ns..until_ns;
        self.translator
            .add_time(sleeper.owner_key, sleeper.caller, sleeper.part, span_ns);
        self.translator.push(Record::Partial(sleeper.call));
    }
}
