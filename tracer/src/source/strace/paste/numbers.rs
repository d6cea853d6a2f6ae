//! Strips line numbers. A number and a blank may also be a pid, which only other lines can tell.

use super::{
    Caveat, Pasted,
    prefixes::{self, Prefixes},
};
use crate::source::strace::syntax::{line, number::decimal};

/// Fewer rising numbers than this could be chance.
const A_FEW: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Separator {
    /// As in `12:`, `12.` or `12 |`, none of which strace writes.
    Mark(char),
    Tab,
    Spaces,
}

pub struct Number<'a> {
    value: u64,
    separator: Separator,
    pub rest: &'a str,
}

pub fn split(text: &str) -> Option<Number<'_>> {
    let text = text.trim_start();
    let (value, rest) = decimal(text.as_bytes()).filter(|&(value, _)| value < 1_000_000_000)?;
    let after = &text[text.len() - rest.len()..];
    let unpadded = after.trim_start_matches(' ');
    let is_time = matches!(
        text.as_bytes(),
        [_, _, b':', _, _, b':', _, _, b'.' | b',' | b' ', ..]
    );
    let (separator, rest) = match (after.as_bytes(), unpadded.chars().next()) {
        _ if is_time => return None,
        ([b':' | b'-', ..], Some(mark))
        | ([b'.' | b')', b' ' | b'\t', ..], Some(mark))
        | (_, Some(mark @ ('|' | '│' | '→'))) => {
            (Separator::Mark(mark), &unpadded[mark.len_utf8()..])
        }
        (_, Some('\t')) => (Separator::Tab, &unpadded[1..]),
        ([] | [b' ', ..], _) => (Separator::Spaces, unpadded),
        _ => return None,
    };
    Some(Number {
        value,
        separator,
        rest,
    })
}

/// A line of the trace that begins with a number and a blank.
struct Sample {
    index: usize,
    value: u64,
    separator: Separator,
    /// The rest has a pid of its own, or is a line that strace gives no pid.
    cannot_be_pid: bool,
    is_unfinished: bool,
    /// The number is padded as `strace -f -o` pads a pid.
    is_laid_out_as_pid: bool,
    is_indented: bool,
}

#[derive(Default)]
pub struct Numbers {
    /// What follows a line number in this log, and the latest number.
    latest: Option<(Separator, u64)>,
    blanks_follow_numbers: bool,
    has_pids: bool,
}

impl Numbers {
    pub fn strip(&mut self, lines: &mut [Pasted], prefixes: &mut Prefixes) {
        let samples: Vec<_> = lines.iter().enumerate().filter_map(sample).collect();
        if let Some(caveat) = self.judge(&samples) {
            lines[samples[0].index].caveats.push(caveat);
        }
        if let Some(first) = samples.first().filter(|_| self.blanks_follow_numbers) {
            // The numbered lines before the first call lose their numbers too.
            let before = first.value.saturating_sub(first.index as u64 + 1);
            self.latest = Some((first.separator, before));
        }
        for line in lines {
            let Some(number) = split(&line.text).filter(|number| self.is_line_number(number))
            else {
                continue;
            };
            self.latest = Some((number.separator, number.value));
            line.keep_last(number.rest.len());
            prefixes.strip(line);
        }
    }

    fn is_line_number(&self, number: &Number<'_>) -> bool {
        let is_mark = matches!(number.separator, Separator::Mark(_));
        // A piece of a wrapped line can begin with any number.
        let is_next = self.latest.is_some_and(|(separator, latest)| {
            number.value == latest + 1
                || separator == number.separator
                    && (separator == Separator::Tab || is_mark && number.value > latest)
        });
        (is_mark || self.blanks_follow_numbers) && (is_next || is_traced(number.rest))
    }

    /// Decides what the numbers are, and returns a caveat if they could be the other thing.
    fn judge(&mut self, samples: &[Sample]) -> Option<Caveat> {
        let first = samples.first()?;
        let pairs = || samples.iter().zip(&samples[1..]);
        let rises = pairs().filter(|(one, next)| next.value > one.value).count();
        // The numbers start again in each excerpt.
        let never_repeat = pairs().all(|(one, next)| next.value != one.value)
            && (samples.len() - 1 - rises) * A_FEW <= rises;
        let sure = samples.iter().filter(|sample| sample.cannot_be_pid).count();
        if sure * 2 > samples.len() || never_repeat && first.separator == Separator::Tab {
            self.blanks_follow_numbers = true;
            return None;
        }
        // Only another process interrupts a call.
        if !never_repeat || pairs().any(|(one, next)| one.is_unfinished && !next.cannot_be_pid) {
            (self.blanks_follow_numbers, self.has_pids) = (false, true);
        }
        let is_enough = samples.len() >= A_FEW || samples.len() > 1 && first.value == 1;
        if self.has_pids || self.blanks_follow_numbers || !is_enough {
            return None;
        }
        let follow_lines = pairs().all(|(one, next)| {
            next.value.saturating_sub(one.value) <= (next.index - one.index) as u64
        });
        let count_from_one = follow_lines && first.value <= first.index as u64 + 1;
        let look_like_pids = samples.iter().all(|sample| sample.is_laid_out_as_pid);
        self.blanks_follow_numbers = (follow_lines || first.is_indented) && !look_like_pids
            || count_from_one && samples.len() < 100;
        self.has_pids = !self.blanks_follow_numbers;
        Some(match self.blanks_follow_numbers {
            true => Caveat::TakenAsLineNumbers,
            false => Caveat::TakenAsPids,
        })
    }
}

fn is_traced(text: &str) -> bool {
    prefixes::is_traced(text) || prefixes::is_traced(prefixes::split(text).1)
}

fn sample((index, line): (usize, &Pasted)) -> Option<Sample> {
    let number = split(&line.text)?;
    if matches!(number.separator, Separator::Mark(_)) || !is_traced(number.rest) {
        return None;
    }
    let rest = line::split(number.rest.trim_end().as_bytes());
    let has_own_pid = |rest: line::Line<'_>| {
        // With whole seconds, -r prints a 0 after the pid.
        (rest.prefix.pid_field).is_some_and(|pid| pid != line::PidField::Pid(0))
    };
    let padded = format!("{:<5} ", number.value);
    Some(Sample {
        index,
        value: number.value,
        separator: number.separator,
        cannot_be_pid: rest.map_or(!super::shape::is_bare_prefix(number.rest), has_own_pid)
            && !line.text.ends_with("tached"),
        is_unfinished: number.rest.contains("<unfinished ...>"),
        is_laid_out_as_pid: line.text.starts_with(&padded),
        is_indented: line.text.starts_with(' '),
    })
}
