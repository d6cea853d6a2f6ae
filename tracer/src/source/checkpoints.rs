//! Notices each checkpoint's start in the checkpointer's memory, and whether it was due.

use pgstrace_ebpf::rules::pipeline::unix_ns;

use crate::{
    host::{memory::Memory, process::HostPid},
    model::{record::Checkpoint, role::Role},
    server::{activity, internals::Internals},
};

/// The checkpointer keeps its schedule in whole seconds.
const ROUNDING_US: u64 = 1_500_000;

#[derive(Default)]
pub struct Checkpoints {
    checkpointer: Option<Memory>,
    /// In the server's microseconds. Before the first checkpoint, the server's own start.
    latest_start: Option<u64>,
}

impl Checkpoints {
    /// The checkpoint that began since the previous call. Of several, only the last is seen.
    pub fn poll(&mut self, server: &Internals, postmaster: HostPid) -> Option<Checkpoint> {
        let globals = server.globals.checkpoints?;
        let read = |memory: &Memory| {
            let start: u64 = memory.read(globals.latest_start)?;
            let timeout_s: u32 = memory.read(globals.timeout_s)?;
            Some((start.max(memory.read(globals.server_start)?), timeout_s))
        };
        let Some((start, timeout_s)) = self.checkpointer.as_ref().and_then(read) else {
            // A crash starts a new checkpointer.
            self.checkpointer = find_checkpointer(server, postmaster);
            self.latest_start = self
                .checkpointer
                .as_ref()
                .and_then(read)
                .map(|(start, _)| start);
            return None;
        };
        // The time is zeroed just before it is set, so only a later one counts.
        let previous = self.latest_start.filter(|&previous| start > previous)?;
        self.latest_start = Some(start);
        Some(Checkpoint {
            unix_ns: unix_ns(start),
            is_forced: start - previous + ROUNDING_US < u64::from(timeout_s) * 1_000_000,
        })
    }
}

fn find_checkpointer(server: &Internals, postmaster: HostPid) -> Option<Memory> {
    // It is among the first to be started, so the search is short.
    let mut memories = postmaster
        .children()
        .filter_map(|child| Memory::of(child).ok());
    memories.find(|memory| {
        activity::role(server, memory).is_some_and(|role| role.0 == Role::CHECKPOINTER)
    })
}
