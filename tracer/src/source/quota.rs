//! Limits how many queries a trace tells apart, without cutting into those that it does.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
};

use crate::model::record::{DatabaseOid, QueryId, Statement, StatementId};

pub enum Verdict {
    Define,
    /// It is another spelling of this one's query.
    SameAs(StatementId),
    Refuse,
}

pub struct Quota {
    most: usize,
    queries: usize,
    spellings: usize,
    by_id: HashMap<(Option<DatabaseOid>, QueryId), StatementId>,
    /// The hash of each text, and whether it has been seen with an id.
    texts: HashMap<u64, bool>,
    hasher: RandomState,
}

impl Quota {
    pub fn new(most: usize) -> Self {
        Self {
            most,
            queries: 0,
            spellings: 0,
            by_id: HashMap::new(),
            texts: HashMap::new(),
            hasher: RandomState::new(),
        }
    }

    /// Each query has its first text with and without an id, and may have one more.
    pub fn most_statements(&self) -> usize {
        self.most.saturating_mul(4)
    }

    pub fn with_id(&self, database: Option<DatabaseOid>, id: QueryId) -> Option<StatementId> {
        self.by_id.get(&(database, id)).copied()
    }

    /// For a statement that is not defined yet, and would get the id `next`.
    pub fn judge(&mut self, statement: &Statement, next: StatementId) -> Verdict {
        let (database, id) = (statement.database_oid, statement.query_id);
        let text = self.hasher.hash_one((database, &statement.text));
        let text_has_id = self.texts.get(&text).copied();
        if let Some(first) = id.and_then(|id| self.with_id(database, id)) {
            if self.spellings >= self.most {
                return Verdict::SameAs(first);
            }
            self.spellings += 1;
        } else if text_has_id.is_none_or(|has_id| has_id && id.is_some()) {
            // A text's first id is the same query. A second, as for a new temporary table, is not.
            if self.queries >= self.most {
                return Verdict::Refuse;
            }
            self.queries += 1;
        }
        *self.texts.entry(text).or_default() |= id.is_some();
        if let Some(id) = id {
            self.by_id.entry((database, id)).or_insert(next);
        }
        Verdict::Define
    }
}
