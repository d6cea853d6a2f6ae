//! What each process publishes for the workers that serve it, by PostgreSQL's process number.

use aya_ebpf::{btf_maps::Array, macros::btf_map};
use pgstrace_ebpf::abi::task::Slot;

#[btf_map]
static SLOTS: Array<Slot, 1> = Array::new();

#[inline(always)]
pub fn get(number: u32) -> Option<&'static mut Slot> {
    // SAFETY: a map value outlives the program run. Each field is one aligned word or byte, so a
    // reader on another CPU sees an old or a new value and never a mixture.
    SLOTS.get_ptr_mut(number).map(|slot| unsafe { &mut *slot })
}
