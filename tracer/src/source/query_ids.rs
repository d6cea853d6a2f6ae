//! The query ids of folded statements, whose lists and names give one query endless ids.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::record::{MOST_QUERY_IDS, QueryId, StatementId};

/// For all queries together.
const MOST_IDS: usize = 200_000;

pub enum Listing {
    New,
    /// It is listed already, or was omitted just now.
    Known,
    Omitted,
}

#[derive(Default)]
struct Listed {
    ids: FxHashSet<QueryId>,
    last_omitted: Option<QueryId>,
}

#[derive(Default)]
pub struct QueryIds {
    listed: FxHashMap<StatementId, Listed>,
    total: usize,
    /// For the hash of a text, how many of its ids are queries of their own.
    apart: FxHashMap<u64, u16>,
}

impl QueryIds {
    pub fn list(&mut self, statement: StatementId, id: QueryId) -> Listing {
        let listed = self.listed.entry(statement).or_default();
        if listed.ids.contains(&id) || listed.last_omitted == Some(id) {
            return Listing::Known;
        }
        // The statement may have one id of its own besides.
        if listed.ids.len() + 1 >= MOST_QUERY_IDS || self.total >= MOST_IDS {
            listed.last_omitted = Some(id);
            return Listing::Omitted;
        }
        listed.ids.insert(id);
        self.total += 1;
        Listing::New
    }

    /// Whether a new id of this text is among its first `most`.
    pub fn keeps_apart(&mut self, text: u64, most: u16) -> bool {
        if self.apart.len() >= MOST_IDS {
            self.apart.clear();
        }
        let count = self.apart.entry(text).or_default();
        let has_room = *count < most;
        *count += u16::from(has_room);
        has_room
    }
}
