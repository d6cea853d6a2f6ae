//! pgstrace's eBPF programs. `cargo xtask build-ebpf` builds them.
//!
//! Functions marked `#[unsafe(no_mangle)]` are global BPF functions. The verifier checks each of
//! them once, not at every call, which is what lets their loops fit its limits. On Linux 5.10
//! and 6.1 they can take and return only bare integers: no newtypes.
//!
//! A call costs more than many instructions, since the kernel defeats the prediction of returns,
//! and a read of the server's memory is several calls. So the common paths use arrays, whose
//! look-ups the kernel inlines, and read as seldom as they can.
#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]
#![expect(
    clippy::needless_borrows_for_generic_args,
    reason = "passing by value would copy to a stack of 512 bytes"
)]

mod block;
mod budget;
mod cells;
mod commit;
mod files;
mod io_worker;
mod lifecycle;
mod maps;
mod measures;
mod memory;
mod pool;
mod reads;
mod ring;
mod role;
mod session;
mod snapshot;
mod statement;
mod sync;
mod syscalls;
mod tally;
mod tasks;
mod text;
mod wait_event;
mod wakeup;
mod wire;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// Never linked in: the verifier would reject any program that could reach it.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {}
}
