//! The loaded programs and their maps. Dropping this, or dying, removes them from the kernel.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use aya::{
    Ebpf, EbpfLoader,
    maps::{Array, Map, MapData, MapError, RingBuf},
};
use pgstrace_ebpf::abi::{
    cell::{Cell, CellKey},
    config as shared,
    config::Phase,
    task::Slot,
};

use super::{
    Limits, Options,
    cells::{Cells, TableSizes},
    client_numbers::ClientTables,
    config,
    events::Event,
    failures::{self, Failures},
    features::Features,
    load_error, programs,
    retirement::AnnouncedKeys,
    tasks::Tasks,
};
use crate::{
    host::{btf::KernelTypes, clock, kernel, memory::Address, usage},
    model::{
        cost::ProbeTime,
        quality::{Instrument, Shortfall},
    },
    server::{Server, volumes::Volumes},
};

static OBJECT: &[u8] = aya::include_bytes_aligned!("probes.bpf.o");

/// For threads, and for connections that are being turned away.
const SPARE_TASKS: u32 = 1024;

/// Lets aya's maps hold the types that are shared with the probes.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Plain<T>(pub T);

// SAFETY: `bytemuck::Pod` promises all that `aya::Pod` asks, and the wrapper is transparent.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

pub struct Probes {
    ebpf: Ebpf,
    pub cells: Cells,
    pub tasks: Tasks,
    pub announced: AnnouncedKeys,
    pub clients: ClientTables,
    pub failures: Failures,
    pub features: Features,
    pub map_bytes: Option<u64>,
    server: Array<MapData, Plain<shared::Server>>,
    slots: Array<MapData, Plain<Slot>>,
    events: RingBuf<MapData>,
    slow_calls: RingBuf<MapData>,
    single_calls: RingBuf<MapData>,
    reported: BTreeMap<Shortfall, u64>,
}

impl Probes {
    /// Loads the programs. They cost nothing until `attach`.
    pub fn load(
        server: &Server,
        volumes: &Volumes,
        options: &Options,
        limits: Limits,
    ) -> Result<Self> {
        kernel::raise_memlock_limit();
        let types = KernelTypes::load()?;
        let mut features = Features::detect(&types, server, volumes, &options.scope);
        let sizes = TableSizes::divide(
            limits.cells,
            aya::util::nr_cpus()
                .map_err(|(_, error)| error)?
                .try_into()?,
        );
        let settings = Plain(config::settings(server, options, sizes, &types, &features)?);
        drop(types);
        let uses_io_uring = server.info.uses_io_uring();
        let event_bytes = limits.buffer_kb * 1024;
        let slow_call_bytes = options.scope.slow_ns.map_or(4096, |_| event_bytes / 2);
        let single_call_bytes = options.scope.most_events.map_or(4096, |_| event_bytes * 2);
        let io_uring_requests = match uses_io_uring && features.has(Instrument::IoUring) {
            true => limits.io_uring_requests,
            false => 1,
        };
        let tasks = limits.tasks.unwrap_or(server.slots + SPARE_TASKS);
        let mut ebpf = EbpfLoader::new()
            .override_global("SETTINGS", &settings, true)
            .override_global("COUNTS_READS", &settings.0.logs, true)
            .map_max_entries("TASKS", tasks)
            .map_max_entries("NUMBERS", tasks)
            .map_max_entries("FREE_NUMBERS", tasks)
            .map_max_entries("SLOTS", server.slots)
            .map_max_entries("CPU_CELLS", sizes.cpu_cells())
            .map_max_entries("CELLS_A", sizes.shared)
            .map_max_entries("CELLS_B", sizes.shared)
            .map_max_entries("AYA_LOGS", failures::log_bytes())
            .map_max_entries("EVENTS", event_bytes)
            .map_max_entries("SLOW_CALLS", slow_call_bytes)
            .map_max_entries("SINGLE_CALLS", single_call_bytes)
            .map_max_entries("IO_URING_REQUESTS", io_uring_requests)
            .load(OBJECT)
            .map_err(anyhow::Error::from)
            .inspect_err(load_error::log)
            .map_err(load_error::explain)?;

        programs::log_maps(&ebpf);
        let map_bytes = programs::map_bytes(&ebpf);
        programs::load_all(&mut ebpf, &mut features, uses_io_uring).map_err(load_error::explain)?;
        // What that took goes back before the buffers and the cells are mapped.
        usage::release_free_memory();

        let mut probes = Self {
            cells: Cells::new(sizes, &mut ebpf)?,
            server: take(&mut ebpf, ".data.server")?,
            tasks: Tasks::new(&mut ebpf)?,
            announced: AnnouncedKeys::new(&mut ebpf)?,
            clients: ClientTables::new(&mut ebpf)?,
            slots: take(&mut ebpf, "SLOTS")?,
            failures: Failures::new(&mut ebpf)?,
            events: take(&mut ebpf, "EVENTS")?,
            slow_calls: take(&mut ebpf, "SLOW_CALLS")?,
            single_calls: take(&mut ebpf, "SINGLE_CALLS")?,
            reported: Default::default(),
            features,
            map_bytes,
            ebpf,
        };
        probes.server.set(0, Plain(config::server(server)?), 0)?;
        Ok(probes)
    }

