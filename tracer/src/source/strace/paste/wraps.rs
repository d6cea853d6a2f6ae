//! Joins the pieces of a line that a mail client or a terminal wrapped.

use std::{collections::VecDeque, ops::RangeInclusive};

use super::{
    Caveat, Pasted, cuts, perf, prefixes, remarks,
    shape::{self, End, Start},
};
use crate::source::strace::syntax::{arguments, notice};

/// How many of a line's pieces are tried as its last. It bounds the time for each line.
const MOST_TRIED: usize = 12;

/// The most blanks that one break is taken to have swallowed.
const MOST_BLANKS: i64 = 80;

/// No terminal or mail has fewer columns.
const NARROWEST: usize = 40;

/// Where lines were broken.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Breaks {
    /// At one column, as by a terminal.
    AtColumn,
    /// At spaces, and at the column in a word that is longer than a line.
    InLongWords,
    AtSpaces,
}

type Started = (Pasted, Option<Start>);

/// Returns the lines, each with what it starts as. `is_in_call` says whether the line before them
/// stopped in a call.
pub fn join(lines: Vec<Pasted>, is_in_call: &mut bool) -> Vec<Started> {
    let mut waiting = with_starts(lines);
    let widths = widths_of_open_lines(&waiting);
    let mut joined = Vec::with_capacity(waiting.len());
    while let Some((mut line, mut start)) = waiting.pop_front() {
        if line.text.trim().is_empty() {
            joined.push((line, None));
            continue;
        }
        let may_be_rest = std::mem::take(is_in_call) && !cuts::stands_for_lines(&line.text);
        let tried = start.or(may_be_rest.then_some(Start::Call { arguments: 0 }));
        if let Some(tried) = tried {
            let (indices, pieces): (Vec<_>, Vec<_>) = pieces_after(&line, tried, &waiting).unzip();
            if let Some(best) = best_join(&line, tried, &pieces, &widths) {
                line.context = pieces[best.pieces - 1].context;
                line.replace(best.text);
                line.caveats.extend(best.caveat);
                waiting.drain(..=indices[best.pieces - 1]);
                start = start.map(|start| shape::start(&line.text).unwrap_or(start));
            }
            start = start.or_else(|| End::of(&line.text).map(|_| tried));
        }
        let text = line.text.trim_end();
        *is_in_call = start.is_some()
            && (text.contains("<unfinished ...>") && !text.contains("...>)")
                || notice::split(text.as_bytes()).is_some_and(|(before, _)| !before.is_empty()));
        joined.push((line, start));
    }
    joined
}

/// The lines that may go on with this one, each with its index.
fn pieces_after<'a>(
    line: &'a Pasted,
    start: Start,
    waiting: &'a VecDeque<Started>,
) -> impl Iterator<Item = (usize, &'a Pasted)> {
    let is_plain = |index| matches!(waiting.get(index), Some((_, None)));
    let may_go_on = (is_plain(0) || is_plain(1))
        && progress(&line.text, start).is_none_or(|progress| !progress.is_final);
    let following = waiting
        .iter()
        .enumerate()
        .take_while(move |&(index, (next, start))| {
            // strace's own message can be in the middle of a line.
            let interrupts = next.text.starts_with("strace:") && is_plain(index + 1);
            may_go_on && next.context.pid == line.context.pid && (start.is_none() || interrupts)
        });
    following
        .map(|(index, (piece, _))| (index, piece))
        .filter(|(_, piece)| !piece.text.trim().is_empty() && !prefixes::is_foreign(&piece.text))
}

/// Also joins a pid and a time that stand alone to the call after them.
fn with_starts(lines: Vec<Pasted>) -> VecDeque<Started> {
    let mut started: VecDeque<Started> = VecDeque::with_capacity(lines.len());
    for mut line in lines {
        if let Some((before, start @ None)) = started.back_mut()
            && shape::is_bare_prefix(&before.text)
            && let whole = format!("{} {}", before.text.trim_end(), line.text.trim_start())
            && let found @ Some(_) = shape::start(&whole)
        {
            before.replace(whole);
            (before.width, before.context, *start) = (line.width, line.context, found);
            continue;
        }
        if let Some(rest) = cuts::after_leading_mark(&line.text) {
            line.keep_last(rest.len());
            line.warn(Caveat::ArgumentsCut);
        }
        let start = shape::start(&line.text);
        started.push_back((line, start));
    }
    started
}

