//! Stores many series' sums column by column, which compresses far better than one after another.

use crate::model::{
    calls::Calls,
    histogram::{Bucket, Histogram},
    latency::Latency,
    record::SeriesId,
};

// A series' flags. Neighbouring series often come from the same calls, and so share figures.
const HAS_BYTES: u8 = 1;
const SAME_COUNT: u8 = 1 << 1;
const SAME_TOTAL: u8 = 1 << 2;
const SAME_MAX: u8 = 1 << 3;
const NO_MAX: u8 = 1 << 4;
const MAX_IS_TOTAL: u8 = 1 << 5;
const HAS_HISTOGRAM: u8 = 1 << 6;
/// It has a field that has no column, so all of it is in `RARE`.
const IS_RARE: u8 = 1 << 7;

const IDS: usize = 0;
const FLAGS: usize = 1;
const COUNTS: usize = 2;
const BYTES: usize = 3;
const TOTALS: usize = 4;
const MAXIMA: usize = 5;
/// The lowest two bytes of each time, which are random and would spoil the others' compression.
const NOISE: usize = 6;
const BUCKETS: usize = 7;
const BUCKET_COUNTS: usize = 8;
const RARE: usize = 9;
const COLUMNS: usize = 10;

fn put(column: &mut Vec<u8>, number: u64) {
    // Writing to memory cannot fail.
    let _ = leb128::write::unsigned(column, number);
}

fn take(column: &mut &[u8]) -> Option<u64> {
    leb128::read::unsigned(column).ok()
}

/// The count, the total and the maximum.
fn figures(calls: &Calls) -> [u64; 3] {
    [calls.count, calls.latency.total_ns, calls.latency.max_ns]
}

fn from_columns(
    [count, total_ns, max_ns]: [u64; 3],
    bytes: Option<u64>,
    buckets: Histogram,
) -> Calls {
    let latency = Latency {
        total_ns,
        max_ns,
        buckets,
        ..Latency::default()
    };
    Calls {
        count,
        bytes,
        latency,
        ..Calls::default()
    }
}

pub fn pack<'a>(
    all: impl Iterator<Item = (SeriesId, &'a Calls)>,
    out: &mut Vec<u8>,
) -> anyhow::Result<()> {
    let (mut columns, mut last_id, mut last) = (<[Vec<u8>; COLUMNS]>::default(), 0, [0; 3]);
    for (SeriesId(id), calls) in all {
        put(
            &mut columns[IDS],
            id.wrapping_sub(std::mem::replace(&mut last_id, id)).into(),
        );
        let (own @ [count, total_ns, max_ns], buckets) = (figures(calls), &calls.latency.buckets);
        if *calls != from_columns(own, calls.bytes, buckets.clone()) {
            columns[FLAGS].push(IS_RARE);
            rmp_serde::encode::write(&mut columns[RARE], calls)?;
            continue;
        }
        let flag = |flag: u8, is_set: bool| if is_set { flag } else { 0 };
        let of_max = [(NO_MAX, 0), (MAX_IS_TOTAL, total_ns), (SAME_MAX, last[2])];
        let of_max = of_max
            .into_iter()
            .find(|&(_, ns)| ns == max_ns)
            .map_or(0, |(flag, _)| flag);
        let bucket_count = buckets.counts().count();
        columns[FLAGS].push(
            flag(HAS_BYTES, calls.bytes.is_some())
                | flag(SAME_COUNT, count == last[0])
                | flag(SAME_TOTAL, total_ns == last[1])
                | flag(HAS_HISTOGRAM, bucket_count > 0)
                | of_max,
        );
        if count != last[0] {
            put(&mut columns[COUNTS], count);
        }
        calls
            .bytes
            .inspect(|&bytes| put(&mut columns[BYTES], bytes));
        for (column, time_ns, is_stored) in [
            (TOTALS, total_ns, total_ns != last[1]),
            (MAXIMA, max_ns, of_max == 0),
        ] {
            if is_stored {
                put(&mut columns[column], time_ns >> 16);
                columns[NOISE].extend((time_ns as u16).to_le_bytes());
            }
        }
        if bucket_count > 0 {
            put(&mut columns[BUCKET_COUNTS], bucket_count as u64);
        }
        let mut last_bucket = 0;
        for (Bucket(number), count) in buckets.counts() {
            put(
                &mut columns[BUCKETS],
                number
                    .wrapping_sub(std::mem::replace(&mut last_bucket, number))
                    .into(),
            );
            put(&mut columns[BUCKET_COUNTS], count);
        }
        last = own;
    }
    for column in columns {
        put(out, column.len() as u64);
        out.extend(column);
    }
    Ok(())
}

