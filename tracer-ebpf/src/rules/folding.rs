//! Finds what varies between the executions of one statement from an ORM, besides its literals:
//! the lengths of lists, and the names of savepoints, cursors and prepared statements.
//!
//! The probes' hash and the normaliser both feed their tokens to a [`Folder`], so they leave out
//! the same things.

use bytemuck::{Pod, Zeroable};

use crate::mix;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    /// A keyword or an identifier.
    Word(Word),
    /// A literal or a parameter.
    Value,
    Symbol(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Word {
    /// The [`name_hash`] of its bytes: without the quotes if it has them, or else in lower case.
    pub hash: u64,
    pub is_quoted: bool,
    pub has_digit: bool,
}

#[inline(always)]
pub const fn extend_name_hash(hash: u64, byte: u8) -> u64 {
    (hash.wrapping_mul(0x0100_0000_01b3)).wrapping_add(byte as u64)
}

pub const fn name_hash(mut name: &[u8]) -> u64 {
    let mut hash = 0;
    while let [byte, rest @ ..] = name {
        (hash, name) = (extend_name_hash(hash, *byte), rest);
    }
    hash
}

macro_rules! is {
    ($keyword:expr, $($name:literal)|+) => {
        $($keyword == const { name_hash($name.as_bytes()) })||+
    };
}

impl Token {
    /// The hash of an unquoted word, or else 0.
    #[inline(always)]
    fn keyword(self) -> u64 {
        match self {
            Self::Word(word) if !word.is_quoted => word.hash,
            _ => 0,
        }
    }

    #[inline(always)]
    fn symbol(self) -> u8 {
        match self {
            Self::Symbol(symbol) => symbol,
            _ => 0,
        }
    }

    #[inline(always)]
    pub fn is_constant_keyword(self) -> bool {
        is!(self.keyword(), "null" | "true" | "false")
    }
}

/// A set of facts about a text.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Traits(u16);

impl Traits {
    pub const NONE: Self = Self(0);
    /// It has a list, of any length.
    pub const HAS_LIST: Self = Self(1);
    /// A name or an item of a list was left out.
    pub const FOLDED: Self = Self(2);
    pub const SEVERAL_STATEMENTS: Self = Self(4);
    pub const PREPARES: Self = Self(8);
    pub const EXECUTES: Self = Self(16);
    /// It has a `DEALLOCATE` or a `DISCARD ALL`.
    pub const DEALLOCATES: Self = Self(32);
    /// The statement goes on beyond the text.
    pub const CUT: Self = Self(64);
    /// Something that was not read may tell it from another statement with the same folded text.
    pub const UNCERTAIN: Self = Self(128);

    /// Whether it has any of `traits`.
    #[inline(always)]
    pub const fn has(self, traits: Self) -> bool {
        self.0 & traits.0 != 0
    }

    #[inline(always)]
    pub const fn with(self, traits: Self) -> Self {
        Self(self.0 | traits.0)
    }

    /// Whether statements with this folded text are one query even if their query ids differ.
    #[inline(always)]
    pub const fn overrides_id(self) -> bool {
        let doubts = Self::SEVERAL_STATEMENTS.with(Self::UNCERTAIN);
        self.has(Self::FOLDED) && !self.has(doubts.with(Self::EXECUTES))
    }
}

/// What to do with a token.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// First go back to this position, which drops an item of a list and the comma before it.
    pub rewind: Option<u64>,
    /// The token is a name to leave out.
    pub is_name: bool,
}

/// Where in a statement the next token is.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
struct Place(u8);

impl Place {
    const START: Self = Self(0);
    const AFTER_SEMICOLON: Self = Self(1);
    const BODY: Self = Self(2);
    const NAME: Self = Self(3);
    /// The name comes after some keywords and numbers, as in `FETCH FORWARD 5 FROM name`.
    const BEFORE_NAME: Self = Self(4);
    const EXECUTED_NAME: Self = Self(5);
    const ROLLBACK: Self = Self(6);
    const EXPLAIN: Self = Self(7);
    const DISCARD: Self = Self(8);
}

