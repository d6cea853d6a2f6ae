//! Reads who waits for which heavyweight lock from shared memory, without taking any lock.
//!
//! The server changes these lists while they are read. So every walk is bounded, each entry must
//! point back to its lock, and a lock whose lists do not add up is left out of the sample.

use std::collections::BTreeMap;

use super::internals::Internals;
use crate::{
    host::memory::{Address, Memory},
    model::{
        locks::{Lock, LockMode},
        record::Pid,
    },
    pg::layout::LockOffsets,
};

/// Where `next` is in a list's head and in its nodes.
const NEXT: u32 = 8;

/// Prepared transactions hold locks too, so a list can be longer than there are processes.
const SPARE_ENTRIES: usize = 4096;

/// A lock that somebody waits for.
pub struct ContendedLock {
    kind: String,
    tag: [u32; 4],
    pub holders: Vec<Holder>,
    /// In the order in which they will be served.
    pub queue: Vec<Waiter>,
}

/// A parallel query's processes count as one, under their leader's pid.
#[derive(Clone, Copy)]
pub struct Holder {
    pub pid: Pid,
    /// A bit for each mode that it holds.
    pub modes: u32,
}

#[derive(Clone, Copy)]
pub struct Waiter {
    pub pid: Pid,
    pub mode: LockMode,
}

impl ContendedLock {
    #[cfg(test)]
    pub fn example(holders: Vec<Holder>, queue: Vec<Waiter>) -> Self {
        let (kind, tag) = ("relation".into(), [0; 4]);
        Self {
            kind,
            tag,
            holders,
            queue,
        }
    }

    pub fn asked_for(&self, mode: LockMode, keeps_literals: bool) -> Lock {
        Lock {
            tag: (keeps_literals || self.kind != "advisory").then_some(self.tag),
            kind: self.kind.clone(),
            mode,
        }
    }

    /// Those that hold it in a mode that conflicts with the waiter's at this place in the queue.
    pub fn blocking_holders(&self, place: usize) -> impl Iterator<Item = Pid> {
        let waiter = self.queue[place];
        let conflicting =
            (self.holders.iter()).filter(move |holder| waiter.mode.conflicts_with(holder.modes));
        conflicting
            .map(|holder| holder.pid)
            .filter(move |&pid| pid != waiter.pid)
    }

    /// Those that are ahead of that waiter, and want a mode that conflicts with its own.
    pub fn blocking_waiters(&self, place: usize) -> impl Iterator<Item = Pid> {
        let waiter = self.queue[place];
        let conflicting = (self.queue[..place].iter())
            .filter(move |ahead| waiter.mode.conflicts_with(ahead.mode.bit()));
        conflicting
            .map(|ahead| ahead.pid)
            .filter(move |&pid| pid != waiter.pid)
    }
}

/// A copy of every process's `PGPROC`.
struct Processes<'a> {
    memory: &'a Memory,
    offsets: LockOffsets,
    first: Address,
    bytes: Vec<u8>,
}

/// `memory` is the postmaster's. `None` if the tables cannot be read, as during a restart.
pub fn contended_locks(server: &Internals, memory: &Memory) -> Option<Vec<ContendedLock>> {
    let (processes, offsets) = (Processes::read(server, memory)?, server.layout.locks);
    let mut locks = BTreeMap::new();
    for lock in processes
        .each()
        .filter_map(|process| processes.member::<u64>(process, offsets.wait_lock))
    {
        if lock != 0 {
            locks
                .entry(lock)
                .or_insert_with(|| processes.lock(server, Address(lock)));
        }
    }
    Some(locks.into_values().flatten().collect())
}

