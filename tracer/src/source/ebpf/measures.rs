//! What each cell adds to its owner's measures.

use pgstrace_ebpf::{
    abi::{
        cell::{Cell, CellKey},
        config::SyscallTraits,
        measure as shared,
        measure::MeasureId,
        task::{CallDetail, Caller, ReadOrder},
    },
    rules::file_class::{FileClass, FileId},
};

use super::names::Names;
use crate::{
    model::{
        calls::Calls,
        histogram::Bucket,
        latency::Latency,
        measure::{
            Advice, FileUse, Measure, ReadKind, ReadSettings, Reader, RelationPath, RunQueueWait,
            SyncTiming, WaitCause, Waiter,
        },
        part::Part,
    },
    source::classify,
};

/// The measure that counts such a caller's time in `part`.
pub fn time_in(caller: Caller, part: Part) -> Option<Measure> {
    match caller {
        Caller::BACKEND => Some(Measure::Spent(part)),
        Caller::PARALLEL_WORKER => Some(Measure::Parallel(part)),
        _ => None,
    }
}

pub fn waiter(caller: Caller) -> Waiter {
    match caller {
        Caller::BACKEND => Waiter::Backend,
        Caller::PARALLEL_WORKER => Waiter::ParallelWorker,
        Caller::IO_WORKER => Waiter::IoWorker,
        _ => Waiter::Other,
    }
}

/// `calls` is what the cell adds to its row.
pub fn of_calls(
    (key, cell): (&CellKey, &Cell),
    traits: SyscallTraits,
    calls: &Calls,
    mut add: impl FnMut(Measure, &Calls),
) {
    let detail: CallDetail = bytemuck::must_cast(key.detail);
    let part = detail.part.get();
    let on_relation = key.file_class == FileClass::RELATION;
    let plain = Calls {
        count: calls.count,
        ..Calls::only_time(cell.total_ns)
    };
    if let (Some(inside), Some(outside)) = (
        time_in(detail.caller, part),
        time_in(detail.caller, Part::OutsideSyscalls),
    ) {
        add(inside, &plain);
        add(outside, &Calls::only_time(cell.gap_ns));
    }
    if detail.caller == Caller::IO_WORKER {
        add(Measure::Serving, &plain);
    }

    if traits.has(SyscallTraits::READS) && on_relation {
        let reader = match detail.caller {
            Caller::IO_WORKER => Reader::Worker,
            _ => Reader::Backend,
        };
        add_read(reader, detail, calls, &mut add);
    } else if traits.has(SyscallTraits::ADVISES) && on_relation {
        add(Measure::Advice(Advice(detail.advice)), calls);
    } else if traits.has(SyscallTraits::ENTERS_IO_URING) {
        add(Measure::IoUringDevice, &fetched(cell.device_bytes));
    } else if detail.wakes_worker.get() && detail.caller != Caller::IO_WORKER {
        add(Measure::WakeupSent, &plain);
    } else if traits.has(SyscallTraits::SIGNALS)
        && detail.caller == Caller::IO_WORKER
        && !detail.wakes_worker.get()
    {
        add(Measure::WakeupReceived, &plain);
    }

    if key.file_class == FileClass::LOG && traits.has(SyscallTraits::WRITES) {
        let (log, bytes) = (RelationPath::server_log(), calls.bytes);
        add(
            Measure::File(FileUse::Write, log),
            &Calls {
                bytes,
                ..plain.clone()
            },
        );
    }
    if part == Part::WalSync {
        let timing = match detail.during_checkpoint.get() {
            true => SyncTiming::DuringCheckpoint,
            false => SyncTiming::Alone,
        };
        add(Measure::WalSync(timing), calls);
    }
    if matches!(part, Part::WalWrite | Part::WalSync) && traits.has(SyscallTraits::WRITES) {
        let bytes = calls.bytes;
        add(Measure::WalWritten, &Calls { bytes, ..plain });
    }
}

