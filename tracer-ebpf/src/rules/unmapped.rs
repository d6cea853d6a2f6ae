//! Whether a process's last known status still holds while its status entry cannot be read.
//!
//! NUMA balancing unmaps a process's pages now and then, and a probe cannot fault them back in. A
//! process that changes its entry does, so an entry that is unmapped has not changed, unless it
//! changed since the last call and was unmapped straight afterwards.

use crate::abi::config::State;

#[derive(Clone, Copy)]
pub struct LastKnown {
    pub state: State,
    pub has_client: bool,
    /// Since the entry was read, the client has sent something that can begin a statement.
    pub has_new_input: bool,
}

impl LastKnown {
    /// `awaits_client`: the present call reads from the client, or waits to.
    #[inline(always)]
    pub fn still_holds(self, awaits_client: bool) -> bool {
        match self.state {
            // The entry shows no statement in any case.
            State::UNTRACKED => true,
            _ if !self.has_client => true,
            _ if self.has_new_input => false,
            // Any other call may be for a statement that was already in the receive buffer.
            state if state.is_idle() => awaits_client,
            _ => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_holds_unless_a_statement_may_have_begun() {
        for (state, has_client, has_new_input, awaits_client, expected) in [
            (State::RUNNING, true, false, false, true),
            (State::RUNNING, true, true, false, false),
            (State::IDLE, true, false, true, true),
            (State::IDLE, true, true, true, false),
            (State::IDLE_IN_TRANSACTION, true, false, false, false),
            (State::STARTING, false, true, false, true),
            (State::UNTRACKED, true, true, false, true),
        ] {
            let known = LastKnown {
                state,
                has_client,
                has_new_input,
            };
            assert_eq!(known.still_holds(awaits_client), expected, "{state:?}");
        }
    }
}
