//! Who owns a call made by a process that runs its own statements.
//!
//! Workers' calls are not decided here, because the probes find the owner in a map that the backend
//! fills, while the strace source reads the backend's memory or, in a log, guesses from signals.

use crate::abi::{config::State, owner::OwnerKey};

/// What decides a backend's call, other than a wait in a background process's main loop.
#[derive(Clone, Copy)]
pub struct BackendCall {
    pub state: State,
    pub has_client: bool,
    /// The call reads from the client, or waits to.
    pub awaits_client: bool,
    pub has_run_statement: bool,
    /// The backend has not read from its client since its last statement began.
    pub is_still_replying: bool,
}

impl BackendCall {
    /// `NONE` if the current statement owns the call, and otherwise an owner such as `IDLE`.
    ///
    /// The closures are costly in a probe, so each is called only if it decides the result:
    /// - `is_in_message`: `debug_query_string` is set;
    /// - `is_exiting`: `proc_exit_inprogress` is set;
    /// - `waits_with_message`: a message has arrived, and the call waits, but not for the client;
    /// - `default_owner`: the owner of a process that is starting or has no client.
    #[inline(always)]
    pub fn non_query_owner(
        self,
        is_in_message: impl Fn() -> bool,
        is_exiting: impl Fn() -> bool,
        waits_with_message: impl Fn() -> bool,
        default_owner: impl Fn() -> OwnerKey,
    ) -> OwnerKey {
        match self.state {
            // Inside a message, a wait for the client is COPY's. Between messages it is idle time.
            State::RUNNING if self.awaits_client && !is_in_message() => OwnerKey::IDLE,
            State::RUNNING => OwnerKey::NONE,
            State::IDLE | State::IDLE_IN_TRANSACTION if self.has_client => {
                self.while_idle(is_exiting, waits_with_message)
            }
            State::UNTRACKED if is_in_message() => OwnerKey::NONE,
            State::UNTRACKED if self.awaits_client => OwnerKey::IDLE,
            // A fastpath call shows the previous statement's text.
            State::UNTRACKED | State::FASTPATH if self.has_client => OwnerKey::UNATTRIBUTED,
            _ => default_owner(),
        }
    }

    #[inline(always)]
    fn while_idle(
        self,
        is_exiting: impl Fn() -> bool,
        waits_with_message: impl Fn() -> bool,
    ) -> OwnerKey {
        match self.state {
            _ if self.awaits_client => self.idle(),
            _ if !self.has_run_statement => OwnerKey::CONNECTION,
            // A backend reports itself idle before it sends its reply.
            _ if self.is_still_replying => OwnerKey::NONE,
            _ if is_exiting() => OwnerKey::CONNECTION,
            // A Describe message can wait for a lock or a read, under no statement.
            _ if waits_with_message() => OwnerKey::UNATTRIBUTED,
            _ => self.idle(),
        }
    }

    #[inline(always)]
    fn idle(self) -> OwnerKey {
        match self.state {
            State::IDLE => OwnerKey::IDLE,
            _ => OwnerKey::IDLE_IN_TRANSACTION,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The owner of a call in this state, of which the words in `facts` are true.
    fn owner(state: State, facts: &str) -> OwnerKey {
        let is = |word| facts.split(' ').any(|fact| fact == word);
        let call = BackendCall {
            state,
            has_client: !is("no-client"),
            awaits_client: is("awaits"),
            has_run_statement: !is("new"),
            is_still_replying: is("replying"),
        };
        call.non_query_owner(
            || is("in-message"),
            || is("exiting"),
            || is("describes"),
            || OwnerKey::BACKGROUND,
        )
    }

    #[test]
    fn a_statement_owns_its_work_its_copy_data_and_its_reply() {
        for (state, facts) in [
            (State::RUNNING, ""),
            (State::RUNNING, "no-client"),
            (State::RUNNING, "awaits in-message"),
            (State::IDLE, "replying"),
            (State::IDLE_IN_TRANSACTION, "replying exiting"),
            (State::UNTRACKED, "in-message"),
        ] {
            assert_eq!(owner(state, facts), OwnerKey::NONE, "{state:?} {facts}");
        }
    }

    #[test]
    fn other_calls_have_the_owner_that_the_manual_lists() {
        let in_transaction = OwnerKey::IDLE_IN_TRANSACTION;
        for (state, facts, expected) in [
            (State::RUNNING, "awaits", OwnerKey::IDLE),
            (State::IDLE, "", OwnerKey::IDLE),
            (State::IDLE, "awaits new replying", OwnerKey::IDLE),
            (State::IDLE_IN_TRANSACTION, "awaits", in_transaction),
            (State::UNTRACKED, "awaits", OwnerKey::IDLE),
            (State::IDLE, "new", OwnerKey::CONNECTION),
            (State::IDLE, "exiting describes", OwnerKey::CONNECTION),
            (State::IDLE, "describes", OwnerKey::UNATTRIBUTED),
            (State::FASTPATH, "", OwnerKey::UNATTRIBUTED),
            (State::UNTRACKED, "", OwnerKey::UNATTRIBUTED),
            (State::IDLE, "no-client", OwnerKey::BACKGROUND),
            (State::STARTING, "", OwnerKey::BACKGROUND),
        ] {
            assert_eq!(owner(state, facts), expected, "{state:?} {facts}");
        }
    }
}