/// How much of `::schema.type` the last tokens were.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
struct Cast(u8);

impl Cast {
    const NONE: Self = Self(0);
    const BEFORE_TYPE: Self = Self(1);
    const AFTER_TYPE: Self = Self(2);
}

#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
struct ListKind(u32);

impl ListKind {
    const NONE: Self = Self(0);
    /// `IN (...)` or `ARRAY[...]`.
    const ITEMS: Self = Self(1);
    /// `VALUES (...), (...)`.
    const ROWS: Self = Self(2);
}

/// A list's first item is kept. A later one is dropped if it names nothing, as with `-1`,
/// `$2::int` and `(3, NULL)`, or if it names the same things as the first or the last item kept.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
struct List {
    kind: ListKind,
    /// How many brackets are open around its commas.
    depth: u16,
    is_past_first: u16,
    /// The position before the last comma.
    comma: u64,
    /// Hashes of the columns, functions and tables that these items name, or 0 for none.
    current: u64,
    first: u64,
    last_kept: u64,
}

impl List {
    const NONE: Self = Self {
        kind: ListKind::NONE,
        depth: 0,
        is_past_first: 0,
        comma: 0,
        current: 0,
        first: 0,
        last_kept: 0,
    };

    /// Returns where to rewind to, if the item is dropped.
    #[inline(always)]
    fn end_item(&mut self) -> Option<u64> {
        let names = core::mem::take(&mut self.current);
        if self.is_past_first == 0 {
            (self.first, self.is_past_first) = (names, 1);
        } else if names == 0 || names == self.first || names == self.last_kept {
            return Some(self.comma);
        } else {
            self.last_kept = names;
        }
        None
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Folder {
    list: List,
    /// The list in whose first item `list` is, as with an array in a row.
    outer: List,
    previous_keyword: u64,
    /// The hash of the last name of a savepoint, cursor or prepared statement, or 0.
    pub name: u64,
    pub traits: Traits,
    depth: u16,
    previous_symbol: u8,
    place: Place,
    cast: Cast,
    padding: u8,
}

impl Folder {
    pub const NEW: Self = Self {
        list: List::NONE,
        outer: List::NONE,
        previous_keyword: 0,
        name: 0,
        traits: Traits::NONE,
        depth: 0,
        previous_symbol: 0,
        place: Place::START,
        cast: Cast::NONE,
        padding: 0,
    };

    /// `position` stands for all that the caller has kept so far, as its length or its hash.
    #[inline(always)]
    pub fn feed(&mut self, token: Token, position: u64) -> Step {
        let (keyword, symbol) = (token.keyword(), token.symbol());
        let mut rewind = None;
        if self.list.kind != ListKind::NONE {
            if self.depth == self.list.depth {
                rewind = self.between_items(keyword, symbol, position);
            }
            self.note_names(token);
        }
        match symbol {
            b'(' | b'[' => self.open_bracket(symbol),
            b')' | b']' => self.depth = self.depth.wrapping_sub(1),
            b';' => {
                (self.list.kind, self.outer.kind) = (ListKind::NONE, ListKind::NONE);
                (self.depth, self.place) = (0, Place::AFTER_SEMICOLON);
            }
            _ => {}
        }
        let is_name = symbol != b';' && self.is_name(token);
        if is_name || rewind.is_some() {
            self.add(Traits::FOLDED);
        }
        (self.previous_keyword, self.previous_symbol) = (keyword, symbol);
        Step { rewind, is_name }
    }

    /// Ends the text, and returns where to rewind to. If the text is `cut` in a later item of a
    /// list, that item is dropped.
    #[inline(always)]
    pub fn finish(&mut self, cut: bool) -> Option<u64> {
        let is_later_item = self.list.kind != ListKind::NONE && self.list.is_past_first != 0;
        let mut rewind = None;
        if cut {
            self.add(Traits::CUT);
            match is_later_item {
                true => rewind = Some(self.list.comma),
                false => self.add(Traits::UNCERTAIN),
            }
        } else if self.is_between_rows() && self.previous_symbol == b')' {
            rewind = self.list.end_item();
        }
        if rewind.is_some() {
            self.add(Traits::FOLDED);
        }
        rewind
    }

    #[inline(always)]
    pub fn is_between_rows(&self) -> bool {
        self.list.kind == ListKind::ROWS && self.depth == self.list.depth
    }

    /// Whether the next token begins an item or an argument.
    #[inline(always)]
    pub const fn is_before_item(&self) -> bool {
        matches!(self.previous_symbol, b'(' | b'[' | b',')
    }

    #[inline(always)]
    pub const fn add(&mut self, traits: Traits) {
        self.traits = self.traits.with(traits);
    }

    /// For a token that is in the list, and in no bracket of one of its items.
    #[inline(always)]
    fn between_items(&mut self, keyword: u64, symbol: u8, position: u64) -> Option<u64> {
        let (ends_item, goes_on) = if self.list.kind == ListKind::ROWS {
            match self.previous_symbol {
                b')' => (true, symbol == b','),
                previous => (false, previous == b',' && symbol == b'('),
            }
        } else {
            let is_subquery = is!(keyword, "select" | "with" | "values" | "table");
            let closes = matches!(symbol, b')' | b']');
            (closes || symbol == b',', !closes && !is_subquery)
        };
        let mut rewind = None;
        if ends_item {
            rewind = self.list.end_item();
            self.list.comma = rewind.unwrap_or(position);
        }
        if !goes_on {
            self.list = self.outer;
            self.outer.kind = ListKind::NONE;
        }
        rewind
    }

    #[inline(always)]
    fn note_names(&mut self, token: Token) {
        let (keyword, cast) = (token.keyword(), self.cast);
        self.cast = match token {
            Token::Symbol(b':') if self.previous_symbol == b':' => Cast::BEFORE_TYPE,
            Token::Symbol(b'.') if cast == Cast::AFTER_TYPE => Cast::BEFORE_TYPE,
            Token::Word(_) if cast == Cast::BEFORE_TYPE => Cast::AFTER_TYPE,
            Token::Word(_)
                if cast == Cast::AFTER_TYPE
                    && is!(
                        keyword,
                        "with" | "without" | "time" | "zone" | "precision" | "varying"
                    ) =>
            {
                Cast::AFTER_TYPE
            }
            Token::Word(word)
                if !(token.is_constant_keyword() || is!(keyword, "default" | "row" | "array")) =>
            {
                self.list.current = mix(self.list.current, word.hash);
                self.outer.current = mix(self.outer.current, word.hash);
                Cast::NONE
            }
            _ => Cast::NONE,
        };
    }

    #[inline(always)]
    fn open_bracket(&mut self, bracket: u8) {
        let outside = self.depth;
        self.depth = outside.wrapping_add(1);
        let (kind, depth) = match (bracket, self.previous_keyword) {
            (b'(', keyword) if is!(keyword, "values") => (ListKind::ROWS, outside),
            (b'(', keyword) if is!(keyword, "in") => (ListKind::ITEMS, self.depth),
            (b'[', keyword) if is!(keyword, "array") => (ListKind::ITEMS, self.depth),
            _ => return,
        };
        // A later item is dropped or kept whole.
        let has_room = self.outer.kind == ListKind::NONE && self.list.is_past_first == 0;
        if self.list.kind == ListKind::NONE || has_room {
            self.outer = self.list;
            self.list = List {
                kind,
                depth,
                ..List::NONE
            };
            self.cast = Cast::NONE;
            self.add(Traits::HAS_LIST);
        }
    }

    /// Moves `place` past the token.
    #[inline(always)]
    fn is_name(&mut self, token: Token) -> bool {
        let (keyword, place) = (token.keyword(), self.place);
        self.place = match place {
            Place::BODY if is!(keyword, "of") && is!(self.previous_keyword, "current") => {
                Place::NAME
            }
            Place::BODY => return false,
            Place::START => self.after_first_word(keyword),
            Place::AFTER_SEMICOLON => {
                self.add(Traits::SEVERAL_STATEMENTS);
                self.after_first_word(keyword)
            }
            Place::ROLLBACK if is!(keyword, "to") => Place::BEFORE_NAME,
            Place::ROLLBACK => place,
            Place::DISCARD => {
                if !is!(keyword, "plans" | "sequences" | "temp" | "temporary") {
                    self.add(Traits::DEALLOCATES);
                }
                Place::BODY
            }
            Place::EXPLAIN if is!(keyword, "execute") => Place::EXECUTED_NAME,
            Place::EXPLAIN if is!(keyword, "declare") => Place::NAME,
            Place::EXPLAIN if begins_query(keyword) => Place::BODY,
            Place::EXPLAIN => place,
            _ => match token {
                Token::Word(_) if place == Place::BEFORE_NAME && precedes_name(keyword) => place,
                Token::Word(_) if is!(keyword, "transaction") => Place::BODY,
                Token::Word(word) => {
                    (self.name, self.place) = (word.hash, Place::BODY);
                    // If its PREPARE was not seen, the name is all that tells which statement ran.
                    // A name with no digit was chosen by a person, so there are few of them.
                    return place != Place::EXECUTED_NAME || word.has_digit;
                }
                _ if place == Place::BEFORE_NAME => place,
                _ => Place::BODY,
            },
        };
        false
    }

    #[inline(always)]
    fn after_first_word(&mut self, keyword: u64) -> Place {
        let (place, traits) = match keyword {
            _ if is!(keyword, "savepoint" | "declare") => (Place::NAME, Traits::NONE),
            _ if is!(keyword, "release" | "fetch" | "move" | "close") => {
                (Place::BEFORE_NAME, Traits::NONE)
            }
            _ if is!(keyword, "rollback") => (Place::ROLLBACK, Traits::NONE),
            _ if is!(keyword, "explain") => (Place::EXPLAIN, Traits::NONE),
            _ if is!(keyword, "prepare") => (Place::NAME, Traits::PREPARES),
            _ if is!(keyword, "execute") => (Place::EXECUTED_NAME, Traits::EXECUTES),
            _ if is!(keyword, "deallocate") => (Place::BEFORE_NAME, Traits::DEALLOCATES),
            _ if is!(keyword, "discard") => (Place::DISCARD, Traits::NONE),
            _ => (Place::BODY, Traits::NONE),
        };
        self.add(traits);
        place
    }
}

#[inline(always)]
fn begins_query(keyword: u64) -> bool {
    is!(keyword, "select" | "insert" | "update" | "delete")
        || is!(keyword, "merge" | "with" | "values" | "table" | "create")
}

#[inline(always)]
fn precedes_name(keyword: u64) -> bool {
    is!(keyword, "savepoint" | "prepare" | "all" | "from" | "in")
        || is!(keyword, "next" | "prior" | "first" | "last")
        || is!(keyword, "absolute" | "relative" | "forward" | "backward")
}

/// What a text does with the session's prepared statements, each known by the hash of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Prepare(u64),
    Execute(u64),
    Deallocate(u64),
    /// After it, any name may stand for another statement.
    ForgetAll,
    Other,
}

impl Command {
    #[inline(always)]
    pub const fn of(traits: Traits, name: u64) -> Self {
        let is_alone = !traits.has(Traits::SEVERAL_STATEMENTS);
        match (is_alone, name) {
            (true, 1..) if traits.has(Traits::PREPARES) => Self::Prepare(name),
            (true, 1..) if traits.has(Traits::EXECUTES) => Self::Execute(name),
            (true, 1..) if traits.has(Traits::DEALLOCATES) && !traits.has(Traits::CUT) => {
                Self::Deallocate(name)
            }
            // A name is free for another PREPARE only after a DEALLOCATE.
            _ if traits.has(Traits::DEALLOCATES) => Self::ForgetAll,
            _ => Self::Other,
        }
    }
}
