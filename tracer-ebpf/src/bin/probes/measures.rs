//! Adds to a statement's measures, such as the time of its commits.

use pgstrace_ebpf::{
    abi::{
        cell::{Cell, CellKey, CellKind},
        config::Phase,
        counter::Counter,
        measure::MeasureId,
        owner::OwnerKey,
    },
    rules::bucket,
};

use crate::{cells, failures::count, settings};

/// Adds a time and an amount to one of a statement's measures. A negative amount is an error.
#[inline(always)]
pub fn add(owner: OwnerKey, id: MeasureId, detail: u64, duration_ns: u64, amount: i64) {
    add_measure(owner.0, id.0.into(), detail, duration_ns, amount);
}

/// Adds a time that has no detail and no amount.
#[inline(always)]
pub fn add_time(owner: OwnerKey, id: MeasureId, duration_ns: u64) {
    add(owner, id, 0, duration_ns, 0);
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn add_measure(owner: u64, id: u64, detail: u64, ns: u64, amount: i64) -> u64 {
    let recording = settings::server().filter(|server| server.phase == Phase::RECORDING);
    let Some(server) = recording.filter(|_| OwnerKey(owner) != OwnerKey::IGNORED) else {
        return 0;
    };
    let id = MeasureId(id as u16);
    let cell = Cell {
        errors: (amount < 0).into(),
        bytes: amount.max(0).cast_unsigned(),
        total_ns: ns,
        max_ns: ns,
        ..Cell::ONE
    };
    let key = CellKey {
        detail,
        syscall: id.0,
        bucket: bucket::index_of(if id.has_histogram() { ns } else { 0 }),
        ..CellKey::new(owner, CellKind::MEASURE)
    };
    if cells::add(server, key, &cell).is_none() {
        count(Counter::MeasureDropped);
    }
    0
}
