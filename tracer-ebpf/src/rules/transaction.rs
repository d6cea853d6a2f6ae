//! Groups a session's round trips into transactions.
//!
//! Each reply says whether a transaction is still open. Several transactions within one round trip,
//! as in a procedure that commits, count as one.

use bytemuck::{Pod, Zeroable};

use crate::{
    abi::{owner::OwnerKey, task::Flag},
    mix,
};

/// How many different statements of a transaction are listed before its last.
pub const MOST_STATEMENTS: usize = 31;

/// Each is listed once, where it first ran. So a loop of any length gives the same list.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Statements {
    hash: u64,
    len: u32,
    /// More ran than there was room for.
    is_cut: Flag,
    padding: [u8; 3],
    keys: [OwnerKey; MOST_STATEMENTS],
}

impl Statements {
    #[inline(always)]
    pub fn add(&mut self, statement: OwnerKey) {
        for (index, key) in self.keys.iter_mut().enumerate() {
            if index as u32 == self.len {
                (*key, self.len, self.hash) =
                    (statement, self.len + 1, mix(self.hash, statement.0));
            }
            if *key == statement {
                return;
            }
        }
        self.is_cut = Flag::YES;
    }

    /// Equal for equal lists. 0 for an empty one.
    #[inline(always)]
    pub fn id(&self) -> u64 {
        (self.hash ^ u64::from(self.is_cut.get())) << 8
    }

    pub fn keys(&self) -> &[OwnerKey] {
        self.keys.get(..self.len as usize).unwrap_or_default()
    }

    pub fn is_cut(&self) -> bool {
        self.is_cut.get()
    }
}

/// `Statements::id`, with flags in its low byte.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransactionDetail(pub u64);

impl TransactionDetail {
    /// An error ended it. An explicit `ROLLBACK` shows only in the statement's text.
    pub const FAILED: u64 = 1;
    pub const BEGAN_UNSEEN: u64 = 2;
    /// It was one whole round trip, which no other cell has timed.
    pub const IS_ROUND_TRIP: u64 = 4;
    /// The session ended in it. The cell's owner is the last statement that it ran.
    pub const DISCONNECTED: u64 = 8;

    #[inline(always)]
    pub fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }

    pub fn statements_id(self) -> u64 {
        self.0 >> 8 << 8
    }
}

/// What a reply shows.
#[derive(Clone, Copy)]
pub struct Reply {
    pub is_in_transaction: bool,
    /// The status entry's `xact_start`, which is 0 after an error has aborted the transaction.
    pub transaction_start: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Transaction {
    /// 0 if it began unseen.
    pub started_ns: u64,
    pub idle_ns: u64,
    pub commit_wait_ns: u64,
    /// The process's count of WAL bytes when the previous transaction ended.
    pub wal_bytes_before: u64,
    /// The same at its latest reply that could end it.
    pub wal_bytes: u64,
    transaction_start: u64,
    pub round_trips: u32,
    /// It has outlasted a reply.
    pub is_open: Flag,
    /// The current round trip has sent an error.
    pub has_error: Flag,
    /// The previous round trip did, so that a `COMMIT` rolls back.
    is_aborted: Flag,
    /// It has written a commit record.
    pub has_committed: Flag,
    /// It was under way when `wal_bytes_before` was first read.
    pub has_unseen_wal: Flag,
    padding: [u8; 7],
    pub statements: Statements,
}

impl Transaction {
    /// For a session that is found inside a transaction, after the statement `latest`.
    #[inline(always)]
    pub fn open_unseen(&mut self, latest: OwnerKey, transaction_start: u64) {
        self.clear();
        (self.is_open, self.transaction_start) = (Flag::YES, transaction_start);
        self.is_aborted = Flag::new(transaction_start == 0);
        if latest.is_statement() {
            self.statements.add(latest);
        }
    }

    /// Whether the round trip began and ended within this transaction.
    #[inline(always)]
    pub fn goes_on(&self, reply: Reply) -> bool {
        self.is_open.get()
            && reply.is_in_transaction
            && (reply.transaction_start == 0 || reply.transaction_start == self.transaction_start)
    }

    /// Counts a round trip that began at `started_ns`, or unseen if that is 0. Returns the
    /// transaction's detail if it has ended. `restart` must then follow.
    #[inline(always)]
    pub fn add_round_trip(
        &mut self,
        statement: OwnerKey,
        started_ns: u64,
        reply: Reply,
    ) -> Option<TransactionDetail> {
        let was_open = self.is_open.get();
        if !was_open {
            self.started_ns = started_ns;
        }
        self.round_trips += 1;
        // After COMMIT AND CHAIN the session is in a transaction, but in the next.
        if self.goes_on(reply) || reply.is_in_transaction && !was_open {
            (self.is_open, self.transaction_start) = (Flag::YES, reply.transaction_start);
            self.is_aborted = core::mem::replace(&mut self.has_error, Flag::NO);
            self.statements.add(statement);
            return None;
        }
        let failed = (self.has_error.get() | self.is_aborted.get()) & !self.has_committed.get();
        let is_round_trip = !was_open & (started_ns != 0);
        Some(self.detail(
            (u64::from(failed) * TransactionDetail::FAILED)
                | (u64::from(is_round_trip) * TransactionDetail::IS_ROUND_TRIP),
        ))
    }

