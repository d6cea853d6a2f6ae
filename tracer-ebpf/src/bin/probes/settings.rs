//! What user space tells the probes: settings fixed at load time, and the traced server.

use pgstrace_ebpf::abi::config::{
    KernelLayout, Phase, SYSCALL_SLOTS, Server, Settings, SyscallTraits,
};

use pgstrace_ebpf::usually;

use crate::asm::opaque;

#[unsafe(no_mangle)]
static SETTINGS: Settings = bytemuck::zeroed();

/// Unlike a map's value, a variable needs no look-up. User space writes it as the map of this name.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".data.server")]
static mut SERVER: Server = bytemuck::zeroed();

/// Reads a load-time setting. The verifier knows its value, and removes the code that it rules out.
#[inline(always)]
pub fn setting<T: Copy>(field: impl FnOnce(&Settings) -> &T) -> T {
    // SAFETY: a reference is valid for a read. Volatile, or the compiler would use the zero above.
    unsafe { core::ptr::read_volatile(field(&SETTINGS)) }
}

/// The offset of a member in one of this kernel's structs.
#[inline(always)]
pub fn offset(field: impl FnOnce(&KernelLayout) -> &u32) -> u64 {
    setting(|settings| field(&settings.kernel)).into()
}

#[inline(always)]
pub fn traits_of(syscall: u16) -> SyscallTraits {
    let index = opaque(u64::from(syscall).min(SYSCALL_SLOTS as u64 - 1)) as usize % SYSCALL_SLOTS;
    setting(|settings| &settings.syscalls[index])
}

/// The server, unless the trace is over.
#[inline(always)]
pub fn server() -> Option<&'static Server> {
    // SAFETY: no probe writes it, and user space changes only aligned words.
    let server = unsafe { (&raw const SERVER).as_ref() };
    server.filter(|server| usually(server.phase != Phase::STOPPED))
}
