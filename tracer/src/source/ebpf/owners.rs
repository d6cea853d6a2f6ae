//! What each of the probes' charges stands for.

use pgstrace_ebpf::abi::owner::OwnerKey;
use rustc_hash::FxHashMap;

use crate::model::record::{NonQuery, Owner};

/// Each key is one way of writing a statement, so a server can have endless keys for few
/// statements. When this many are known, the older half is forgotten. The probes remember far
/// fewer, and announce again what they forgot.
const KEYS_PER_GENERATION: usize = 110_000;

/// How many intervals a token is remembered, for calls that were slow to end.
const TOKEN_LIFETIME: u64 = 120;

pub enum Lookup {
    Found(Owner),
    /// Outside the trace's scope.
    Ignored,
    /// An event may yet explain it.
    Unknown,
}

#[derive(Default)]
struct Generations {
    newer: FxHashMap<OwnerKey, Owner>,
    older: FxHashMap<OwnerKey, Owner>,
}

impl Generations {
    fn insert(&mut self, key: OwnerKey, owner: Owner) {
        if self.newer.len() >= KEYS_PER_GENERATION {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.insert(key, owner);
    }

    fn get(&mut self, key: OwnerKey) -> Option<Owner> {
        self.newer.get(&key).copied().or_else(|| {
            let owner = self.older.remove(&key)?;
            self.insert(key, owner);
            Some(owner)
        })
    }
}

#[derive(Default)]
pub struct Owners {
    statements: Generations,
    /// Kept apart, so that they never push out a key that the probes will not announce again.
    executions: Generations,
    /// With the interval in which each was resolved.
    tokens: FxHashMap<OwnerKey, (OwnerKey, u64)>,
}

impl Owners {
    pub fn learn_statement(&mut self, key: OwnerKey, owner: Owner) {
        self.statements.insert(key, owner);
    }

    /// For a key that stands for one execution.
    pub fn learn_execution(&mut self, key: OwnerKey, owner: Owner) {
        self.executions.insert(key, owner);
    }

    pub fn learn_token(&mut self, token: OwnerKey, charge: OwnerKey, interval: u64) {
        self.tokens.insert(token, (charge, interval));
    }

    pub fn forget_old_tokens(&mut self, interval: u64) {
        self.tokens.retain(|_, it| it.1 + TOKEN_LIFETIME > interval);
    }

    pub fn look_up(&mut self, charge: OwnerKey) -> Lookup {
        let charge = self.tokens.get(&charge).map_or(charge, |token| token.0);
        let known = self.statements.get(charge);
        if let Some(owner) = known.or_else(|| self.executions.get(charge)) {
            return Lookup::Found(owner);
        }
        Lookup::Found(Owner::NonQuery(match charge {
            OwnerKey::IGNORED => return Lookup::Ignored,
            _ if charge.is_dynamic() => return Lookup::Unknown,
            OwnerKey::IDLE => NonQuery::Idle,
            OwnerKey::IDLE_IN_TRANSACTION => NonQuery::IdleInTransaction,
            OwnerKey::CONNECTION => NonQuery::Connection,
            OwnerKey::BACKGROUND => NonQuery::Background,
            OwnerKey::OVERFLOW => NonQuery::Overflow,
            _ => NonQuery::Unattributed,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::record::StatementId;

    #[test]
    fn a_rare_statement_outlasts_any_number_of_executions() {
        let (rare, busy) = (StatementId(0), StatementId(1));
        let mut owners = Owners::default();
        owners.learn_statement(OwnerKey::statement(0), Owner::Statement(rare));
        for execution in 1..=3 * KEYS_PER_GENERATION as u64 {
            owners.learn_execution(OwnerKey::statement(execution), Owner::Statement(busy));
        }
        let found = owners.look_up(OwnerKey::statement(0));
        assert!(matches!(found, Lookup::Found(Owner::Statement(id)) if id == rare));
    }
}
