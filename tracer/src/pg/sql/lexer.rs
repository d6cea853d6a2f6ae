//! Splits SQL as PostgreSQL's scanner does, as far as finding literals needs.
//!
//! Any bytes are accepted. Text may be cut anywhere, so an unclosed quote or comment runs to the
//! end.

/// What a backslash means in a plain string.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backslash {
    Ordinary,
    Escapes,
}

impl Backslash {
    pub fn for_setting(standard_conforming_strings: bool) -> Self {
        if standard_conforming_strings {
            Self::Ordinary
        } else {
            Self::Escapes
        }
    }

    pub(super) fn opposite(self) -> Self {
        Self::for_setting(self == Self::Escapes)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A keyword or an identifier, quoted or not.
    Word,
    Number,
    String,
    /// `$1`.
    Parameter,
    /// One byte of punctuation or of an operator.
    Symbol,
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a [u8],
    /// White space or a comment comes before it.
    pub spaced: bool,
    /// Its closing quote is missing.
    pub open: bool,
    /// Items of a list were dropped after it.
    pub ends_folded_list: bool,
}

impl Token<'_> {
    /// Whether it is one of the keywords or symbols in a list separated by spaces.
    pub fn is_among(&self, list: &str) -> bool {
        let mut candidates = list.split(' ');
        candidates.any(|candidate| self.text.eq_ignore_ascii_case(candidate.as_bytes()))
    }
}

pub fn tokens(mut sql: &[u8], backslash: Backslash) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    loop {
        let blank = blank_len(sql);
        sql = &sql[blank..];
        if sql.is_empty() {
            return tokens;
        }
        let (kind, len) = token(sql, backslash);
        let (text, rest) = sql.split_at(len.min(sql.len()));
        tokens.push(Token {
            kind,
            text,
            spaced: blank > 0,
            open: len > sql.len(),
            ends_folded_list: false,
        });
        sql = rest;
    }
}

/// The first token's kind and length. If its closing quote is missing, the length exceeds `sql`'s.
fn token(sql: &[u8], backslash: Backslash) -> (Kind, usize) {
    let string = |prefix: usize, backslash: Backslash| {
        (Kind::String, prefix + string_len(&sql[prefix..], backslash))
    };
    match sql {
        [b'\'', ..] => string(0, backslash),
        [b'e' | b'E', b'\'', ..] => string(1, Backslash::Escapes),
        [b'n' | b'N', b'\'', ..] => string(1, backslash),
        [b'b' | b'B' | b'x' | b'X', b'\'', ..] => string(1, Backslash::Ordinary),
        [b'u' | b'U', b'&', b'\'', ..] => string(2, Backslash::Ordinary),
        [b'"', rest @ ..] => (Kind::Word, 2 + prefix_len(rest, |byte| byte != b'"')),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => (Kind::Number, number_len(sql)),
        [b'$', rest @ ..] if rest.first().is_some_and(u8::is_ascii_digit) => (
            Kind::Parameter,
            1 + prefix_len(rest, |byte| byte.is_ascii_digit()),
        ),
        [b'$', ..] => dollar_quote_len(sql).map_or((Kind::Symbol, 1), |len| (Kind::String, len)),
        [first, ..] if in_word(*first) => (
            Kind::Word,
            prefix_len(sql, |byte| in_word(byte) || byte == b'$'),
        ),
        _ => (Kind::Symbol, 1),
    }
}

fn in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

fn is_space(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == 0x0b
}

fn prefix_len(bytes: &[u8], belongs: impl Fn(u8) -> bool) -> usize {
    bytes.iter().take_while(|&&byte| belongs(byte)).count()
}

/// White space and `--` comments.
fn plain_blank_len(sql: &[u8]) -> usize {
    let mut at = 0;
    loop {
        at += match &sql[at..] {
            [byte, ..] if is_space(*byte) => 1,
            rest @ [b'-', b'-', ..] => prefix_len(rest, |byte| !matches!(byte, b'\n' | b'\r')),
            _ => return at,
        };
    }
}

/// White space and comments of both kinds. Block comments nest.
fn blank_len(sql: &[u8]) -> usize {
    let (mut at, mut depth) = (0, 0usize);
    loop {
        if depth == 0 {
            at += plain_blank_len(&sql[at..]);
        }
        match &sql[at..] {
            [b'/', b'*', ..] => (at, depth) = (at + 2, depth + 1),
            [b'*', b'/', ..] if depth > 0 => (at, depth) = (at + 2, depth - 1),
            [_, ..] if depth > 0 => at += 1,
            _ => return at,
        }
    }
}

/// `sql` starts at the opening quote.
fn string_len(sql: &[u8], backslash: Backslash) -> usize {
    let mut at = 1;
    loop {
        match &sql[at..] {
            [] => return at + 1,
            [b'\\', _, ..] if backslash == Backslash::Escapes => at += 2,
            [b'\'', b'\'', ..] => at += 2,
            [b'\'', rest @ ..] => {
                // Two quoted strings with a newline between them are one string.
                let (gap, after) = rest.split_at(plain_blank_len(rest));
                if !after.starts_with(b"'") || !gap.iter().any(|byte| b"\n\r".contains(byte)) {
                    return at + 1;
                }
                at += gap.len() + 2;
            }
            _ => at += 1,
        }
    }
}

/// Includes hexadecimal digits, underscores and trailing junk, so that no part of a literal is
/// shown.
fn number_len(sql: &[u8]) -> usize {
    let belongs = |pair: &&[u8]| match pair {
        [b'e' | b'E', b'+' | b'-'] => true,
        [_, byte] => byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.'),
        _ => false,
    };
    1 + sql.windows(2).take_while(belongs).count()
}

fn dollar_quote_len(sql: &[u8]) -> Option<usize> {
    let (delimiter, body) = sql.split_at_checked(2 + prefix_len(&sql[1..], in_word))?;
    let end = memchr::memmem::find(body, delimiter).map(|at| at + 2 * delimiter.len());
    delimiter
        .ends_with(b"$")
        .then(|| end.unwrap_or(sql.len() + 1))
}
