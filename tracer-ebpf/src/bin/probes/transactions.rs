//! Sums each transaction into a cell for its shape, by the rule in `rules::transaction`.

use aya_ebpf::{bindings::BPF_ANY, btf_maps::LruHashMap, macros::btf_map};
use pgstrace_ebpf::{
    abi::{
        cell::{Cell, CellKey, CellKind},
        config::{Phase, Server, State},
        counter::Counter,
        event::{EventKind, TransactionShape},
        owner::OwnerKey,
        part::Part,
        task::{Flag, RoleKey, Task, TaskNumber},
    },
    rarely,
    rules::{
        bucket,
        transaction::{Reply, TransactionDetail},
    },
};

use crate::{
    asm::opaque,
    cells,
    events::{EVENTS, try_emit_in_place},
    failures::count,
    memory::user,
    settings, tasks,
};

/// The lists of statements that user space has been sent. An evicted one is just sent again.
#[btf_map]
static ANNOUNCED_SHAPES: LruHashMap<u64, Flag, 4096> = LruHashMap::new();

/// For a process that is seen for the first time.
#[inline(always)]
pub fn begin(task: &mut Task, server: &Server) {
    task.transaction.wal_bytes_before = user(server.globals.wal_bytes).unwrap_or(0);
    task.transaction.has_unseen_wal = Flag::YES;
}

#[inline(always)]
fn reply_of(task: &Task) -> Reply {
    Reply {
        is_in_transaction: task.session.state == State::IDLE_IN_TRANSACTION,
        transaction_start: task.session.transaction_start,
    }
}

/// At a reply, says whether a transaction that wrote WAL may have ended. No other needs a look at
/// the server's last commit.
#[inline(always)]
pub fn may_have_committed(task: &mut Task, server: &Server) -> bool {
    if task.transaction.goes_on(reply_of(task)) {
        return false;
    }
    let transaction = &mut task.transaction;
    transaction.wal_bytes = user(server.globals.wal_bytes).unwrap_or(transaction.wal_bytes_before);
    // The transaction under way when the trace began may have written WAL before that.
    transaction.wal_bytes != transaction.wal_bytes_before || transaction.has_unseen_wal.get()
}

/// For a send to the client in the middle of a statement. The server holds off interrupts while it
/// sends an error, but not while it sends rows or a notice. Unlike the message, that shows under TLS.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn look_for_error(task: u32) -> u64 {
    if let (Some(task), Some(server)) = (tasks::numbered(TaskNumber(task)), settings::server())
        && user::<u32>(server.globals.interrupt_holdoffs).unwrap_or(0) != 0
    {
        task.transaction.has_error = Flag::YES;
    }
    opaque(0)
}

/// For a call that follows other statements of the same round trip. Only one that made a call is known.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn note_pipeline(task: u32) -> u64 {
    if let Some(task) = tasks::numbered(TaskNumber(task)) {
        let (session, statements) = (&task.session, &mut task.transaction.statements);
        if session.change.was_running.get() {
            // The other key may be for that one execution.
            statements.add(match session.earlier_text_key.is_statement() {
                true => session.earlier_text_key,
                false => session.earlier_statement.without_client(),
            });
        }
        statements.add(OwnerKey::UNATTRIBUTED);
    }
    opaque(0)
}

