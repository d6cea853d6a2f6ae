//! Reads every session's status entry at once, as `pg_stat_activity` does, but from outside.

use std::{collections::HashSet, sync::Arc};

use pgstrace_ebpf::{abi::event::NAME_SIZE, rules::pipeline::unix_ns};

use super::{Server, internals::Internals, lock_table};
use crate::{
    host::memory::{Address, Memory},
    model::role::Role,
    pg::{layout::BackendState, sql},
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
pub struct Running {
    pub count: u64,
    pub oldest: Option<OldestStatement>,
}

pub struct OldestStatement {
    pub since_unix_ns: u64,
    pub pid: u32,
    /// `None` if it has no name.
    pub application: Option<String>,
}

struct ClientEntry {
    pid: u32,
    activity_start: u64,
    application: Address,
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

    /// The client backends that are in this state. `None` if the memory is gone, as during a restart.
    fn clients(&self, state: BackendState) -> Option<Vec<ClientEntry>> {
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
                let word = |offset: u32| Some(u64::from_ne_bytes(*from(offset)?.first_chunk()?));
                clients.push(ClientEntry {
                    pid,
                    activity_start: word(offsets.activity_start)?,
                    application: Address(word(offsets.application())?),
                });
            }
        }
        Some(clients)
    }

    pub fn running(&self) -> Option<Running> {
        let clients = self.clients(BackendState::Running)?;
        let oldest = clients.iter().min_by_key(|client| client.activity_start);
        Some(Running {
            count: clients.len() as u64,
            oldest: oldest.map(|client| OldestStatement {
                since_unix_ns: unix_ns(client.activity_start),
                pid: client.pid,
                application: (self.memory.string(client.application, NAME_SIZE - 1))
                    .filter(|name| !name.is_empty())
                    .map(|name| sql::decode(&name)),
            }),
        })
    }

    /// The pids of the backends that are in no transaction, and wait for their client's next message.
    pub fn idle(&self) -> Option<HashSet<u32>> {
        let (example, event) = (self.a_wait_event?, self.server.layout.client_read()?);
        let idle = self.clients(BackendState::Idle)?.into_iter();
        let idle: HashSet<_> = idle.map(|client| client.pid).collect();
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
