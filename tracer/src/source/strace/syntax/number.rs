//! Numbers at the start of a text. Each function also returns the rest of the text.

pub use crate::units::SECOND_NS;

/// Any number of this many digits fits a `u64`.
const MOST_DIGITS: usize = 19;

/// The nanoseconds in one unit of the last decimal place, by the number of places.
const PLACE_NS: [u64; 10] = [
    SECOND_NS,
    100_000_000,
    10_000_000,
    1_000_000,
    100_000,
    10_000,
    1_000,
    100,
    10,
    1,
];

#[inline(always)]
pub fn decimal(text: &[u8]) -> Option<(u64, &[u8])> {
    let (mut value, mut rest) = (0u64, text);
    while let [digit @ b'0'..=b'9', after @ ..] = rest {
        value = value.wrapping_mul(10).wrapping_add((digit - b'0').into());
        rest = after;
    }
    (1..=MOST_DIGITS)
        .contains(&(text.len() - rest.len()))
        .then_some((value, rest))
}

pub fn digits(text: &[u8], radix: u32) -> Option<(u64, &[u8])> {
    let (mut value, mut length) = (0u64, 0);
    while let Some(digit) = text
        .get(length)
        .and_then(|&byte| char::from(byte).to_digit(radix))
    {
        value = value.checked_mul(radix.into())?.checked_add(digit.into())?;
        length += 1;
    }
    (length > 0).then(|| (value, &text[length..]))
}

/// Decimal or hexadecimal, as strace prints an argument or a result.
#[inline(always)]
pub fn integer(text: &[u8]) -> Option<(i64, &[u8])> {
    let (value, rest) = match text {
        [b'0', b'x', rest @ ..] => digits(rest, 16)?,
        [b'-', rest @ ..] => decimal(rest).map(|(value, rest)| (value.wrapping_neg(), rest))?,
        // strace prints a result unsigned. That of `rt_sigreturn` is whatever the signal found in
        // the register, so it can have twenty digits.
        _ => decimal(text).or_else(|| digits(text, 10))?,
    };
    Some((value.cast_signed(), rest))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seconds {
    pub ns: u64,
    /// It has microseconds, or better.
    pub is_precise: bool,
}

/// Eight digits at once, since most of a line's digits are in its times.
#[inline(always)]
fn eight_digits(text: [u8; 8]) -> Option<u64> {
    const EACH: u64 = 0x0101_0101_0101_0101;
    let digits = u64::from_le_bytes(text) ^ (EACH * b'0' as u64);
    if (digits | digits.wrapping_add(EACH * 6)) & (EACH * 0xf0) != 0 {
        return None;
    }
    let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some((fours.wrapping_mul(10_000) + (fours >> 32)) & 0xffff_ffff)
}

/// Parses the last eight bytes of a time with microseconds, such as `0.000123`.
#[inline(always)]
pub fn last_microseconds(text: [u8; 8]) -> Option<Seconds> {
    let word = u64::from_le_bytes(text);
    // Move the digit of the seconds over the decimal point.
    let digits = (word & !0xffff) | (word & 0xff) << 8 | u64::from(b'0');
    let ns = eight_digits(digits.to_le_bytes()).filter(|_| text[1] == b'.')? * 1_000;
    Some(Seconds {
        ns,
        is_precise: true,
    })
}

/// As `-tt` prints it by default.
#[inline(always)]
pub fn usual_time_of_day(text: &[u8; 15]) -> Option<Seconds> {
    let [h1, h2, b':', m1, m2, b':', s1, last @ ..] = *text else {
        return None;
    };
    let [hours, minutes, tens] = [[h1, h2], [m1, m2], [b'0', s1]].map(|pair| {
        decimal(&pair)
            .filter(|(_, rest)| rest.is_empty())
            .map(|(value, _)| value)
    });
    let mut time = last_microseconds(last)?;
    time.ns += ((hours? * 60 + minutes?) * 60 + tens? * 10) * SECOND_NS;
    Some(time)
}

/// As `-ttt` prints it by default.
#[inline(always)]
pub fn usual_unix_time(text: &[u8; 17]) -> Option<Seconds> {
    let [first @ b'1'..=b'3', ref rest @ ..] = *text else {
        return None;
    };
    let tens = u64::from(first - b'0') * 100_000_000 + eight_digits(*rest.first_chunk()?)?;
    let mut time = last_microseconds(*rest.last_chunk()?)?;
    time.ns += tens * 10 * SECOND_NS;
    Some(time)
}

/// With a decimal point, a decimal comma or neither.
#[inline(always)]
pub fn seconds(text: &[u8]) -> Option<(Seconds, &[u8])> {
    // Far from overflow, so that times can be added and given a sign.
    let (whole, rest) = decimal(text).filter(|&(whole, _)| whole < 1 << 32)?;
    let (fraction, places, rest) = match rest {
        [b'.' | b',', after @ ..] => {
            let (fraction, rest) = decimal(after)?;
            (fraction, after.len() - rest.len(), rest)
        }
        _ => (0, 0, rest),
    };
    let ns = whole * SECOND_NS + PLACE_NS.get(places)? * fraction;
    let is_precise = places >= 6;
    Some((Seconds { ns, is_precise }, rest))
}

/// A whole text that is a time of perf's, in nanoseconds.
pub fn milliseconds(text: &[u8]) -> Option<u64> {
    // With -T, perf counts from the machine's start, which can be years ago.
    let (whole, rest) = decimal(text).filter(|&(whole, _)| whole < 1 << 40)?;
    let [b'.' | b',', places @ ..] = rest else {
        return None;
    };
    let (fraction, []) = decimal(places)? else {
        return None;
    };
    Some(whole * 1_000_000 + PLACE_NS.get(places.len() + 3)? * fraction)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::fuzzing::seeded())]

        #[test]
        fn the_usual_forms_read_as_any_other_would(text in "[1-3][0-9/:]{9}[.:][0-9/:]{6}|[1-3][0-9]{9}\\.[0-9]{6}") {
            let text = text.as_bytes();
            let general = |text| seconds(text).filter(|(_,rest)| rest.is_empty()).map(|(time,_)| time);
            prop_assert_eq!(usual_unix_time(text.try_into().unwrap()), general(text));
            prop_assert_eq!(last_microseconds(text[9..].try_into().unwrap()), general(&text[9..]));
        }
    }

    #[test]
    fn a_time_of_day_is_from_midnight() {
        assert_eq!(
            usual_time_of_day(b"23:59:58.000017").unwrap().ns,
            86_398_000_017_000
        );
    }
}
