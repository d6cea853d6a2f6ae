//! The syscalls that a log names, each looked up once.

use std::rc::Rc;

use pgstrace_ebpf::abi::config::SyscallTraits;
use rustc_hash::FxHashMap;

use crate::{
    host::syscall_table,
    model::{calls::FileClass, syscall::Syscall},
    source::classify::traits_of,
};

/// Far more than there are. It bounds memory on a file that only looks like a log.
const MOST_NAMES: usize = 2_000;

/// What a syscall does, where that tells something about its process or its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Accept,
    Advise,
    Close,
    /// It returns a new descriptor of this class.
    Create(FileClass),
    EnterRing,
    Exit,
    Fork,
    Futex,
    Kill,
    Open,
    Poll,
    Read,
    Receive,
    Seek,
    Send,
    Sleep,
    Sync,
    Write,
    Other,
}

#[rustfmt::skip]
const VERBS: [(Verb, &str); 16] = [
    (Verb::Accept, "accept accept4"),
    (Verb::Advise, "fadvise64 fadvise64_64"),
    (Verb::Close, "close"),
    (Verb::Create(FileClass::Other), "epoll_create epoll_create1 eventfd2 io_uring_setup signalfd signalfd4"),
    (Verb::Create(FileClass::Socket), "socket"),
    (Verb::EnterRing, "io_uring_enter"),
    (Verb::Exit, "exit exit_group"),
    (Verb::Fork, "clone clone3 fork vfork"),
    (Verb::Futex, "futex semop semtimedop"),
    (Verb::Kill, "kill"),
    (Verb::Open, "creat open openat openat2"),
    (Verb::Receive, "recv recvfrom"),
    (Verb::Seek, "lseek"),
    (Verb::Send, "send sendto"),
    (Verb::Sleep, "clock_nanosleep nanosleep pselect6 select"),
    (Verb::Sync, "fdatasync fsync"),
];

/// From 0, in the order in which they were met.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KindId(pub u16);

#[derive(Debug)]
pub struct Kind {
    pub id: KindId,
    pub syscall: Syscall,
    pub verb: Verb,
    pub traits: SyscallTraits,
}

impl Kind {
    pub fn is(&self, traits: SyscallTraits) -> bool {
        self.traits.has(traits)
    }
}

#[derive(Default)]
pub struct Kinds {
    by_name: FxHashMap<Box<[u8]>, Rc<Kind>>,
    /// The latest of the names with one `slot`, which is quicker to find than a hash.
    recent: [[Option<Rc<Kind>>; 16]; 16],
}

impl Kinds {
    /// A name that no known kernel has counts only in a line that is `surely` strace's.
    #[inline]
    pub fn of(&mut self, name: &[u8], surely: bool) -> Option<Rc<Kind>> {
        let (first, last) = (usize::from(*name.first()?), usize::from(*name.last()?));
        let slot = ((first + name.len() * 5) % 16, (last + first / 16) % 16);
        match &self.recent[slot.0][slot.1] {
            Some(kind) if kind.syscall.0.as_bytes() == name => Some(kind.clone()),
            _ => {
                let kind = self.look_up(name, surely)?;
                Some(self.recent[slot.0][slot.1].insert(kind).clone())
            }
        }
    }

    fn look_up(&mut self, name: &[u8], surely: bool) -> Option<Rc<Kind>> {
        if let Some(kind) = self.by_name.get(name) {
            return Some(kind.clone());
        }
        let text = std::str::from_utf8(name).ok()?;
        let is_plausible =
            surely || text.starts_with("syscall_") || syscall_table::exists_anywhere(text);
        if !is_plausible || self.by_name.len() >= MOST_NAMES || name.len() > 64 {
            return None;
        }
        let syscall = Syscall(text.to_owned());
        let verb = match VERBS.iter().find(|it| syscall.is_among(it.1)) {
            Some(found) => found.0,
            None if syscall.polls() => Verb::Poll,
            None if syscall.reads() => Verb::Read,
            None if syscall.writes() => Verb::Write,
            None => Verb::Other,
        };
        let kind = Rc::new(Kind {
            id: KindId(self.by_name.len() as u16),
            traits: traits_of(&syscall),
            syscall,
            verb,
        });
        self.by_name.insert(name.into(), kind.clone());
        Some(kind)
    }
}
