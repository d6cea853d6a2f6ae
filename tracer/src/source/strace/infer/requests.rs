//! Which statement the bytes of one `recvfrom` are for.
//!
//! A backend reads from its client only after it has handled everything that it read before. So its
//! calls up to the next `recvfrom` belong to these messages.

use std::sync::Arc;

use crate::model::client::Client;
use pgstrace_ebpf::rules::folding::{Command, name_hash};
use rustc_hash::FxHashMap;

use super::statements::Statements;
use crate::{
    model::{quality::Shortfall, record::Owner},
    pg::{
        protocol,
        protocol::{Request, Text},
    },
};

/// The size of a backend's buffer. A shorter read has emptied the socket.
const BUFFER: usize = 8192;
/// The smallest Bind and Execute together.
const SMALLEST_EXECUTION: usize = 23;
/// Describe, Execute, Close and Sync, with room for names.
const LARGEST_TRAILER: usize = 64;
/// For one connection. A client that never closes its statements could go on for ever.
pub const MOST_NAMES: usize = 10_000;

/// The statement that a request is for, or why that is unknown.
pub type RequestOwner = Result<Owner, Shortfall>;

/// What a statement does to the session's transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Opens,
    Closes,
    /// It is a `PREPARE`, which leaves the transaction as it is.
    Prepares,
    Neither,
}

#[derive(Clone, Copy)]
struct ParsedStatement(RequestOwner, Effect);

const UNREADABLE: ParsedStatement =
    ParsedStatement(Err(Shortfall::RequestsUnreadable), Effect::Neither);

/// Keyed by `name_hash`.
type Names = FxHashMap<u64, ParsedStatement>;

/// What the messages of one `recvfrom` add up to.
#[derive(Default)]
pub struct Batch {
    /// `None` if no message names a statement.
    pub statement: Option<RequestOwner>,
    /// The statement so far is a BEGIN. Drivers send one ahead of another statement, and it makes
    /// no calls, so the next statement replaces it.
    only_begins: bool,
    pub executes: bool,
    pub effect: Option<Effect>,
    pub has_copy_data: bool,
    pub terminates: bool,
}

impl Batch {
    fn add(&mut self, ParsedStatement(statement, effect): ParsedStatement) {
        let begins = effect == Effect::Opens;
        if begins || effect == Effect::Closes {
            self.effect = Some(effect);
        }
        match self.statement {
            Some(earlier) if earlier == statement || begins => {}
            Some(_) if !self.only_begins => {
                self.statement = Some(Err(Shortfall::RequestsPipelined))
            }
            _ => (self.statement, self.only_begins) = (Some(statement), begins),
        }
    }
}

#[derive(Default)]
pub struct Requests {
    /// Empty if unknown.
    pub database: Vec<u8>,
    /// As the startup message gave it, if that was seen.
    pub client: Arc<Client>,
    prepared: Names,
    portals: Names,
    /// The name in the latest Parse or `PREPARE` and its previous statement, kept until the server answers.
    unconfirmed: Option<(u64, Option<ParsedStatement>)>,
    /// The bytes still to come of a message that an earlier read began.
    bytes_pending: usize,
    /// An earlier read may have ended inside a message that strace cut, so the start of the next
    /// message is unknown.
    is_misaligned: bool,
}

impl Requests {
    /// Notes that the next read begins at the start of a message.
    pub fn realign(&mut self) {
        (self.bytes_pending, self.is_misaligned) = (0, false);
    }

    /// If the reply is an error, undoes the latest Parse.
    pub fn answer(&mut self, reply: &[u8]) {
        match self.unconfirmed.take().filter(|_| reply.starts_with(b"E")) {
            Some((name, Some(earlier))) => drop(self.prepared.insert(name, earlier)),
            Some((name, None)) => drop(self.prepared.remove(&name)),
            None => {}
        }
    }

    /// Defines a statement. `PREPARE`, `EXECUTE` and `DEALLOCATE` share their names with Parse.
    fn define(&mut self, sql: Text<'_>, statements: &mut Statements) -> ParsedStatement {
        if !sql.is_whole && sql.bytes.trim_ascii().is_empty() {
            return UNREADABLE;
        }
        let (owner, command) = statements.define_from_message(sql, &self.database, &self.client);
        let own = ParsedStatement(Ok(owner), effect_of(sql.bytes));
        match command {
            Command::Prepare(name) => {
                self.prepare(name, own, statements);
                return ParsedStatement(Ok(owner), Effect::Prepares);
            }
            Command::Execute(name) => return *self.prepared.get(&name).unwrap_or(&own),
            Command::Deallocate(name) => drop(self.prepared.remove(&name)),
            Command::ForgetAll => self.prepared.clear(),
            Command::Other => {}
        }
        own
    }