/// The least and the greatest width of the lines whose call goes on in the next line.
fn widths_of_open_lines(lines: &VecDeque<Started>) -> Option<RangeInclusive<usize>> {
    let pairs = lines.iter().zip(lines.iter().skip(1));
    let open = pairs.filter(|((line, start), (_, next))| {
        next.is_none() && start.is_some_and(|start| progress(&line.text, start).is_none())
    });
    let widths: Vec<_> = open.map(|((line, _), _)| line.width).collect();
    Some(*widths.iter().min()?..=*widths.iter().max()?)
}

/// How far a line is whole.
struct Progress {
    /// Where any remark begins.
    length: usize,
    /// Where a call's result begins.
    result_at: usize,
    /// Nothing of strace's can follow.
    is_final: bool,
    has_whole_data: Option<bool>,
}

fn progress(text: &str, start: Start) -> Option<Progress> {
    let ends_at = |length, is_final| Progress {
        length,
        result_at: 0,
        is_final,
        has_whole_data: None,
    };
    match start {
        _ if notice::split(text.as_bytes()).is_some() => Some(ends_at(text.len(), true)),
        Start::Call { arguments } => {
            let rest = text.get(arguments..)?;
            let end = End::of(rest)?;
            let is_final = end.has_duration || rest[end.result.clone()].starts_with('<');
            Some(Progress {
                has_whole_data: end.has_whole_data(rest),
                result_at: end.result.start,
                ..ends_at(arguments + end.result.end, is_final)
            })
        }
        Start::Perf => perf::length(text).map(|length| ends_at(length, false)),
        Start::Signal => {
            let opening = text.find("--- ")? + 4;
            (text[opening..].find(" ---")).map(|at| ends_at(opening + at + 4, true))
        }
        Start::Other => Some(ends_at(text.len(), true)),
    }
}

struct Join {
    text: String,
    pieces: usize,
    has_whole_data: Option<bool>,
    /// The offsets of the breaks that are in a string.
    in_string: Vec<usize>,
    caveat: Option<Caveat>,
}

fn best_join(
    line: &Pasted,
    start: Start,
    pieces: &[&Pasted],
    widths: &Option<RangeInclusive<usize>>,
) -> Option<Join> {
    if pieces.is_empty() {
        return None;
    }
    // A blank at the end of a line is often lost.
    let is_one_column = (widths.as_ref()).is_some_and(|widths| widths.end() - widths.start() <= 1);
    let column = widths.as_ref().map_or(0, |widths| *widths.end());
    let ways = match is_one_column {
        true => [Breaks::AtColumn, Breaks::InLongWords, Breaks::AtSpaces],
        false => [Breaks::InLongWords, Breaks::AtSpaces, Breaks::AtColumn],
    };
    let joins = ways.map(|way| join_at(way, column, line, start, pieces));
    let mut joins: Vec<_> = joins.into_iter().flatten().collect();
    let rank = |join: &Join| (join.pieces, join.has_whole_data == Some(true));
    let highest = joins.iter().map(rank).max()?;
    joins.retain(|join| rank(join) == highest);
    let is_request = line.text.contains("recv");
    let is_in_doubt = is_one_column && joins.iter().any(|join| join.text != joins[0].text);
    let mut best = joins.swap_remove(0);
    if let (true, Some(&at), Start::Call { arguments }) =
        (is_request, best.in_string.first(), start)
    {
        let rest = &best.text[arguments..];
        // A break swallows every blank, and the message must keep its length.
        match End::of(rest).and_then(|end| end.missing_data(rest)) {
            Some(missing @ 1..=MOST_BLANKS) if cuts::first_mark(rest).is_none() => {
                best.text.insert_str(at, &" ".repeat(missing as usize))
            }
            _ if is_in_doubt && best.has_whole_data == Some(false) => {
                best.caveat = Some(Caveat::UncertainBreak)
            }
            _ => {}
        }
    }
    Some(best)
}

