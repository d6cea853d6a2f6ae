//! How much of the time between two calls may belong to statements that were never seen.
//!
//! At a call, the status entry shows only the latest statement, and when its latest Parse, Bind or
//! Execute message began. The time since then is that statement's. The time before it is either its
//! own parsing and planning or other statements' work, and the client's messages say which. The
//! statements in one string all have the same start, so no time between two of them can be placed.

use bytemuck::{Pod, Zeroable};

use super::requests::Received;
use crate::abi::task::Flag;

/// A shorter time is within the error of comparing the server's clock with the tracer's.
const RESOLUTION_NS: u64 = 10_000;

/// Without the messages the evidence is weaker, so up to this long is taken for planning.
const PLANNING_NS: u64 = 100_000;

/// A `TimestampTz` in nanoseconds since the Unix epoch.
#[inline(always)]
pub const fn unix_ns(timestamp: u64) -> u64 {
    const UNIX_TO_2000_US: u64 = 946_684_800_000_000;
    timestamp.wrapping_add(UNIX_TO_2000_US).wrapping_mul(1000)
}

/// A status entry as it was at one call.
#[derive(Clone, Copy, Debug, Default)]
pub struct Status {
    pub change_count: u32,
    pub is_running: bool,
    pub activity_start: u64,
    pub transaction_start: u64,
    pub query_id: u64,
}

/// How a status entry changed between two calls.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Change {
    /// How often a message, a query id or a plan id was reported.
    reports: u32,
    began_message: Flag,
    has_ids: Flag,
    replaced_id: Flag,
    /// A statement was running at the earlier call.
    pub was_running: Flag,
}

/// The facts that are costly in a probe. Each is asked for only if it decides the result.
pub trait Evidence {
    /// The type of the first message in the latest receive.
    fn first_message(&mut self) -> u8;
    fn received(&mut self) -> Received;
    /// Whether the statement's text is a string of several statements.
    fn is_string(&mut self) -> bool;
}

/// The time between two calls.
#[derive(Clone, Copy)]
pub struct Gap {
    pub total_ns: u64,
    /// From its start to the entry's `activity_start`.
    pub before_message_ns: u64,
    /// At its start a statement was running, and not the one that the entry shows now.
    pub follows_another: bool,
    /// The server has plan ids, as from 18 on, and reports one each time it plans.
    pub reports_plans: bool,
}

impl Change {
    /// For a first look, before which anything may have happened.
    #[inline(always)]
    pub fn up_to(now: Status) -> Self {
        Self {
            reports: u32::MAX,
            began_message: Flag::YES,
            has_ids: Flag::new(now.query_id != 0),
            ..Self::zeroed()
        }
    }

    #[inline(always)]
    pub fn between(earlier: Status, now: Status) -> Self {
        let began_message = now.activity_start != earlier.activity_start;
        // Going idle updates the entry too, as do the start and the end of a transaction.
        let of_transactions = match (earlier.transaction_start, now.transaction_start) {
            (0, 0) => 2,
            (before, after) if before == after => 0,
            (0, _) | (_, 0) => 1,
            _ => 2,
        };
        let updates = now.change_count.wrapping_sub(earlier.change_count) / 2;
        Self {
            reports: updates.saturating_sub(of_transactions + u32::from(!now.is_running)),
            began_message: Flag::new(began_message),
            has_ids: Flag::new(earlier.query_id | now.query_id != 0),
            replaced_id: Flag::new(earlier.query_id != 0 && now.query_id != earlier.query_id),
            was_running: Flag::new(earlier.is_running),
        }
    }

    /// A quick test that most calls pass: there are too few reports for a second statement.
    #[inline(always)]
    pub fn is_within_statement(self) -> bool {
        match self.began_message.get() {
            true => !self.was_running.get() && self.reports <= 3 + u32::from(self.has_ids.get()),
            false => !self.has_ids.get() || !self.replaced_id.get() && self.reports <= 1,
        }
    }

