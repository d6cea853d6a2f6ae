//! Collects the signs that strace printed only successful calls (`-z`) or only failed ones (`-Z`).

use super::{kinds::Action, tracees::Tracee};

/// This many failures and no success are no chance.
const MANY: u64 = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kept {
    Successful,
    Failed,
}

#[derive(Default)]
pub struct FilterSigns {
    successes: u64,
    failures: u64,
    /// Under a filter, strace holds a call back until it returns. So a call may be printed after
    /// one that began later, and its second half has no pid and no "resumed".
    pub(super) holds_calls_back: bool,
    /// A backend sent, waited and received, without the failed read that comes before such a wait.
    lacks_failed_read: bool,
    latest: [Option<(Tracee, Action)>; 2],
    latest_start_ns: u64,
}

impl FilterSigns {
    /// `span_ns` is the start and end of a call that is whole on one line of a common file.
    #[inline(always)]
    pub(super) fn note(
        &mut self,
        (tracee, action): (Tracee, Action),
        has_failed: bool,
        span_ns: Option<(u64, u64)>,
    ) {
        *(if has_failed {
            &mut self.failures
        } else {
            &mut self.successes
        }) += 1;
        if self.failures > 0 && self.successes > 0 {
            return;
        }
        let is_other = self.latest[1].is_some_and(|(latest, _)| latest != tracee);
        if let Some((start_ns, end_ns)) = span_ns {
            self.holds_calls_back |=
                is_other && (start_ns + 1..end_ns).contains(&self.latest_start_ns);
            self.latest_start_ns = start_ns;
        }
        self.lacks_failed_read |= action == Action::Receive
            && self.latest == [Action::Send, Action::Poll].map(|action| Some((tracee, action)));
        self.latest = [self.latest[1], Some((tracee, action))];
    }

    /// Which calls the log seems to be limited to, and whether that is certain.
    pub fn kept(&self) -> Option<(Kept, bool)> {
        match (self.successes, self.failures) {
            (1.., 0) if self.holds_calls_back || self.lacks_failed_read => {
                Some((Kept::Successful, self.holds_calls_back))
            }
            (0, 1) if !self.holds_calls_back => None,
            (0, count @ 1..) => Some((Kept::Failed, self.holds_calls_back || count >= MANY)),
            _ => None,
        }
    }
}
