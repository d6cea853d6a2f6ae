//! Whether the bytes of one receive call ask for more than one statement.
//!
//! A backend handles all that it has received before it receives again, and it replies at each Sync
//! and Query. So statements can follow each other without a syscall only if they arrived together,
//! with no Sync between them. A receive can end anywhere in a message, so this reads byte by byte.

use bytemuck::{Pod, Zeroable};

use super::scanner::Scanner;
use crate::{abi::task::Flag, mix};

/// The size of a backend's receive buffer.
pub const BUFFER: u32 = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Received {
    /// However often it is executed. A BEGIN ahead of it does not count, since it takes no time.
    OneStatement,
    SeveralStatements,
    /// The bytes are encrypted, or it is unknown where their messages start.
    Unreadable,
}

/// What the next byte is a part of.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
struct Field(u8);

impl Field {
    const KIND: Self = Self(0);
    const LENGTH: Self = Self(1);
    const PORTAL: Self = Self(2);
    const NAME: Self = Self(3);
    const TEXT: Self = Self(4);
    /// The rest of a message, which does not matter.
    const REST: Self = Self(5);
    const LOST: Self = Self(6);
    const ENCRYPTED: Self = Self(7);
}

/// A hash of a statement's text if its Parse was the latest one, and otherwise of its name.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
struct Identity(u64);

/// A hash of a statement's tokens, without its literals. Unlike a `Shape`, it folds no lists, which
/// keeps it small enough for each task to have one.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
struct Text {
    scanner: Scanner,
    tokens: u64,
}

impl Text {
    const EMPTY: Self = Self {
        scanner: Scanner::SQL,
        tokens: 0,
    };

    const fn hash_of(mut bytes: &[u8]) -> u64 {
        let mut text = Self::EMPTY;
        while let [byte, rest @ ..] = bytes {
            text.feed(*byte);
            bytes = rest;
        }
        text.hash()
    }

    #[inline(always)]
    const fn feed(&mut self, byte: u8) {
        if let Some(token) = self.scanner.feed(byte) {
            self.tokens = mix(self.tokens, token.name ^ token.kind().0 as u64);
        }
    }

    #[inline(always)]
    const fn hash(&self) -> u64 {
        self.scanner.add_rest_to(self.tokens)
    }
}

/// Follows one client's messages.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Requests {
    text: Text,
    name: u64,
    parsed_name: u64,
    parsed: Identity,
    /// The name under which the client has prepared BEGIN.
    begin_name: u64,
    /// Of the latest Parse or Bind.
    latest: Identity,
    /// The bytes of the message that are still to come.
    remaining: u32,
    field: Field,
    kind: u8,
    length_bytes: u8,
    /// Since the receive or the latest Sync, there has been work for `latest`.
    has_work: Flag,
    has_several: Flag,
    /// How many messages of this receive execute something other than BEGIN.
    executions: u8,
    padding: [u8; 6],
}

const TLS_DATA: u8 = 0x17;
const TLS_VERSION: u32 = 0x0303;
const LONGEST_MESSAGE: u32 = 1 << 30;
const BEGIN: Identity = Identity(1);
const NO_NAME: u64 = 1;

impl Requests {
    /// Call it before the first byte of each receive.
    #[inline(always)]
    pub fn begin_receive(&mut self) {
        self.has_several = Flag::NO;
        self.executions = (self.field != Field::KIND).into();
        // A message is handled when its last byte has arrived.
        let ends_work = self.field == Field::REST && matches!(self.kind, b'P' | b'B' | b'E');
        self.has_work = Flag::new(ends_work && self.latest != BEGIN);
    }

    /// Notes that the next byte starts a message.
    #[inline(always)]
    pub fn realign(&mut self) {
        self.unless_encrypted(Field::KIND);
    }

    /// Notes that some bytes were not read.
    #[inline(always)]
    pub fn lose_track(&mut self) {
        self.unless_encrypted(Field::LOST);
    }

    #[inline(always)]
    fn unless_encrypted(&mut self, field: Field) {
        if self.field != Field::ENCRYPTED {
            self.field = field;
        }
    }

    #[inline(always)]
    pub fn received(&self) -> Received {
        match self.field {
            Field::LOST | Field::ENCRYPTED => Received::Unreadable,
            _ if self.has_several.get() => Received::SeveralStatements,
            _ => Received::OneStatement,
        }
    }

