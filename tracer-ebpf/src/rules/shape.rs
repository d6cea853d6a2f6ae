//! A hash of SQL text that ignores literals and comments, cheap enough for a probe.
//!
//! Two statements with the same hash must have the same normalised text in user space. The reverse
//! need not hold, since user space merges keys with equal text. So where the syntax needs more than
//! a finite automaton (dollar quotes, nested comments) or depends on a setting (`\'`), the rest of
//! the statement is hashed byte for byte.

use bytemuck::{Pod, Zeroable};

#[repr(u8)]
#[derive(Clone, Copy)]
enum Mode {
    /// Where an operand may start, so a minus before a digit is a sign.
    BeforeOperand,
    Verbatim,
    Between,
    Word,
    /// A word that so far is `E`, and so may open an escape string.
    LetterE,
    Number,
    Exponent,
    String,
    StringBackslash,
    EscapeString,
    EscapeBackslash,
    EscapeQuote,
    QuotedName,
    Minus,
    /// A minus that is not hashed until the next byte shows whether it is a sign.
    MaybeSign,
    Slash,
    LineComment,
    Comment,
    CommentStar,
    CommentSlash,
    Dollar,
    /// The digits of `$1`, which end sooner than a word does.
    Parameter,
    /// It must stay last, for `MODES`.
    AfterSemicolon,
}

const MODES: usize = Mode::AfterSemicolon as usize + 1;

const MODE_BITS: u32 = 5;
const MODE_MASK: u64 = (1 << MODE_BITS) - 1;

/// Symbols to hash, beyond the bytes themselves.
const SKIP: u16 = 0;
const NUMBER: u16 = 256;
const AFTER_MINUS: u16 = 512;
const NEXT_STATEMENT: u16 = 1024;

/// For each mode and byte: the symbol to hash in the high bits, and the next mode in the low.
#[cfg_attr(target_arch = "bpf", unsafe(no_mangle))]
static TRANSITIONS: [[u16; 256]; 1 << MODE_BITS] = {
    let mut table = [[0; 256]; 1 << MODE_BITS];
    let mut index = 0;
    while index < MODES * 256 {
        // SAFETY: `Mode` is a `u8`, and its variants are numbered from 0 with no gaps.
        let mode = unsafe { core::mem::transmute::<u8, Mode>((index / 256) as u8) };
        let byte = index % 256;
        let (next, symbol) = transition(mode, byte as u8);
        table[mode as usize][byte] = symbol << MODE_BITS | next as u16;
        index += 1;
    }
    table
};

const fn transition(mode: Mode, byte: u8) -> (Mode, u16) {
    let itself = byte as u16;
    let in_word = byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..);
    match (mode, byte) {
        (Mode::Verbatim, _) => (Mode::Verbatim, itself),

        (Mode::BeforeOperand, b' ' | b'\t' | b'\n' | b'\r') => (Mode::BeforeOperand, itself),
        (Mode::BeforeOperand, b'-') => (Mode::MaybeSign, SKIP),
        (Mode::MaybeSign, b'0'..=b'9') => (Mode::Number, NUMBER),
        (Mode::MaybeSign, _) => {
            let (next, symbol) = transition(Mode::Minus, byte);
            (next, symbol | AFTER_MINUS)
        }

        (Mode::AfterSemicolon, b' ' | b'\t' | b'\n' | b'\r') => (Mode::AfterSemicolon, itself),
        (Mode::AfterSemicolon, _) => {
            let (next, symbol) = transition(Mode::Between, byte);
            (next, symbol | NEXT_STATEMENT)
        }

        (Mode::LetterE, b'\'') => (Mode::EscapeString, itself),
        (Mode::Word | Mode::LetterE, _) if in_word => (Mode::Word, itself),
        (Mode::Dollar | Mode::Parameter, b'0'..=b'9') => (Mode::Parameter, itself),
        (Mode::Dollar, _) => (Mode::Verbatim, itself),
        (Mode::QuotedName, b'"') => (Mode::Between, itself),
        (Mode::QuotedName, _) => (Mode::QuotedName, itself),

        (Mode::Number | Mode::Exponent, b'e' | b'E') => (Mode::Exponent, SKIP),
        (Mode::Exponent, b'+' | b'-') => (Mode::Number, SKIP),
        (Mode::Number | Mode::Exponent, b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'.') => {
            (Mode::Number, SKIP)
        }

        // A doubled quote reads as two adjacent strings, which is only a finer shape.
        (Mode::String, b'\'') => (Mode::Between, SKIP),
        (Mode::String, b'\\') => (Mode::StringBackslash, SKIP),
        (Mode::StringBackslash, b'\'') => (Mode::Verbatim, b'\\' as u16),
        (Mode::String | Mode::StringBackslash, _) => (Mode::String, SKIP),
        (Mode::EscapeString, b'\'') => (Mode::EscapeQuote, SKIP),
        (Mode::EscapeString, b'\\') => (Mode::EscapeBackslash, SKIP),
        (Mode::EscapeQuote, b'\'') | (Mode::EscapeString | Mode::EscapeBackslash, _) => {
            (Mode::EscapeString, SKIP)
        }

        (Mode::Minus, b'-') => (Mode::LineComment, itself),
        (Mode::LineComment, b'\n' | b'\r') => (Mode::Between, itself),
        (Mode::LineComment, _) => (Mode::LineComment, SKIP),
        (Mode::Slash, b'*') => (Mode::Comment, itself),
        (Mode::CommentStar, b'/') => (Mode::Between, itself),
        (Mode::CommentSlash, b'*') => (Mode::Verbatim, itself),
        (Mode::Comment | Mode::CommentStar, b'*') => (Mode::CommentStar, SKIP),
        (Mode::Comment | Mode::CommentSlash, b'/') => (Mode::CommentSlash, SKIP),
        (Mode::Comment | Mode::CommentStar | Mode::CommentSlash, _) => (Mode::Comment, SKIP),

        // The byte starts a token.
        (_, b'0'..=b'9') => (Mode::Number, NUMBER),
        (_, b'e' | b'E') => (Mode::LetterE, itself),
        (_, b'$') => (Mode::Dollar, itself),
        (_, b'\'') => (Mode::String, itself),
        (_, b'"') => (Mode::QuotedName, itself),
        (_, b'-') => (Mode::Minus, itself),
        (_, b'/') => (Mode::Slash, itself),
        (_, b';') => (Mode::AfterSemicolon, itself),
        (_, b'(' | b'[' | b',' | b'=' | b'<' | b'>' | b'+' | b'*') => (Mode::BeforeOperand, itself),
        _ if in_word => (Mode::Word, itself),
        _ => (Mode::Between, itself),
    }
}

