//! Syscalls by name, so that a capture means the same on every architecture.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Syscall(pub String);

/// Those whose syscalls the probes can follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Architecture {
    X86_64,
    Aarch64,
}

impl Architecture {
    pub const NATIVE: Option<Self> = if cfg!(target_arch = "x86_64") {
        Some(Self::X86_64)
    } else if cfg!(target_arch = "aarch64") {
        Some(Self::Aarch64)
    } else {
        None
    };
}

/// Their absence is an answer too, so a report says when one was never called.
pub const FIRST_CLASS: [&str; 5] = [
    "pread64",
    "fadvise64",
    "epoll_wait",
    "io_uring_enter",
    "fdatasync",
];

const NOTABLE: &str = "preadv pwrite64 pwritev pwritev2 fsync sync_file_range epoll_pwait";
const READS: &str = "read pread64 readv preadv preadv2 recv recvfrom recvmsg";
const WRITES: &str = "write pwrite64 writev pwritev pwritev2 send sendto sendmsg";
const SYNCS: &str = "fsync fdatasync sync_file_range syncfs";
const POLLS: &str = "epoll_wait epoll_pwait epoll_pwait2 poll ppoll select pselect6";

/// Where C libraries differ: a syscall, and those that the same C function makes elsewhere. For
/// example, musl's `epoll_wait` makes `epoll_pwait`, and its `pwrite` makes `pwritev2` after 1.2.5.
const STAND_INS: [(&str, &str); 15] = [
    ("pwrite64", "pwritev2"),
    ("pwritev", "pwritev2"),
    ("epoll_wait", "epoll_pwait"),
    ("poll", "ppoll"),
    ("open", "openat"),
    ("openat", "open"),
    ("nanosleep", "clock_nanosleep"),
    ("clock_nanosleep", "nanosleep"),
    ("select", "pselect6"),
    ("pselect6", "select"),
    ("stat", "newfstatat"),
    ("lstat", "newfstatat"),
    ("newfstatat", "stat lstat"),
    ("fork", "clone"),
    ("clone", "fork"),
];

impl Syscall {
    /// What a live view shows a process to be in while it computes. No capture holds it.
    pub fn none() -> Self {
        Self(String::new())
    }

    pub fn is_none(&self) -> bool {
        self.0.is_empty()
    }

    /// The syscall that the C function of this name makes there.
    #[must_use]
    pub fn on(&self, architecture: Architecture) -> Self {
        match (architecture, self.0.as_str()) {
            (Architecture::Aarch64, "epoll_wait") => Self("epoll_pwait".into()),
            _ => self.clone(),
        }
    }

    /// The syscalls that some C library makes in its place.
    pub fn stand_ins(&self) -> impl Iterator<Item = Self> + use<> {
        let found = STAND_INS.iter().find(|pair| pair.0 == self.0);
        let names = found.map_or("", |pair| pair.1);
        names.split_whitespace().map(|name| Self(name.into()))
    }

    /// Whether some C library makes it in the place of `other`.
    pub fn stands_in_for(&self, other: &Self) -> bool {
        (STAND_INS.iter()).any(|pair| pair.0 == other.0 && self.is_among(pair.1))
    }

    /// Those that read or write a buffer.
    pub fn moving_data() -> impl Iterator<Item = Self> {
        let names = READS.split(' ').chain(WRITES.split(' '));
        names.map(|name| Self(name.into()))
    }

    /// Whether it is in a list of names separated by spaces.
    pub fn is_among(&self, names: &str) -> bool {
        names.split_whitespace().any(|name| name == self.0)
    }

    /// Whether a report always gives it a row of its own, however little time it took.
    pub fn is_notable(&self) -> bool {
        FIRST_CLASS.contains(&self.0.as_str()) || self.is_among(NOTABLE)
    }

    pub fn reads(&self) -> bool {
        self.is_among(READS)
    }

    pub fn writes(&self) -> bool {
        self.is_among(WRITES)
    }

    pub fn syncs(&self) -> bool {
        self.is_among(SYNCS)
    }

    pub fn polls(&self) -> bool {
        self.is_among(POLLS)
    }
}

/// Tells a user who named the syscalls `chosen` which others were made in their place.
pub fn describe_stand_ins(
    chosen: &[Syscall],
    was_made: impl Fn(&Syscall) -> bool,
) -> Option<String> {
    let seen = BTreeSet::from_iter(chosen.iter().flat_map(Syscall::stand_ins).filter(was_made));
    let describe = |stand_in: &Syscall| {
        let replaced = STAND_INS.iter().filter(|pair| stand_in.is_among(pair.1));
        let replaced = Vec::from_iter(replaced.map(|pair| pair.0));
        format!("{} for {}", stand_in.0, replaced.join(" and "))
    };
    let all = Vec::from_iter(seen.iter().map(describe));
    (!all.is_empty()).then(|| format!("some C libraries call {}", all.join(", and ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_stand_ins_that_were_made_are_named() {
        let chosen = ["pwrite64", "pwritev", "epoll_wait"].map(|name| Syscall(name.into()));
        let describe = |made| describe_stand_ins(&chosen, |syscall| syscall.is_among(made));
        assert_eq!(describe("pwrite64 epoll_wait open"), None);
        assert_eq!(
            describe("pwritev2").unwrap(),
            "some C libraries call pwritev2 for pwrite64 and pwritev"
        );
    }
}
