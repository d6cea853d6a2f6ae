//! Whether a report may show the path of a call's file.
//!
//! Each source shortens a path in its own way, because the probes see only its last few
//! components, and a log does not say where the data directory is.

use super::file_class::FileClass;

/// A query's literal can name a file, as in `COPY ... TO`. So without `--raw-text`, a path is
/// shown only if the file is known to be one of the database's, or if no query made the call.
#[inline(always)]
pub fn may_show(class: FileClass, is_background: bool, keeps_raw_text: bool) -> bool {
    class.is_storage() || is_background || keeps_raw_text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_a_query_may_have_named_is_hidden_by_default() {
        assert!(!may_show(FileClass::OTHER, false, false));
        assert!(may_show(FileClass::OTHER, true, false) && may_show(FileClass::OTHER, false, true));
        for class in [FileClass::RELATION, FileClass::SYNCED_WAL, FileClass::TEMP] {
            assert!(may_show(class, false, false));
        }
    }
}
