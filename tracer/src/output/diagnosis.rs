//! What `doctor` found out about one thing that tracing depends on.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Good,
    /// Tracing works, but shows less than it could.
    Limited,
    /// Tracing with eBPF does not work.
    Broken,
    /// Not checked, because something else is broken.
    Unknown,
}

pub struct Diagnosis {
    /// What was checked, such as `kernel`.
    pub check: &'static str,
    pub health: Health,
    pub text: String,
}

impl Health {
    pub fn of(self, check: &'static str, text: impl Into<String>) -> Diagnosis {
        let (health, text) = (self, text.into());
        Diagnosis {
            check,
            health,
            text,
        }
    }
}

/// Whether a line of a diagnosis is a command to paste into a shell.
pub fn is_command(line: &str) -> bool {
    line.starts_with("  ")
}
