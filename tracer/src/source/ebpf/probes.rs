//! The loaded programs and their maps. Dropping this, or dying, removes them from the kernel.

use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result, anyhow};
use aya::{
    Btf, Ebpf, EbpfLoader,
    maps::{Array, HashMap, Map, MapData, MapError, RingBuf},
    programs::BtfTracePoint,
};
use nix::{
    libc::{ENOMEM, EPERM},
    sys::resource::{RLIM_INFINITY, Resource, setrlimit},
};
use pgstrace_ebpf::{
    config::{self as shared, Phase},
    counter::Counter,
    task::{Slot, Task},
};

use super::{Options, cells::Cells, config, events::Event, instruments::Instruments};
use crate::{
    host::{btf::KernelTypes, privilege},
    model::quality::{Instrument, Shortfall},
    postgres::{server::Server, volumes::Volumes},
};

static OBJECT: &[u8] = aya::include_bytes_aligned!("probes.bpf.o");

/// A program and its tracepoint.
type Hook = (&'static str, &'static str);

/// Exits are watched before forks, so no dead task lingers.
const PROGRAMS: [Hook; 5] = [
    ("on_exit", "sched_process_exit"),
    ("on_exec", "sched_process_exec"),
    ("on_fork", "sched_process_fork"),
    ("on_return", "sys_exit"),
    ("on_enter", "sys_enter"),
];

/// Each request's end is watched before its beginning, so none is left open.
const BLOCK_PROGRAMS: [Hook; 3] = [
    ("on_request_complete", "block_rq_complete"),
    ("on_request_issue", "block_rq_issue"),
    ("on_bio_queue", "block_bio_queue"),
];

fn ring_programs(instruments: &Instruments) -> [Hook; 3] {
    [
        ("on_switch", "sched_switch"),
        ("on_ring_complete", "io_uring_complete"),
        ("on_ring_submit", instruments.ring_submit_tracepoint),
    ]
}

/// How many of io_uring's reads can be in progress at once.
const RING_REQUESTS: u32 = 16_384;

/// For threads, and for connections that are being turned away.
const SPARE_TASKS: u32 = 2048;
const EVENT_RING_BYTES: u32 = 8 << 20;
const SLOW_RING_BYTES: u32 = 4 << 20;

/// Lets aya's maps hold the contract's types.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Plain<T>(pub T);

// SAFETY: `bytemuck::Pod` promises all that `aya::Pod` asks, and the wrapper is transparent.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

pub struct Probes {
    ebpf: Ebpf,
    pub cells: Cells,
    pub instruments: Instruments,
    server: Array<MapData, Plain<shared::Server>>,
    tasks: HashMap<MapData, u32, Plain<Task>>,
    slots: Array<MapData, Plain<Slot>>,
    counters: Array<MapData, u64>,
    events: RingBuf<MapData>,
    slow_calls: RingBuf<MapData>,
    reported: std::collections::BTreeMap<Shortfall, u64>,
}

