//! A finite automaton that splits SQL into tokens, with one look-up for each byte.
//!
//! Where the syntax needs more than that (dollar quotes, nested comments), depends on a setting
//! (`\'`) or has a quoting mistake, the rest of the text is one token, in which every byte counts.

use bytemuck::{Pod, Zeroable};

use super::folding::extend_name_hash;

#[repr(u8)]
#[derive(Clone, Copy)]
enum Mode {
    /// Where an operand may start, so a minus before a digit is a sign.
    BeforeOperand,
    Verbatim,
    Between,
    Symbol,
    /// A symbol after which an operand may start.
    Operator,
    Word,
    /// A word that so far is `E`, and so may open an escape string.
    LetterE,
    /// A word that so far is `B`, `N` or `X`, and so may open a string.
    PrefixLetter,
    Number,
    Exponent,
    String,
    StringBackslash,
    /// A quote that ends the string, unless another follows.
    StringQuote,
    EscapeString,
    EscapeBackslash,
    EscapeQuote,
    QuotedName,
    NameQuote,
    Minus,
    MaybeSign,
    Slash,
    LineComment,
    Comment,
    CommentStar,
    CommentSlash,
    Dollar,
    /// The digits of `$1`, which end sooner than a word does. It must stay last, for `MODES`.
    Parameter,
}

const MODES: usize = Mode::Parameter as usize + 1;

// The bits of an entry in `TRANSITIONS`.
const MODE: u16 = 0x1f;
/// Also the bit that puts a letter in lower case.
const UPPER_CASE: u16 = 0x20;
/// The byte is in its token's hashes.
const COUNTS: u16 = 1 << 6;
const DIGIT: u16 = 1 << 7;
const SPACED: u16 = 1 << 8;
/// Two strings with a newline between them, and no block comment, are one string.
const NEWLINE: u16 = 1 << 9;
const BLOCK_COMMENT: u16 = 1 << 10;
const SPACING: u16 = SPACED | NEWLINE | BLOCK_COMMENT;
/// The `Kind` of the token that ended before the byte.
const KIND_SHIFT: u32 = 11;

#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind(pub u16);

impl Kind {
    const NONE: Self = Self(0);
    pub const WORD: Self = Self(1);
    pub const QUOTED_NAME: Self = Self(2);
    pub const SYMBOL: Self = Self(3);
    pub const NUMBER: Self = Self(4);
    pub const STRING: Self = Self(5);
    pub const PARAMETER: Self = Self(6);
    /// The first byte of a comment, which is no token after all.
    pub const COMMENT: Self = Self(7);
}

/// For each mode and byte: the next mode, and the bits above.
#[cfg_attr(target_arch = "bpf", unsafe(no_mangle))]
static TRANSITIONS: [[u16; 256]; MODE as usize + 1] = {
    let mut table = [[0; 256]; MODE as usize + 1];
    let mut index = 0;
    while index < MODES * 256 {
        // SAFETY: `Mode` is a `u8`, and its variants are numbered from 0 with no gaps.
        let mode = unsafe { core::mem::transmute::<u8, Mode>((index / 256) as u8) };
        let byte = index % 256;
        let (next, bits) = transition(mode, byte as u8);
        table[mode as usize][byte] = bits | next as u16;
        index += 1;
    }
    table
};

const fn ends(kind: Kind) -> u16 {
    kind.0 << KIND_SHIFT
}

const fn in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

const fn letter(byte: u8) -> u16 {
    match byte {
        b'A'..=b'Z' => COUNTS | UPPER_CASE,
        b'0'..=b'9' => COUNTS | DIGIT,
        _ => COUNTS,
    }
}

const fn transition(mode: Mode, byte: u8) -> (Mode, u16) {
    use Mode::*;
    let kind = match (mode, byte) {
        (Verbatim, _) => return (Verbatim, COUNTS),
        (BeforeOperand | Between, _) => Kind::NONE,

        (LetterE, b'\'') => return (EscapeString, 0),
        (PrefixLetter, b'\'') => return (String, 0),
        (Word | LetterE | PrefixLetter, _) if in_word(byte) => return (Word, letter(byte)),
        (Word | LetterE | PrefixLetter, _) => Kind::WORD,
        (QuotedName, b'"') => return (NameQuote, 0),
        (QuotedName, _) => return (QuotedName, letter(byte) & !UPPER_CASE),
        (NameQuote, _) => Kind::QUOTED_NAME,

        (Dollar | Parameter, b'0'..=b'9') => return (Parameter, COUNTS),
        (Dollar, b' ') => Kind::SYMBOL,
        (Dollar, _) => return (Verbatim, COUNTS | ends(Kind::SYMBOL)),
        (Parameter, _) => Kind::PARAMETER,

        (Number | Exponent, b'e' | b'E') => return (Exponent, 0),
        (Exponent, b'+' | b'-') | (MaybeSign, b'0'..=b'9') => return (Number, 0),
        (Number | Exponent, b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'.') => {
            return (Number, 0);
        }
        (Number | Exponent, _) => Kind::NUMBER,

        (String, b'\'') => return (StringQuote, 0),
        (String, b'\\') => return (StringBackslash, 0),
        (StringBackslash, b'\'') => return (Verbatim, COUNTS | ends(Kind::STRING)),
        (String | StringBackslash, _) | (StringQuote, b'\'') => return (String, 0),
        (EscapeString, b'\'') => return (EscapeQuote, 0),
        (EscapeString, b'\\') => return (EscapeBackslash, 0),
        (EscapeString | EscapeBackslash, _) | (EscapeQuote, b'\'') => return (EscapeString, 0),
        (StringQuote | EscapeQuote, _) if in_word(byte) || matches!(byte, b'.' | b'"') => {
            return (Verbatim, COUNTS | ends(Kind::STRING));
        }
        (StringQuote | EscapeQuote, _) => Kind::STRING,

        (Minus | MaybeSign, b'-') => return (LineComment, SPACED | ends(Kind::COMMENT)),
        (LineComment, b'\n' | b'\r') => return (Between, NEWLINE),
        (LineComment, _) => return (LineComment, 0),
        (Slash, b'*') => return (Comment, SPACED | BLOCK_COMMENT | ends(Kind::COMMENT)),
        (CommentStar, b'/') => return (Between, 0),
        (CommentSlash, b'*') => return (Verbatim, COUNTS),
        (Comment | CommentStar, b'*') => return (CommentStar, 0),
        (Comment | CommentSlash, b'/') => return (CommentSlash, 0),
        (Comment | CommentStar | CommentSlash, _) => return (Comment, 0),

        (Symbol | Operator | Minus | MaybeSign | Slash, _) => Kind::SYMBOL,
    };
    let (next, bits) = start(matches!(mode, BeforeOperand | Operator), byte);
    (next, bits | ends(kind))
}

