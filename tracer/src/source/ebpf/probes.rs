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

use super::{Options, cells::Cells, config, events::Event};
use crate::{host::privilege, model::quality::Shortfall, postgres::server::Server};

static OBJECT: &[u8] = aya::include_bytes_aligned!("probes.bpf.o");

/// Programs and their tracepoints. Exits are watched before forks, so no dead task lingers.
const PROGRAMS: [(&str, &str); 5] = [
    ("on_exit", "sched_process_exit"),
    ("on_exec", "sched_process_exec"),
    ("on_fork", "sched_process_fork"),
    ("on_return", "sys_exit"),
    ("on_enter", "sys_enter"),
];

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
    pub fn load(server: &Server, options: &Options) -> Result<Self> {
        // Only kernels before 5.11 charge maps to this limit, and there the load says if it is low.
        let _ = setrlimit(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY, RLIM_INFINITY);
        let settings = Plain(config::settings(options)?);
        let slow_ring = options.scope.slow_ns.map_or(4096, |_| SLOW_RING_BYTES);
        let mut ebpf = EbpfLoader::new()
            .override_global("SETTINGS", &settings, true)
            .map_max_entries("TASKS", server.slots + SPARE_TASKS)
            .map_max_entries("SLOTS", server.slots)
            .map_max_entries("CELLS_A", options.cells)
            .map_max_entries("CELLS_B", options.cells)
            .map_max_entries("EVENTS", EVENT_RING_BYTES)
            .map_max_entries("SLOW_CALLS", slow_ring)
            .load(OBJECT)
            .map_err(|error| refusal(error.into()))?;

        let (outer, used) = (take(&mut ebpf, "CELLS")?, take(&mut ebpf, "CELLS_USED")?);
        let tables = [take(&mut ebpf, "CELLS_A")?, take(&mut ebpf, "CELLS_B")?];
        let mut probes = Self {
            cells: Cells::new(outer, used, tables, options.cells)?,
            server: take(&mut ebpf, "SERVER")?,
            tasks: take(&mut ebpf, "TASKS")?,
            slots: take(&mut ebpf, "SLOTS")?,
            counters: take(&mut ebpf, "COUNTERS")?,
            events: take(&mut ebpf, "EVENTS")?,
            slow_calls: take(&mut ebpf, "SLOW_CALLS")?,
            reported: Default::default(),
            ebpf,
        };
        probes.server.set(0, Plain(config::server(server)?), 0)?;
        probes.attach().map_err(refusal)?;
        Ok(probes)
    }

    fn attach(&mut self) -> Result<()> {
        let btf = Btf::from_sys_fs()?;
        for (name, tracepoint) in PROGRAMS {
            let program = self.ebpf.program_mut(name).context(name)?;
            let program: &mut BtfTracePoint = program.try_into()?;
            program.load(tracepoint, &btf).context(tracepoint)?;
            program.attach().context(tracepoint)?;
        }
        Ok(())
    }

    pub fn set_phase(&mut self, phase: Phase) -> Result<()> {
        let Plain(server) = self.server.get(&0, 0)?;
        Ok(self
            .server
            .set(0, Plain(shared::Server { phase, ..server }), 0)?)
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
        let mut totals = vec![(Shortfall::ProbeRunsMissed, self.missed_runs())];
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
    fn missed_runs(&self) -> u64 {
        let missed = |program: &aya::programs::Program| {
            let fd = program.fd().ok()?.as_fd().as_raw_fd();
            let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{fd}")).ok()?;
            let value = info
                .lines()
                .find_map(|it| it.strip_prefix("recursion_misses:"));
            value?.trim().parse::<u64>().ok()
        };
        self.ebpf.programs().filter_map(|it| missed(it.1)).sum()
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
