//! Which part of a time budget each wait event stands for.

use crate::model::{calls::WaitEvent, part::Part};

/// The first match holds. Names are prefixes, in lower case, since 17 changed the case of many.
const PARTS: [(Part, &str); 10] = [
    (Part::WalWait, "lwlock:walwrite"),
    (Part::WalWrite, "io:walwrite"),
    (Part::WalSync, "io:walsync"),
    (Part::WalSegment, "io:walinit"),
    (Part::CommitDelay, "timeout:commitdelay"),
    (Part::SyncReplication, "ipc:syncrep"),
    (
        Part::IoWait,
        "ipc:bufferio io:aio lwlock:aiouringcompletion",
    ),
    (
        Part::ParallelWait,
        "ipc:executegather ipc:parallel ipc:bgworker ipc:messagequeue ipc:hash ipc:btreepage",
    ),
    (Part::Lock, "lwlock: lock: bufferpin: buffer:"),
    (Part::Client, "client:"),
];

/// `None` where the syscall and its file decide.
pub fn part_of(event: &WaitEvent) -> Option<Part> {
    let name = event.0.to_ascii_lowercase();
    let matches = |prefixes: &str| prefixes.split(' ').any(|it| name.starts_with(it));
    PARTS.iter().find(|it| matches(it.1)).map(|it| it.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pg::layout::Layout;

    #[test]
    fn every_version_has_an_event_for_every_part() {
        for major in 14..=19 {
            let layout = Layout::of(major).unwrap();
            let infos = (1..16).flat_map(|class| (0..128).map(move |it| class << 24 | it));
            let events = infos.filter_map(|info| layout.wait_event(info));
            let parts: Vec<_> = events.filter_map(|it| part_of(&it)).collect();
            for (part, _) in PARTS {
                let is_expected = part != Part::CommitDelay || major >= 19;
                assert_eq!(parts.contains(&part), is_expected, "{part:?} in {major}");
            }
        }
    }
}