impl Probes {
    /// Loads and attaches the programs. They follow no process yet.
    pub fn load(server: &Server, volumes: &Volumes, options: &Options, cells: u32) -> Result<Self> {
        // Only kernels before 5.11 charge maps to this limit, and there the load says if it is low.
        let _ = setrlimit(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY, RLIM_INFINITY);
        let types = KernelTypes::load()?;
        let instruments = Instruments::survey(&types, server, volumes, &options.scope);
        let settings = Plain(config::settings(options, cells, &types, &instruments)?);
        drop(types);
        let follows_ring = server.info.uses_io_uring() && instruments.has(Instrument::IoUring);
        let slow_ring = options.scope.slow_ns.map_or(4096, |_| SLOW_RING_BYTES);
        let mut ebpf = EbpfLoader::new()
            .override_global("SETTINGS", &settings, true)
            .map_max_entries("TASKS", server.slots + SPARE_TASKS)
            .map_max_entries("SLOTS", server.slots)
            .map_max_entries("CELLS_A", cells)
            .map_max_entries("CELLS_B", cells)
            .map_max_entries("EVENTS", EVENT_RING_BYTES)
            .map_max_entries("SLOW_CALLS", slow_ring)
            .map_max_entries(
                "RING_REQUESTS",
                if follows_ring { RING_REQUESTS } else { 1 },
            )
            .load(OBJECT)
            .map_err(|error| refusal(error.into()))?;

        let (outer, used) = (take(&mut ebpf, "CELLS")?, take(&mut ebpf, "CELLS_USED")?);
        let tables = [take(&mut ebpf, "CELLS_A")?, take(&mut ebpf, "CELLS_B")?];
        let mut probes = Self {
            cells: Cells::new(outer, used, tables, cells)?,
            server: take(&mut ebpf, "SERVER")?,
            tasks: take(&mut ebpf, "TASKS")?,
            slots: take(&mut ebpf, "SLOTS")?,
            counters: take(&mut ebpf, "COUNTERS")?,
            events: take(&mut ebpf, "EVENTS")?,
            slow_calls: take(&mut ebpf, "SLOW_CALLS")?,
            reported: Default::default(),
            instruments,
            ebpf,
        };
        probes.server.set(0, Plain(config::server(server)?), 0)?;
        let btf = Btf::from_sys_fs()?;
        probes.attach(&btf, &PROGRAMS).map_err(refusal)?;
        if probes.instruments.has(Instrument::BlockLayer) {
            probes.attach_optional(&btf, &BLOCK_PROGRAMS, Instrument::BlockLayer);
        }
        if follows_ring {
            let programs = ring_programs(&probes.instruments);
            probes.attach_optional(&btf, &programs, Instrument::IoUring);
        }
        Ok(probes)
    }

    fn attach_optional(&mut self, btf: &Btf, programs: &[Hook], instrument: Instrument) {
        if let Err(tracepoint) = self.attach(btf, programs) {
            let reason = format!("the kernel refused the probe for {tracepoint}");
            self.instruments.give_up(instrument, reason);
        }
    }

    fn attach(&mut self, btf: &Btf, programs: &[Hook]) -> Result<()> {
        for &(name, tracepoint) in programs {
            let program = self.ebpf.program_mut(name).context(name)?;
            let program: &mut BtfTracePoint = program.try_into()?;
            program.load(tracepoint, btf).context(tracepoint)?;
            program.attach().context(tracepoint)?;
        }
        Ok(())
    }

    pub fn start_recording(&mut self, started_ns: u64) -> Result<()> {
        // The map is not updated atomically, so the time is in place before the phase changes.
        self.change_server(|server| server.started_ns = started_ns)?;
        self.change_server(|server| server.phase = Phase::RECORDING)
    }

    pub fn stop_recording(&mut self) -> Result<()> {
        self.change_server(|server| server.phase = Phase::STOPPED)
    }

    fn change_server(&mut self, change: impl FnOnce(&mut shared::Server)) -> Result<()> {
        let mut server = self.server.get(&0, 0)?;
        change(&mut server.0);
        Ok(self.server.set(0, server, 0)?)
    }

    /// Returns false if the probes already follow the task, having seen its fork.
    pub fn follow(&mut self, tid: u32, task: Task) -> Result<bool> {
        const BPF_NOEXIST: u64 = 1;
        match self.tasks.insert(tid, Plain(task), BPF_NOEXIST) {
            Ok(()) => Ok(true),
            Err(_) if self.task(tid).is_some() => Ok(false),
            Err(error) => Err(error).context("the server has more threads than can be traced"),
        }
    }

    pub fn unfollow(&mut self, tid: u32) {
        // It fails only if the exit probe got there first.
        let _ = self.tasks.remove(&tid);
    }

    pub fn task(&self, tid: u32) -> Option<Task> {
        self.tasks.get(&tid, 0).ok().map(|task| task.0)
    }

    pub fn tasks(&self) -> Result<Vec<Task>> {
        self.tasks.iter().map(|entry| Ok(entry?.1.0)).collect()
    }

