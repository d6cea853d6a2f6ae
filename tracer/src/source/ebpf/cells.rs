//! Drains the kernel's sums without racing their writers, by swapping each table for a spare.

use std::{
    io,
    os::fd::{AsFd, AsRawFd},
};

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{Array, ArrayOfMaps, HashMap, IterableMap, MapData},
};
use bytemuck::Zeroable;
use memmap2::{MmapOptions, MmapRaw};
use nix::libc;
use pgstrace_ebpf::abi::cell::{Cell, CellKey, CpuCell};

use super::probes::{Plain, take};

const BPF_MAP_LOOKUP_AND_DELETE_BATCH: libc::c_int = 25;
const BATCH: usize = 4096;

type Table = HashMap<MapData, Plain<CellKey>, Plain<Cell>>;

/// How `--cells` is divided among the tables. The total does not depend on the number of CPUs.
#[derive(Clone, Copy, Debug)]
pub struct TableSizes {
    cpus: u32,
    pub per_cpu: u32,
    pub shared: u32,
}

impl TableSizes {
    pub fn divide(cells: u32, cpus: u32) -> Self {
        let shared = cells.div_ceil(2);
        Self {
            cpus,
            per_cpu: ((cells - shared) / cpus).max(1),
            shared,
        }
    }

    /// The number of entries in both tables of every CPU together.
    pub fn cpu_cells(self) -> u32 {
        2 * self.cpus * self.per_cpu
    }

    /// How many of the shared table's cells may name a statement or a process.
    pub fn shared_limit(self) -> u64 {
        u64::from(self.shared) * 3 / 4
    }
}

pub struct Cells {
    sizes: TableSizes,
    cpu_cells: MmapRaw,
    outer: ArrayOfMaps<MapData, Table>,
    used: Array<MapData, u64>,
    active: Table,
    spare: Table,
}

/// The `batch` member of `union bpf_attr`, which aya does not wrap.
#[repr(C)]
struct BatchRequest {
    in_batch: u64,
    out_batch: u64,
    keys: u64,
    values: u64,
    count: u32,
    map_fd: u32,
    elem_flags: u64,
    flags: u64,
}

impl Cells {
    pub fn new(sizes: TableSizes, ebpf: &mut Ebpf) -> Result<Self> {
        let cpu_cells: Array<_, Plain<CpuCell>> = take(ebpf, "CPU_CELLS")?;
        let mut outer: ArrayOfMaps<_, Table> = take(ebpf, "CELLS")?;
        let active = take(ebpf, "CELLS_A")?;
        outer.set(0, &active, 0)?;
        let bytes = sizes.cpu_cells() as usize * size_of::<CpuCell>();
        let mapped = MmapOptions::new()
            .len(bytes)
            .map_raw(&cpu_cells.map().fd().as_fd());
        Ok(Self {
            sizes,
            cpu_cells: mapped.context("cannot map the kernel's counts")?,
            outer,
            used: take(ebpf, "CELLS_USED")?,
            active,
            spare: take(ebpf, "CELLS_B")?,
        })
    }

    /// Whether it should be drained before the interval is over.
    pub fn is_filling(&self) -> Result<bool> {
        Ok(self.used.get(&0, 0)? > self.sizes.shared_limit() / 2)
    }

    /// The probes must already have been told to leave the CPUs' tables on `side` alone.
    pub fn drain(&mut self, side: u64) -> Result<Vec<(CellKey, Cell)>> {
        self.used.set(0, 0, 0)?;
        // This returns only when every program that was running has ended.
        self.outer.set(0, &self.spare, 0)?;
        std::mem::swap(&mut self.active, &mut self.spare);
        let mut cells = empty(&self.spare).context("cannot read the kernel's counts")?;
        let size = self.sizes.per_cpu as usize;
        for cpu in 0..self.sizes.cpus as usize {
            let first = (cpu * 2 + side as usize % 2) * size;
            // SAFETY: the table lies inside the mapping, which is aligned to a page, and no
            // program uses this side until the next drain. Every bit pattern is a `CpuCell`.
            let table = unsafe {
                let cpu_cells = self.cpu_cells.as_mut_ptr().cast::<CpuCell>();
                std::slice::from_raw_parts_mut(cpu_cells.add(first), size)
            };
            for entry in table.iter_mut().filter(|entry| entry.claims != 0) {
                cells.extend(entry.is_in_use().then_some((entry.key, entry.cell)));
                *entry = CpuCell::zeroed();
            }
        }
        Ok(cells)
    }
}

fn empty(table: &Table) -> io::Result<Vec<(CellKey, Cell)>> {
    let mut cells = Vec::new();
    let (mut keys, mut values) = (vec![CellKey::zeroed(); BATCH], vec![Cell::zeroed(); BATCH]);
    let mut position = 0u64;
    let position = (&raw mut position).expose_provenance() as u64;
    let mut request = BatchRequest {
        in_batch: position,
        out_batch: position,
        keys: keys.as_mut_ptr().expose_provenance() as u64,
        values: values.as_mut_ptr().expose_provenance() as u64,
        count: 0,
        map_fd: table.map().fd().as_fd().as_raw_fd().cast_unsigned(),
        elem_flags: 0,
        flags: 0,
    };
    loop {
        request.count = BATCH as u32;
        let (command, size) = (BPF_MAP_LOOKUP_AND_DELETE_BATCH, size_of::<BatchRequest>());
        // SAFETY: the request points at live buffers with room for `count` keys and values.
        let status = unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut request, size) };
        let error = io::Error::last_os_error();
        if status != 0 && error.raw_os_error() != Some(libc::ENOENT) {
            return Err(error);
        }
        let batch = keys.iter().copied().zip(values.iter().copied());
        cells.extend(batch.take(request.count as usize));
        if status != 0 {
            return Ok(cells);
        }
    }
}
