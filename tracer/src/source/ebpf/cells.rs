//! Drains the kernel's sums without racing their writers, by swapping two tables.

use std::{
    io,
    os::fd::{AsFd, AsRawFd},
};

use anyhow::{Context, Result};
use aya::maps::{Array, ArrayOfMaps, HashMap, IterableMap, MapData};
use bytemuck::Zeroable;
use nix::libc;
use pgstrace_ebpf::cell::{Cell, CellKey};

use super::{config::cell_budget, probes::Plain};

const BPF_MAP_LOOKUP_AND_DELETE_BATCH: libc::c_int = 25;
const BATCH: usize = 4096;

type Table = HashMap<MapData, Plain<CellKey>, Plain<Cell>>;

pub struct Cells {
    outer: ArrayOfMaps<MapData, Table>,
    used: Array<MapData, u64>,
    budget: u64,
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
    pub fn new(
        mut outer: ArrayOfMaps<MapData, Table>,
        used: Array<MapData, u64>,
        [active, spare]: [Table; 2],
        capacity: u32,
    ) -> Result<Self> {
        outer.set(0, &active, 0)?;
        Ok(Self {
            outer,
            used,
            budget: cell_budget(capacity),
            active,
            spare,
        })
    }

    /// Whether it should be drained before the interval is over.
    pub fn is_filling(&self) -> Result<bool> {
        Ok(self.used.get(&0, 0)? > self.budget / 2)
    }

    pub fn drain(&mut self) -> Result<Vec<(CellKey, Cell)>> {
        self.used.set(0, 0, 0)?;
        // This returns only when no program can still be using the table that it replaces.
        self.outer.set(0, &self.spare, 0)?;
        std::mem::swap(&mut self.active, &mut self.spare);
        empty(&self.spare).context("cannot read the kernel's counts")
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
