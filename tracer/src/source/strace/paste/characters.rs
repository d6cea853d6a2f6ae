//! Restores the characters that a web page or a word processor replaced.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::{
    Pasted,
    shape::{self, End},
};

/// A page that was quoted in another page is escaped twice.
const MOST_ESCAPINGS: usize = 2;

static TAG: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)</?(?:pre|code|br|p|div|span|tt|b|strong|em)(?: [^<>]*|/)?>")
        .expect("a valid pattern")
});

#[derive(Default)]
pub struct Characters {
    is_html: bool,
}

impl Characters {
    pub fn restore(&mut self, line: &mut Pasted) {
        // In a log that is not HTML, an entity in a string is the client's own data.
        self.is_html = self.is_html || has_own_entity(&line.text);
        // Where `<` is not escaped, what looks like a tag may be a part of the SQL.
        let is_escaped = self.is_html && (line.text.contains("&lt;") || !line.text.contains('"'));
        if is_escaped
            || ["<pre", "<code", "</"]
                .iter()
                .any(|tag| line.text.starts_with(tag))
        {
            let untagged = TAG.replace_all(line.text.as_bytes(), b"");
            line.replace(String::from_utf8_lossy(&untagged).into());
        }
        if self.is_html {
            for _ in 0..MOST_ESCAPINGS {
                line.replace(html_escape::decode_html_entities(&line.text).into());
                if !has_own_entity(&line.text) {
                    break;
                }
            }
        }
        line.width = line.text.chars().count();
        if !line.text.is_ascii() {
            let plain = plain_punctuation(&line.text);
            // An error's text may be in any language, and is no sign of a paste.
            if plain != line.text {
                line.replace(plain);
            }
        }
    }
}

pub fn has_entity(text: &str) -> bool {
    (text.match_indices('&')).any(|(at, _)| starts_with_entity(&text.as_bytes()[at..]))
}

fn starts_with_entity(text: &[u8]) -> bool {
    let Some(rest) = text.strip_prefix(b"&") else {
        return false;
    };
    let in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'#';
    let length = rest.iter().take(10).take_while(in_name).count();
    length > 1 && rest.get(length) == Some(&b';')
}

/// Whether a line has an entity that strace cannot have written: one outside quotes, or one that
/// makes a request longer than the bytes that were received.
fn has_own_entity(text: &str) -> bool {
    let is_too_long = || {
        let (_, arguments) = text.split_once("recvfrom(")?;
        Some(End::of(arguments)?.missing_data(arguments)? < 0)
    };
    has_entity(text)
        && (shape::outside_strings(text).any(|at| starts_with_entity(&text.as_bytes()[at..]))
            || is_too_long() == Some(true))
}

/// strace escapes every byte that is not ASCII, so none of these is data.
fn plain_punctuation(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '“' | '”' | '„' | '‟' | '″' | '«' | '»' => plain.push('"'),
            '‘' | '’' | '‚' | '‛' | '′' => plain.push('\''),
            '…' | '⋯' | '⋮' => plain.push_str("..."),
            '×' => plain.push('x'),
            '−' | '‐' | '‑' => plain.push('-'),
            '–' | '—' if characters.peek().is_some_and(char::is_ascii_digit) => plain.push('-'),
            // Two hyphens begin a comment in SQL, which must stay one.
            '–' => plain.push_str("--"),
            '—' => plain.push_str("---"),
            '\u{a0}' | '\u{2002}'..='\u{200a}' | '\u{202f}' => plain.push(' '),
            '\u{ad}' | '\u{200b}' | '\u{2060}' | '\u{feff}' => {}
            other => plain.push(other),
        }
    }
    plain
}