    /// They follow no process yet.
    pub fn attach(&mut self, server: &Server) -> Result<()> {
        programs::attach_all(
            &mut self.ebpf,
            &mut self.features,
            server.info.uses_io_uring(),
        )
        .map_err(load_error::explain)
    }

    pub fn start_recording(&mut self, started_ns: u64) -> Result<()> {
        // The map is not updated atomically, so the time is in place before the phase changes.
        self.change_server(|server| server.started_ns = started_ns)?;
        self.change_server(|server| server.phase = Phase::RECORDING)
    }

    pub fn stop_recording(&mut self) -> Result<()> {
        self.change_server(|server| server.phase = Phase::STOPPED)
    }

    /// For a server whose shared memory was made anew. No read is in flight across that.
    pub fn move_io_handles(&mut self, first: Address) -> Result<()> {
        self.change_server(|server| server.aio.handles = first.0)
    }

    fn change_server(&mut self, change: impl FnOnce(&mut shared::Server)) -> Result<()> {
        let mut server = self.server.get(&0, 0)?;
        change(&mut server.0);
        // The wall clock can be set at any time.
        server.0.unix_offset_ns = clock::unix_offset_ns()?;
        Ok(self.server.set(0, server, 0)?)
    }

    /// Takes all that has been counted since the last call.
    pub fn drain_cells(&mut self, now_ns: u64) -> Result<Vec<(CellKey, Cell)>> {
        let mut filled = 0;
        self.change_server(|server| {
            (filled, server.side) = (server.side, 1 - server.side);
            server.interval_started_ns = now_ns;
        })?;
        self.cells.drain(filled)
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

    pub fn next_single_call(&mut self) -> Option<Event> {
        Some(Event::decode_single_call(&self.single_calls.next()?))
    }

    /// How far each counter has risen since the last call.
    pub fn new_shortfalls(&mut self) -> Result<Vec<(Shortfall, u64)>> {
        let mut totals = BTreeMap::from(programs::missed_runs(&self.ebpf, &self.features));
        // Both the kernel and the probes count skipped runs.
        for (shortfall, count) in self.failures.totals()? {
            *totals.entry(shortfall).or_default() += count;
        }
        for (shortfall, count) in &mut totals {
            let before = self.reported.insert(*shortfall, *count);
            *count = count.saturating_sub(before.unwrap_or(0));
        }
        Ok(Vec::from_iter(totals))
    }

    pub fn time_so_far(&self) -> ProbeTime {
        programs::time_so_far(&self.ebpf)
    }
}

pub fn take<M: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &'static str) -> Result<M> {
    Ok(ebpf.take_map(name).context(name)?.try_into()?)
}

#[cfg(test)]
mod tests {
    use object::{Object, ObjectSection};

    use super::*;

    /// Recent kernels accept more, so no live test would notice.
    #[test]
    fn global_functions_have_only_the_types_that_older_kernels_accept() {
        let object = object::File::parse(OBJECT).unwrap();
        let btf = object.section_by_name(".BTF").unwrap().data().unwrap();
        let functions = KernelTypes::index(btf).unwrap().global_functions();
        assert!(functions.iter().any(|(name, _)| name == "find_task_number"));
        // The loader makes memcpy and its like static.
        for (name, is_plain) in functions {
            assert!(
                is_plain || name.starts_with("on_") || name.starts_with("mem"),
                "{name}"
            );
        }
    }
}
