//! Finds where the author left something out, with `...`, `[snip]` or the like.

use std::ops::Range;

use super::{
    Caveat, Pasted,
    shape::{self, End},
};
use crate::source::strace::syntax::{arguments, line};

const WORDS: &str = "snip snipped cut omitted skipped truncated trimmed elided redacted lines";

/// These mean a cut only in brackets, since a remark may use them too.
const WORDS_IN_BRACKETS: &str = "skip removed deleted repeated repeats more similar same etc times";

/// The longest note in brackets that is taken for a cut.
const LONGEST_MARK: usize = 80;

/// Arguments are counted from the last, so those before a cut must be out of reach.
const UNKNOWN_ARGUMENTS: &str = "?, ?, ?, ?";

fn has_word(text: &str, wanted: &str) -> bool {
    let mut words = text.split(|character: char| !character.is_ascii_alphabetic());
    words.any(|word| {
        wanted
            .split(' ')
            .any(|known| known.eq_ignore_ascii_case(word))
    })
}

fn tells_of_cut(inside_brackets: &str) -> bool {
    has_word(inside_brackets, WORDS) || has_word(inside_brackets, WORDS_IN_BRACKETS)
}

/// The length of the mark at the start of a text: dots, or dots or a word in brackets.
fn mark_at(text: &[u8]) -> Option<usize> {
    let close = match text.first()? {
        b'.' => {
            let dots = text.iter().take_while(|&&byte| byte == b'.').count();
            return (dots >= 3).then_some(dots);
        }
        b'[' => b']',
        b'<' => b'>',
        b'(' => b')',
        _ => return None,
    };
    let is_note = |byte: &&u8| byte.is_ascii_alphanumeric() || b" .-".contains(byte);
    let length = text[1..]
        .iter()
        .take(LONGEST_MARK)
        .take_while(is_note)
        .count();
    let inside = str::from_utf8(&text[1..=length]).ok()?.trim();
    let is_dots = inside.len() > 1 && inside.bytes().all(|byte| byte == b'.');
    // Round brackets are too common in SQL, and strace writes "(deleted)".
    let is_mark =
        || is_dots || tells_of_cut(inside) && (close != b')' || inside.starts_with("snip"));
    (text.get(length + 1) == Some(&close) && is_mark()).then_some(length + 2)
}

fn marks(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let bytes = text.as_bytes();
        let found = (next..bytes.len()).find_map(|at| Some(at..at + mark_at(&bytes[at..])?))?;
        next = found.end;
        Some(found)
    })
}

pub fn first_mark(text: &str) -> Option<Range<usize>> {
    marks(text).next()
}

pub fn is_only_mark(text: &str) -> bool {
    mark_at(text.as_bytes()) == Some(text.len())
}

pub fn ends_in_any_mark(text: &str) -> bool {
    let text = text.trim_end();
    let end = &text[text.floor_char_boundary(text.len().saturating_sub(LONGEST_MARK))..];
    marks(end).any(|mark| mark.end == end.len())
}

/// Leaves out the dots that strace puts after a string.
pub fn ends_in_mark(text: &str) -> bool {
    ends_in_any_mark(text) && !text.trim_end().ends_with("\"...")
}

/// The call in a line whose pid or time was cut.
pub fn after_leading_mark(text: &str) -> Option<&str> {
    let text = text.trim_start();
    let rest = text[mark_at(text.as_bytes())?..].trim_start();
    matches!(shape::start(rest)?, shape::Start::Call { .. }).then_some(rest)
}

/// Whether a line that is no call says that lines were left out.
pub fn stands_for_lines(text: &str) -> bool {
    // A mail's signature follows "-- ", where grep writes "--".
    if text.len() > 2 * LONGEST_MARK || text.ends_with("-- ") && text.len() < 8 {
        return false;
    }
    let whole = line::unindent(text.trim_end().as_bytes());
    let mut forms = [whole, line::split_prefix(whole).1].into_iter();
    forms.any(|form| str::from_utf8(form).is_ok_and(is_note_of_omission))
}

