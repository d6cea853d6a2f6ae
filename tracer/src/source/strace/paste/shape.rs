//! Where a line's call starts and ends. This reads from the left, unlike `syntax`, because anything
//! may follow the result.

use std::ops::Range;

use memchr::{memchr, memchr2};

use super::{cuts, perf};
use crate::source::strace::syntax::{
    arguments,
    line::{self, Body, Ending, PidField, Stamp},
    names, notice,
    number::{integer, seconds},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// With the offset of its arguments.
    Call {
        arguments: usize,
    },
    Perf,
    Signal,
    /// An exit, or a message of strace's own.
    Other,
}

/// What a line begins as, if it begins as a tracer's.
pub fn start(text: &str) -> Option<Start> {
    let bytes = text.trim_end().as_bytes();
    let plain = line::split_prefix(bytes);
    if let Some((before, _)) = notice::split(bytes) {
        return (before.is_empty() || line::body(plain.1).is_some()).then_some(Start::Other);
    }
    let of = |(prefix, rest): (line::Prefix<'_>, &[u8])| match line::body(rest)? {
        Body::Signal => Some(Start::Signal),
        Body::Exit => Some(Start::Other),
        Body::Call {
            name,
            resumed,
            arguments,
            ending,
        } => {
            let is_timed = matches!(prefix.stamp, Some(Stamp::OfDay(_) | Stamp::Unix(_)));
            let is_worded = matches!(prefix.pid_field, Some(PidField::Word(_)));
            let may_be_sentence = is_worded && ending == Ending::Missing && bytes[0] != b'[';
            let arguments = arguments.as_ptr().addr() - bytes.as_ptr().addr();
            (is_timed || resumed || !may_be_sentence && names::is_known(name))
                .then_some(Start::Call { arguments })
        }
    };
    of(plain)
        .or_else(|| perf::arguments_at(text).map(|_| Start::Perf))
        .or_else(|| of(line::split_worded_prefix(bytes)?))
        .or_else(|| notice::whole(bytes).map(|_| Start::Other))
}

/// Whether a line has a pid or a time and no call yet, as when it was wrapped before a long word.
pub fn is_bare_prefix(text: &str) -> bool {
    if text.len() > 100 {
        return false;
    }
    let padded = format!("{text} ");
    let (prefix, rest) = line::split_prefix(padded.as_bytes());
    let is_sure = matches!(prefix.stamp, Some(Stamp::OfDay(_)))
        || matches!(prefix.stamp, Some(Stamp::Unix(time)) if time.is_precise)
        || text.trim_start().starts_with("[pid");
    let begins_resumed = rest.starts_with(b"<... ") && !rest.contains(&b'>');
    is_sure && (rest.is_empty() || begins_resumed) || perf::is_bare_prefix(text)
}

/// The offset of the quote that closes the string whose contents begin at `from`.
pub fn closing_quote(text: &str, mut from: usize) -> Option<usize> {
    loop {
        from += memchr2(b'\\', b'"', text.as_bytes().get(from..)?)?;
        if text.as_bytes()[from] == b'"' {
            return Some(from);
        }
        from += 2;
    }
}

/// The offsets of the bytes that are not in quotes.
pub fn outside_strings(text: &str) -> impl Iterator<Item = usize> {
    let mut next = 0;
    std::iter::from_fn(move || {
        loop {
            match text.as_bytes().get(next)? {
                b'"' => next = closing_quote(text, next + 1)? + 1,
                b'\\' => next += 2,
                _ => {
                    next += 1;
                    return Some(next - 1);
                }
            }
        }
    })
}

pub fn find_outside_strings(text: &str, wanted: &str) -> Option<usize> {
    outside_strings(text).find(|&at| text.as_bytes()[at..].starts_with(wanted.as_bytes()))
}

/// How a call ends. Offsets are from the start of its arguments.
pub struct End {
    /// Where the arguments end.
    pub arguments: usize,
    /// From the `=` or from `<unfinished`, up to any remark.
    pub result: Range<usize>,
    pub value: Option<i64>,
    pub has_duration: bool,
    /// A cut took the closing bracket or quote with it.
    pub is_unclosed: bool,
}

impl End {
    pub fn of(text: &str) -> Option<Self> {
        let closed = outside_strings(text).find_map(|at| match text.as_bytes()[at] {
            b')' => Self::with_result(text, at, at + 1),
            b'<' => Self::unfinished(text, at),
            _ => None,
        });
        closed.or_else(|| Self::after_cut(text))
    }

    fn unfinished(text: &str, at: usize) -> Option<Self> {
        let rest = ["<unfinished ...>", "<detached ...>"]
            .iter()
            .find_map(|mark| text[at..].strip_prefix(mark))?;
        (!rest.starts_with(')')).then(|| Self {
            arguments: text[..at].strip_suffix(' ').map_or(at, str::len),
            result: at..text.len() - rest.len(),
            value: None,
            has_duration: false,
            is_unclosed: false,
        })
    }