/// The pids of the processes that have this wait event. `example` is where any one process keeps its own.
pub fn pids_waiting_for(
    server: &Internals,
    memory: &Memory,
    example: Address,
    event: u32,
) -> Option<Vec<u32>> {
    let (processes, offsets) = (Processes::read(server, memory)?, server.layout.locks);
    let distance = example.0.checked_sub(processes.first.0)?;
    let offset =
        (distance < processes.bytes.len() as u64).then(|| distance % u64::from(offsets.size))?;
    let waiting = (processes.each())
        .filter(|&process| processes.member(process, offset as u32) == Some(event));
    waiting
        .map(|process| processes.member(process, offsets.pid))
        .collect()
}

impl<'a> Processes<'a> {
    fn read(server: &Internals, memory: &'a Memory) -> Option<Self> {
        let offsets = server.layout.locks;
        let header = memory.pointer(server.globals.processes?)?;
        let count = memory
            .read::<u32>(header.plus(offsets.header_count))?
            .min(server.slots);
        let first = memory.pointer(header)?;
        let bytes = memory.bytes(first, count as usize * offsets.size as usize)?;
        Some(Self {
            memory,
            offsets,
            first,
            bytes,
        })
    }

    fn each(&self) -> impl Iterator<Item = Address> {
        let distances = (0..self.bytes.len() as u64).step_by(self.offsets.size as usize);
        distances.map(|distance| self.first.plus(distance))
    }

    /// A prepared transaction's `PGPROC` lies beyond the copy, and gives `None`.
    fn member<T: bytemuck::Pod>(&self, process: Address, offset: u32) -> Option<T> {
        let start = usize::try_from(process.0.checked_sub(self.first.0)?).ok()?;
        let entry = self.bytes.get(start..)?.get(offset as usize..)?;
        (start.is_multiple_of(self.offsets.size as usize))
            .then_some(bytemuck::pod_read_unaligned(entry.get(..size_of::<T>())?))
    }

    fn lock(&self, server: &Internals, lock: Address) -> Option<ContendedLock> {
        let offsets = &self.offsets;
        let [first, second, third, last]: [u32; 4] = self.memory.read(lock)?;
        let [fourth_low, fourth_high, kind, _] = last.to_ne_bytes();
        let holders = self.list(
            lock.plus(offsets.lock_holders),
            offsets.holder_link,
            |holder| {
                let modes = self.memory.read(holder.plus(offsets.holder_modes))?;
                let pid = self.leader_in(holder, lock)?;
                Some(Holder { pid, modes })
            },
        )?;
        let queue = self.list(
            lock.plus(offsets.lock_queue),
            offsets.queue_link,
            |process| {
                let holder = Address(self.member(process, offsets.wait_holder)?);
                let mode = LockMode::numbered(self.member(process, offsets.wait_mode)?)?;
                let pid = self.leader_in(holder, lock)?;
                Some(Waiter { pid, mode })
            },
        )?;
        Some(ContendedLock {
            kind: server.layout.lock_type(kind),
            tag: [
                first,
                second,
                third,
                u16::from_ne_bytes([fourth_low, fourth_high]).into(),
            ],
            holders,
            queue,
        })
    }

    /// `None` unless `holder` is a `PROCLOCK` of this lock.
    fn leader_in(&self, holder: Address, lock: Address) -> Option<Pid> {
        self.memory.pointer(holder).filter(|&own| own == lock)?;
        let leader = self
            .memory
            .pointer(holder.plus(self.offsets.holder_leader))?;
        let pid = self.member(leader, self.offsets.pid);
        pid.or_else(|| self.memory.read(leader.plus(self.offsets.pid)))
            .map(Pid)
    }

    /// Reads each struct of a circular list, whose nodes are at `link` in those structs.
    fn list<T>(
        &self,
        head: Address,
        link: u32,
        read: impl Fn(Address) -> Option<T>,
    ) -> Option<Vec<T>> {
        let most = self.bytes.len() / self.offsets.size as usize + SPARE_ENTRIES;
        let (mut entries, mut node) = (Vec::new(), head);
        while entries.len() < most {
            node = self.memory.pointer(node.plus(NEXT))?;
            if node == head {
                return Some(entries);
            }
            entries.push(read(node.minus(link))?);
        }
        None
    }
}