fn is_note_of_omission(text: &str) -> bool {
    let is_straces = text.contains(['"', '\\'])
        || text.contains(" = ")
        || text.contains("ed ...>")
        || ["...>", "<..."].contains(&text);
    let has_dots = text.contains("...");
    let is_in_brackets =
        text.starts_with(['[', '(', '<', '{']) && text.ends_with([']', ')', '>', '}']);
    let is_decorated = text.starts_with(['-', '*', '~', '#', '/', '=']);
    let has_scissors = text.contains("8<") || text.contains(">8");
    match text {
        _ if is_straces => false,
        "." | ".." | ":" | "--" => true,
        _ if !text.contains(char::is_alphanumeric) => has_dots || text.contains(". ."),
        _ if is_in_brackets => has_dots || tells_of_cut(text),
        _ if is_decorated => has_scissors || has_word(text, WORDS),
        _ if !text.contains(' ') => {
            text.starts_with("...") || has_word(text, "snip cut etc") && text.len() < 8
        }
        _ => text.starts_with("...") || text.ends_with("...") && tells_of_cut(text),
    }
}

/// From the first cut in a call's arguments to the end of the last. Dots are strace's own after a
/// string and within a struct or an array.
pub fn find(text: &str, looks_in_strings: bool) -> Option<Range<usize>> {
    let bytes = text.as_bytes();
    let (mut found, mut at, mut depth) = (None::<Range<usize>>, 0, 0usize);
    let mut add = |mark: Range<usize>| {
        found = Some(found.as_ref().map_or(mark.start, |found| found.start)..mark.end);
    };
    while let Some(&byte) = bytes.get(at) {
        let may_be_mark = depth == 0 || byte == b'[' && bytes[at - 1] == b' ';
        let mark = may_be_mark.then(|| mark_at(&bytes[at..])).flatten();
        if let Some(length) = mark {
            add(at..at + length);
            at += length;
            continue;
        }
        at += match byte {
            b'"' => {
                let close = shape::closing_quote(text, at + 1).unwrap_or(text.len());
                if let Some(mark) = (looks_in_strings && depth == 0)
                    .then(|| first_mark(&text[at + 1..close]))
                    .flatten()
                {
                    add(at + 1 + mark.start..close);
                }
                let has_dots = bytes
                    .get(close..)
                    .is_some_and(|rest| rest.starts_with(b"\"..."));
                close - at + if has_dots { 4 } else { 1 }
            }
            b'<' => match arguments::label(&bytes[at..]) {
                Some((label, _)) => label.len() + 2,
                None => break,
            },
            b'[' | b'{' | b'(' => {
                depth += 1;
                1
            }
            b']' | b'}' | b')' => {
                depth = depth.saturating_sub(1);
                1
            }
            _ => 1,
        };
    }
    found
}

/// Rewrites a call whose arguments were cut, so that no argument is read in another's place and no
/// SQL is read after a cut, which may have taken a literal's quote.
pub fn mend(line: &mut Pasted, arguments: usize, end: &End) {
    let (name, rest) = line.text.split_at(arguments);
    let text = &rest[..end.arguments];
    let moves_data = ["recv", "send", "read", "write"]
        .iter()
        .any(|word| name.contains(word));
    let lacks_data = || match end.missing_data(rest) {
        Some(missing) => missing > 0 || missing < 0 && name.contains("recv"),
        // Three dots alone are too common in data to count in a string of unknown length.
        None => {
            let has = |marks: &[&str]| marks.iter().any(|mark| text.contains(mark));
            has(&["[snip]", "<snip>", " \"...\"..."])
                || end.has_whole_data(rest) == Some(false) && has(&[" ... ", "[...]"])
        }
    };
    let has_whole_result = end.has_duration || !line.context.may_be_cut;
    let looks_in_strings =
        end.is_unclosed || (moves_data || name.is_empty()) && has_whole_result && lacks_data();
    let Some(cut) =
        find(text, looks_in_strings).or(end.is_unclosed.then_some(text.len()..text.len()))
    else {
        return;
    };
    let before = &text[..cut.start];
    let head = if arguments::end_inside_string(before.as_bytes()) {
        format!("{}\"..., ", before.trim_end_matches([' ', '\\']))
    } else if before.ends_with(['"', '.', '>', ' ', ',']) {
        format!("{}, ", before.trim_end_matches([' ', ',']))
    } else {
        // The cut is in the middle of an argument.
        (before.rfind(", ")).map_or(String::new(), |comma| before[..comma + 2].into())
    };
    let after = &text[cut.end..];
    let tail = after.find(", ").map_or("", |comma| &after[comma..]);
    let tail = if tail.contains('"') { "" } else { tail };
    let result = &rest[end.result.clone()];
    let bracket = if result.starts_with('=') { ")" } else { "" };
    line.replace(format!(
        "{name}{head}{UNKNOWN_ARGUMENTS}{tail}{bracket} {result}"
    ));
    // Someone edited this line, so it is not one that the end of a file cut short.
    line.context.may_be_cut = false;
    line.warn(Caveat::ArgumentsCut);
}
