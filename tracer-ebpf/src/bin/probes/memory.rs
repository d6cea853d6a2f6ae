//! Reads of the traced process and of the kernel. None can fault: a bad address gives `None`.

use core::{ffi::c_void, mem::MaybeUninit};

use aya_ebpf::helpers::generated;
use bytemuck::Pod;
use pgstrace_ebpf::usually;

use crate::{asm::count_read, settings::offset};

type Reader = unsafe fn(*mut c_void, u32, *const c_void) -> i64;

/// The value is loaded even on failure. aya's wrappers leave it undefined then, and the verifier
/// rejects the copy of an undefined register that the compiler may make of it.
#[inline(always)]
fn read<T: Pod>(reader: Reader, address: u64) -> Option<T> {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper checks the address and fills `value`, with zeros on failure. Every bit
    // pattern is a `T`.
    let (status, value) = unsafe {
        let status = reader(
            value.as_mut_ptr().cast(),
            size_of::<T>() as u32,
            address as _,
        );
        (status, value.assume_init())
    };
    usually(status == 0).then_some(value)
}

#[inline(always)]
pub fn user<T: Pod>(address: u64) -> Option<T> {
    count_read();
    read(generated::bpf_probe_read_user, address)
}

/// Says whether it could be read.
#[inline(always)]
pub fn user_into<T: Pod>(address: u64, into: &mut T) -> bool {
    count_read();
    let (target, size) = ((into as *mut T).cast(), size_of::<T>() as u32);
    // SAFETY: the helper checks the address and fills `into`. Every bit pattern is a `T`.
    unsafe { generated::bpf_probe_read_user(target, size, address as _) == 0 }
}

/// Reads a member of a struct in the traced process.
#[inline(always)]
pub fn member<T: Pod>(base: u64, offset: u32) -> Option<T> {
    user(base.wrapping_add(offset.into()))
}

/// Reads a pointer that may be NULL. A page that the process never wrote is not mapped and
/// cannot be read, but then the pointer is NULL too.
#[inline(always)]
pub fn pointer(address: u64) -> Option<u64> {
    user(address).filter(|&target| target != 0)
}

#[inline(always)]
pub fn kernel<T: Pod>(address: u64) -> Option<T> {
    read(generated::bpf_probe_read_kernel, address)
}

/// The address of the running task's `task_struct`.
#[inline(always)]
pub fn running_task() -> u64 {
    // SAFETY: the helper takes no arguments and cannot fail.
    unsafe { generated::bpf_get_current_task() }
}

/// The running task's `task_struct`, as a pointer that the verifier lets a probe load from. `None`
/// before Linux 5.11, where the verifier skips the branch with the missing helper.
#[inline(always)]
pub fn typed_task() -> Option<u64> {
    // SAFETY: the helper takes no arguments and cannot fail.
    let task = || unsafe { generated::bpf_get_current_task_btf() };
    usually(offset(|kernel| &kernel.has_typed_task) != 0).then(|| task() as u64)
}

/// Loads a member of a kernel struct whose type the verifier knows. `offset` must be a setting.
#[inline(always)]
pub fn typed_member<T: Pod>(base: u64, offset: u64) -> T {
    // SAFETY: the verifier knows the offset, and checks it against the struct's type.
    unsafe { ((base + offset) as *const T).read_volatile() }
}

#[inline(always)]
pub fn of_running_task<T: Pod>(offset: u64) -> Option<T> {
    match typed_task() {
        Some(task) => Some(typed_member(task, offset)),
        None => kernel(running_task() + offset),
    }
}

/// Copies as much of a C string as fits, and returns that length without the NUL.
#[inline(always)]
pub fn user_string(address: u64, into: &mut [u8]) -> Option<u64> {
    count_read();
    // SAFETY: the helper checks the address and writes at most `into.len()` bytes.
    let copied = unsafe {
        generated::bpf_probe_read_user_str(
            into.as_mut_ptr().cast(),
            into.len() as u32,
            address as _,
        )
    };
    (copied > 0).then(|| copied as u64 - 1)
}

/// Copies as much of a C string as fits, and says whether it could be read.
#[inline(always)]
pub fn kernel_string(address: u64, into: &mut [u8]) -> bool {
    let (target, size) = (into.as_mut_ptr().cast(), into.len() as u32);
    // SAFETY: the helper checks the address and writes at most `into.len()` bytes.
    unsafe { generated::bpf_probe_read_kernel_str(target, size, address as _) > 0 }
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes no arguments and cannot fail.
    unsafe { generated::bpf_ktime_get_ns() }
}
