//! The syscalls that a log names, each looked up once.

use std::rc::Rc;

use pgstrace_ebpf::abi::config::SyscallTraits;
use rustc_hash::FxHashMap;

use crate::{
    model::{calls::FileClass, syscall::Syscall},
    source::{classify::traits_of, strace::syntax::names},
};

/// Far more than there are. It bounds memory on a file that only looks like a log.
const MOST_NAMES: usize = 2_000;

/// What a syscall does, where that tells something about its process or its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Accept,
    Advise,
    Close,
    /// It returns a new descriptor of this class.
    Create(FileClass),
    EnterIoUring,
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
const ACTIONS: [(Action, &str); 16] = [
    (Action::Accept, "accept accept4"),
    (Action::Advise, "fadvise64 fadvise64_64"),
    (Action::Close, "close"),
    (Action::Create(FileClass::Other), "epoll_create epoll_create1 eventfd2 io_uring_setup signalfd signalfd4"),
    (Action::Create(FileClass::Socket), "socket"),
    (Action::EnterIoUring, "io_uring_enter"),
    (Action::Exit, "exit exit_group"),
    (Action::Fork, "clone clone3 fork vfork"),
    (Action::Futex, "futex semop semtimedop"),
    (Action::Kill, "kill"),
    (Action::Open, "creat open openat openat2"),
    (Action::Receive, "recv recvfrom"),
    (Action::Seek, "lseek"),
    (Action::Send, "send sendto"),
    (Action::Sleep, "clock_nanosleep nanosleep pselect6 select"),
    (Action::Sync, "fdatasync fsync"),
];

/// Numbers the syscalls from 0, in order of first appearance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KindId(pub u16);

#[derive(Debug)]
pub struct Kind {
    pub id: KindId,
    pub syscall: Syscall,
    pub action: Action,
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
    /// A cache indexed by a name's length and its first and last bytes, which is faster than
    /// hashing.
    recent: [[Option<Rc<Kind>>; 16]; 16],
}

impl Kinds {
    /// A name that no known kernel has is accepted only if the line is `surely` strace's.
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
        if names::current(text) != text {
            let kind = self.look_up(names::current(text).as_bytes(), true)?;
            self.by_name.insert(name.into(), kind.clone());
            return Some(kind);
        }
        let is_plausible = surely || names::is_known(name);
        if !is_plausible || self.by_name.len() >= MOST_NAMES || name.len() > 64 {
            return None;
        }
        let syscall = Syscall(text.to_owned());
        let action = match ACTIONS.iter().find(|(_, names)| syscall.is_among(names)) {
            Some(found) => found.0,
            None if syscall.polls() => Action::Poll,
            None if syscall.reads() => Action::Read,
            None if syscall.writes() => Action::Write,
            None => Action::Other,
        };
        let kind = Rc::new(Kind {
            id: KindId(self.by_name.len() as u16),
            traits: traits_of(&syscall),
            syscall,
            action,
        });
        self.by_name.insert(name.into(), kind.clone());
        Some(kind)
    }
}
