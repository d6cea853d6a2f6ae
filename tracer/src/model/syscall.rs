//! Syscalls by name, so that a capture means the same on every architecture.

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

const NOTABLE: &str = "preadv pwrite64 pwritev fsync sync_file_range epoll_pwait";
const READS: &str = "read pread64 readv preadv preadv2 recv recvfrom recvmsg";
const WRITES: &str = "write pwrite64 writev pwritev pwritev2 send sendto sendmsg";
const POLLS: &str = "epoll_wait epoll_pwait epoll_pwait2 poll ppoll select pselect6";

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

    pub fn polls(&self) -> bool {
        self.is_among(POLLS)
    }
}
