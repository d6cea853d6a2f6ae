//! What transactions are summed by, besides their last statement, which owns their measures.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TransactionShape {
    /// The `text_key` of each statement before the last, in the order in which they first ran. 0 for
    /// statements that are not known. `None` for the shapes that there was no room to tell apart.
    pub earlier: Option<Vec<u64>>,
    pub ending: Ending,
    pub began_before_trace: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Ending {
    /// As its last statement says.
    Replied,
    /// An error rolled it back.
    Failed,
    /// Its session ended, which rolled it back.
    Disconnected,
    /// It outlasted the trace.
    Open,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum TransactionTime {
    /// It also counts the transactions, and its amount is their WAL.
    Wall,
    /// It also counts their round trips. Transactions of one round trip have no such measure.
    Idle,
    CommitWait,
}
