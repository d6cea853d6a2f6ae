//! Strips what the author wrote after a line.

use super::{Caveat, Pasted, cuts, shape::End};
use crate::source::strace::syntax::{
    line::{self, Prefix},
    notice, table,
};

/// The words of a table's row, and those of `Process 5 attached with 2 threads`, are fewer.
const MOST_WORDS: usize = 10;

/// Whether the text after a call is nothing, or begins with a sign such as `#` or `<--`.
pub fn is_empty_or_marked(remark: &str) -> bool {
    let first = remark.trim_start().chars().next();
    first.is_none_or(|first| !first.is_alphanumeric() && !matches!(first, ',' | ')' | '"' | '\\'))
}

pub fn strip_from_call(line: &mut Pasted, arguments: usize, end: &End) {
    let length = arguments + end.result.end;
    let remark = line.text[length..].trim();
    // The parser judges a last line that may have been cut in its duration or its error.
    let may_be_cut_end = line.context.may_be_cut
        && !end.has_duration
        && (remark.len() <= 2 || remark.starts_with(['(', 'E']) || starts_duration(remark))
        && !remark.ends_with(')');
    if remark.is_empty() || may_be_cut_end {
        return;
    }
    let is_bare = !end.has_duration
        && arguments > 0
        && line::split_prefix(line.text.as_bytes()).0 == Prefix::default();
    let is_marked = is_empty_or_marked(remark);
    let holds_duration = line::split_duration(remark.as_bytes()).1;
    let caveat = if (!is_marked || remark.starts_with("[pid")) && is_whole_call(remark) {
        Some(Caveat::SecondCall)
    } else if !end.has_duration && cuts::is_only_mark(remark) {
        Some(Caveat::ArgumentsCut)
    } else if cuts::first_mark(remark).is_some_and(|mark| mark.start == 0) {
        Some(Caveat::LinesLeftOut)
    } else if !end.has_duration && holds_duration.is_some_and(|time| time.is_precise) {
        Some(Caveat::DurationInRemark)
    } else {
        (is_bare && !is_marked).then_some(Caveat::TakenAsCall)
    };
    line.replace(line.text[..length].into());
    line.caveats.extend(caveat);
    // The remark shows that the result is whole.
    line.context.may_be_cut = false;
}

fn starts_duration(remark: &str) -> bool {
    matches!(
        remark.as_bytes(),
        [b'<', b'0'..=b'9' | b'/' | b'a'..=b'z' | b'A'..=b'Z', ..]
    )
}

fn is_whole_call(text: &str) -> bool {
    line::split(text.as_bytes()).is_some() && End::of(text).is_some()
}

/// For a row of a table, or a message of strace's.
pub fn strip_from_other(line: &mut Pasted) {
    let text = line.text.trim_end();
    let is_whole = |text: &str| {
        table::is_part_of_any(text.trim().as_bytes()) || notice::split(text.as_bytes()).is_some()
    };
    if is_whole(text) {
        return;
    }
    let ends_word = |&(at, _): &(usize, &str)| at > 0 && text.as_bytes()[at - 1] != b' ';
    let ends = text.match_indices([' ', '\t']).filter(ends_word);
    let found = (ends.take(MOST_WORDS).map(|(at, _)| at)).filter(|&at| is_whole(&text[..at]));
    if let Some(length) = found.last() {
        line.replace(text[..length].into());
    }
}