/// For a cell of kind `MEASURE`.
pub fn of_measure(
    (key, cell): (&CellKey, &Cell),
    names: &mut Names,
    mut add: impl FnMut(Measure, &Calls),
) {
    let id = MeasureId(key.syscall);
    let mut calls = sums(cell);
    if id.has_histogram() {
        calls.latency.buckets.add(Bucket(key.bucket), calls.count);
    }
    let mut file = |usage: FileUse| Measure::File(usage, names.relation_path(FileId(key.detail)));
    let measure = match id {
        MeasureId::IO_URING_READ => {
            return add_read(
                Reader::IoUring,
                bytemuck::must_cast(key.detail),
                &calls,
                &mut add,
            );
        }
        MeasureId::IO_URING_DEVICE => return add(Measure::IoUringDevice, &fetched(cell.bytes)),
        MeasureId::ROUND_TRIP => Measure::RoundTrip,
        MeasureId::EARLY_TRIP => Measure::EarlyTrip,
        MeasureId::COMMIT => {
            let shared::CommitDetail { kind, role } = bytemuck::must_cast(key.detail);
            let kind = classify::commit_kind(kind);
            add(Measure::RoleCommit(names.role(role), kind), &calls);
            Measure::Commit(kind)
        }
        MeasureId::BEFORE_PAUSE => {
            let time = Calls::only_time(cell.total_ns);
            return add(Measure::Spent(Part::OutsideSyscalls), &time);
        }
        MeasureId::UNPLACED => Measure::Unplaced,
        MeasureId::ADVICE_LEAD => Measure::AdviceLead,
        MeasureId::WORKER_WAKES => Measure::WorkerWakes,
        MeasureId::WAITER_WAKES => Measure::WaiterWakes,
        MeasureId::FILE_READ | MeasureId::FILE_IO_URING_READ => file(FileUse::Read),
        MeasureId::FILE_WRITE => file(FileUse::Write),
        MeasureId::READ_SETTINGS => Measure::ReadSettings(settings(key.detail)),
        MeasureId::WAIT_OWN_READ => Measure::WorkerWait(WaitCause::OwnRead),
        MeasureId::WAIT_QUEUED => Measure::WorkerWait(WaitCause::Queued),
        MeasureId::WAIT_SHARED => Measure::WorkerWait(WaitCause::Shared),
        MeasureId::WAIT_HANDOFF => Measure::WorkerWait(WaitCause::Handoff),
        MeasureId::WORKERS_BUSY => Measure::Pool,
        MeasureId::SYNC_AT_DEVICE => Measure::SyncAtDevice,
        MeasureId::SYNC_RUNNABLE => Measure::SyncRunnable,
        MeasureId::SYNC_WRITES => Measure::SyncWrites,
        MeasureId::SYNC_FLUSHES => Measure::SyncFlushes,
        MeasureId::SYNC_SUBMITTED => Measure::SyncSubmitted,
        MeasureId::RUN_QUEUE | MeasureId::BLOCKED => {
            let detail: shared::RunQueueDetail = bytemuck::must_cast(key.detail);
            let waiter = waiter(detail.caller);
            match id {
                MeasureId::BLOCKED => Measure::Blocked(waiter),
                _ => Measure::RunQueue(RunQueueWait {
                    waiter,
                    part: detail.part.get(),
                    is_long: detail.is_long.get(),
                }),
            }
        }
        _ => return,
    };
    add(measure, &calls);
}

/// A cell's sums, without a histogram.
pub fn sums(cell: &Cell) -> Calls {
    Calls {
        count: cell.count.into(),
        errors: cell.errors.into(),
        bytes: Some(cell.bytes),
        latency: Latency {
            total_ns: cell.total_ns,
            max_ns: cell.max_ns,
            ..Latency::default()
        },
        ..Calls::default()
    }
}

fn fetched(bytes: u64) -> Calls {
    Calls {
        device_bytes: Some(bytes),
        ..Calls::default()
    }
}

fn add_read(
    reader: Reader,
    detail: CallDetail,
    calls: &Calls,
    add: &mut impl FnMut(Measure, &Calls),
) {
    let kind = ReadKind {
        reader,
        advised: Advice(detail.advice) == Advice::WILL_NEED,
        adjacent: detail.order == ReadOrder::ADJACENT,
        out_of_order: detail.order == ReadOrder::OUT_OF_ORDER,
    };
    add(Measure::Read(kind), calls);
    if detail.in_flight != 0 {
        let count = calls.count;
        add(
            Measure::InFlight(detail.in_flight),
            &Calls {
                count,
                ..Calls::default()
            },
        );
    }
}

fn settings(detail: u64) -> ReadSettings {
    let raw: shared::ReadSettings = bytemuck::must_cast(detail);
    let known = |value: u16| (value != shared::ReadSettings::UNKNOWN).then_some(value);
    ReadSettings {
        effective_io_concurrency: known(raw.effective_io_concurrency),
        maintenance_io_concurrency: known(raw.maintenance_io_concurrency),
        io_combine_limit: known(raw.io_combine_limit),
    }
}
