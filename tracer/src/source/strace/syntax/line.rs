//! One line of a trace: its pid, its time and its call.
//!
//! These functions run for every line and return large values, so they are inlined.

use std::sync::LazyLock;

use memchr::memchr;
use rustc_hash::FxHashMap;

use super::names;
use super::number::{
    SECOND_NS, Seconds, decimal, integer, last_microseconds, seconds, usual_time_of_day,
    usual_unix_time,
};

/// A smaller time cannot be a date, so it is a delay printed by `-r`.
const EARLIEST_DATE_NS: u64 = 100_000_000 * SECOND_NS;
const LARGEST_PID: u64 = 1 << 22;

/// The bytes of a syscall's name.
const IN_NAME: [bool; 256] = {
    let (mut table, mut byte) = ([false; _], 0);
    while byte < table.len() {
        table[byte] = matches!(byte as u8, b'a'..=b'z' | b'0'..=b'9' | b'_');
        byte += 1;
    }
    table
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PidField<'a> {
    Pid(u32),
    /// What someone put in a pid's place before publishing the log.
    Word(&'a [u8]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stamp {
    Unix(Seconds),
    OfDay(Seconds),
    SincePrevious(Seconds),
    /// As `perf trace` gives it.
    SinceStart(Seconds),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Prefix<'a> {
    pub pid_field: Option<PidField<'a>>,
    pub stamp: Option<Stamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body<'a> {
    Call {
        name: &'a [u8],
        /// It is the second half of a call.
        resumed: bool,
        /// From after the bracket, or after `resumed>`.
        arguments: &'a [u8],
        ending: Ending<'a>,
    },
    Signal,
    Exit,
}

impl Body<'_> {
    pub fn is_unfinished(&self) -> bool {
        matches!(
            self,
            Self::Call {
                ending: Ending::Unfinished,
                ..
            }
        )
    }
}

#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub prefix: Prefix<'a>,
    pub body: Body<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending<'a> {
    Returned(Outcome<'a>),
    /// `= ?`, as for `exit_group`.
    Never,
    Unfinished,
    /// The line stops short.
    Missing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome<'a> {
    pub value: Result<i64, Errno<'a>>,
    /// What follows the value, such as the path that `-y` gives a descriptor.
    pub rest: &'a [u8],
    pub duration: Option<Seconds>,
}

/// A name such as `EAGAIN`. The text after it may be in any language.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno<'a>(pub &'a [u8]);

impl Errno<'_> {
    /// The error's number on Linux. An unknown name gets the largest possible number.
    pub fn number(self) -> i64 {
        const LARGEST: i32 = 4095;
        static NUMBERS: LazyLock<FxHashMap<&[u8], i32>> = LazyLock::new(|| {
            let named =
                |number: i32| Some((syscalls::Errno::new(number).name()?.as_bytes(), number));
            (1..LARGEST).filter_map(named).collect()
        });
        (*NUMBERS.get(self.0).unwrap_or(&LARGEST)).into()
    }
}

/// `None` unless it is a call, a signal or an exit.
#[inline(always)]
pub fn split(text: &[u8]) -> Option<Line<'_>> {
    let (prefix, rest) = split_prefix(text);
    body(rest).map(|body| Line { prefix, body })
}

/// Drops what a paste, an email or Ctrl-C's echo puts before a line.
#[inline(always)]
pub fn unindent(mut text: &[u8]) -> &[u8] {
    while let [b' ' | b'\t' | b'>', rest @ ..]
    | [b'^', b'C', rest @ ..]
    | [0xef, 0xbb, 0xbf, rest @ ..] = text
    {
        text = rest;
    }
    text
}

#[inline(always)]
pub fn split_prefix(line: &[u8]) -> (Prefix<'_>, &[u8]) {
    let line = unindent(line);
    let (pid_field, rest) = pid_field(line).map_or((None, line), |(pid, rest)| (Some(pid), rest));
    after_pid(pid_field, rest)
}

/// Takes the first word for an anonymised pid. A last resort, since any sentence begins with a
/// word.
pub fn split_worded_prefix(line: &[u8]) -> Option<(Prefix<'_>, &[u8])> {
    let line = unindent(line);
    let (word, rest) = line.split_at(memchr(b' ', line)?);
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-<>[]*#$".contains(byte);
    (word.iter().all(is_word)).then(|| after_pid(Some(PidField::Word(word)), rest))
}

