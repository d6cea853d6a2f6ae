//! Recovers a long statement's whole text from the bytes that the client sent.
//!
//! A statement that makes no syscall while it executes is first seen at its commit or its reply.
//! By then `debug_query_string` is NULL and the status entry holds only a prefix, but the message
//! is still in the receive buffer. Anything ambiguous there, TLS included, finds nothing.

use aya_ebpf::bindings::BPF_ANY;
use pgstrace_ebpf::{charge::Charge, mix, task::Task};

use crate::{
    maps::PREPARED,
    memory::user,
    text::{self, Text},
};

/// Close, Parse, Describe, Bind, Describe, Execute and Sync, with one to spare.
const MOST_MESSAGES: usize = 8;

/// A type byte and a length.
const HEADER: u64 = 5;

/// A prepared statement: its task, its name, and its text as the status entry cuts it.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Name(u64);

impl Name {
    pub const NONE: Self = Self(0);

    /// Lets a later Bind, which carries no text, find the key.
    #[inline(always)]
    pub fn remember(self, key: Charge) {
        if self != Self::NONE {
            // On failure the statement is shown as cut.
            let _ = PREPARED.insert(self, key, BPF_ANY.into());
        }
    }
}

/// What the last message said of its statement. A part that it lacks is 0.
#[derive(Default)]
pub struct Message {
    name: u64,
    text: u64,
}

impl Message {
    #[inline(always)]
    pub fn last(task: &Task) -> Self {
        Self::parse(task).unwrap_or_default()
    }

    #[inline(always)]
    fn parse(task: &Task) -> Option<Self> {
        let message = sole_statement_message(task.session.inbox, task.session.inbox_len.into());
        let (kind, body) = (user::<u8>(message)?, message + HEADER);
        if kind == b'Q' {
            return Some(Self {
                name: 0,
                text: body,
            });
        }
        // Parse has the name and then the text. Bind has the portal's name and then this one.
        let first = text::hash_name(body)?;
        let second = body + first.len + 1;
        let (name, text) = match kind {
            b'P' => (first.hash, second),
            _ => (text::hash_name(second)?.hash, 0),
        };
        let name = mix(task.id.0, name);
        Some(Self { name, text })
    }

    #[inline(always)]
    pub fn name(&self, prefix: &Text) -> Name {
        match self.name {
            0 => Name::NONE,
            name => Name(mix(name, prefix.hash)),
        }
    }

    #[inline(always)]
    pub fn key_of_prepared(&self, name: Name) -> Option<Charge> {
        // SAFETY: entries are replaced whole and never changed in place.
        let key = unsafe { PREPARED.get(name) }?;
        (self.text == 0).then_some(*key)
    }

    /// The address of its text, or 0 if it has none or `prefix` is not the start of it.
    #[inline(always)]
    pub fn text_starting_as(&self, prefix: &Text) -> u64 {
        let word = |address: u64| user::<u64>(address).unwrap_or(0);
        let agree = |at: u64| word(self.text + at) == word(prefix.address + at);
        if agree(0) && agree(prefix.len / 2) && agree(prefix.len - 8) {
            self.text
        } else {
            0
        }
    }
}

/// The address of the Query or Parse message in a buffer, or else of its Bind. It is 0 unless the
/// buffer holds whole messages about one statement.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn sole_statement_message(buffer: u64, len: u64) -> u64 {
    let (mut at, end) = (buffer, buffer + len);
    let (mut with_text, mut bind) = (0, 0);
    for _ in 0..MOST_MESSAGES {
        match user::<u8>(at).unwrap_or(0) {
            b'Q' | b'P' if with_text == 0 && bind == 0 => with_text = at,
            b'B' if bind == 0 => bind = at,
            b'E' if bind != 0 => {}
            b'C' | b'D' | b'H' | b'S' => {}
            _ => return 0,
        }
        at += 1 + u64::from(u32::from_be(user(at + 1).unwrap_or(u32::MAX)));
        if at > end {
            return 0;
        }
        if at == end {
            return if with_text == 0 { bind } else { with_text };
        }
    }
    0
}