/// The hash of the text fed so far.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Shape {
    hash: u64,
    mode: u64,
    /// The union of the symbols' bits.
    symbols: u64,
}

impl Shape {
    const SEED: u64 = 0xcbf2_9ce4_8422_2325;

    /// Starts a hash of SQL.
    pub const SQL: Self = Self {
        hash: Self::SEED,
        mode: Mode::BeforeOperand as u64,
        symbols: 0,
    };

    /// Starts a hash in which every byte counts, for a name.
    pub const VERBATIM: Self = Self {
        hash: Self::SEED,
        mode: Mode::Verbatim as u64,
        symbols: 0,
    };

    #[inline(always)]
    pub const fn feed(&mut self, byte: u8) {
        let entry = TRANSITIONS[(self.mode & MODE_MASK) as usize][byte as usize];
        self.mode = entry as u64;
        let symbol = self.mode >> MODE_BITS;
        self.symbols |= symbol;
        if symbol != SKIP as u64 {
            self.hash = (self.hash ^ symbol).wrapping_mul(0x0100_0000_01b3);
        }
    }

    #[inline(always)]
    pub const fn hash(&self) -> u64 {
        crate::mix(self.hash, self.mode & MODE_MASK)
    }

    #[inline(always)]
    pub const fn has_several_statements(&self) -> bool {
        self.symbols & NEXT_STATEMENT as u64 != 0
    }

    /// The hash of all of `text`, from this start.
    pub const fn of(mut self, mut text: &[u8]) -> u64 {
        while let [byte, rest @ ..] = text {
            self.feed(*byte);
            text = rest;
        }
        self.hash()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn same(a: &str, b: &str) -> bool {
        Shape::SQL.of(a.as_bytes()) == Shape::SQL.of(b.as_bytes())
    }

    #[test]
    fn literals_and_comments_do_not_count() {
        assert!(same("values (1, 'a')", "values (-2.5e-3, 'b c')"));
        assert!(same("set n = n + 17;", "set n = n + -4;"));
        assert!(same(r"select E'a\'b', x", "select E'', x"));
        assert!(same("select /* id=1 */ x", "select /* id=22 **/ x"));
        assert!(same("select -- one\n x", "select -- 'two\n x"));
    }

    #[test]
    fn everything_else_counts() {
        assert!(!same("select * from t01", "select * from t02"));
        assert!(!same("select \"1\"", "select \"2\""));
        assert!(!same("select $1", "select $2"));
        assert!(!same("select a -1", "select a 1"));
        assert!(!same("select (-a)", "select (a)"));
        assert!(!same(r"select 'C:\', a", r"select 'C:\', b"));
        assert!(!same("$1$$'$$, a", "$1$$'$$, b"));
        assert!(!same("select $$'$$, a", "select $$'$$, b"));
        assert!(!same("/* /* */ ' */ a", "/* /* */ ' */ b"));
    }
}
