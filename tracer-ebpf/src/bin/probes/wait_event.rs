//! Reads the running process's current wait event.

use pgstrace_ebpf::abi::{
    cell::WAIT_EVENT_UNREADABLE,
    config::{Server, SyscallTraits},
    counter::Counter,
    task::{Call, Task},
};

use crate::{
    failures::count,
    memory::{pointer, user},
};

/// Whether a read looks like the one with which a woken process empties its signalfd. Once that
/// descriptor is known, such a read keeps the wait event and the owner of the poll before it.
#[inline(always)]
pub fn may_drain_signalfd(call: &Call) -> bool {
    const DRAIN_BUFFER: u64 = 1024;
    call.is(SyscallTraits::READS) && call.fd > 0 && call.arguments[2] == DRAIN_BUFFER
}

#[inline(always)]
pub fn read(task: &mut Task, server: &Server) {
    let address = match task.wait_event_address {
        0 => {
            core::hint::cold_path();
            pointer(server.globals.wait_event)
        }
        known => Some(known),
    };
    task.call.wait_event = address.and_then(user).unwrap_or_else(|| {
        // Until it moves to shared memory, the wait event is on a page that may not be mapped yet.
        if task.wait_event_address == 0 {
            return 0;
        }
        count(Counter::WaitEventUnreadable);
        WAIT_EVENT_UNREADABLE
    });
}
