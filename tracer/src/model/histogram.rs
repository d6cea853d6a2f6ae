//! Counts by latency bucket, packed, since a trace holds several of these for every query.

use std::fmt;

use pgstrace_ebpf::rules::bucket;
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{SeqAccess, Visitor},
    ser::SerializeSeq,
};
use smallvec::SmallVec;

/// The number of a latency bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Bucket(pub u16);

impl Bucket {
    pub fn lower_ns(self) -> u64 {
        bucket::lower_bound(self.0)
    }

    /// Exclusive.
    pub fn upper_ns(self) -> u64 {
        bucket::upper_bound(self.0)
    }
}

const DIGIT_BITS: u32 = 21;
const LARGEST_DIGIT: u32 = (1 << DIGIT_BITS) - 1;
const PLACES: u32 = 4;

/// 21 bits of a bucket's count. The bits above them give the bucket, and which 21 bits these are.
/// A count below two million takes one digit.
#[derive(Clone, Copy)]
struct Digit(u32);

impl Digit {
    fn key(self) -> u32 {
        self.0 >> DIGIT_BITS
    }

    fn bucket(self) -> Bucket {
        Bucket((self.key() / PLACES) as u16)
    }

    fn worth(self) -> u64 {
        let unit = 1 << (self.key() % PLACES * DIGIT_BITS);
        u64::from(self.0 & LARGEST_DIGIT).saturating_mul(unit)
    }
}

/// It is encoded as a list of buckets and their counts.
#[derive(Clone, Default)]
pub struct Histogram(SmallVec<[Digit; 4]>);

impl Histogram {
    pub fn add(&mut self, bucket: Bucket, count: u64) {
        let first_key = u32::from(bucket.0.min(bucket::LAST + 1)) * PLACES;
        let mut carry = count;
        for key in first_key..first_key + PLACES {
            if carry == 0 {
                return;
            }
            let digit = self.digit(key);
            let sum = (digit.0 & LARGEST_DIGIT) + (carry as u32 & LARGEST_DIGIT);
            carry = (carry >> DIGIT_BITS) + u64::from(sum >> DIGIT_BITS);
            let saturates = carry > 0 && key % PLACES == PLACES - 1;
            let value = if saturates { LARGEST_DIGIT } else { sum };
            *digit = Digit(key << DIGIT_BITS | value & LARGEST_DIGIT);
        }
    }

    fn digit(&mut self, key: u32) -> &mut Digit {
        let at = self.0.partition_point(|digit| digit.key() < key);
        if self.0.get(at).is_none_or(|digit| digit.key() != key) {
            if self.0.len() == self.0.capacity() {
                // Doubling would leave a quarter of a long trace's memory unused.
                self.0.reserve_exact(8);
            }
            self.0.insert(at, Digit(key << DIGIT_BITS));
        }
        &mut self.0[at]
    }

    /// The buckets in use, in ascending order.
    pub fn counts(&self) -> impl DoubleEndedIterator<Item = (Bucket, u64)> {
        let buckets = self.0.chunk_by(|a, b| a.bucket() == b.bucket());
        buckets.map(|digits| {
            let worths = digits.iter().map(|digit| digit.worth());
            (digits[0].bucket(), worths.fold(0, u64::saturating_add))
        })
    }
}

impl PartialEq for Histogram {
    fn eq(&self, other: &Self) -> bool {
        self.counts().eq(other.counts())
    }
}

impl fmt::Debug for Histogram {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_map().entries(self.counts()).finish()
    }
}

impl Serialize for Histogram {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut list = out.serialize_seq(Some(self.counts().count()))?;
        (self.counts()).try_for_each(|pair| list.serialize_element(&pair))?;
        list.end()
    }
}

impl<'de> Deserialize<'de> for Histogram {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for Histogram {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a list of buckets and counts")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some((bucket, count)) = list.next_element()? {
            self.add(bucket, count);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::fuzzing::seeded())]

        #[test]
        fn it_counts_and_encodes_as_a_plain_list_does(
            additions in prop::collection::vec(
                (bucket::LAST - 12..=bucket::LAST, any::<u64>(), 0..64u32),
                0..200,
            )
        ) {
            let (mut packed, mut plain) = (Histogram::default(), BTreeMap::<_, u64>::new());
            for (bucket, bits, shift) in additions {
                let count = (bits >> shift).max(1);
                packed.add(Bucket(bucket), count);
                let sum = plain.entry(Bucket(bucket)).or_default();
                *sum = sum.saturating_add(count);
            }
            let plain = Vec::from_iter(plain);
            prop_assert_eq!(&Vec::from_iter(packed.counts()), &plain);
            let bytes = rmp_serde::to_vec(&plain).unwrap();
            prop_assert_eq!(&rmp_serde::to_vec(&packed).unwrap(), &bytes);
            prop_assert_eq!(rmp_serde::from_slice::<Histogram>(&bytes).unwrap(), packed);
        }
    }
}
