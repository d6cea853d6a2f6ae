//! What `doctor` found out about one thing that tracing depends on.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Good,
    /// Tracing works, but shows less than it could.
    Limited,
    /// It keeps eBPF from tracing.
    Broken,
    /// It could not be checked, as something else is broken.
    Unknown,
}

pub struct Diagnosis {
    pub subject: &'static str,
    pub health: Health,
    /// A line that is indented is for pasting into a shell.
    pub text: String,
}

impl Health {
    pub fn of(self, subject: &'static str, text: impl Into<String>) -> Diagnosis {
        let (health, text) = (self, text.into());
        Diagnosis {
            subject,
            health,
            text,
        }
    }
}
