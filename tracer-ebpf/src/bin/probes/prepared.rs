//! Follows `PREPARE` and `DEALLOCATE`, so that `EXECUTE` is charged to the statement that it runs.

use aya_ebpf::{bindings::BPF_ANY, btf_maps::LruHashMap, macros::btf_map};
use pgstrace_ebpf::{
    abi::{owner::OwnerKey, task::Task},
    mix,
    rules::folding::Command,
    usually,
};

use crate::memory::user;

/// The key of each session's prepared statements. The `EXECUTE` of an evicted one is a query of its
/// own, as if it had been prepared before the trace.
#[btf_map]
static PREPARED_BY_SQL: LruHashMap<u64, OwnerKey, 32768> = LruHashMap::new();

#[inline(always)]
fn entry(task: &Task, name: u64) -> u64 {
    mix(task.id.0 ^ task.session.deallocated_at << 22, name)
}

/// Notes a command whose text has the key `key`. Returns the prepared statement's key, if the
/// command is to be charged to that.
#[inline(always)]
pub fn follow(task: &mut Task, command: Command, key: OwnerKey) -> Option<OwnerKey> {
    match command {
        Command::Prepare(name) => {
            (task.session.preparing, task.session.preparing_key) = (name, key);
            return Some(key);
        }
        Command::Execute(name) => {
            // SAFETY: entries are replaced whole and never changed in place.
            return unsafe { PREPARED_BY_SQL.get(entry(task, name)) }.copied();
        }
        Command::Deallocate(name) => drop(PREPARED_BY_SQL.remove(entry(task, name))),
        Command::ForgetAll => task.session.deallocated_at = task.session.activity_start,
        Command::Other => {}
    }
    None
}

/// For the reply that ends a round trip of `statement`. Returns whether it was a `PREPARE`.
#[inline(always)]
pub fn confirm(task: &mut Task, statement: OwnerKey, reply: u64) -> bool {
    let name = core::mem::take(&mut task.session.preparing);
    if usually(name == 0) {
        return false;
    }
    // An error is sent at once, which leaves only ReadyForQuery for this reply. The name may then
    // still belong to an earlier statement.
    let key = task.session.preparing_key;
    if user::<u8>(reply) != Some(b'Z') {
        // On failure the statement's name stays unknown.
        let _ = PREPARED_BY_SQL.insert(entry(task, name), key, BPF_ANY.into());
    }
    key == statement.without_client()
}