    /// Whether no other statement can run before the backend receives again.
    #[inline(always)]
    pub fn is_one_execution(&self) -> bool {
        self.received() == Received::OneStatement && self.executions <= 1
    }

    /// Whether the next byte is for `feed`. If not, it is for `skip`.
    #[inline(always)]
    pub fn wants_byte(&self) -> bool {
        self.field.0 < Field::REST.0
    }

    /// Passes over bytes that do not matter, and returns how many of the `available` ones.
    #[inline(always)]
    pub fn skip(&mut self, available: u32) -> u32 {
        match self.field {
            Field::REST => {
                let skipped = available.min(self.remaining);
                self.consume(skipped);
                skipped
            }
            Field::LOST | Field::ENCRYPTED => available,
            _ => 0,
        }
    }

    #[inline(always)]
    pub fn feed(&mut self, byte: u8) {
        match self.field {
            Field::KIND => {
                (self.kind, self.field) = (byte, Field::LENGTH);
                return (self.length_bytes, self.remaining) = (0, 0);
            }
            Field::LENGTH => {
                self.remaining = self.remaining << 8 | u32::from(byte);
                self.length_bytes = self.length_bytes.wrapping_add(1);
                if self.length_bytes == 4 {
                    self.begin_body();
                }
                return;
            }
            Field::PORTAL if byte == 0 => self.field = Field::NAME,
            Field::NAME if byte != 0 => self.name = mix(self.name, byte.into()),
            Field::NAME if self.kind == b'P' => {
                (self.field, self.text) = (Field::TEXT, Text::EMPTY)
            }
            Field::NAME => self.bind(),
            Field::TEXT if byte != 0 => self.text.feed(byte),
            Field::TEXT => self.parse(),
            _ => {}
        }
        self.consume(1);
    }

    /// All of one receive's bytes.
    pub fn read(&mut self, mut bytes: &[u8]) {
        self.begin_receive();
        while let [byte, rest @ ..] = bytes {
            bytes = if self.wants_byte() {
                self.feed(*byte);
                rest
            } else {
                &bytes[self.skip(bytes.len().min(u32::MAX as usize) as u32) as usize..]
            };
        }
    }

    #[inline(always)]
    fn consume(&mut self, bytes: u32) {
        self.remaining = self.remaining.saturating_sub(bytes);
        if self.remaining == 0 {
            self.field = Field::KIND;
        }
    }

    #[inline(always)]
    fn begin_body(&mut self) {
        self.name = NO_NAME;
        if matches!(self.kind, b'Q' | b'F') || self.kind == b'E' && self.latest != BEGIN {
            self.executions = self.executions.saturating_add(1);
        }
        self.field = match self.kind {
            TLS_DATA if self.remaining >> 16 == TLS_VERSION => Field::ENCRYPTED,
            _ if !(4..LONGEST_MESSAGE).contains(&self.remaining) => Field::LOST,
            b'P' => Field::NAME,
            b'B' => Field::PORTAL,
            b'E' => {
                self.has_work = Flag::new(self.latest != BEGIN);
                Field::REST
            }
            b'S' | b'Q' | b'F' => {
                self.has_work = Flag::NO;
                Field::REST
            }
            b'C' | b'D' | b'H' | b'X' => Field::REST,
            _ => Field::LOST,
        };
        if self.field.0 <= Field::REST.0 {
            self.consume(4);
        }
    }

    #[inline(always)]
    fn parse(&mut self) {
        let text = self.text.hash();
        let is_begin = text == const { Text::hash_of(b"BEGIN") }
            || text == const { Text::hash_of(b"begin") }
            || text == const { Text::hash_of(b"BEGIN READ ONLY") };
        self.parsed_name = self.name;
        self.parsed = if is_begin { BEGIN } else { Identity(text) };
        if is_begin && self.name != NO_NAME {
            self.begin_name = self.name;
        } else if self.name == self.begin_name {
            self.begin_name = 0;
        }
        self.work_for(self.parsed);
    }

    #[inline(always)]
    fn bind(&mut self) {
        self.work_for(match self.name {
            name if name == self.parsed_name => self.parsed,
            name if name == self.begin_name => BEGIN,
            name => Identity(name),
        });
    }

