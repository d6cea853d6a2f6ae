//! What is read from the server's memory many times a second, beside either source: who waits for
//! whose lock, and checkpoints. The server's own processes do no work for it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{checkpoints::Checkpoints, locks::Sessions};
use crate::{
    host::{memory::Memory, process::HostPid},
    model::{
        locks::LockWaits,
        record::{Record, Scope},
    },
    server::{Server, internals::Internals, lock_table},
};

/// The pause after a sample, as a multiple of the time that it took. It bounds the sampler's CPU
/// time on a server with thousands of connections.
const PAUSE: u32 = 100;

/// A sample that was preempted must not blind the trace for long.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Sampler {
    server: Arc<Internals>,
    postmaster: HostPid,
    memory: Memory,
    sessions: Sessions,
    checkpoints: Checkpoints,
    sampled: Instant,
    pause: Duration,
    waits: LockWaits,
    records: Vec<Record>,
}

impl Sampler {
    /// `None` if the server's memory cannot be read, or its layout is not known.
    pub fn new(server: &Server, scope: &Scope) -> Option<Self> {
        let postmaster = server.cluster.postmaster;
        Some(Self {
            server: server.internals.clone().ok()?,
            memory: Memory::of(postmaster).ok()?,
            sessions: Sessions::new(postmaster, scope.clone()),
            checkpoints: Checkpoints::default(),
            sampled: Instant::now(),
            pause: Duration::ZERO,
            waits: LockWaits::default(),
            records: Vec::new(),
            postmaster,
        })
    }

    /// Call it just before the trace begins.
    pub fn begin(&mut self) {
        self.checkpoints.poll(&self.server, self.postmaster);
        self.sampled = Instant::now();
    }

    pub fn poll(&mut self) {
        if self.sampled.elapsed() < self.pause {
            return;
        }
        let passed = std::mem::replace(&mut self.sampled, Instant::now()).elapsed();
        let checkpoint = self.checkpoints.poll(&self.server, self.postmaster);
        self.records.extend(checkpoint.map(Record::Checkpoint));
        if let Some(locks @ [_, ..]) =
            lock_table::contended_locks(&self.server, &self.memory).as_deref()
        {
            let stands_for_ns = passed.as_nanos() as u64;
            (self.waits).add(self.sessions.waits_in(&self.server, locks, stands_for_ns));
        }
        self.pause = (self.sampled.elapsed() * PAUSE).min(LONGEST_PAUSE);
    }

    pub fn take_records(&mut self) -> Vec<Record> {
        if self.waits.worst.is_some() {
            self.records
                .push(Record::LockWaits(std::mem::take(&mut self.waits)));
        }
        std::mem::take(&mut self.records)
    }
}