    /// How much of the gap cannot be charged to the statement that the entry shows now.
    #[inline(always)]
    pub fn unplaced_ns(self, gap: Gap, evidence: &mut impl Evidence) -> u64 {
        let (ids, plans) = (u32::from(self.has_ids.get()), u32::from(gap.reports_plans));
        if !self.began_message.get() {
            // Each statement in a string resets the ids, and then reports its own.
            let moved_on = self.replaced_id.get() || self.reports > 1 + plans;
            let is_unplaced = ids != 0 && moved_on && evidence.is_string();
            return if is_unplaced { gap.total_ns } else { 0 };
        }
        // Two Binds and two Executes make more reports than this.
        if !gap.follows_another && self.reports <= 3 + ids + plans {
            return 0;
        }
        let before_ns = gap.before_message_ns.min(gap.total_ns);
        if ids == 0 && before_ns < RESOLUTION_NS {
            return 0;
        }
        let first = evidence.first_message();
        if ids != 0 && first != b'P' && first != b'B' && evidence.is_string() {
            return gap.total_ns;
        }
        // Parse, Bind and Execute make this many, unless a function or a trigger runs statements.
        let may_be_one = !gap.follows_another && self.reports <= 5 + ids + plans;
        if before_ns < RESOLUTION_NS || may_be_one && (first == b'P' || first == b'Q') {
            return 0;
        }
        match evidence.received() {
            Received::OneStatement => 0,
            Received::Unreadable if may_be_one || before_ns < PLANNING_NS => 0,
            Received::SeveralStatements | Received::Unreadable => before_ns,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Received::*, *};

    const GAP: Gap = Gap {
        total_ns: 9_000_000,
        before_message_ns: 7_000_000,
        follows_another: false,
        reports_plans: true,
    };

    struct Client(u8, Received, bool);

    impl Evidence for Client {
        fn first_message(&mut self) -> u8 {
            self.0
        }
        fn received(&mut self) -> Received {
            self.1
        }
        fn is_string(&mut self) -> bool {
            self.2
        }
    }

    fn running(updates: u32, activity_start: u64, query_id: u64) -> Status {
        Status {
            change_count: 2 * updates,
            is_running: true,
            activity_start,
            transaction_start: 1,
            query_id,
        }
    }

    /// From idle outside a transaction to idle again.
    fn round_trip(reports: u32, query_id: u64) -> Change {
        let now = Status {
            change_count: 2 * (reports + 3),
            activity_start: 5,
            query_id,
            ..Status::default()
        };
        Change::between(Status::default(), now)
    }

    fn unplaced_ms(change: Change, gap: Gap, mut client: Client) -> u64 {
        let unplaced_ns = change.unplaced_ns(gap, &mut client);
        assert!(unplaced_ns == 0 || !change.is_within_statement());
        unplaced_ns / 1_000_000
    }

    #[test]
    fn the_time_before_the_message_is_unplaced_only_after_other_statements() {
        for (reports, first, received, expected) in [
            (3, b'B', SeveralStatements, 0),
            (6, b'P', SeveralStatements, 0),
            (6, b'B', SeveralStatements, 7),
            (12, b'P', SeveralStatements, 7),
            (900, b'B', OneStatement, 0),
            (6, 0x17, Unreadable, 0),
            (7, 0x17, Unreadable, 7),
        ] {
            let client = Client(first, received, false);
            let found = unplaced_ms(round_trip(reports, 0), GAP, client);
            assert_eq!(found, expected, "{reports} {received:?}");
        }
    }

    #[test]
    fn the_end_of_a_statement_that_was_seen_is_not_the_next_ones() {
        let change = Change::between(running(0, 1, 0), running(3, 2, 0));
        for (follows_another, received, expected) in [
            (true, SeveralStatements, 7),
            (true, Unreadable, 7),
            (true, OneStatement, 0),
            (false, SeveralStatements, 0),
        ] {
            let gap = Gap {
                follows_another,
                ..GAP
            };
            let client = Client(b'B', received, false);
            assert_eq!(unplaced_ms(change, gap, client), expected);
        }
    }

    #[test]
    fn with_ids_a_gap_across_statements_of_a_string_is_unplaced() {
        let within =
            |updates, from, to| Change::between(running(0, 1, from), running(updates, 1, to));
        for (change, is_string, expected) in [
            (round_trip(9, 77), true, 9),
            (round_trip(9, 77), false, 0),
            (round_trip(5, 77), true, 0),
            (round_trip(11, 0), true, 0),
            (within(2, 77, 0), true, 9),
            (within(8, 77, 77), true, 9),
            (within(8, 77, 77), false, 0),
            (within(2, 0, 77), true, 0),
        ] {
            let client = Client(b'Q', OneStatement, is_string);
            assert_eq!(unplaced_ms(change, GAP, client), expected, "{change:?}");
        }
    }

    #[test]
    fn timestamps_count_microseconds_from_2000() {
        assert_eq!(unix_ns(1), 946_684_800_000_001_000);
    }
}
