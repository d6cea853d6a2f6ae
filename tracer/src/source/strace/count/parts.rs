//! Collects the clues that decide a call's part of the budget. A log has no wait events, so they
//! are guessed from the call's file and from who woke the process.

use pgstrace_ebpf::{
    abi::config::SyscallTraits,
    rules::{commit, file_class::FileClass as SharedClass, part::CallFacts},
};

use crate::{
    model::{calls::FileClass, part::Part},
    source::strace::{
        infer::{
            files::File,
            queue::{Call, Detail},
        },
        parse::kinds::Action,
    },
};

/// What the process's previous call was.
#[derive(Clone, Copy)]
pub struct Previous {
    pub part: Part,
    pub was_poll: bool,
}

pub fn of(call: &Call, previous: Previous) -> Part {
    let wal = call.snapshot.as_ref().and_then(|snapshot| snapshot.wal);
    let has_event = call.wait().is_some();
    if let Some(wal) = wal
        && commit::is_delay(
            call.kind.traits,
            has_event,
            || wal.commit_delay,
            || wal.record_end,
        )
    {
        return Part::CommitDelay;
    }
    let (by_event, has_event) = match call.snapshot {
        Some(_) => (call.wait().and_then(|wait| wait.part), has_event),
        None => (guess(call), !matches!(call.detail, Detail::Releases)),
    };
    Part::of(CallFacts {
        traits: call.kind.traits,
        file_class: call
            .file
            .as_deref()
            .map_or(SharedClass::NONE, |file| class(file, call)),
        by_event: by_event.unwrap_or(Part::OutsideSyscalls),
        has_event,
        submits: matches!(call.detail, Detail::Submits),
        previous: previous.part,
        follows_poll: previous.was_poll,
    })
}

fn guess(call: &Call) -> Option<Part> {
    let wal = call
        .file
        .as_ref()
        .filter(|file| file.class.get() == FileClass::Wal);
    let is_new = || {
        wal.and_then(|file| file.path.as_ref())
            .is_some_and(|path| path.contains("xlogtemp"))
    };
    match (call.kind.action, &call.detail) {
        (Action::Write | Action::Sync, _) if is_new() => Some(Part::WalSegment),
        (Action::Write, _) => wal.map(|_| Part::WalWrite),
        (Action::Sync, _) => wal.map(|_| Part::WalSync),
        (_, Detail::AwaitsClient) => Some(Part::Client),
        (_, Detail::WokenBy(waker, _)) if waker.is_io_worker() => Some(Part::IoWait),
        _ => None,
    }
}

fn class(file: &File, call: &Call) -> SharedClass {
    // The server uses positioned I/O only on storage files, and any storage class will do.
    if file.class.get() == FileClass::Unknown && call.kind.is(SyscallTraits::POSITIONED) {
        return SharedClass::TEMP;
    }
    file.shared_class()
}
