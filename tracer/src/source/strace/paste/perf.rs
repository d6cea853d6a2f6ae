//! Rewrites a line of `perf trace` as strace would have written it.

use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

use super::{Caveat, Origin, Pasted, cuts, shape};
use crate::model::measure::Advice;
use crate::source::strace::syntax::{
    line::Stamp,
    names,
    number::{SECOND_NS, Seconds, integer, milliseconds},
};

/// perf can be told to leave out the time, the duration and the process.
const PREFIX: &str = r"(?-u)^[\s>]*(?:(?<time>\d+[.,]\d+|\?) +)?(?:\( *(?:(?<lasted>\d+[.,]\d+) ms|\?)? *\): *)?(?:\S.{0,15}?/(?<pid>\d+)\b *)?";

static CALL: LazyLock<Regex> = LazyLock::new(|| {
    let call = r"(?<continued>\.\.\. \[continued\]: )?(?<name>[a-z][a-z0-9_]*)\(";
    Regex::new(&format!("{PREFIX}{call}")).expect("a valid pattern")
});

static BARE_PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!(r"{PREFIX}(?:\.\.\.(?: \[continued\]:)?)? *$")).expect("a valid pattern")
});

/// The arguments that are read by their place, with what strace puts before a constant. perf
/// leaves out any argument that is 0.
#[rustfmt::skip]
const ARGUMENTS: [(&str, &str); 14] = [
    ("pread64 pwrite64", "fd buf count pos"),
    ("preadv pwritev", "fd vec vlen pos_l"),
    ("preadv2 pwritev2", "fd vec vlen pos_l pos_h flags"),
    ("read write", "fd buf count"),
    ("sendto", "fd buff len flags addr addr_len"),
    ("lseek", "fd offset SEEK_:whence"),
    ("fadvise64", "fd offset len advice"),
    ("sync_file_range", "fd offset nbytes flags"),
    ("kill", "pid SIG:sig"),
    ("futex", "uaddr FUTEX_:op"),
    ("io_uring_enter", "fd to_submit min_complete"),
    ("epoll_wait", "epfd events maxevents timeout"),
    ("epoll_pwait", "epfd events maxevents timeout sigmask sigsetsize"),
    ("open openat", "filename flags"),
];

/// The start of a line that has perf's duration or its `command/pid`.
fn head(text: &str) -> Option<Captures<'_>> {
    const LONGEST: usize = 120;
    let start = &text.as_bytes()[..text.len().min(LONGEST)];
    let has_colon = start.windows(2).any(|pair| pair == b"):");
    let found = (has_colon || start.contains(&b'/')).then(|| CALL.captures(start))??;
    let is_perf = found[0].windows(2).any(|pair| pair == b"):")
        || found.name("pid").is_some() && names::is_known(&found["name"]) && text.contains(": ");
    is_perf.then_some(found)
}

pub fn arguments_at(text: &str) -> Option<usize> {
    head(text).map(|found| found[0].len())
}

pub fn is_bare_prefix(text: &str) -> bool {
    text.contains("):") && BARE_PREFIX.is_match(text.as_bytes())
}

/// As in `LOST 12 events!`.
pub fn reports_loss(text: &str) -> bool {
    (text.trim().strip_prefix("LOST ")).is_some_and(|rest| rest.contains(" events"))
}

struct Call<'a> {
    arguments: &'a str,
    /// `None` if the call goes on in a later line.
    result: Option<&'a str>,
    /// Of the line, without any remark.
    length: usize,
}

fn call(text: &str) -> Option<Call<'_>> {
    let (head, rest) = text.split_at_checked(arguments_at(text)?)?;
    let is_fork = ["clone(", "clone3(", "fork("]
        .iter()
        .any(|name| head.ends_with(name));
    let closed = rest.match_indices(')').find_map(|(at, _)| {
        let after = rest[at + 1..].trim_start();
        let (result, remark) = match after.strip_prefix('=') {
            Some(result) => {
                split_result(result.trim_start(), is_fork).map(|(own, rest)| (Some(own), rest))?
            }
            None => (None, after.strip_prefix("...")?),
        };
        Some(Call {
            arguments: &rest[..at],
            result,
            length: text.len() - remark.len(),
        })
    });
    let after_cut = || {
        let (arguments, result) = rest.split_once(" = ")?;
        let (result, remark) =
            split_result(result, false).filter(|_| cuts::ends_in_any_mark(arguments))?;
        Some(Call {
            arguments,
            result: Some(result),
            length: text.len() - remark.len(),
        })
    };
    // Older versions do not close the bracket of a call that goes on.
    closed.or_else(after_cut).or_else(|| {
        Some(Call {
            arguments: rest.trim_end().strip_suffix(" ...")?,
            result: None,
            length: text.len(),
        })
    })
}

