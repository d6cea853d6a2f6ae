//! Which part of a time budget each wait event stands for.

use crate::model::{calls::WaitEvent, part::Part};

/// `None` where the syscall and its file decide.
pub fn part_of(event: &WaitEvent) -> Option<Part> {
    let name = event.0.to_ascii_lowercase();
    let prefixes = Part::ALL
        .iter()
        .flat_map(|&part| part.wait_events().iter().map(move |prefix| (prefix, part)));
    let matching = prefixes.filter(|(prefix, _)| name.starts_with(*prefix));
    Some(matching.max_by_key(|(prefix, _)| prefix.len())?.1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pg::layout::Layout;

    #[test]
    fn every_version_has_an_event_for_every_part() {
        for major in Layout::majors() {
            let layout = Layout::of(major).unwrap();
            let infos = (1..16).flat_map(|class| (0..128).map(move |event| class << 24 | event));
            let events = infos.filter_map(|info| layout.wait_event(info));
            let parts: Vec<_> = events.filter_map(|event| part_of(&event)).collect();
            for part in Part::ALL
                .into_iter()
                .filter(|part| !part.wait_events().is_empty())
            {
                let is_expected = part != Part::CommitDelay || major >= 19;
                assert_eq!(parts.contains(&part), is_expected, "{part:?} in {major}");
            }
        }
    }
}
