//! The quick test that a line is as strace wrote it. It runs for nearly every line of a long log.

use super::{characters, cuts, shape};
use crate::source::strace::syntax::line::{self, Body, Ending, Line, PidField};

/// A changed quote or a cut shows early, so the data further on is not read.
const ARGUMENTS_READ: usize = 129;

#[inline(always)]
pub fn split(text: &[u8], has_durations: bool) -> Option<Line<'_>> {
    let line = line::split(text)?;
    // strace does not indent a pid, and `cat -n` does indent its numbers.
    if text[0] == b' ' && matches!(line.prefix.pid_field, Some(PidField::Pid(_))) {
        return None;
    }
    let Body::Call {
        arguments, ending, ..
    } = line.body
    else {
        return (text.ends_with(b"---") || text.ends_with(b"+++")).then_some(line);
    };
    let ends_well = match ending {
        Ending::Returned(outcome) if outcome.duration.is_some() != has_durations => false,
        Ending::Returned(outcome) if outcome.rest.is_empty() => outcome.value != Ok(-1),
        Ending::Returned(outcome) => shape::is_all_result(outcome.rest),
        Ending::Unfinished => text.ends_with(b"d ...>"),
        Ending::Never => text.ends_with(b"?"),
        Ending::Missing => false,
    };
    let start = &arguments[..arguments.len().min(ARGUMENTS_READ)];
    (ends_well && !(may_be_changed(start) && is_changed(start))).then_some(line)
}

/// Finds curly quotes, the start of an entity, dots after a blank or a bracket, and `snip`. It
/// looks at 16 pairs of bytes at a time without a branch, which the compiler vectorises.
#[inline(always)]
fn may_be_changed(text: &[u8]) -> bool {
    let is_odd = |first: u8, second: u8| {
        (first >= 0x80)
            | (first == b'&') & ((second == b'q') | (second == b'l') | (second == b'#'))
            | (second == b'.') & ((first == b' ') | (first == b'['))
            | (first == b's') & (second == b'n')
    };
    let has_odd_pair = |piece: &[u8; 17]| {
        (0..16).fold(false, |found, at| found | is_odd(piece[at], piece[at + 1]))
    };
    let Some(last) = text.last_chunk() else {
        return (text.iter()).any(|&byte| matches!(byte, b'.' | b'&' | b'n' | 0x80..));
    };
    let (mut found, mut rest) = (has_odd_pair(last), text);
    while let Some(piece) = rest.first_chunk() {
        found |= has_odd_pair(piece);
        rest = &rest[16..];
    }
    found
}

/// strace itself writes dots in a struct, as in `{st_size=8192, ...}`.
#[cold]
fn is_changed(arguments: &[u8]) -> bool {
    let ascii = str::from_utf8(arguments)
        .ok()
        .filter(|text| text.is_ascii());
    ascii.is_none_or(|text| characters::has_entity(text) || cuts::find(text, true).is_some())
}
