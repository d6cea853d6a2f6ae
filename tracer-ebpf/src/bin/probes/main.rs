//! pgstrace's eBPF programs. `cargo xtask build-ebpf` builds them.
//!
//! Each feature is a module that holds its own maps. The core calls the features, and no feature
//! calls the core. The loader sets the size of each map that grows with the server or a flag;
//! here it is 1.
//!
//! Functions marked `#[unsafe(no_mangle)]` are global BPF functions. The verifier checks each of
//! them once, not at every call, which is what lets their loops fit its limits. On Linux 5.10
//! and 6.1 they can take and return only bare integers: no newtypes. A chain of calls shares
//! 512 bytes of stack, and those kernels round each function's share up to 32 bytes.
//!
//! A function call is slow, because the kernel's Spectre mitigations defeat return prediction, and
//! one read of the server's memory is several calls. So the common paths use array maps, whose
//! look-ups the kernel inlines, and read the server as seldom as they can.
#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]
#![expect(
    clippy::needless_borrows_for_generic_args,
    reason = "passing by value would copy to a stack of 512 bytes"
)]

// The core.
mod lifecycle;
mod short_path;
mod syscalls;

// Only for the benchmark.
mod baseline;

// Features that find a call's owner.
mod client;
mod io_worker;
mod prepared;
mod protocol;
mod publication;
mod role;
mod session;
mod statement;
mod text;
mod unmapped;
mod wait_event;

// Features that count and measure.
mod block;
mod budget;
mod calls;
mod commit;
mod files;
mod io_uring;
mod long_calls;
mod pipeline;
mod reads;
mod scheduler;
mod transactions;
mod wakeup;
mod wal_sync;
mod worker_waits;

// What the features build on.
mod asm;
mod cells;
mod events;
mod failures;
mod measures;
mod memory;
mod preemption;
mod settings;
mod slots;
mod snapshot;
mod tasks;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// Never linked in: the verifier would reject any program that could reach it.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {}
}
