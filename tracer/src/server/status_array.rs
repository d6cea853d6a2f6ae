//! Reads every session's status entry at once, as `pg_stat_activity` does, but from outside.

use std::{collections::HashSet, sync::Arc};

use pgstrace_ebpf::rules::pipeline::unix_ns;

use super::{Server, internals::Internals, lock_table};
use crate::{
    host::memory::{Address, Memory},
    model::role::Role,
    pg::layout::BackendState,
};

pub struct StatusArray {
    server: Arc<Internals>,
    memory: Memory,
    first: Address,
    count: u32,
    /// Where one of the processes keeps its wait event.
    a_wait_event: Option<Address>,
}

/// The client backends that are running a statement.
#[derive(Clone, Copy, Default)]
pub struct Running {
    pub count: u64,
    /// When the oldest of those statements began.
    pub since_unix_ns: Option<u64>,
}

impl StatusArray {
    /// `None` if no process has an entry yet, or the server's layout is not known.
    pub fn find(server: &Server) -> Option<Self> {
        let (postmaster, internals) = (server.cluster.postmaster, server.internals.clone().ok()?);
        let mut children = postmaster.children();
        let (known, a_wait_event) = children.find_map(|child| {
            let (memory, globals) = (Memory::of(child).ok()?, &internals.globals);
            Some((
                memory.pointer(globals.status)?,
                memory.pointer(globals.wait_event),
            ))
        })?;
        let (memory, offsets) = (Memory::of(postmaster).ok()?, internals.layout.status);
        // The array is not exported. Its entries point to neighbouring texts, which shows its ends.
        let text_of = |entry: Address| memory.pointer(entry.plus(offsets.activity));
        let text = text_of(known)?;
        let neighbours = |step: fn(Address, u64) -> Address| {
            let is_entry = |&distance: &u64| {
                text_of(step(known, distance * u64::from(offsets.size)))
                    == Some(step(text, distance * u64::from(internals.activity_size)))
            };
            (1..=u64::from(internals.slots))
                .take_while(is_entry)
                .count() as u32
        };
        let (before, after) = (neighbours(Address::minus), neighbours(Address::plus));
        Some(Self {
            first: known.minus(u64::from(before) * u64::from(offsets.size)),
            count: before + 1 + after,
            server: internals,
            a_wait_event,
            memory,
        })
    }

    /// The client backends that are in this state, each as its pid and its `activity_start`. `None`
    /// if the memory is gone, as during a restart.
    fn clients(&self, state: BackendState) -> Option<Vec<(u32, u64)>> {
        let layout = &self.server.layout;
        let (offsets, client) = (layout.status, layout.backend_type(Role::CLIENT_BACKEND)?);
        let entries =
            (self.memory).bytes(self.first, self.count as usize * offsets.size as usize)?;
        let mut clients = Vec::new();
        for entry in entries.chunks_exact(offsets.size as usize) {
            let from = |offset: u32| entry.get(offset as usize..);
            let number = |offset: u32| Some(u32::from_ne_bytes(*from(offset)?.first_chunk()?));
            let pid = number(offsets.pid)?;
            if pid != 0
                && number(offsets.backend_type)? == client
                && layout.states.get(&number(offsets.state)?) == Some(&state)
            {
                let since = *from(offsets.activity_start)?.first_chunk()?;
                clients.push((pid, u64::from_ne_bytes(since)));
            }
        }
        Some(clients)
    }

    pub fn running(&self) -> Option<Running> {
        let clients = self.clients(BackendState::Running)?;
        Some(Running {
            count: clients.len() as u64,
            since_unix_ns: clients.iter().map(|&(_, since)| unix_ns(since)).min(),
        })
    }

    /// The pids of the backends that are in no transaction, and wait for their client's next message.
    pub fn idle(&self) -> Option<HashSet<u32>> {
        let (example, event) = (self.a_wait_event?, self.server.layout.client_read()?);
        let idle = self.clients(BackendState::Idle)?.into_iter();
        let idle: HashSet<_> = idle.map(|(pid, _)| pid).collect();
        let waiting = lock_table::pids_waiting_for(&self.server, &self.memory, example, event)?;
        Some(
            waiting
                .into_iter()
                .filter(|pid| idle.contains(pid))
                .collect(),
        )
    }

    /// How many processes wait for a heavyweight lock.
    pub fn blocked(&self) -> Option<u64> {
        let locks = lock_table::contended_locks(&self.server, &self.memory)?;
        Some(locks.iter().map(|lock| lock.queue.len() as u64).sum())
    }
}
