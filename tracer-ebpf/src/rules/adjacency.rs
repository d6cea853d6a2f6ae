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

/// Whether a process's read is in another file than its last, or not further on in the same file.
/// A bitmap scan reads in file order, and a plain index scan does not. `last` remembers the read.
#[inline(always)]
pub fn is_out_of_order(last: &mut u64, file: u64, offset: u64) -> bool {
    // The upper half stands for the file, and the lower half is the block's number.
    let place = (file ^ file << 32) & !0xffff_ffff | (offset >> 13) & 0xffff_ffff;
    let previous = core::mem::replace(last, place);
    place <= previous || (place ^ previous) >> 32 != 0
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
    fn a_step_back_or_to_another_file_is_out_of_order() {
        let mut last = 0;
        let reads = [(1, 5), (1, 9), (1, 7), (1, 8), (2, 9), (2, 9)];
        let found = reads.map(|(file, block)| is_out_of_order(&mut last, file, block * 8192));
        assert_eq!(found, [true, false, true, false, true, true]);
    }

    #[test]
    fn a_gap_a_repeat_and_a_forgotten_read_are_not_adjacent() {
        assert_eq!(adjacent([1, 3, 5]), [false; 3]);
        assert_eq!(adjacent([1, 1]), [false; 2]);
        assert_eq!(adjacent([1, 33, 2]), [false; 3]);
    }
}
