//! A time budget as one line. Each cell has a letter too, so it reads without colours.

use ratatui::style::Color;

use crate::model::part::Part;

pub const WIDTH: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Computing,
    Reads,
    Writes,
    Commit,
    Locks,
    Client,
    Other,
}

impl Kind {
    pub const ALL: [Self; 7] = [
        Self::Computing,
        Self::Reads,
        Self::Writes,
        Self::Commit,
        Self::Locks,
        Self::Client,
        Self::Other,
    ];

    pub fn of(part: Part) -> Self {
        match part {
            Part::OutsideSyscalls => Self::Computing,
            Part::Read | Part::Prefetch | Part::IoSubmit | Part::IoWait => Self::Reads,
            Part::Write => Self::Writes,
            Part::Lock => Self::Locks,
            Part::Client => Self::Client,
            _ if part.makes_durable() => Self::Commit,
            _ => Self::Other,
        }
    }

    /// Its letter, its name and its colour.
    pub fn look(self) -> (char, &'static str, Color) {
        match self {
            Self::Computing => ('c', "computing", Color::Green),
            Self::Reads => ('r', "reads", Color::LightBlue),
            Self::Writes => ('w', "writes", Color::Magenta),
            Self::Commit => ('s', "WAL sync", Color::Yellow),
            Self::Locks => ('L', "locks", Color::LightRed),
            Self::Client => ('n', "client", Color::Cyan),
            Self::Other => ('o', "other", Color::Gray),
        }
    }
}

/// Each cell shows the kind in which its middle falls.
pub fn cells(times_ns: &[(Kind, u64)]) -> Vec<Kind> {
    let time_in = |kind: Kind| {
        times_ns
            .iter()
            .filter(|it| it.0 == kind)
            .map(|it| it.1 as f64)
            .sum::<f64>()
    };
    let times = Kind::ALL.map(time_in);
    let whole: f64 = times.iter().sum();
    let at = |cell: usize| {
        let mut left = whole * (cell as f64 + 0.5) / WIDTH as f64;
        let passes = |it: &(Kind, f64)| {
            left -= it.1;
            left < 0.0
        };
        Kind::ALL.into_iter().zip(times).find(passes).map(|it| it.0)
    };
    (0..WIDTH).filter_map(at).collect()
}