    /// The result's `=` comes after `from` and some blanks.
    fn with_result(text: &str, arguments: usize, from: usize) -> Option<Self> {
        let equals = text[from..].trim_start_matches([' ', '\t']);
        let start = text.len() - equals.len();
        let number = equals.strip_prefix("= ").filter(|_| start > from)?;
        let (value, rest) = match number.as_bytes() {
            [b'?', rest @ ..] => (None, rest),
            bytes => integer(bytes).map(|(value, rest)| (Some(value), rest))?,
        };
        if matches!(rest, [b'.', ..]) || rest.first().is_some_and(u8::is_ascii_alphanumeric) {
            return None;
        }
        let rest = after_details(rest);
        let after = after_duration(rest);
        Some(Self {
            arguments,
            result: start..text.len() - after.unwrap_or(rest).len(),
            value,
            has_duration: after.is_some(),
            is_unclosed: false,
        })
    }

    /// As in `pread64(27, "\4\0"... = 8192`. A quote may be left open, so an `=` of the SQL must
    /// not be taken for the result.
    fn after_cut(text: &str) -> Option<Self> {
        const MOST_TRIED: usize = 4;
        let mut places = text.rmatch_indices(" = ").take(MOST_TRIED);
        places.find_map(|(at, _)| {
            let before = text[..at].trim_end();
            let arguments = before.strip_suffix(')').unwrap_or(before);
            let end = Self::with_result(text, arguments.len(), at)?;
            let ends_as_call = arguments.len() < before.len()
                && (arguments.rsplit_once(", "))
                    .is_some_and(|(_, last)| last == "NULL" || last.parse::<u64>().is_ok());
            let is_call = cuts::ends_in_any_mark(arguments)
                || (end.has_duration || ends_as_call) && cuts::first_mark(arguments).is_some();
            let is_unclosed = true;
            is_call.then_some(Self { is_unclosed, ..end })
        })
    }

    /// Whether the call's first string is as long as it should be, if it has one.
    pub fn has_whole_data(&self, text: &str) -> Option<bool> {
        let (shown, is_shortened) = shown_data(&text[..self.arguments])?;
        // People give strace's -s a round number.
        Some(match is_shortened {
            true => shown.is_multiple_of(8) || shown.is_multiple_of(10),
            false => self.value == Some(shown as i64),
        })
    }

    /// By how many bytes the result exceeds a string that strace did not shorten.
    pub fn missing_data(&self, text: &str) -> Option<i64> {
        let (shown, is_shortened) = shown_data(&text[..self.arguments])?;
        let size = self.value.filter(|&size| size >= 0 && !is_shortened)?;
        Some(size - shown as i64)
    }
}

/// The size of the first string after any descriptor, and whether dots follow it.
fn shown_data(text: &str) -> Option<(usize, bool)> {
    let text = text.as_bytes();
    let rest = arguments::descriptor(text).map_or(text, |(_, rest)| rest);
    let mut data = Vec::new();
    let after = arguments::unescape(&rest[memchr(b'"', rest)? + 1..], usize::MAX, &mut data)?;
    Some((data.len(), after.starts_with(b"...")))
}

/// Whether all that follows a result's number, before any duration, is strace's.
#[inline]
pub fn is_all_result(rest: &[u8]) -> bool {
    after_details(rest).is_empty()
}

/// Skips a descriptor's label, an error's name, and explanations in brackets.
fn after_details(mut rest: &[u8]) -> &[u8] {
    if let [b'<', b'/' | b'\\' | b'a'..=b'z' | b'A'..=b'Z', ..] = rest
        && let Some((_, after)) = arguments::label(rest)
    {
        // A device's label has a label inside it.
        let after = after.strip_prefix(b">").unwrap_or(after);
        rest = after.strip_prefix(b"(deleted)").unwrap_or(after);
    }
    if let [b' ', b'E', b'A'..=b'Z' | b'2', name @ ..] = rest {
        let in_name = |byte: &&u8| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_');
        rest = &name[name.iter().take_while(in_name).count()..];
    }
    while let [b' ', b'(', inside @ ..] = rest
        && let Some(after) = after_bracket(inside)
    {
        rest = after;
    }
    if let [b' ', b'/', b'*', inside @ ..] = rest
        && let Some(at) = memchr::memmem::find(inside, b"*/")
    {
        rest = &inside[at + 2..];
    }
    rest.strip_prefix(b" <unavailable>").unwrap_or(rest)
}

fn after_bracket(mut rest: &[u8]) -> Option<&[u8]> {
    let mut depth = 1usize;
    while depth > 0 {
        let at = memchr2(b'(', b')', rest)?;
        depth = if rest[at] == b'(' {
            depth + 1
        } else {
            depth - 1
        };
        rest = &rest[at + 1..];
    }
    Some(rest)
}

fn after_duration(rest: &[u8]) -> Option<&[u8]> {
    seconds(rest.strip_prefix(b" <")?)?.1.strip_prefix(b">")
}
