//! The contract between pgstrace's probes and its user space. Internal: it changes with the probes.
//!
//! Everything here is plain data or a pure function, so both sides compile the same definition.
#![cfg_attr(not(test), no_std)]

pub mod abi;
pub mod rules;

/// Folds `value` into `hash` so that every input bit reaches every output bit.
#[inline(always)]
pub const fn mix(hash: u64, value: u64) -> u64 {
    let x = (hash.rotate_left(23) ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ (x >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93);
    x ^ (x >> 29)
}

/// Returns `condition`, and has the compiler move the code that it leads to out of the way.
#[inline(always)]
pub const fn rarely(condition: bool) -> bool {
    if condition {
        core::hint::cold_path();
        true
    } else {
        false
    }
}

/// Returns `condition`, and has the compiler keep the code that it leads to in line.
#[inline(always)]
pub const fn usually(condition: bool) -> bool {
    !rarely(!condition)
}
