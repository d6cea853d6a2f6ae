//! Calls that are still blocked, so that a snapshot of a live trace can include them.

use super::{part::Part, record::PartialCall};

/// A call that has not returned, or a stretch of computing.
pub struct Ongoing {
    pub call: PartialCall,
    pub part: Part,
}
