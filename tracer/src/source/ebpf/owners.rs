//! What each of the probes' charges stands for.

use std::collections::HashMap;

use pgstrace_ebpf::charge::Charge;

use crate::model::record::{Account, Owner};

/// Each key is one way of writing a statement, so a server can have endless keys for few
/// statements. When this many are known, the older half is forgotten. The probes remember far
/// fewer, and announce again what they forgot.
const KEYS_PER_GENERATION: usize = 200_000;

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
pub struct Owners {
    statements: HashMap<Charge, Owner>,
    older_statements: HashMap<Charge, Owner>,
    /// With the interval in which each was resolved.
    tokens: HashMap<Charge, (Charge, u64)>,
}

impl Owners {
    pub fn learn_statement(&mut self, key: Charge, owner: Owner) {
        if self.statements.len() >= KEYS_PER_GENERATION {
            self.older_statements = std::mem::take(&mut self.statements);
        }
        self.statements.insert(key, owner);
    }

    pub fn learn_token(&mut self, token: Charge, charge: Charge, interval: u64) {
        self.tokens.insert(token, (charge, interval));
    }

    pub fn forget_old_tokens(&mut self, interval: u64) {
        self.tokens.retain(|_, it| it.1 + TOKEN_LIFETIME > interval);
    }

    pub fn look_up(&mut self, charge: Charge) -> Lookup {
        let charge = self.tokens.get(&charge).map_or(charge, |token| token.0);
        if let Some(&owner) = self.statements.get(&charge) {
            return Lookup::Found(owner);
        }
        if let Some(owner) = self.older_statements.remove(&charge) {
            self.learn_statement(charge, owner);
            return Lookup::Found(owner);
        }
        Lookup::Found(Owner::Account(match charge {
            Charge::IGNORED => return Lookup::Ignored,
            _ if charge.is_dynamic() => return Lookup::Unknown,
            Charge::IDLE => Account::Idle,
            Charge::IDLE_IN_TRANSACTION => Account::IdleInTransaction,
            Charge::CONNECTION => Account::Connection,
            Charge::BACKGROUND => Account::Background,
            Charge::OVERFLOW => Account::Overflow,
            _ => Account::Unattributed,
        }))
    }
}
