//! Reads the protocol messages in a backend's buffers, mainly for a long statement's whole text.
//!
//! A statement that makes no syscall while it executes is first seen at its commit or its reply. By
//! then `debug_query_string` is NULL and the status entry holds only a prefix, but the message is
//! still in the receive buffer. If that is ambiguous or encrypted, no text is found.

use aya_ebpf::{bindings::BPF_ANY, btf_maps::LruHashMap, macros::btf_map};
use pgstrace_ebpf::{
    abi::{owner::OwnerKey, task::Task},
    mix,
    rules::{
        reply::{self, Ending},
        shape::Shape,
    },
};

use crate::{
    memory::{user, user_into},
    text::{self, Text},
};

/// Close, Parse, Describe, Bind, Describe, Execute and Sync, with one to spare.
const MOST_MESSAGES: usize = 8;

/// A type byte and a length.
const HEADER: u64 = 5;

/// Identifies a prepared statement: a hash of its task, its name and the status entry's text.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Name(u64);

/// The keys of long prepared statements.
#[btf_map]
static PREPARED: LruHashMap<Name, OwnerKey, 16384> = LruHashMap::new();

impl Name {
    pub const NONE: Self = Self(0);

    /// Lets a later Bind, which carries no text, find the key.
    #[inline(always)]
    pub fn remember(self, key: OwnerKey) {
        if self != Self::NONE {
            // On failure the statement is shown as cut.
            let _ = PREPARED.insert(self, key, BPF_ANY.into());
        }
    }
}

/// The statement that the last messages were about. A field is 0 if they did not give it.
#[derive(Default)]
pub struct Message {
    name: u64,
    text: u64,
    /// Only for the unnamed statement, which any Parse replaces: the number of the receive call.
    receive: u64,
}

impl Message {
    #[inline(always)]
    pub fn last(task: &Task) -> Self {
        Self::parse(task).unwrap_or_default()
    }

    #[inline(always)]
    fn parse(task: &Task) -> Option<Self> {
        let received = task.session.received;
        let bodies = statement_messages(received, task.session.received_len.into());
        let (with_text, bind) = (bodies >> 32, bodies & u64::from(u32::MAX));
        let mut message = Self::default();
        if with_text != 0 && user::<u8>(received + with_text - HEADER)? == b'Q' {
            message.text = received + with_text;
            return Some(message);
        }
        if with_text != 0 {
            let name = text::hash_name(received + with_text)?;
            (message.name, message.text) = (name.hash, name.address + name.len + 1);
        }
        if bind != 0 {
            let portal = text::hash_name(received + bind)?;
            let name = text::hash_name(portal.address + portal.len + 1)?;
            if with_text != 0 && name.hash != message.name {
                return None;
            }
            message.name = name.hash;
        }
        if message.name == const { Shape::of_name(b"") } {
            message.receive = task.session.receives.into();
        }
        message.name = mix(task.id.0, message.name);
        (bodies != 0).then_some(message)
    }

    /// The name by which later Binds find the statement. The unnamed statement's name is valid only
    /// for the next receive call, because a Parse that could not be read may replace it after that.
    #[inline(always)]
    pub fn name_from_now_on(&self, prefix: &Text) -> Name {
        self.name_at(self.receive + u64::from(self.receive != 0), prefix)
    }

    #[inline(always)]
    fn name_at(&self, receive: u64, prefix: &Text) -> Name {
        match self.name {
            0 => Name::NONE,
            name => Name(mix(mix(name, receive), prefix.hash)),
        }
    }

    #[inline(always)]
    pub fn key_of_prepared(&self, prefix: &Text) -> Option<OwnerKey> {
        // SAFETY: entries are replaced whole and never changed in place.
        let key = unsafe { PREPARED.get(self.name_at(self.receive, prefix)) }?;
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

/// The offset of the body of the Query or Parse message in the high half, and that of the Bind
/// message in the low. 0 unless the buffer holds whole messages about one statement.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn statement_messages(buffer: u64, len: u64) -> u64 {
    let (mut at, mut with_text, mut bind) = (0, 0, 0);
    for _ in 0..MOST_MESSAGES {
        match kind_at(buffer + at) {
            b'Q' | b'P' if with_text == 0 && bind == 0 => with_text = at + HEADER,
            b'B' if bind == 0 => bind = at + HEADER,
            b'E' if bind != 0 => {}
            b'C' | b'D' | b'H' | b'S' => {}
            _ => return 0,
        }
        at += size_at(buffer + at);
        if at >= len {
            return if at == len { with_text << 32 | bind } else { 0 };
        }
    }
    0
}

#[inline(always)]
pub fn ending_of_reply(reply: u64, len: u64) -> Ending {
    let tail = reply.wrapping_add(len).wrapping_sub(reply::TAIL as u64);
    user(tail).map_or(Ending::Other, |words| Ending::of(words, len))
}

/// Whether a reply says that a statement was parsed, perhaps described, and nothing more.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn reply_only_prepares(mut at: u64) -> u64 {
    let mut parsed = false;
    for _ in 0..MOST_MESSAGES {
        match kind_at(at) {
            b'1' => parsed = true,
            b'3' => {}
            b't' | b'T' | b'n' if parsed => {}
            kind => return (parsed && kind == b'Z').into(),
        }
        at += size_at(at);
    }
    0
}

#[inline(always)]
fn kind_at(message: u64) -> u8 {
    user(message).unwrap_or(0)
}

#[inline(always)]
fn size_at(message: u64) -> u64 {
    // With an `Option`, the compiler copies an undefined register here, which the verifier rejects.
    let mut length = 0;
    let is_read = user_into(message + 1, &mut length);
    1 + u64::from(u32::from_be(length) | u32::from(is_read).wrapping_sub(1))
}
