//! Latency buckets: eight to each power of two, so none is wider than 12.5% of its lower bound.

const SUB_BITS: u32 = 3;
const PER_OCTAVE: u64 = 1 << SUB_BITS;

/// The bucket of the longest duration that fits a `u64`.
pub const LAST: u16 = index_of(u64::MAX);

/// The bucket that holds a duration of `ns` nanoseconds.
#[inline(always)]
pub const fn index_of(ns: u64) -> u16 {
    let shift = log2(ns | PER_OCTAVE) - SUB_BITS as u64;
    (shift * PER_OCTAVE + (ns >> shift)) as u16
}

/// The shortest duration in a bucket.
pub const fn lower_bound(index: u16) -> u64 {
    if index > LAST {
        return u64::MAX;
    }
    let index = index as u64;
    if index < PER_OCTAVE {
        return index;
    }
    (PER_OCTAVE + index % PER_OCTAVE) << (index / PER_OCTAVE - 1)
}

/// The shortest duration that is too long for a bucket.
pub const fn upper_bound(index: u16) -> u64 {
    lower_bound(index.saturating_add(1))
}

/// Counts the bits below the highest one. It does not branch, as each branch doubles the paths
/// that the verifier follows.
#[inline(always)]
const fn log2(mut x: u64) -> u64 {
    x |= x >> 1;
    x |= x >> 2;
    x |= x >> 4;
    x |= x >> 8;
    x |= x >> 16;
    x |= x >> 32;
    (x >> 1).count_ones() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_tile_the_range_without_gaps() {
        for index in 0..LAST {
            assert_eq!(index_of(lower_bound(index)), index);
            assert_eq!(index_of(upper_bound(index) - 1), index);
        }
        assert_eq!(lower_bound(0), 0);
        assert_eq!(upper_bound(LAST), u64::MAX);
    }

    #[test]
    fn no_bucket_is_wider_than_an_eighth() {
        for index in index_of(8)..LAST {
            let width = upper_bound(index) - lower_bound(index);
            assert!(width <= lower_bound(index) / 8, "bucket {index}");
        }
    }

    #[test]
    fn known_bounds() {
        assert_eq!(upper_bound(index_of(190_000)), 196_608);
        assert_eq!(upper_bound(index_of(196_608)), 212_992);
    }
}