    #[inline(always)]
    pub fn detail(&self, flags: u64) -> TransactionDetail {
        let unseen = u64::from(self.started_ns == 0) * TransactionDetail::BEGAN_UNSEEN;
        TransactionDetail(self.statements.id() | flags | unseen)
    }

    /// Begins the next transaction, if the reply that ended this one shows another.
    #[inline(always)]
    pub fn restart(&mut self, now_ns: u64, reply: Reply) {
        self.clear();
        (self.started_ns, self.transaction_start) = (now_ns, reply.transaction_start);
        self.is_open = Flag::new(reply.is_in_transaction);
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        (
            self.started_ns,
            self.idle_ns,
            self.commit_wait_ns,
            self.round_trips,
        ) = (0, 0, 0, 0);
        [
            self.is_open,
            self.has_error,
            self.is_aborted,
            self.has_committed,
        ] = [Flag::NO; 4];
        let statements = &mut self.statements;
        (statements.hash, statements.len, statements.is_cut) = (0, 0, Flag::NO);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FAILED: u64 = TransactionDetail::FAILED;
    const ALONE: u64 = TransactionDetail::IS_ROUND_TRIP;

    /// Each step is a statement's letter, then the `xact_start` after it or `.` outside a
    /// transaction, then `!` for an error. Returns each transaction's earlier statements and flags.
    fn ended(mut transaction: Transaction, steps: &str) -> Vec<(String, u64)> {
        let mut all = Vec::new();
        for step in steps.split(' ').map(str::as_bytes) {
            let reply = Reply {
                is_in_transaction: step[1] != b'.',
                transaction_start: step[1].saturating_sub(b'0').into(),
            };
            transaction.has_error = Flag::new(step.ends_with(b"!"));
            let statement = OwnerKey::statement(step[0].into());
            if let Some(detail) = transaction.add_round_trip(statement, 1, reply) {
                let letters = transaction.statements.keys().iter();
                all.push((
                    letters.map(|key| key.0 as u8 as char).collect(),
                    detail.0 & 0xff,
                ));
                transaction.restart(1, reply);
            }
        }
        all
    }

    #[test]
    fn replies_and_errors_decide_where_and_how_a_transaction_ends() {
        for (steps, expected) in [
            ("s. s.!", vec![("", ALONE), ("", ALONE | FAILED)]),
            ("b1 i1 u1 i1 u1 c.", vec![("biu", 0)]),
            ("b1 i0! i0! c. s.", vec![("bi", FAILED), ("", ALONE)]),
            // An error inside a savepoint, and ROLLBACK TO.
            ("b1 s1 i1! r1 c.", vec![("bsir", 0)]),
            // A deferred constraint.
            ("b1 i1 c.!", vec![("bi", FAILED)]),
            ("b1 i1 c2 u2 c.", vec![("bi", 0), ("u", 0)]),
            ("b1 i0! r2 c.", vec![("bi", FAILED), ("", 0)]),
        ] {
            let expected = expected
                .into_iter()
                .map(|(text, flags)| (text.into(), flags));
            assert_eq!(
                ended(Transaction::zeroed(), steps),
                Vec::from_iter(expected),
                "{steps}"
            );
        }
    }

    #[test]
    fn one_that_began_unseen_says_so() {
        let mut transaction = Transaction::zeroed();
        transaction.open_unseen(OwnerKey::statement(b'u'.into()), 1);
        let unseen = TransactionDetail::BEGAN_UNSEEN;
        assert_eq!(
            ended(transaction, "i1 c. s."),
            [("ui".into(), unseen), (String::new(), ALONE)]
        );
    }

    #[test]
    fn a_long_list_is_cut_and_gets_another_id() {
        let mut statements = Statements::zeroed();
        (0..MOST_STATEMENTS as u64).for_each(|hash| statements.add(OwnerKey::statement(hash)));
        let whole = statements;
        statements.add(OwnerKey::statement(0));
        assert!(!statements.is_cut() && statements.id() == whole.id());
        statements.add(OwnerKey::statement(99));
        assert!(statements.is_cut() && statements.id() != whole.id());
        assert_eq!(statements.keys(), whole.keys());
    }
}
