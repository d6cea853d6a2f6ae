//! Turns the probes' owner keys into the model's owners.

use pgstrace_ebpf::abi::owner::OwnerKey;
use rustc_hash::FxHashMap;

use crate::{model::record::Owner, source::classify};

/// A statement can be written in endless ways, each with its own key. When this many new keys are
/// known, the older ones are forgotten. The probes remember far fewer, so they announce a forgotten
/// key again.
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
    /// Keys of single executions. They are kept apart, or they would push out statements' keys that
    /// the probes still remember and so will not announce again.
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

    pub fn learn_token(&mut self, token: OwnerKey, owner_key: OwnerKey, interval: u64) {
        self.tokens.insert(token, (owner_key, interval));
    }

    pub fn forget_old_tokens(&mut self, interval: u64) {
        self.tokens
            .retain(|_, (_, resolved_in)| *resolved_in + TOKEN_LIFETIME > interval);
    }

    /// The key that a token stands for. Any other key stands for itself.
    pub fn resolve(&self, key: OwnerKey) -> OwnerKey {
        self.tokens.get(&key).map_or(key, |token| token.0)
    }

    pub fn look_up(&mut self, owner_key: OwnerKey) -> Lookup {
        let owner_key = self.resolve(owner_key);
        let known = self.statements.get(owner_key);
        if let Some(owner) = known.or_else(|| self.executions.get(owner_key)) {
            return Lookup::Found(owner);
        }
        match owner_key {
            OwnerKey::IGNORED => Lookup::Ignored,
            _ if owner_key.is_dynamic() => Lookup::Unknown,
            _ => Lookup::Found(Owner::NonQuery(classify::non_query(owner_key))),
        }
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
