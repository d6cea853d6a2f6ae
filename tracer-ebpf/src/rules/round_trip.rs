//! Which send ends a statement's round trip.
//!
//! A log has no backend state, so the importer looks for ReadyForQuery in the bytes instead. A trip
//! that only prepares is also told separately: by the reply in the probes, and by the request in
//! the strace source, which does not have the reply's bytes while it reads memory.

use crate::abi::config::State;

/// Whether a statement's send to its client ends the reply. Earlier sends are of rows or notices:
/// a backend reports itself idle just before it sends ReadyForQuery.
#[inline(always)]
pub fn is_reply(state: State) -> bool {
    state.is_idle()
}

/// Whether this is the first such send of the statement that began at `activity_start`. There are
/// two if ReadyForQuery overflows the send buffer. `replied` keeps the last statement that had one.
#[inline(always)]
pub fn is_first_reply(replied: &mut u64, activity_start: u64) -> bool {
    let is_first = *replied != activity_start;
    if is_first {
        *replied = activity_start;
    }
    is_first
}

/// Whether the kernel took all of a send. If not, the backend waits and sends the rest.
#[inline(always)]
pub fn is_all_sent(result: i64, length: u64) -> bool {
    result == length.cast_signed()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_statement_has_one_round_trip_however_often_it_sends() {
        let mut replied = 0;
        let sends = [
            (State::RUNNING, 10),
            (State::IDLE, 10),
            (State::IDLE, 10),
            (State::IDLE_IN_TRANSACTION, 20),
            (State::UNTRACKED, 30),
        ];
        let ends =
            sends.map(|(state, start)| is_reply(state) && is_first_reply(&mut replied, start));
        assert_eq!(ends, [false, true, false, true, false]);
    }

    #[test]
    fn a_short_or_failed_send_is_not_the_end() {
        let results = [100, 99, -11].map(|result| is_all_sent(result, 100));
        assert_eq!(results, [true, false, false]);
    }
}
