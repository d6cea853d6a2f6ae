//! Which part of a time budget a call belongs to. Without a wait event, its file and its waker stand in.

use pgstrace_ebpf::{
    abi::config::SyscallTraits,
    rules::{file_class::FileClass as SharedClass, part as shared, part::Clues},
};

use crate::{
    model::{calls::FileClass, part::Part},
    source::{
        classify,
        strace::{
            infer::{
                facts::{Call, Detail},
                files::File,
                member::Job,
            },
            parse::kinds::Verb,
        },
    },
};

/// Of the process's previous call.
#[derive(Clone, Copy)]
pub struct Previous {
    pub part: Part,
    pub was_poll: bool,
}

pub fn of(call: &Call, previous: Previous) -> Part {
    let wal = call.sighting.as_ref().and_then(|it| it.wal);
    if call.kind.verb == Verb::Sleep
        && call.wait().is_none()
        && wal.is_some_and(|it| it.is_delaying())
    {
        return Part::CommitDelay;
    }
    let (by_event, has_event) = match call.sighting {
        Some(_) => (call.wait().and_then(|it| it.part), call.wait().is_some()),
        None => (guess(call), !matches!(call.detail, Detail::Releases)),
    };
    classify::part(shared::Part::of(Clues {
        traits: call.kind.traits,
        file_class: call
            .file
            .as_deref()
            .map_or(SharedClass::NONE, |it| class(it, call)),
        by_event: shared::Part(by_event.unwrap_or(Part::OutsideSyscalls) as u8),
        has_event,
        submits: matches!(call.detail, Detail::Submits),
        previous: shared::Part(previous.part as u8),
        follows_poll: previous.was_poll,
    }))
}

fn guess(call: &Call) -> Option<Part> {
    let wal = call
        .file
        .as_ref()
        .filter(|it| it.class.get() == FileClass::Wal);
    let is_new = || {
        wal.and_then(|it| it.path.as_ref())
            .is_some_and(|it| it.contains("xlogtemp"))
    };
    match (call.kind.verb, &call.detail) {
        (Verb::Write | Verb::Sync, _) if is_new() => Some(Part::WalSegment),
        (Verb::Write, _) => wal.map(|_| Part::WalWrite),
        (Verb::Sync, _) => wal.map(|_| Part::WalSync),
        (_, Detail::AwaitsClient) => Some(Part::Client),
        (_, Detail::WokenBy(waker, _)) if waker.job() == Job::IoWorker => Some(Part::IoWait),
        _ => None,
    }
}

fn class(file: &File, call: &Call) -> SharedClass {
    match file.class.get() {
        FileClass::Relation => SharedClass::RELATION,
        FileClass::Wal if file.is_synced => SharedClass::SYNCED_WAL,
        FileClass::Wal => SharedClass::WAL,
        FileClass::Temp => SharedClass::TEMP,
        FileClass::Slru => SharedClass::SLRU,
        FileClass::Socket => SharedClass::SOCKET,
        // Whichever of them it is, the server reads at an offset only in the database's files.
        FileClass::Unknown if call.kind.is(SyscallTraits::POSITIONED) => SharedClass::TEMP,
        FileClass::Other | FileClass::Unknown => SharedClass::OTHER,
    }
}
