//! A time budget as one line. Each cell has a letter too, so it reads without colours.

use ratatui::style::Color;

use crate::model::part::PartGroup;

pub const WIDTH: usize = 12;

/// In the order in which they are drawn.
pub const GROUPS: [PartGroup; 7] = {
    use PartGroup::*;
    [Computing, Reads, Writes, Commit, Locks, Client, Other]
};

/// A group's letter, name and colour.
pub fn look(group: PartGroup) -> (char, &'static str, Color) {
    match group {
        PartGroup::Computing => ('c', "computing", Color::Green),
        PartGroup::Reads => ('r', "reads", Color::LightBlue),
        PartGroup::Writes => ('w', "writes", Color::Magenta),
        PartGroup::Commit => ('s', "WAL sync", Color::Yellow),
        PartGroup::Locks => ('L', "locks", Color::LightRed),
        PartGroup::Client => ('n', "client", Color::Cyan),
        PartGroup::Other => ('o', "other", Color::Gray),
    }
}

/// Each cell shows the group in which its middle falls.
pub fn cells(times_ns: &[(PartGroup, u64)], count: usize) -> Vec<PartGroup> {
    let times = GROUPS.map(|group| {
        let own = times_ns.iter().filter(|(other, _)| *other == group);
        own.map(|&(_, time_ns)| time_ns as f64).sum::<f64>()
    });
    let whole: f64 = times.iter().sum();
    let group_at = |cell: usize| {
        let mut left = whole * (cell as f64 + 0.5) / count as f64;
        let index = times.iter().position(|time| {
            left -= time;
            left < 0.0
        });
        Some(GROUPS[index?])
    };
    (0..count).filter_map(group_at).collect()
}
