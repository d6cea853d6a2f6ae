//! An error number in one byte, which is all the room that a cell's key has for it.

use bytemuck::{Pod, Zeroable};

/// Results from -1 down to this are error numbers.
const LOWEST_ERROR: i64 = -4095;

/// No error of user space has a higher number.
const LAST_ORDINARY: u16 = 191;

/// `ERESTARTSYS`, the first of the kernel's own errors.
const FIRST_INTERNAL: u16 = 512;

/// 0 for a call that did not fail.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct ShortErrno(u8);

impl ShortErrno {
    pub const NONE: Self = Self(0);
    const UNKNOWN: Self = Self(u8::MAX);

    #[inline(always)]
    pub fn of_result(result: i64) -> Self {
        if !(LOWEST_ERROR..0).contains(&result) {
            return Self::NONE;
        }
        match result.unsigned_abs() as u16 {
            number @ ..=LAST_ORDINARY => Self(number as u8),
            number @ FIRST_INTERNAL..=574 => {
                Self((number - FIRST_INTERNAL + LAST_ORDINARY + 1) as u8)
            }
            _ => Self::UNKNOWN,
        }
    }

    /// An error that has no byte of its own gets the highest number.
    pub fn number(self) -> Option<u16> {
        match u16::from(self.0) {
            0 => None,
            _ if self == Self::UNKNOWN => Some(LOWEST_ERROR.unsigned_abs() as u16),
            number @ ..=LAST_ORDINARY => Some(number),
            number => Some(number - LAST_ORDINARY - 1 + FIRST_INTERNAL),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_error_that_linux_has_keeps_its_number() {
        let number = |result| ShortErrno::of_result(result).number();
        for errno in (1..=133).chain(512..=531) {
            assert_eq!(number(-i64::from(errno)), Some(errno));
        }
        assert_eq!([number(0), number(8192), number(-4096)], [None; 3]);
        assert_eq!([number(-300), number(-575)], [Some(4095); 2]);
    }
}