/// For a byte that is in no token that began earlier.
const fn start(is_before_operand: bool, byte: u8) -> (Mode, u16) {
    let blank = match is_before_operand {
        true => Mode::BeforeOperand,
        false => Mode::Between,
    };
    let mode = match byte {
        b' ' | b'\t' | 0x0b | 0x0c => return (blank, SPACED),
        b'\n' | b'\r' => return (blank, SPACED | NEWLINE),
        b'0'..=b'9' => return (Mode::Number, 0),
        b'\'' => return (Mode::String, 0),
        b'"' => return (Mode::QuotedName, 0),
        b'e' | b'E' => Mode::LetterE,
        b'b' | b'B' | b'n' | b'N' | b'x' | b'X' => Mode::PrefixLetter,
        b'$' => Mode::Dollar,
        b'-' if is_before_operand => Mode::MaybeSign,
        b'-' => Mode::Minus,
        b'/' => Mode::Slash,
        b'\\' => Mode::Verbatim,
        b'(' | b'[' | b',' | b'=' | b'<' | b'>' | b'+' | b'*' => Mode::Operator,
        _ if in_word(byte) => Mode::Word,
        _ => Mode::Symbol,
    };
    (mode, letter(byte))
}

/// A token that has ended.
#[derive(Clone, Copy, Debug)]
pub struct Scanned {
    /// Its kind, and what `Scanner::state` held for it. One word, as a probe passes it in a register.
    pub bits: u64,
    /// A hash of its bytes as they are.
    pub exact: u64,
    /// A word's `name_hash`, or a symbol's byte.
    pub name: u64,
}

impl Scanned {
    #[inline(always)]
    pub const fn kind(self) -> Kind {
        Kind((self.bits >> KIND_SHIFT) as u16)
    }

    #[inline(always)]
    pub const fn has_digit(self) -> bool {
        self.bits & DIGIT as u64 != 0
    }

    /// What kinds of white space and comment came before it.
    #[inline(always)]
    pub const fn spacing(self) -> u64 {
        self.bits & SPACING as u64
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Scanner {
    /// The mode, and the `DIGIT` and `SPACING` bits of the token so far.
    state: u64,
    exact: u64,
    name: u64,
}

impl Scanner {
    const SEED: u64 = 0xcbf2_9ce4_8422_2325;

    pub const SQL: Self = Self::in_mode(Mode::BeforeOperand);
    pub const VERBATIM: Self = Self::in_mode(Mode::Verbatim);

    const fn in_mode(mode: Mode) -> Self {
        Self {
            state: mode as u64,
            exact: Self::SEED,
            name: 0,
        }
    }

    /// Returns the token that ended just before the byte.
    #[inline(always)]
    pub const fn feed(&mut self, byte: u8) -> Option<Scanned> {
        let entry = TRANSITIONS[(self.state & MODE as u64) as usize][byte as usize] as u64;
        let (mut kept, mut ended) = (self.state & (DIGIT | SPACING) as u64, None);
        if entry >> KIND_SHIFT != 0 {
            ended = Some(Scanned {
                bits: entry >> KIND_SHIFT << KIND_SHIFT | kept,
                exact: self.exact,
                name: self.name,
            });
            (kept, self.exact, self.name) = (0, Self::SEED, 0);
        }
        self.state = entry | kept;
        if entry & COUNTS as u64 != 0 {
            self.exact = (self.exact ^ byte as u64).wrapping_mul(0x0100_0000_01b3);
            self.name = extend_name_hash(self.name, byte | entry as u8 & UPPER_CASE as u8);
        }
        ended
    }

    #[inline(always)]
    pub const fn is_verbatim(&self) -> bool {
        self.state & MODE as u64 == Mode::Verbatim as u64
    }

    /// Whether a quote is open, if a space was fed last.
    #[inline(always)]
    pub const fn is_in_quotes(&self) -> bool {
        const OPEN: u64 = 1 << Mode::String as u64
            | 1 << Mode::EscapeString as u64
            | 1 << Mode::QuotedName as u64;
        OPEN >> (self.state & MODE as u64) & 1 != 0
    }

    /// Adds the token that has not ended to a hash.
    #[inline(always)]
    pub const fn add_rest_to(&self, hash: u64) -> u64 {
        let state = self.state & (MODE | SPACING) as u64;
        crate::mix(self.exact ^ hash, state)
    }
}