#[inline(always)]
fn after_pid<'a>(pid_field: Option<PidField<'a>>, rest: &'a [u8]) -> (Prefix<'a>, &'a [u8]) {
    let rest = rest.trim_ascii_start();
    let (stamp, mut rest) = stamp(rest).map_or((None, rest), |(field, rest)| (Some(field), rest));
    // Skip the delay of `-r` after `-t`, the syscall number of `-n` and the address of `-i`.
    loop {
        rest = rest.trim_ascii_start();
        let end = match rest {
            [b'(', b'+', ..] => memchr(b')', rest),
            [b'[', ..] => memchr(b']', rest),
            _ => None,
        };
        match end {
            Some(end) => rest = &rest[end + 1..],
            None => return (Prefix { pid_field, stamp }, rest),
        }
    }
}

#[inline(always)]
fn pid_field(line: &[u8]) -> Option<(PidField<'_>, &[u8])> {
    if let Some(rest) = line.strip_prefix(b"[pid") {
        let (inside, rest) = rest.split_at(memchr(b']', rest)?);
        let inside = inside.trim_ascii();
        let pid_field = match decimal(inside) {
            Some((pid @ ..=LARGEST_PID, [] | [b'<', ..])) => PidField::Pid(pid as u32),
            _ => PidField::Word(inside),
        };
        return Some((pid_field, &rest[1..]));
    }
    match decimal(line).filter(|&(pid, _)| pid <= LARGEST_PID)? {
        (pid, rest @ [b' ' | b'\t', ..]) => Some((PidField::Pid(pid as u32), rest)),
        // The command name of `-Y`.
        (pid, rest @ [b'<', ..]) => {
            Some((PidField::Pid(pid as u32), &rest[memchr(b'>', rest)? + 1..]))
        }
        _ => None,
    }
}

#[inline(always)]
fn stamp(text: &[u8]) -> Option<(Stamp, &[u8])> {
    if let Some((time, [b' ', rest @ ..])) = text.split_first_chunk()
        && let Some(time) = usual_time_of_day(time)
    {
        return Some((Stamp::OfDay(time), rest));
    }
    if let Some((time, [b' ', rest @ ..])) = text.split_first_chunk()
        && let Some(time) = usual_unix_time(time)
    {
        return Some((Stamp::Unix(time), rest));
    }
    text.first()
        .filter(|byte| byte.is_ascii_digit())
        .and_then(|_| unusual_stamp(text))
}

fn unusual_stamp(text: &[u8]) -> Option<(Stamp, &[u8])> {
    let (stamp, rest) = if let [_, _, b':', _, _, b':', after @ ..] = text {
        let (hours, minutes) = (decimal(text)?.0, decimal(&text[3..])?.0);
        let (mut time, rest) = seconds(after)?;
        time.ns += (hours * 60 + minutes) * 60 * SECOND_NS;
        (Stamp::OfDay(time), rest)
    } else {
        match seconds(text)? {
            (time, rest) if time.ns < EARLIEST_DATE_NS => (Stamp::SincePrevious(time), rest),
            (time, rest) => (Stamp::Unix(time), rest),
        }
    };
    rest.first()?.is_ascii_whitespace().then_some((stamp, rest))
}

#[inline(always)]
pub fn body(text: &[u8]) -> Option<Body<'_>> {
    let (resumed, text) = match text {
        [b'+', b'+', b'+', b' ', rest @ ..] => {
            let ways: [&[u8]; 3] = [b"exited", b"killed", b"superseded"];
            return ways
                .iter()
                .any(|way| rest.starts_with(way))
                .then_some(Body::Exit);
        }
        [b'-', b'-', b'-', b' ', rest @ ..] => {
            return (rest.starts_with(b"SIG") || rest.starts_with(b"stopped by"))
                .then_some(Body::Signal);
        }
        [b'<', b'.', b'.', b'.', b' ', rest @ ..] => (true, rest),
        _ => (false, text),
    };
    let in_name = |byte: &u8| IN_NAME[usize::from(*byte)];
    let (name, rest) = text.split_at(
        text.iter()
            .position(|byte| !in_name(byte))
            .filter(|&length| length > 0)?,
    );
    let rest = rest.strip_prefix(if resumed { &b" resumed>"[..] } else { b"(" })?;
    let (arguments, ending) = ending(rest);
    Some(Body::Call {
        name,
        resumed,
        arguments,
        ending,
    })
}

