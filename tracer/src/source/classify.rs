//! What kind of call or file something is, decided alike for every source.

use std::path::Path;

use pgstrace_ebpf::{
    abi::{
        config::{State, SyscallTraits},
        measure,
        owner::OwnerKey,
    },
    rules::{file_class as shared, file_class::Name},
};

use crate::{
    model::{calls::FileClass, measure::CommitKind, record::NonQuery, syscall::Syscall},
    pg::layout::BackendState,
};

const TAKES_FD: &str = "\
    accept accept4 bind close connect copy_file_range dup dup2 dup3 epoll_ctl epoll_pwait \
    epoll_pwait2 epoll_wait fadvise64 fadvise64_64 fallocate fchdir fchmod fchown fcntl fdatasync flock fstat \
    fstatfs fsync ftruncate getdents64 getpeername getsockname getsockopt io_uring_enter \
    io_uring_register ioctl listen lseek readahead setsockopt shutdown sync_file_range syncfs";

#[rustfmt::skip]
const TRAITS_BY_NAME: [(SyscallTraits, &str); 15] = [
    (SyscallTraits::TAKES_FD, TAKES_FD),
    (SyscallTraits::RETURNS_FD, "open openat openat2 creat"),
    (SyscallTraits::TAKES_LENGTH, "fadvise64 fadvise64_64 sync_file_range"),
    (SyscallTraits::POSITIONED, "pread64 preadv preadv2 pwrite64 pwritev pwritev2"),
    (SyscallTraits::RECEIVES, "recvfrom"),
    (SyscallTraits::SENDS, "sendto"),
    (SyscallTraits::CLOSES_FD, "close"),
    (SyscallTraits::CLOSES_ANY, "dup2 dup3 close_range"),
    (SyscallTraits::ADVISES, "fadvise64 fadvise64_64"),
    (SyscallTraits::SIGNALS, "kill"),
    (SyscallTraits::SEEKS, "lseek"),
    (SyscallTraits::FUTEX, "futex"),
    (SyscallTraits::SLEEPS, "nanosleep clock_nanosleep select pselect6"),
    (SyscallTraits::ENTERS_IO_URING, "io_uring_enter"),
    (SyscallTraits::WAITS, "futex futex_waitv semop semtimedop nanosleep clock_nanosleep restart_syscall"),
];

pub fn traits_of(syscall: &Syscall) -> SyscallTraits {
    let named = TRAITS_BY_NAME
        .iter()
        .filter(|(_, names)| syscall.is_among(names));
    let mut traits = named.fold(SyscallTraits(0), |all, &(more, _)| all.with(more));
    if syscall.reads() || syscall.writes() {
        traits = traits.with(SyscallTraits::TAKES_FD.with(SyscallTraits::RETURNS_BYTES));
    }
    let implied = [
        (syscall.reads(), SyscallTraits::READS),
        (syscall.writes(), SyscallTraits::WRITES),
        (syscall.syncs(), SyscallTraits::SYNCS),
        (
            syscall.polls(),
            SyscallTraits::POLLS.with(SyscallTraits::WAITS),
        ),
    ];
    for (_, more) in implied.into_iter().filter(|&(applies, _)| applies) {
        traits = traits.with(more);
    }
    traits
}

pub fn commit_kind(kind: measure::CommitKind) -> CommitKind {
    match kind {
        measure::CommitKind::LEADER => CommitKind::Leader,
        measure::CommitKind::FOLLOWER => CommitKind::Follower,
        measure::CommitKind::ASYNCHRONOUS => CommitKind::Asynchronous,
        measure::CommitKind::WITHOUT_XID => CommitKind::WithoutXid,
        _ => CommitKind::WithoutWait,
    }
}

pub fn non_query(owner: OwnerKey) -> NonQuery {
    match owner {
        OwnerKey::IDLE => NonQuery::Idle,
        OwnerKey::IDLE_IN_TRANSACTION => NonQuery::IdleInTransaction,
        OwnerKey::CONNECTION => NonQuery::Connection,
        OwnerKey::BACKGROUND => NonQuery::Background,
        OwnerKey::OVERFLOW => NonQuery::Overflow,
        _ => NonQuery::Unattributed,
    }
}

pub fn state(state: Option<BackendState>) -> State {
    match state {
        None => State::STARTING,
        Some(BackendState::Idle) => State::IDLE,
        Some(BackendState::Running) => State::RUNNING,
        Some(BackendState::IdleInTransaction) => State::IDLE_IN_TRANSACTION,
        Some(BackendState::Fastpath) => State::FASTPATH,
        Some(BackendState::Untracked) => State::UNTRACKED,
    }
}

pub fn file_class(class: shared::FileClass) -> Option<FileClass> {
    Some(match class {
        shared::FileClass::RELATION => FileClass::Relation,
        shared::FileClass::WAL | shared::FileClass::SYNCED_WAL => FileClass::Wal,
        shared::FileClass::TEMP => FileClass::Temp,
        shared::FileClass::SLRU => FileClass::Slru,
        shared::FileClass::SOCKET => FileClass::Socket,
        shared::FileClass::OTHER => FileClass::Other,
        shared::FileClass::LOG => FileClass::Log,
        _ => return None,
    })
}

/// Classifies the target of a link in `/proc/PID/fd`, as the probes would.
pub fn class_of_path(path: &Path) -> shared::FileClass {
    let mut parts = path
        .as_os_str()
        .as_encoded_bytes()
        .rsplit(|&byte| byte == b'/');
    let [file, directory] = [(); 2].map(|()| {
        let (text, mut name): (_, Name) = (parts.next().unwrap_or_default(), [0; _]);
        let length = text.len().min(name.len());
        name[..length].copy_from_slice(&text[..length]);
        name
    });
    if file.starts_with(b"socket:") {
        return shared::FileClass::SOCKET;
    }
    shared::FileClass::of_file(&file, &directory)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listed_name_is_a_syscall() {
        for name in TRAITS_BY_NAME
            .iter()
            .flat_map(|(_, names)| names.split_whitespace())
        {
            assert!(crate::host::syscall_table::exists_anywhere(name), "{name}");
        }
    }
}
