//! The summary that `perf trace -s` prints: a table for each thread.

use super::{
    names,
    number::{decimal, milliseconds},
    table::{count, words},
};

#[derive(Debug, PartialEq)]
pub enum PerfLine<'a> {
    /// `Summary of events:`
    Title,
    /// As in `postgres (15644), 6 events, 33.3%`. Entering a call is an event, and so is leaving it.
    Thread {
        pid: Option<u32>,
        events: u64,
        /// Of all events, in tenths of a percent.
        share: u64,
    },
    Heading,
    Row {
        name: &'a [u8],
        calls: u64,
        /// Older versions have no such column.
        errors: Option<u64>,
        ns: u64,
    },
    /// As in `EAGAIN: 3`, under `--errno-summary`.
    Errno(&'a [u8], u64),
}

pub fn parse(line: &[u8]) -> Option<PerfLine<'_>> {
    const MOST_WORDS: usize = 12;
    let cells: Vec<_> = words(line).take(MOST_WORDS).collect();
    match cells[..] {
        [b"Summary", b"of", b"events:"] => Some(PerfLine::Title),
        [b"syscall", b"calls", .., b"max" | b"stddev"] | [b"(msec)", ..] => Some(PerfLine::Heading),
        [[b'E', b'A'..=b'Z' | b'2', .., b':'], number] => Some(PerfLine::Errno(
            cells[0].strip_suffix(b":")?,
            count(number)?,
        )),
        [name, calls, ref rest @ ..] if names::is_known(name) && count(calls).is_some() => {
            let errors = count(rest.first()?);
            // The total, least, mean and greatest time. A mail wraps the deviation after them.
            let mut times = rest[usize::from(errors.is_some())..]
                .iter()
                .map(|cell| milliseconds(cell));
            let [ns, ..] = [
                times.next()??,
                times.next()??,
                times.next()??,
                times.next()??,
            ];
            let rest = &rest[usize::from(errors.is_some()) + 4..];
            (rest.len() <= 1).then_some(PerfLine::Row {
                name,
                calls: count(calls)?,
                errors,
                ns,
            })
        }
        _ => thread(&cells),
    }
}

/// Whether a line is only the last column, which is past the width of a mail and is not used.
pub fn is_wrapped_cell(line: &[u8]) -> bool {
    matches!(line, b"stddev" | b"(%)") || line.strip_suffix(b"%").and_then(milliseconds).is_some()
}

fn thread(cells: &[&[u8]]) -> Option<PerfLine<'static>> {
    let at = cells.iter().position(|cell| cell.starts_with(b"events"))?;
    let (pid, share) = match (&cells[..at], &cells[at + 1..]) {
        ([b"total,", _], _) => (None, 1000),
        ([.., [b'(', pid @ .., b')', b','], _], [share, ..]) => {
            let (whole, [b'.' | b',', tenths @ b'0'..=b'9', b'%', ..]) = decimal(share)? else {
                return None;
            };
            let share = whole.min(100) * 10 + u64::from(tenths - b'0');
            (Some(count(pid)?.try_into().ok()?), share)
        }
        _ => return None,
    };
    let events = count(cells[at - 1])?;
    Some(PerfLine::Thread { pid, events, share })
}
