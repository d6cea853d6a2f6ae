//! pgstrace's eBPF programs. `cargo xtask build-ebpf` builds them.
//!
//! Functions marked `#[unsafe(no_mangle)]` are global BPF functions. The verifier checks each of
//! them once, not at every call, which is what lets their loops fit its limits. On Linux 5.10
//! they can take and return only integers.
#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]
#![expect(
    clippy::needless_borrows_for_generic_args,
    reason = "passing by value would copy to a stack of 512 bytes"
)]

mod block;
mod budget;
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
mod statement;
mod sync;
mod syscalls;
mod tally;
mod text;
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