/// Joins as many pieces as make more of a whole line. `None` if none does.
fn join_at(
    breaks: Breaks,
    column: usize,
    line: &Pasted,
    start: Start,
    pieces: &[&Pasted],
) -> Option<Join> {
    let alone = progress(&line.text, start);
    let (mut text, mut previous) = (line.text.clone(), line);
    let mut is_in_string = arguments::end_inside_string(text.as_bytes());
    let (mut best, mut in_string, mut tried) = (None, Vec::new(), 0);
    let (mut has_result, mut may_end) = (alone.is_some(), alone.is_some() || text.contains("= "));
    for (index, &piece) in pieces.iter().enumerate() {
        // A number on the next line is more likely psql's output than the rest of a result.
        let is_number = piece
            .text
            .trim_start()
            .starts_with(|first: char| first.is_ascii_digit())
            && !piece.text.contains('>');
        let is_full = previous.width == column && column >= NARROWEST;
        if has_result && (is_number && !is_full || piece.text.contains("Process ")) {
            break;
        }
        let has_blank = needs_blank(breaks, column, previous, piece, is_in_string);
        if breaks != Breaks::AtColumn {
            text.truncate(text.trim_end().len());
        }
        in_string.extend(is_in_string.then_some(text.len()));
        // An escape can be broken after its backslash.
        let last_bytes = text.bytes().rev().take(previous.text.len());
        let from = text.len() - last_bytes.take_while(|&byte| byte == b'\\').count() % 2;
        text.extend(has_blank.then_some(' '));
        let piece_at = text.len();
        text.push_str(match breaks {
            Breaks::AtColumn => &piece.text,
            _ => piece.text.trim_start(),
        });
        is_in_string ^= arguments::end_inside_string(&text.as_bytes()[from..]);
        previous = piece;

        let around = |back| &text[text.floor_char_boundary(piece_at.saturating_sub(back))..];
        let ends = ["= ", "...>", "---", "tached"];
        may_end |= ends.iter().any(|end| around(end.len()).contains(end));
        let is_in_data =
            is_in_string && !has_result && cuts::first_mark(around(NARROWEST)).is_none();
        if start != Start::Perf && (!may_end || is_in_data) {
            continue;
        }
        tried += 1;
        let found = progress(&text, start);
        has_result |= found.is_some();
        let is_first = best.is_none() && alone.is_none();
        if let Some(found) = found.filter(|found| {
            let is_sure =
                is_first || found.is_final || remarks::is_empty_or_marked(&text[found.length..]);
            let has_same_result = alone
                .as_ref()
                .is_none_or(|alone| alone.result_at == found.result_at);
            found.length > piece_at && is_sure && has_same_result
        }) {
            best = Some((text.trim_end().len(), index + 1, found.has_whole_data));
            if found.is_final {
                break;
            }
        }
        if tried == MOST_TRIED {
            break;
        }
    }
    let (length, pieces, has_whole_data) = best?;
    text.truncate(length);
    in_string.retain(|&at| at < text.len());
    Some(Join {
        text,
        pieces,
        has_whole_data,
        in_string,
        caveat: None,
    })
}

fn needs_blank(
    breaks: Breaks,
    column: usize,
    previous: &Pasted,
    next: &Pasted,
    is_in_string: bool,
) -> bool {
    let (before, after) = (previous.text.as_str(), next.text.as_str());
    let has_blank = before.ends_with(' ') || after.starts_with(' ');
    let follows_comma = before.ends_with(',') && !is_in_string;
    match breaks {
        Breaks::AtColumn => !has_blank && (previous.width < column || follows_comma),
        Breaks::InLongWords => {
            let words = [before.rsplit(' ').next(), after.split(' ').next()];
            let length: usize = words.iter().flatten().map(|word| word.len()).sum();
            let is_long_word = previous.width >= column && length > column;
            let is_hyphenated = matches!(before.as_bytes(), [.., b'a'..=b'z' | b'A'..=b'Z', b'-']);
            has_blank || follows_comma || !is_long_word && !is_hyphenated
        }
        Breaks::AtSpaces => true,
    }
}