    fn prepare(&mut self, name: u64, statement: ParsedStatement, statements: &mut Statements) {
        if name != name_hash(b"") {
            self.unconfirmed = Some((name, self.prepared.get(&name).copied()));
        }
        remember(&mut self.prepared, name, statement, statements);
    }

    /// `current` is the previous read's statement. `None` if the bytes are not protocol messages.
    pub fn read(
        &mut self,
        visible: &[u8],
        size: usize,
        current: Option<RequestOwner>,
        statements: &mut Statements,
    ) -> Option<Batch> {
        let mut batch = Batch::default();
        let mut at = std::mem::take(&mut self.bytes_pending);
        if self.is_misaligned {
            self.is_misaligned = size >= BUFFER;
            batch.executes = true;
            return Some(batch);
        }
        if let (1.., Some(current)) = (at, current) {
            batch.statement = Some(current);
        }
        let mut latest = None;
        while let Some((request, length)) = visible.get(at..).and_then(protocol::request) {
            self.add(request, &mut batch, statements);
            at += length;
            latest = Some(request);
        }
        if at == 0 {
            return None;
        }
        self.bytes_pending = at.saturating_sub(size);
        let hidden = size.saturating_sub(at);
        self.is_misaligned = hidden > 0 && size >= BUFFER;
        batch.executes |= hidden >= SMALLEST_EXECUTION;
        // More hidden bytes than expected mean another statement. A Bind can have any size, so
        // after a Parse there is no limit.
        let most_expected = match latest {
            Some(Request::Query(_)) => 0,
            Some(Request::Parse { .. }) if batch.only_begins => LARGEST_TRAILER,
            Some(
                Request::Bind { .. }
                | Request::Execute { .. }
                | Request::Close { .. }
                | Request::Other,
            ) => LARGEST_TRAILER,
            _ => usize::MAX,
        };
        if hidden > most_expected {
            batch.statement = Some(Err(match batch.statement {
                Some(_) => Shortfall::RequestsPipelined,
                None => Shortfall::RequestsUnreadable,
            }));
        }
        Some(batch)
    }

    fn add(&mut self, request: Request<'_>, batch: &mut Batch, statements: &mut Statements) {
        let hash = |name: Text<'_>| name.whole().map(name_hash);
        let find = |names: &Names, name: Text<'_>| {
            let earlier = ParsedStatement(Err(Shortfall::RequestsPreparedEarlier), Effect::Neither);
            hash(name).map_or(UNREADABLE, |name| *names.get(&name).unwrap_or(&earlier))
        };
        let named = match request {
            Request::Query(sql) => self.define(sql, statements),
            Request::Parse { name, sql } => {
                let statement = self.define(sql, statements);
                if let Some(name) = hash(name) {
                    self.prepare(name, statement, statements);
                }
                statement
            }
            Request::Bind { portal, name } => {
                let statement = find(&self.prepared, name);
                if let Some(portal) = hash(portal) {
                    remember(&mut self.portals, portal, statement, statements);
                }
                statement
            }
            // If its name is cut, assume the portal that was just bound.
            Request::Execute { portal } if !portal.is_whole && batch.statement.is_some() => return,
            Request::Execute { portal } => find(&self.portals, portal),
            Request::Close { name } => {
                hash(name).and_then(|name| self.prepared.remove(&name));
                return;
            }
            Request::FunctionCall => UNREADABLE,
            Request::CopyData => return batch.has_copy_data = true,
            Request::Terminate => return batch.terminates = true,
            Request::Other => return,
        };
        batch.executes |= !matches!(request, Request::Parse { .. }) && named.1 != Effect::Prepares;
        batch.add(named);
    }
}

fn remember(names: &mut Names, name: u64, named: ParsedStatement, statements: &mut Statements) {
    if names.len() < MOST_NAMES || names.contains_key(&name) {
        names.insert(name, named);
    } else {
        (statements.catalog).add_shortfall(Shortfall::PreparedNamesPastLimit, 1);
    }
}

/// Needed when strace cuts the reply before the transaction status in ReadyForQuery.
fn effect_of(sql: &[u8]) -> Effect {
    let sql = sql.trim_ascii();
    let mut words = sql.split(|byte| !byte.is_ascii_alphabetic());
    let first = words.next().unwrap_or_default();
    let is = |wanted: &str| {
        wanted
            .split(' ')
            .any(|keyword| keyword.as_bytes().eq_ignore_ascii_case(first))
    };
    let is_alone = || !sql.strip_suffix(b";").unwrap_or(sql).contains(&b';');
    if is("begin start") && is_alone() {
        Effect::Opens
    } else if is("commit end rollback abort") && !words.any(|word| word.eq_ignore_ascii_case(b"to"))
    {
        Effect::Closes
    } else {
        Effect::Neither
    }
}
