//! Enforces `--max-queries`. A query that is listed keeps all its calls after the limit is reached.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
};

use crate::model::record::{DatabaseOid, QueryId, Statement, StatementId};

pub enum Admission {
    Define,
    /// The statement is another text of the same query as this one.
    SameAs(StatementId),
    Refuse,
}

pub struct Quota {
    most: usize,
    queries: usize,
    extra_texts: usize,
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
            extra_texts: 0,
            by_id: HashMap::new(),
            texts: HashMap::new(),
            hasher: RandomState::new(),
        }
    }

    pub fn emptied(self) -> Self {
        Self::new(self.most)
    }

    /// A query can take four statements: its first text and one more, each with and without an id.
    pub fn most_statements(&self) -> usize {
        self.most.saturating_mul(4)
    }

    pub fn with_id(&self, database: Option<DatabaseOid>, id: QueryId) -> Option<StatementId> {
        self.by_id.get(&(database, id)).copied()
    }

    /// For a statement that is not defined yet, and would get the id `next`.
    pub fn admit(&mut self, statement: &Statement, next: StatementId) -> Admission {
        let (database, id) = (statement.database_oid, statement.query_id);
        let text = self.hasher.hash_one((database, statement.text_key()));
        let text_has_id = self.texts.get(&text).copied();
        if let Some(first) = id.and_then(|id| self.with_id(database, id)) {
            if self.extra_texts >= self.most {
                return Admission::SameAs(first);
            }
            self.extra_texts += 1;
        } else if text_has_id.is_none_or(|has_id| has_id && id.is_some()) {
            // A known text that gets its first id is still the same query. With a second id, as
            // when its temporary table was created again, it is a new query.
            if self.queries >= self.most {
                return Admission::Refuse;
            }
            self.queries += 1;
        }
        *self.texts.entry(text).or_default() |= id.is_some();
        if let Some(id) = id {
            self.by_id.entry((database, id)).or_insert(next);
        }
        Admission::Define
    }
}
