//! Strips what a mail's quoting, a container's log, the journal or grep put in front of each line.

use std::sync::LazyLock;

use memchr::memchr3;
use regex::bytes::Regex;

use super::{Caveat, Pasted, cuts, numbers, shape};
use crate::source::strace::syntax::{line, table};

/// As in `kubectl logs --prefix --timestamps`, one can follow another.
const MOST_PREFIXES: usize = 4;

/// A group, if there is one, names the program or the file that the line is from.
static PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    let (time, zone) = (r"\d\d:\d\d:\d\d(?:[.,]\d+)?", r"(?:Z|[+-]\d\d:?\d\d)");
    let rfc_3339 = format!(r"\d{{4}}-\d\d-\d\dT{time}{zone}?");
    let of_journal = [
        format!(r"[^\s\d]{{3,9}} +\d\d? {time}"),
        rfc_3339.clone(),
        format!(r"[A-Z][a-z]{{2}} \d{{4}}-\d\d-\d\d {time} \S+"),
        r"\[ *\d+\.\d+(?: <[ \d.]+>)? *\]".into(),
        r"\d{10}\.\d+".into(),
    ];
    let forms = [
        // journalctl and syslog, with or without the host's name.
        format!(
            r"(?:{}) ((?:[\w.-]+ )?[\w.@/()-]+(?:\[\d+\])?):(?: |$)",
            of_journal.join("|")
        ),
        // --timestamps, and the files of a container runtime.
        format!(r"{rfc_3339}(?: std(?:out|err) F)?(?:\s|$)"),
        // docker compose, and docker service logs.
        r"(\d*[A-Za-z][\w.@-]*) *\|(?: |$)".into(),
        // kubectl logs --prefix.
        r"\[(\w+/[\w./-]+)\](?: |$)".into(),
        // grep, on several files.
        r"([\w./-]*[A-Za-z][\w-]*\.[\w.]+):".into(),
    ];
    Regex::new(&format!(r"(?-u)^ *(?:{})", forms.join("|"))).expect("a valid pattern")
});

#[derive(Default)]
pub struct Prefixes {
    /// How many `>` the latest line of the trace had.
    quotes: usize,
    /// Whether that line had a prefix, so that any line that goes on with it has one too.
    is_prefixed: bool,
    /// Where the first call came from.
    first_source: Option<String>,
}

impl Prefixes {
    pub fn strip(&mut self, line: &mut Pasted) {
        if !line.text.starts_with('>') && shape::start(&line.text).is_some_and(|_| !is_worded(line))
        {
            (self.quotes, self.is_prefixed) = (0, false);
            return;
        }
        let (quotes, unquoted) = unquote(&line.text, usize::MAX);
        let (source, bare) = split(unquoted);
        let is_traced = |text| is_traced(text) || cuts::after_leading_mark(text).is_some();
        let unnumbered = numbers::split(bare).map(|number| split(number.rest).1);
        if is_traced(bare) || unnumbered.is_some_and(is_traced) {
            (self.quotes, self.is_prefixed) = (quotes, bare.len() < unquoted.len());
            let source = source.map(str::to_owned);
            line.keep_last(bare.len());
            source.inspect(|source| self.tell_apart(source, line));
            return;
        }
        let (_, unquoted) = unquote(&line.text, self.quotes);
        let (source, bare) = split(unquoted);
        let is_ours = source.is_none() || source == self.first_source.as_deref();
        // Another service's line keeps its prefix, and so is never joined to a call.
        line.keep_last(match self.is_prefixed && is_ours || bare.is_empty() {
            true => bare.len(),
            false => unquoted.len(),
        });
    }

    /// Keeps the calls of two services or files from becoming one process's.
    fn tell_apart(&mut self, source: &str, line: &mut Pasted) {
        let Some(split) = line::split(line.text.as_bytes()) else {
            self.first_source.get_or_insert_with(|| source.into());
            return;
        };
        let has_pid = split.prefix.pid_field.is_some();
        let of_file = source.rsplit_once('.').filter(|(name, pid)| {
            !has_pid && !name.contains(' ') && pid.len() > 1 && pid.parse::<u32>().is_ok()
        });
        if let Some((_, pid)) = of_file {
            line.replace(format!("[pid {pid}] {}", line.text));
        } else if self.first_source.get_or_insert_with(|| source.into()) != source {
            line.warn(Caveat::SeveralSources);
            if !has_pid {
                line.replace(format!(
                    "[pid of {}] {}",
                    source.replace(']', ""),
                    line.text
                ));
            }
        }
    }
}

/// Whether the line's first word might pass for a pid that was replaced, as a date might.
fn is_worded(line: &Pasted) -> bool {
    line::split(line.text.as_bytes()).is_none() && PREFIX.is_match(line.text.as_bytes())
}

/// Whether a tracer wrote the line.
pub fn is_traced(text: &str) -> bool {
    shape::start(text).is_some()
        || shape::is_bare_prefix(text)
        || table::is_part_of_any(text.trim().as_bytes())
}

/// Whether the line is still marked as another program's.
pub fn is_foreign(text: &str) -> bool {
    split(text).0.is_some() && !text.contains('\\')
}

fn unquote(mut text: &str, most: usize) -> (usize, &str) {
    let mut count = 0;
    while let Some(rest) = text.trim_start().strip_prefix('>').filter(|_| count < most) {
        (count, text) = (count + 1, rest.strip_prefix(' ').unwrap_or(rest));
    }
    (count, text)
}

/// The name of a line's source, and the line without its prefixes.
pub fn split(mut text: &str) -> (Option<&str>, &str) {
    let mut source = None;
    for _ in 0..MOST_PREFIXES {
        // Every form has one of these, and most pieces of a wrapped line have none.
        let may_match = memchr3(b':', b'|', b'[', text.as_bytes()).is_some();
        let Some(found) = may_match
            .then(|| PREFIX.captures(text.as_bytes()))
            .flatten()
        else {
            break;
        };
        let mut groups = found.iter().flatten().map(|group| group.range());
        let Some(rest) = groups.next().and_then(|whole| text.get(whole.end..)) else {
            break;
        };
        source = source.or(groups.next().and_then(|name| text.get(name)));
        text = rest;
    }
    (source, text)
}
