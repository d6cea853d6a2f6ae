//! Whether a read is next to a recent one, on either side: asynchronous reads finish in any order.
//!
//! The probes keep a table for each backend, and the strace source keeps one for each statement,
//! because a log does not show which backend an io worker reads for.

/// Records a read in `bounds`, a small hash table of where recent reads started and ended, and
/// returns whether it touches one of them. `start` and `end` are hashes of its file and offsets.
#[inline(always)]
pub fn note_read<const N: usize>(bounds: &mut [u64; N], start: u64, end: u64) -> bool {
    // The lowest bit of an entry tells an end from a start.
    const AS_END: u64 = 1;
    let mut swap = |bound: u64| core::mem::replace(&mut bounds[bound as usize / 2 % N], bound);
    let follows = swap(start & !AS_END) == start | AS_END;
    let precedes = swap(end | AS_END) == end & !AS_END;
    follows | precedes
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For reads of one block each, with a hash under which no two blocks collide.
    fn adjacent<const N: usize>(blocks: [u64; N]) -> [bool; N] {
        let mut bounds = [0; 32];
        let hash = |block: u64| (1 << 40) + block * 2;
        blocks.map(|block| note_read(&mut bounds, hash(block), hash(block + 1)))
    }

    #[test]
    fn a_scan_is_adjacent_in_either_direction_and_when_interleaved() {
        assert_eq!(adjacent([1, 2, 3]), [false, true, true]);
        assert_eq!(adjacent([3, 2, 1]), [false, true, true]);
        assert_eq!(adjacent([1, 10, 2, 11]), [false, false, true, true]);
    }

    #[test]
    fn a_gap_a_repeat_and_a_forgotten_read_are_not_adjacent() {
        assert_eq!(adjacent([1, 3, 5]), [false; 3]);
        assert_eq!(adjacent([1, 1]), [false; 2]);
        assert_eq!(adjacent([1, 33, 2]), [false; 3]);
    }
}