/// The number with any error's name, and what follows their explanation in brackets.
fn split_result(text: &str, is_fork: bool) -> Option<(&str, &str)> {
    let in_flags = |letter: char| matches!(letter, 'A'..='Z' | '0'..='9' | '_' | '|');
    let rest = match text.as_bytes() {
        [b'?', rest @ ..] => rest,
        // The flags that fcntl returns.
        [b'A'..=b'Z', ..] => return Some(("0", text.trim_start_matches(in_flags))),
        bytes => match integer(bytes) {
            Some((_, rest)) => rest,
            // perf prints no number for the child's return from a fork.
            None => return is_fork.then_some(("0", text)),
        },
    };
    let mut rest = &text[text.len() - rest.len()..];
    if rest.starts_with(" E") && text.starts_with('-') {
        rest = rest[1..].trim_start_matches(|letter: char| letter.is_ascii_alphanumeric());
    }
    let result = &text[..text.len() - rest.len()];
    let explained = rest
        .strip_prefix(" (")
        .and_then(|rest| rest.split_once(')'));
    Some((result, explained.map_or(rest, |(_, rest)| rest)))
}

pub fn length(text: &str) -> Option<usize> {
    call(text).map(|call| call.length)
}

pub fn translate(line: &mut Pasted) {
    let Some((head, call)) = head(&line.text).zip(call(&line.text)) else {
        line.origin = Origin::Omission;
        return line.warn(Caveat::ResultCut);
    };
    let is_cut = cuts::find(call.arguments, false).is_some();
    let field = |name| {
        head.name(name)
            .and_then(|found| line.text.get(found.range()))
    };
    let time = |name| field(name).and_then(|text| milliseconds(text.as_bytes()));
    let name = names::current(field("name").unwrap_or_default());
    let mut text = field("pid").map_or(String::new(), |pid| format!("[pid {pid}] "));
    let is_continued = field("continued").is_some();
    text += &match is_continued {
        true => format!("<... {name} resumed>"),
        false => format!("{name}({}", in_order(name, call.arguments, is_cut)),
    };
    text += &match call.result {
        Some("-1") => ") = -1 (errno unknown)".into(),
        Some(result) => format!(") = {result}"),
        None => " <unfinished ...>".into(),
    };
    let lasted_ns = time("lasted").filter(|_| call.result.is_some_and(|result| result != "?"));
    if let Some(ns) = lasted_ns {
        text += &format!(" <{}.{:09}>", ns / SECOND_NS, ns % SECOND_NS);
    }
    // perf gives a call's start on both of its lines, and strace gives the end on the second.
    let stamp = time("time").map(|ns| {
        Stamp::SinceStart(Seconds {
            ns: ns + lasted_ns.filter(|_| is_continued).unwrap_or(0),
            is_precise: true,
        })
    });
    line.origin = Origin::Perf(stamp);
    line.context.may_be_cut &= call.result.is_some_and(|result| !result.starts_with('-'))
        && call.length == line.text.len()
        && lasted_ns.is_none();
    line.replace(text);
    line.caveats.extend(is_cut.then_some(Caveat::ArgumentsCut));
}

fn in_order(syscall: &str, arguments: &str, is_cut: bool) -> String {
    let mut named = Vec::new();
    let mut start = 0;
    let commas = shape::outside_strings(arguments).filter(|&at| arguments.as_bytes()[at] == b',');
    for end in commas.chain([arguments.len()]) {
        let pair = arguments[start..end].split_once(':');
        named.extend(pair.map(|(name, value)| (name.trim(), value.trim())));
        start = end + 1;
    }
    let is_listed = |(names, _): &&(&str, &str)| names.split(' ').any(|name| name == syscall);
    let Some((_, order)) = ARGUMENTS.iter().find(is_listed) else {
        let first = named.first().filter(|(name, _)| name.ends_with("fd"));
        return first.map_or("?", |(_, value)| value).into();
    };
    let value = |place: &str| {
        let (prefix, name) = place.split_once(':').unwrap_or(("", place));
        let found = named.iter().find(|(other, _)| *other == name);
        match (
            name,
            found.map_or(if is_cut { "?" } else { "0" }, |(_, value)| value),
        ) {
            ("advice", value) => {
                let named = value.parse().map(|number| Advice(number).name());
                format!("POSIX_FADV_{}", named.as_deref().unwrap_or(value))
            }
            ("timeout", "4294967295") => "-1".into(),
            ("filename", path) if !path.starts_with(['"', '0']) => format!("\"{path}\""),
            // Newer versions show a buffer's first bytes in a form of their own.
            ("buf" | "buff" | "vec", _) => "?".into(),
            (_, value) if value.starts_with(|first: char| first.is_ascii_uppercase()) => {
                format!("{prefix}{}", value.strip_prefix(prefix).unwrap_or(value))
            }
            (_, value) => value.into(),
        }
    };
    order.split(' ').map(value).collect::<Vec<_>>().join(", ")
}