    pub fn slot(&self, number: u32) -> Option<Slot> {
        self.slots.get(&number, 0).ok().map(|slot| slot.0)
    }

    pub fn publish(&mut self, number: u32, slot: Slot) -> Result<()> {
        Ok(self.slots.set(number, Plain(slot), 0)?)
    }

    pub fn next_event(&mut self) -> Option<Event> {
        if let Some(bytes) = self.events.next() {
            return Some(Event::decode(&bytes));
        }
        Some(Event::decode_slow_call(&self.slow_calls.next()?))
    }

    /// How far each counter has risen since the last call.
    pub fn new_shortfalls(&mut self) -> Result<Vec<(Shortfall, u64)>> {
        let [_, ring_complete, ring_submit] = ring_programs(&self.instruments);
        let counting = [&PROGRAMS[..], &[ring_complete, ring_submit]].concat();
        let mut totals = vec![
            (Shortfall::ProbeRunsMissed, self.missed_runs(&counting)),
            (
                Shortfall::BlockRunsMissed,
                self.missed_runs(&BLOCK_PROGRAMS),
            ),
        ];
        for counter in Counter::ALL {
            totals.push((meaning(counter), self.counters.get(&(counter as u32), 0)?));
        }
        for (shortfall, count) in &mut totals {
            let before = self.reported.insert(*shortfall, *count);
            *count = count.saturating_sub(before.unwrap_or(0));
        }
        Ok(totals)
    }

    /// The kernel skips a program that is preempted on the same CPU, and counts that.
    fn missed_runs(&self, programs: &[Hook]) -> u64 {
        let missed = |program: &aya::programs::Program| {
            let fd = program.fd().ok()?.as_fd().as_raw_fd();
            let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{fd}")).ok()?;
            let value = info
                .lines()
                .find_map(|it| it.strip_prefix("recursion_misses:"));
            value?.trim().parse::<u64>().ok()
        };
        let programs = programs.iter().filter_map(|it| self.ebpf.program(it.0));
        programs.filter_map(missed).sum()
    }
}

fn take<M: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &'static str) -> Result<M> {
    Ok(ebpf.take_map(name).context(name)?.try_into()?)
}

fn meaning(counter: Counter) -> Shortfall {
    match counter {
        Counter::CellDropped => Shortfall::CellsDropped,
        Counter::TaskDropped => Shortfall::ProcessesDropped,
        Counter::EventDropped => Shortfall::EventsDropped,
        Counter::SlowCallDropped => Shortfall::SlowCallsDropped,
        Counter::StatusUnreadable => Shortfall::StatusUnreadable,
        Counter::TextUnreadable => Shortfall::TextUnreadable,
        Counter::WaitEventUnreadable => Shortfall::WaitEventUnreadable,
        Counter::FileUnreadable => Shortfall::FileUnreadable,
        Counter::HandleMismatch => Shortfall::HandleMismatch,
        Counter::OwnerUnreadable => Shortfall::OwnerUnreadable,
        Counter::MeasureDropped => Shortfall::MeasuresDropped,
        Counter::RingRequestDropped => Shortfall::RingRequestsDropped,
    }
}

fn refusal(error: anyhow::Error) -> anyhow::Error {
    let cause = error
        .chain()
        .find_map(|it| it.downcast_ref::<std::io::Error>());
    match cause.and_then(std::io::Error::raw_os_error) {
        Some(EPERM) => return privilege::lacking("the bpf syscall", "CAP_BPF and CAP_PERFMON"),
        Some(ENOMEM) => return anyhow!("the kernel has no memory for the probes; lower --cells"),
        _ => {}
    }
    // A verifier log can run to megabytes, and its end says what is wrong.
    let detail = format!("{error:#}");
    let lines: Vec<_> = detail.lines().collect();
    let tail = lines[lines.len().saturating_sub(25)..].join("\n");
    anyhow!(
        "the kernel refused pgstrace's probes. They need Linux 5.10 or later; if this is one, \
         please report it, with `uname -r` and this:\n{tail}"
    )
}
