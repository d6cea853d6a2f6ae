//! Defines the statements that a trace meets, without normalising a repeated text again.

use std::sync::Arc;

use pgstrace_ebpf::rules::folding::Command;
use rustc_hash::FxHashMap;

use crate::{
    model::{client::Client, record::Owner},
    pg::protocol::Text,
    server::activity::RawStatement,
    source::catalog::Catalog,
};

/// The cache's size in bytes. Texts with literals seldom repeat, so a full cache is emptied.
const MOST_REMEMBERED: usize = 1 << 20;

/// A statement's owner, and what it does with prepared statements.
pub type Defined = (Owner, Command);

pub struct Statements {
    pub catalog: Catalog,
    keeps_raw_text: bool,
    recent: FxHashMap<Box<[u8]>, Defined>,
    remembered: usize,
    key: Vec<u8>,
}

impl Statements {
    pub fn new(keeps_raw_text: bool) -> Self {
        Self {
            catalog: Catalog::default(),
            keeps_raw_text,
            recent: FxHashMap::default(),
            remembered: 0,
            key: Vec::new(),
        }
    }

    /// Defines a statement that a client sent. `database` is empty if unknown.
    pub fn define_from_message(
        &mut self,
        sql: Text<'_>,
        database: &[u8],
        client: &Arc<Client>,
    ) -> Defined {
        let client = Some(client.clone());
        let (owner, command) =
            self.remember(&[&[u8::from(sql.is_whole)], database, sql.bytes], || {
                RawStatement {
                    query_id: None,
                    database_oid: None,
                    database: database.into(),
                    text: sql.bytes.into(),
                    is_sql: true,
                    backslash: None,
                    search_path: None,
                    cut: !sql.is_whole,
                    untracked: false,
                    client: client.clone(),
                }
            });
        (self.catalog.for_client(owner, &client), command)
    }

    /// Defines a statement that was read from the server's memory.
    pub fn define_from_memory(&mut self, raw: &RawStatement) -> Defined {
        let id = raw.query_id.map_or(0, |id| id.0).to_le_bytes();
        let oid = raw.database_oid.map_or(0, |oid| oid.0).to_le_bytes();
        let flags = [
            2 + u8::from(raw.cut),
            raw.backslash.map_or(2, |reading| reading as u8),
        ];
        let path = raw.search_path.map_or(0, |path| path.0).to_le_bytes();
        // An untracked session's round trips are still known here, from its messages.
        let (owner, command) = self.remember(
            &[&flags, &id, &oid, &path, &raw.database, &raw.text],
            || RawStatement {
                untracked: false,
                ..raw.clone()
            },
        );
        (self.catalog.for_client(owner, &raw.client), command)
    }

    fn remember(&mut self, key: &[&[u8]], raw: impl FnOnce() -> RawStatement) -> Defined {
        self.key.clear();
        for part in key {
            self.key.extend(*part);
            self.key.push(0);
        }
        if let Some(&defined) = self.recent.get(&self.key[..]) {
            return defined;
        }
        let (statement, command) = raw().into_parts(self.keeps_raw_text);
        let defined = (self.catalog.define_statement(statement), command);
        self.remembered += self.key.len();
        if self.remembered > MOST_REMEMBERED {
            self.recent.clear();
            self.remembered = 0;
        }
        self.recent.insert(self.key[..].into(), defined);
        defined
    }
}