/// Works from the right, so that the data in between is not read.
#[inline(always)]
pub fn ending(text: &[u8]) -> (&[u8], Ending<'_>) {
    if let Some(arguments) = text.strip_suffix(b" <unfinished ...>") {
        return (arguments, Ending::Unfinished);
    }
    if text.ends_with(b" ...>") {
        let arguments = &text[..text.iter().rposition(|&byte| byte == b'<').unwrap_or(0)];
        return (
            arguments.strip_suffix(b" ").unwrap_or(arguments),
            Ending::Unfinished,
        );
    }
    let (mut before, duration) = split_duration(text);
    let whole = before;
    while let Some(at) = before.iter().rposition(|&byte| byte == b'=') {
        before = &before[..at];
        if let Some(arguments) = before
            .strip_suffix(b" ")
            .and_then(|text| text.trim_ascii_end().strip_suffix(b")"))
            && let Some(ending) = result(&whole[at + 1..], duration)
        {
            return (arguments, ending);
        }
    }
    (text, Ending::Missing)
}

#[inline(always)]
pub fn split_duration(text: &[u8]) -> (&[u8], Option<Seconds>) {
    if let Some((before, &[b' ', b'<', ref time @ .., b'>'])) = text.split_last_chunk::<11>()
        && let Some(duration) = last_microseconds(*time)
    {
        return (before, Some(duration));
    }
    if text.ends_with(b">") {
        split_unusual_duration(text)
    } else {
        (text, None)
    }
}

fn split_unusual_duration(text: &[u8]) -> (&[u8], Option<Seconds>) {
    const LONGEST: usize = 24;
    let find = || {
        let inside = text.strip_suffix(b">")?;
        let length = inside
            .iter()
            .rev()
            .take(LONGEST)
            .position(|&byte| byte == b'<')?;
        let (before, number) = inside.split_at(inside.len() - length);
        let (duration, []) = seconds(number)? else {
            return None;
        };
        Some((before.strip_suffix(b" <")?, Some(duration)))
    };
    find().unwrap_or((text, None))
}

#[inline(always)]
fn result(text: &[u8], duration: Option<Seconds>) -> Option<Ending<'_>> {
    let text = text.strip_prefix(b" ")?;
    let (value, rest) = match text {
        [b'?', rest @ ..] => (None, rest),
        _ => integer(text).map(|(value, rest)| (Some(value), rest))?,
    };
    let value = match (value, rest) {
        // With `?` it is a call that the kernel restarts, which `strace -c` counts as failed.
        (None | Some(-1), [b' ', name @ ..])
            if name.starts_with(b"E") || name.starts_with(b"(errno") =>
        {
            Err(Errno(&name[..memchr(b' ', name).unwrap_or(name.len())]))
        }
        (None, _) => return Some(Ending::Never),
        (Some(value), [] | [b'<', ..] | [b' ', b'(' | b'<' | b'/', ..]) => Ok(value),
        _ => return None,
    };
    Some(Ending::Returned(Outcome {
        value,
        rest,
        duration,
    }))
}

/// Whether this is the rest of a line that the process's own output interrupted.
pub fn continues_call(text: &[u8]) -> bool {
    text.starts_with(b") ") || text.trim_ascii_start() == b"<unfinished ...>"
}

/// Whether a call follows other text, as when a prompt shares strace's terminal.
pub fn holds_call(text: &[u8]) -> bool {
    const FARTHEST: usize = 200;
    let is_start = |at: &usize| !IN_NAME[usize::from(text[at - 1])];
    (1..text.len().min(FARTHEST))
        .filter(is_start)
        .any(|at| match body(&text[at..]) {
            Some(Body::Call {
                name,
                resumed,
                ending,
                ..
            }) => (resumed || ending != Ending::Missing) && names::is_known(name),
            _ => false,
        })
}