/// For a backend's call that is no statement's.
#[inline(always)]
pub fn leave(task: &Task) {
    let owner = task.call.owner;
    if owner == OwnerKey::IDLE_IN_TRANSACTION
        || task.transaction.is_open.get() && !owner.is_dynamic()
    {
        core::hint::cold_path();
        pass_idle_time(task.number.0);
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn pass_idle_time(number: u32) -> u64 {
    let (Some(task), Some(server)) = (tasks::numbered(TaskNumber(number)), settings::server())
    else {
        return 0;
    };
    let (owner, time_ns) = (task.call.owner, task.call_ns() + task.call.gap_ns);
    let (latest, transaction) = (
        lasting_key(task, task.session.statement),
        &mut task.transaction,
    );
    if rarely(owner == OwnerKey::CONNECTION) {
        let flags = TransactionDetail::FAILED | TransactionDetail::DISCONNECTED;
        transaction.wal_bytes = user(server.globals.wal_bytes).unwrap_or(0);
        let detail = transaction.detail(flags);
        add(task, server, latest, detail);
        task.transaction.clear();
    } else if owner == OwnerKey::IDLE && task.session.state == State::IDLE {
        // The reply that ended it was missed.
        transaction.clear();
    } else if transaction.is_open.get() {
        transaction.idle_ns += if owner.is_idle() { time_ns } else { 0 };
    } else if server.phase == Phase::RECORDING {
        transaction.open_unseen(latest.without_client(), task.session.transaction_start);
        transaction.idle_ns = task.returned_ns.saturating_sub(server.started_ns);
    }
    0
}

/// A statement that failed before it got its query id still has a key for that one execution.
#[inline(always)]
fn lasting_key(task: &Task, key: OwnerKey) -> OwnerKey {
    match key.is_statement() && key.without_client() == task.session.early_key {
        true => task.session.early_text_key.for_client(task.client.number),
        false => key,
    }
}

/// Returns whether it has counted the round trip's time, as a transaction of its own.
#[inline(always)]
pub fn follow(task: &mut Task, server: &Server) -> bool {
    // A WAL sender's commands are no transactions.
    if rarely(task.role != RoleKey(server.layout.type_client)) {
        return false;
    }
    let reply = reply_of(task);
    let statement = lasting_key(task, task.call.owner).without_client();
    let (trip, transaction) = (&task.round_trip, &mut task.transaction);
    let Some(detail) = transaction.add_round_trip(statement, trip.started_ns, reply) else {
        return false;
    };
    // PREPARE TRANSACTION waits as a commit does, but is none.
    if rarely(transaction.is_open.get() && !transaction.has_committed.get()) {
        let parts = Part::ALL.into_iter().filter(|part| part.makes_durable());
        transaction.commit_wait_ns = parts.map(|part| trip.parts_ns[part as usize]).sum();
    }
    add(task, server, task.call.owner, detail);
    task.transaction.restart(task.returned_ns, reply);
    detail.has(TransactionDetail::IS_ROUND_TRIP)
}

/// Sends user space the transaction's list of statements, unless that has been done.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn announce_shape(task: u32) -> u64 {
    let Some(Task { transaction, .. }) = tasks::numbered(TaskNumber(task)) else {
        return 0;
    };
    let id = transaction.statements.id();
    if ANNOUNCED_SHAPES.get_ptr(&id).is_none() {
        let sent = try_emit_in_place(&EVENTS, |event: &mut TransactionShape| {
            (event.kind, event.statements) = (EventKind::TRANSACTION_SHAPE, transaction.statements);
        });
        // Without the event, user space counts it among the other shapes.
        if sent.is_some() {
            let _ = ANNOUNCED_SHAPES.insert(&id, &Flag::YES, BPF_ANY.into());
        }
    }
    opaque(0)
}

#[inline(always)]
fn add(task: &mut Task, server: &Server, owner: OwnerKey, detail: TransactionDetail) {
    let transaction = &mut task.transaction;
    let wal_bytes = transaction.wal_bytes;
    transaction.has_unseen_wal = Flag::NO;
    let wal_bytes_before = core::mem::replace(&mut transaction.wal_bytes_before, wal_bytes);
    if server.phase != Phase::RECORDING || owner == OwnerKey::NONE {
        return;
    }
    if transaction.statements.id() != 0 {
        announce_shape(task.number.0);
    }
    let is_round_trip = detail.has(TransactionDetail::IS_ROUND_TRIP);
    let started_ns = match is_round_trip {
        true => transaction.started_ns,
        false => transaction.started_ns.max(server.started_ns),
    };
    let wall_ns = task.returned_ns.saturating_sub(started_ns);
    let cell = Cell {
        count: 1,
        errors: transaction.round_trips,
        bytes: wal_bytes.saturating_sub(wal_bytes_before),
        total_ns: wall_ns,
        max_ns: wall_ns,
        device_bytes: transaction.commit_wait_ns,
        gap_ns: transaction.idle_ns.min(wall_ns),
    };
    let key = CellKey {
        detail: detail.0,
        bucket: bucket::index_of(if is_round_trip { wall_ns } else { 0 }),
        ..CellKey::new(owner.0, CellKind::TRANSACTIONS)
    };
    if cells::add(server, key, &cell).is_none() {
        count(Counter::MeasureDropped);
    }
}