/// `None` if the bytes are damaged.
pub fn unpack(mut bytes: &[u8]) -> Option<Vec<(SeriesId, Calls)>> {
    let mut columns = [&[][..]; COLUMNS];
    for column in &mut columns {
        let length = take(&mut bytes)?.try_into().ok()?;
        *column = bytes.split_off(..length)?;
    }
    let (mut all, mut id, mut last) = (Vec::new(), 0u32, [0; 3]);
    for &flags in columns[FLAGS] {
        id = id.wrapping_add(take(&mut columns[IDS])? as u32);
        let has = |flag: u8| flags & flag != 0;
        if has(IS_RARE) {
            all.push((SeriesId(id), rmp_serde::from_read(&mut columns[RARE]).ok()?));
            continue;
        }
        let count = if has(SAME_COUNT) {
            last[0]
        } else {
            take(&mut columns[COUNTS])?
        };
        let bytes = if has(HAS_BYTES) {
            Some(take(&mut columns[BYTES])?)
        } else {
            None
        };
        let mut time_ns = |column: usize| {
            let noise = u16::from_le_bytes(columns[NOISE].split_off(..2)?.try_into().ok()?);
            Some(take(&mut columns[column])? << 16 | u64::from(noise))
        };
        let total_ns = if has(SAME_TOTAL) {
            last[1]
        } else {
            time_ns(TOTALS)?
        };
        let max_ns = match flags {
            _ if has(NO_MAX) => 0,
            _ if has(MAX_IS_TOTAL) => total_ns,
            _ if has(SAME_MAX) => last[2],
            _ => time_ns(MAXIMA)?,
        };
        let (mut buckets, mut number) = (Histogram::default(), 0u16);
        for _ in 0..if has(HAS_HISTOGRAM) {
            take(&mut columns[BUCKET_COUNTS])?
        } else {
            0
        } {
            number = number.checked_add(take(&mut columns[BUCKETS])?.try_into().ok()?)?;
            buckets.add(Bucket(number), take(&mut columns[BUCKET_COUNTS])?);
        }
        last = [count, total_ns, max_ns];
        all.push((SeriesId(id), from_columns(last, bytes, buckets)));
    }
    Some(all)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{capture::read_from, model::record::Record};

    /// The busiest interval of a real capture.
    fn sample() -> (Vec<(SeriesId, Calls)>, Vec<u8>) {
        let (mut all, mut packed) = (Vec::new(), Vec::new());
        let keep = |record| {
            if let Record::Interval(interval) = record
                && interval.calls.len() > all.len()
            {
                all = interval.calls;
            }
            Ok(())
        };
        read_from(
            &include_bytes!("../../tests/fixtures/format-2.pgstrace")[..],
            "it",
            keep,
        )
        .unwrap();
        pack(all.iter().map(|(id, calls)| (*id, calls)), &mut packed).unwrap();
        (all, packed)
    }

    #[test]
    fn every_field_comes_back() {
        let (all, packed) = sample();
        assert!(all.iter().any(|(_, calls)| calls.errors > 0) && all.len() > 100);
        assert_eq!(unpack(&packed), Some(all));
    }

    proptest! {
        #![proptest_config(crate::fuzzing::seeded())]

        #[test]
        fn damage_gives_no_panic_and_no_more_series(at: prop::sample::Index, byte: u8) {
            let (_, mut packed) = sample();
            *at.get_mut(&mut packed) = byte;
            prop_assert!(unpack(&packed).is_none_or(|all| all.len() < packed.len()));
        }
    }
}