    #[inline(always)]
    fn work_for(&mut self, statement: Identity) {
        if self.has_work.get() && statement != self.latest {
            self.has_several = Flag::YES;
        }
        (self.latest, self.has_work) = (statement, Flag::new(statement != BEGIN));
        self.field = Field::REST;
    }
}

#[cfg(test)]
mod tests {
    use super::{Received::*, *};

    /// Messages from words such as `Ps=text` (Parse), `Bs` (Bind and Execute) and `S` (Sync).
    fn messages(words: &str) -> Vec<u8> {
        let frame = |kind: &str, body: String| {
            let length = (body.len() as u32 + 4).to_be_bytes();
            [kind.as_bytes(), &length, body.as_bytes()].concat()
        };
        let encode = |word: &str| match word.split_at(1) {
            ("P", rest) => frame("P", rest.replace('=', "\0") + "\0\0\0"),
            ("B", name) => {
                let bind = frame("B", format!("portal\0{name}\0\0\0\0\0\0\0"));
                [bind, frame("E", "portal\0\0\0\0\0".into())].concat()
            }
            (kind, _) => frame(kind, String::new()),
        };
        words.split(' ').flat_map(encode).collect()
    }

    #[test]
    fn only_one_execution_rules_out_another_statement() {
        let is_one = |words| {
            let mut requests = Requests::zeroed();
            requests.read(&messages(words));
            requests.is_one_execution()
        };
        for words in ["Q", "Ba S", "P=select B D S", "Pb=BEGIN Bb Ba S"] {
            assert!(is_one(words), "{words}");
        }
        // The last but one executes two portals that were bound earlier.
        for words in [
            "Q Q",
            "Ba Bb S",
            "Ba Ba S",
            "Ba Pb=select S",
            "E E S",
            "Ba F",
        ] {
            assert!(!is_one(words), "{words}");
        }
    }

    fn last_of(receives: &[&[u8]]) -> Received {
        let mut requests = Requests::zeroed();
        receives.iter().for_each(|bytes| requests.read(bytes));
        requests.received()
    }

    #[test]
    fn only_different_statements_before_one_sync_are_several() {
        for (words, expected) in [
            ("P=a B S", OneStatement),
            ("Ps=a D Bs Bs Bs S", OneStatement),
            ("P=f(1) B P=f(22) B S", OneStatement),
            ("Bs S Bt S", OneStatement),
            ("P=BEGIN B P=a B S", OneStatement),
            ("Pb=BEGIN Bb Ps=a Bs S Bb Bs S", OneStatement),
            ("P=a B P=b B S", SeveralStatements),
            ("Bs Bt Bs S", SeveralStatements),
            ("Bs P=BEGIN B S", SeveralStatements),
            ("Pb=BEGIN Bb S Pb=a S Ps=c S Bb Bs S", SeveralStatements),
        ] {
            assert_eq!(last_of(&[&messages(words)]), expected, "{words}");
        }
    }

    #[test]
    fn a_receive_may_end_at_any_byte() {
        for batch in ["Ps=a Bs Bs Bs S", "P=f(1) B P=f(2) B S"] {
            let bytes = messages(batch);
            for cut in 0..bytes.len() {
                assert_eq!(last_of(&[&bytes[..cut], &bytes[cut..]]), OneStatement);
            }
        }
        let (bytes, first) = (messages("Bs Bt S"), messages("Bs").len());
        for cut in 0..bytes.len() {
            let is_several = last_of(&[&bytes[..cut], &bytes[cut..]]) == SeveralStatements;
            assert_eq!(is_several, cut < first, "{cut}");
        }
    }

    #[test]
    fn unknown_bytes_are_unreadable_until_realigned_and_tls_for_ever() {
        let tls = [TLS_DATA, 3, 3, 0, 40];
        for (bytes, afterwards) in [(&b"\0\0\0\x08\0\x03"[..], OneStatement), (&tls, Unreadable)] {
            let mut requests = Requests::zeroed();
            requests.read(bytes);
            requests.read(&messages("Bs S"));
            assert_eq!(requests.received(), Unreadable);
            requests.realign();
            requests.read(&messages("Bs S"));
            assert_eq!(requests.received(), afterwards);
        }
    }
}
