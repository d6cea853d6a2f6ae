//! Adds to a cell: in the CPU's own table if that has room for it, or else in the shared table.

use core::hint::cold_path;

use aya_ebpf::{
    bindings::{BPF_F_MMAPABLE, BPF_NOEXIST},
    btf_maps::{Array, ArrayOfMaps, HashMap},
    helpers::bpf_get_smp_processor_id,
    macros::btf_map,
};
use pgstrace_ebpf::abi::{
    cell::{Cell, CellKey, CellKind, CpuCell},
    config::Server,
    owner::OwnerKey,
    task::CallDetail,
};

use pgstrace_ebpf::rarely;

use crate::{asm::increment, settings::setting};

type Words = [u64; 4];

type CellTable = HashMap<CellKey, Cell, 1>;

/// Two tables for each CPU. User space maps them, and empties the one that is not being filled.
#[btf_map]
static CPU_CELLS: Array<CpuCell, 1, { BPF_F_MMAPABLE as usize }> = Array::new();

/// Holds the shared table: `CELLS_A` or `CELLS_B`. When user space swaps them, the kernel waits
/// for the probes that are using the old one.
#[btf_map]
static CELLS: ArrayOfMaps<CellTable, 1> = ArrayOfMaps::new();

// Declared here because Linux 6.1 accepts an inner table only if it has BTF, as its template has.
#[btf_map]
static CELLS_A: CellTable = HashMap::new();
#[btf_map]
static CELLS_B: CellTable = HashMap::new();

/// How many cells the shared table holds.
#[btf_map]
static CELLS_USED: Array<u64, 1> = Array::new();

/// `None` if there was no room.
#[inline(always)]
pub fn add(server: &Server, key: CellKey, addend: &Cell) -> Option<()> {
    // SAFETY: the helper takes no arguments and cannot fail.
    let cpu = unsafe { bpf_get_smp_processor_id() };
    let size = setting(|settings| &settings.cells_per_cpu);
    let first = (u64::from(cpu) * 2 + server.side) * size;
    // A row's buckets lie side by side, and so do a process's syscalls. They then share a page.
    let (hash, place) = match key.kind {
        CellKind::PROCESS => (
            hash_of_row(CellKey::new(key.owner_or_task, key.kind)),
            (u64::from(key.syscall) + (key.detail >> 8) * 7 + (key.detail & 1) * 13) % 64,
        ),
        _ => (hash_of_row(key), u64::from(key.bucket % 64)),
    };
    let entry_at = |hash: u32| {
        let index = ((u64::from(hash) * size) >> 32) + place;
        let index = match rarely(index >= size) {
            false => index,
            true => index.checked_rem(size)?,
        };
        // SAFETY: a map value outlives the program run. For sharing, see `add_at`.
        CPU_CELLS
            .get_ptr_mut((first + index) as u32)
            .map(|entry| unsafe { &mut *entry })
    };
    let words = bytemuck::must_cast(key);
    if entry_at((hash >> 32) as u32).is_some_and(|entry| add_at(entry, words, addend)) {
        return Some(());
    }
    cold_path();
    if entry_at(hash as u32).is_some_and(|entry| add_at(entry, words, addend)) {
        return Some(());
    }
    let cpu = cpu as u16;
    add_to_shared(CellKey { cpu, ..key }, addend)
}

#[inline(always)]
fn hash_of_row(key: CellKey) -> u64 {
    let [a, b, c, d]: Words = bytemuck::must_cast(CellKey { bucket: 0, ..key });
    let sum = a ^ b.wrapping_mul(0xd6e8_feb8_6659_fd93) ^ (c << 3) ^ (d << 7) ^ (d >> 41);
    let product = (sum ^ (sum >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 29)
}

/// Returns false if another key has this entry. Programs can interrupt each other on one CPU, but
/// each key is written by one program, one run at a time: see `preemption`. So only the claim of a
/// free entry must be atomic.
#[inline(always)]
fn add_at(entry: &mut CpuCell, key: Words, addend: &Cell) -> bool {
    let held: &mut Words = bytemuck::must_cast_mut(&mut entry.key);
    if (held[0] ^ key[0]) | (held[1] ^ key[1]) | (held[2] ^ key[2]) | (held[3] ^ key[3]) != 0 {
        cold_path();
        if entry.claims != 0 {
            return false;
        }
        increment(&mut entry.claims);
        // SAFETY: both are references. Volatile keeps the order: the key's kind is in its last
        // word, so a half-written key matches none.
        unsafe {
            if core::ptr::read_volatile(&entry.claims) != 1 {
                return false;
            }
            for (word, value) in held.iter_mut().zip(key) {
                core::ptr::write_volatile(word, value);
            }
        }
    }
    add_to(&mut entry.cell, addend);
    true
}

#[inline(always)]
fn add_to_shared(mut key: CellKey, addend: &Cell) -> Option<()> {
    let cells = CELLS.get(0)?;
    let mut found = cells.get_ptr_mut(&key);
    if found.is_none() {
        let used = CELLS_USED.get_ptr_mut(0)?;
        // SAFETY: a map value outlives the program run.
        if unsafe { *used } >= setting(|settings| &settings.shared_cell_limit) {
            // The last of the table is kept for cells that name no statement or process, so that
            // the totals stay exact.
            if key.kind.is_dispensable() {
                return None;
            } else if key.kind == CellKind::PROCESS {
                key.owner_or_task = 0;
            } else if OwnerKey(key.owner_or_task).is_dynamic() {
                (key.owner_or_task, key.detail) =
                    (OwnerKey::OVERFLOW.0, key.detail & CallDetail::ERRNO_BITS);
            }
            found = cells.get_ptr_mut(&key);
        }
        if found.is_none() {
            increment(used);
            let first = *addend;
            return cells.insert(&key, &first, BPF_NOEXIST.into()).ok();
        }
    }
    // SAFETY: a map value outlives the program run. The key holds the CPU, and only one program
    // writes it.
    add_to(unsafe { &mut *found? }, addend);
    Some(())
}

#[inline(always)]
fn add_to(cell: &mut Cell, addend: &Cell) {
    cell.count += addend.count;
    cell.errors += addend.errors;
    cell.bytes += addend.bytes;
    cell.total_ns += addend.total_ns;
    cell.max_ns = cell.max_ns.max(addend.max_ns);
    cell.device_bytes += addend.device_bytes;
    cell.gap_ns += addend.gap_ns;
}
