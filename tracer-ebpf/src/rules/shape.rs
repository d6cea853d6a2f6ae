//! A hash of SQL text that is cheap enough for a probe. It ignores literals, comments, and what
//! [`Folder`] leaves out.
//!
//! Two statements with the same hash must be the same query in user space. The reverse need not
//! hold, since user space merges keys.

use bytemuck::{Pod, Zeroable};

use super::{
    folding::{Folder, Token, Traits, Word},
    scanner::{Kind, Scanned, Scanner},
};
use crate::mix;

/// The hash of the text fed so far.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Shape {
    pub scanner: Scanner,
    pub folder: Folder,
    folded: u64,
    /// With every name and item. It serves where the scanner gave up, or a quote is left open.
    unfolded: u64,
    /// The last token's `Kind`.
    previous: u32,
    /// The spacing before a comment, which counts for the next token.
    spacing: u32,
}

impl Shape {
    /// Starts a hash of SQL.
    pub const SQL: Self = Self {
        scanner: Scanner::SQL,
        folder: Folder::NEW,
        folded: 0,
        unfolded: 0,
        previous: 0,
        spacing: 0,
    };

    /// Starts a hash in which every byte counts, for a name.
    pub const VERBATIM: Self = Self {
        scanner: Scanner::VERBATIM,
        ..Self::SQL
    };

    /// What `VERBATIM.of` gives, for a constant.
    pub const fn of_name(mut name: &[u8]) -> u64 {
        let mut scanner = Scanner::VERBATIM;
        while let [byte, rest @ ..] = name {
            scanner.feed(*byte);
            name = rest;
        }
        scanner.add_rest_to(0)
    }

    /// Takes each token that `scanner` returns.
    #[inline(always)]
    pub fn add(&mut self, scanned: Scanned) {
        let kind = scanned.kind();
        let spacing = scanned.spacing() | u64::from(core::mem::take(&mut self.spacing));
        let (token, spelling) = match kind {
            Kind::COMMENT => return self.spacing = spacing as u32,
            Kind::WORD | Kind::QUOTED_NAME => {
                let word = Word {
                    hash: scanned.name,
                    is_quoted: kind == Kind::QUOTED_NAME,
                    has_digit: scanned.has_digit(),
                };
                (Token::Word(word), scanned.exact)
            }
            Kind::SYMBOL => (Token::Symbol(scanned.name as u8), scanned.exact),
            // After a list, a parameter's number depends on the list's length.
            Kind::PARAMETER if !self.folder.traits.has(Traits::HAS_LIST) => {
                (Token::Value, scanned.exact)
            }
            // Only a prefix such as `E` is in a string's hash.
            Kind::STRING => (Token::Value, scanned.exact),
            _ => (Token::Value, 0),
        };
        let mut symbol = spelling ^ u64::from(kind.0);
        self.unfolded = mix(self.unfolded, symbol ^ spacing);
        let is_literal = kind == Kind::NUMBER || kind == Kind::STRING;
        if self.folder.is_before_item() && (is_literal || token.is_constant_keyword()) {
            symbol = Kind::NUMBER.0.into();
        } else if kind == Kind::STRING {
            // It may continue a string before it.
            symbol ^= u64::from(self.previous) << 16;
        }
        let step = self.folder.feed(token, self.folded);
        let symbol = if step.is_name { 0 } else { symbol };
        self.folded = mix(step.rewind.unwrap_or(self.folded), symbol ^ spacing);
        self.previous = kind.0.into();
    }

    /// Returns the last token, which `add` must get before `finish` is called.
    #[inline(always)]
    pub const fn end_token(&mut self) -> Option<Scanned> {
        match self.scanner.is_verbatim() {
            true => None,
            false => self.scanner.feed(b' '),
        }
    }

    /// Completes `folder.traits`, and returns the hash. `cut` says that the text is only a start.
    #[inline(always)]
    pub fn finish(&mut self, cut: bool) -> u64 {
        let is_between_rows = self.folder.is_between_rows();
        let rewind = self.folder.finish(cut);
        let is_in_dropped_item = cut && rewind.is_some() && !is_between_rows;
        if self.scanner.is_verbatim() || self.scanner.is_in_quotes() && !is_in_dropped_item {
            self.folder.add(Traits::UNCERTAIN);
            return self.scanner.add_rest_to(self.unfolded);
        }
        rewind.unwrap_or(self.folded)
    }

    /// The hash of all of `text`, from this start.
    pub fn of(mut self, text: &[u8]) -> u64 {
        self.feed_all(text, false)
    }

    /// Feeds a text to its end, and returns what `finish` does.
    pub fn feed_all(&mut self, text: &[u8], cut: bool) -> u64 {
        for &byte in text {
            if let Some(token) = self.scanner.feed(byte) {
                self.add(token);
            }
        }
        if let Some(token) = self.end_token() {
            self.add(token);
        }
        self.finish(cut)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::folding::{Command, name_hash};

    fn same(a: &str, b: &str) -> bool {
        Shape::SQL.of(a.as_bytes()) == Shape::SQL.of(b.as_bytes())
    }

    #[test]
    fn literals_and_comments_do_not_count() {
        assert!(same("values (1, 'a')", "values (-2.5e-3, 'b''c')"));
        assert!(same("values (1, 'a')", "values (NULL, true)"));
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
        assert!(!same("select f(1)", "select f(1, 2)"));
        assert!(!same("values (1)", "values (1, 2)"));
        assert!(!same("a in (1, b)", "a in (1, c)"));
        assert!(!same("a in (select 1)", "a in (select 1, 2)"));
    }

    #[test]
    fn a_text_that_is_cut_in_a_list_has_one_hash_wherever_the_cut_is() {
        let (start, row) = (
            "insert into t values (1, now()),",
            r#" (-2, E'a\'b', "f"($3)),"#,
        );
        let text = [start, " (3, null),", row].concat();
        let hash = |end: usize| { Shape::SQL }.feed_all(&text.as_bytes()[..end], true);
        for end in start.len()..text.len() {
            assert_eq!(hash(end), hash(start.len()), "{}", &text[..end]);
        }
    }

    #[test]
    fn a_names_hash_is_that_of_released_versions() {
        let fnv = (b"ab".iter()).fold(0xcbf2_9ce4_8422_2325, |hash: u64, &byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
        });
        assert_eq!(Shape::VERBATIM.of(b"ab"), mix(fnv, 1));
        assert_eq!(Shape::of_name(b"ab"), mix(fnv, 1));
    }

    #[test]
    fn commands_name_their_prepared_statement() {
        let name = name_hash(b"p_1");
        for (sql, expected) in [
            ("PREPARE P_1 (int) as select $1;", Command::Prepare(name)),
            ("/* c */ execute \"p_1\"(1)", Command::Execute(name)),
            ("deallocate prepare p_1", Command::Deallocate(name)),
            ("deallocate all", Command::ForgetAll),
            ("discard all", Command::ForgetAll),
            ("deallocate p_1; prepare p_1 as table t", Command::ForgetAll),
            ("prepare transaction 'p_1'", Command::Other),
            ("begin; execute p_1", Command::Other),
            ("explain execute p_1", Command::Other),
        ] {
            let mut shape = Shape::SQL;
            shape.feed_all(sql.as_bytes(), false);
            let found = Command::of(shape.folder.traits, shape.folder.name);
            assert_eq!(found, expected, "{sql}");
        }
    }
}
