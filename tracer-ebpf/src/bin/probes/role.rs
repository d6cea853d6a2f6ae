//! Learns what a process is, from the server's own `MyBackendType` or else from its title.

use pgstrace_ebpf::{
    abi::{
        config::{Phase, Server},
        counter::Counter,
        event::{EventKind, Resolved, RoleKnown, TITLE_SIZE},
        owner::OwnerKey,
        task::{Flag, RoleKey, Task, TaskKind},
    },
    mix,
    rules::shape::Shape,
};

use crate::{
    asm::opaque,
    events::{EVENTS, emit, emit_in_place},
    memory::{pointer, user, user_string},
    settings::setting,
    slots, snapshot, text,
};

/// Gives a starting task its role and kind, once the process has set them.
#[inline(always)]
pub fn learn(task: &mut Task, server: &Server) -> Option<()> {
    let backend_type = user::<u32>(server.globals.backend_type).filter(|&number| number != 0)?;
    let mut early_calls = OwnerKey::BACKGROUND;
    let mut worker_type = 0;
    let mut kind = TaskKind::SESSION;
    let mut role = RoleKey(backend_type);

    if backend_type == server.layout.type_bgworker {
        worker_type = pointer(server.globals.bgworker)? + u64::from(server.layout.bgworker_type);
        role = RoleKey::named(text::hash_name(worker_type)?.hash);
        if role == const { RoleKey::named(Shape::of_name(b"parallel worker")) } {
            // Until recording starts, user space may still be filling in a sleeping leader's slot.
            if server.phase != Phase::RECORDING {
                return None;
            }
            let leader = slots::get(user(server.globals.leader_slot)?)?;
            // A leader waits for its workers to exit, so its statement outlasts them.
            early_calls = leader.owner;
            kind = TaskKind::PARALLEL_WORKER;
            task.selected = Flag::new(task.selected.get() | leader.selected.get());
            publish_for_io_workers(task, server, early_calls);
        }
    } else if backend_type == server.layout.type_io_worker {
        kind = TaskKind::IO_WORKER;
    } else if backend_type == server.layout.type_client {
        early_calls = OwnerKey::CONNECTION;
    }

    task.kind = kind;
    task.role = role;
    report(task, worker_type);
    resolve_early_calls(task, early_calls);
    Some(())
}

/// Gives a starting task its role, once its title differs from the postmaster's.
#[inline(always)]
pub fn learn_from_title(task: &mut Task) -> Option<()> {
    let title = setting(|settings| &settings.title);
    let [first, second] = user::<[u64; 2]>(title)?;
    if first == setting(|settings| &settings.inherited_title[0])
        && second == setting(|settings| &settings.inherited_title[1])
    {
        return None;
    }
    task.role = RoleKey::named(hash_title(title));
    task.kind = TaskKind::TITLED;
    report(task, title);
    resolve_early_calls(task, OwnerKey::UNATTRIBUTED);
    Some(())
}

/// Titles that differ only in digits, as in a client's port, get one hash.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hash_title(address: u64) -> u64 {
    let Some(buffer) = snapshot::buffer() else {
        return 0;
    };
    let title = &mut buffer[..TITLE_SIZE];
    user_string(address, title);
    let mut hash = 0;
    for &byte in title.iter().take_while(|&&byte| byte != 0) {
        // All ones unless it is a digit. A branch would double the verifier's paths at each byte.
        let counts = (opaque(9u64.wrapping_sub(byte.wrapping_sub(b'0').into())).cast_signed()
            >> 63)
            .cast_unsigned();
        hash = mix(hash, byte.into()) & counts | hash & !counts;
    }
    hash
}

#[inline(always)]
fn publish_for_io_workers(task: &mut Task, server: &Server, statement: OwnerKey) -> Option<()> {
    task.session.statement = statement;
    task.session.slot = user(server.globals.slot)?;
    let slot = slots::get(task.session.slot)?;
    slot.owner = statement;
    slot.selected = task.selected;
    slot.fixed = Flag::YES;
    Some(())
}

/// A WAL sender starts as a client backend, until it has read its start-up packet.
#[inline(always)]
pub fn follow_change(task: &mut Task, server: &Server) {
    if task.role == RoleKey(server.layout.type_client)
        && let Some(backend_type) = user::<u32>(server.globals.backend_type)
        && task.role != RoleKey(backend_type)
    {
        task.role = RoleKey(backend_type);
        report(task, 0);
    }
}

/// Tells user space a task's role. `name` is the address of a name for it, or 0.
#[inline(always)]
pub fn report(task: &Task, name: u64) {
    emit_in_place(&EVENTS, Counter::EventDropped, |event: &mut RoleKnown| {
        event.kind = EventKind::ROLE_KNOWN;
        event.task = task.id;
        event.pid = task.pid;
        event.role = task.role;
        event.name[0] = 0;
        if name != 0 {
            user_string(name, &mut event.name);
        }
    });
}

/// Tells user space who owns the calls that a task made before its role was known.
#[inline(always)]
pub fn resolve_early_calls(task: &Task, owner: OwnerKey) {
    emit(&Resolved {
        kind: EventKind::RESOLVED,
        token: OwnerKey::starting(task.id),
        owner: if task.selected.get() {
            owner
        } else {
            OwnerKey::IGNORED
        },
    });
}
