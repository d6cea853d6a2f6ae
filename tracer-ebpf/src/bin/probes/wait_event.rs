//! Reads the wait event in force.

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

/// A process that was woken empties its signalfd before it leaves its wait. Once that descriptor
/// is known, such a read takes its event and its charge from the poll before it.
#[inline(always)]
pub fn reads_like_a_drain(call: &Call) -> bool {
    const DRAIN_BUFFER: u64 = 1024;
    call.is(SyscallTraits::READS) && call.fd > 0 && call.arguments[2] == DRAIN_BUFFER
}

#[inline(always)]
pub fn read(task: &mut Task, server: &Server) {
    let address = match task.wait_event_address {
        0 => pointer(server.globals.wait_event),
        known => Some(known),
    };
    task.call.wait_event = address.and_then(user).unwrap_or_else(|| {
        // Outside shared memory, the word is on a page that may never have been written.
        if task.wait_event_address == 0 {
            return 0;
        }
        count(Counter::WaitEventUnreadable);
        WAIT_EVENT_UNREADABLE
    });
}
