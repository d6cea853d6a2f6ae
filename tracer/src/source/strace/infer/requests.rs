//! Which statement the bytes of one `recvfrom` are for.
//!
//! A backend reads only once it has dealt with all that it read before, so its calls until the next
//! `recvfrom` are for these messages.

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
const MOST_NAMES: usize = 10_000;

/// A statement, or why it is not known.
pub type Subject = Result<Owner, Shortfall>;

/// What a statement does to the session's transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Opens,
    Closes,
    Neither,
}

#[derive(Clone, Copy)]
struct Named(Subject, Effect);

#[derive(Default)]
pub struct Batch {
    /// `None` if no message names a statement.
    pub subject: Option<Subject>,
    /// The subject is only a BEGIN, which drivers send ahead of a statement and which makes no call.
    only_begins: bool,
    pub executes: bool,
    pub effect: Option<Effect>,
    pub has_copy_data: bool,
    pub terminates: bool,
}

impl Batch {
    fn add(&mut self, Named(subject, effect): Named) {
        let begins = effect == Effect::Opens;
        if effect != Effect::Neither {
            self.effect = Some(effect);
        }
        match self.subject {
            Some(earlier) if earlier == subject || begins => {}
            Some(_) if !self.only_begins => self.subject = Some(Err(Shortfall::RequestsPipelined)),
            _ => (self.subject, self.only_begins) = (Some(subject), begins),
        }
    }
}

#[derive(Default)]
pub struct Requests {
    /// Empty if unknown.
    pub database: Vec<u8>,
    prepared: FxHashMap<Box<[u8]>, Named>,
    portals: FxHashMap<Box<[u8]>, Named>,
    /// The name that the latest Parse gave, and what it meant before, until the server answers.
    unconfirmed: Option<(Box<[u8]>, Option<Named>)>,
    /// What is still to come of a message that an earlier read began.
    owed: usize,
    /// An earlier read may have ended inside a message that was not visible.
    is_adrift: bool,
}

impl Requests {
    /// The next read begins with a message.
    pub fn realign(&mut self) {
        (self.owed, self.is_adrift) = (0, false);
    }

    /// A Parse that is refused leaves its name as it was.
    pub fn answer(&mut self, reply: &[u8]) {
        match self.unconfirmed.take().filter(|_| reply.starts_with(b"E")) {
            Some((name, Some(earlier))) => drop(self.prepared.insert(name, earlier)),
            Some((name, None)) => drop(self.prepared.remove(&name)),
            None => {}
        }
    }

    /// SQL can drop a name too, and then give it to another statement.
    fn forget_dropped_by(&mut self, sql: Text<'_>) {
        if self.prepared.is_empty() {
            return;
        }
        for statement in sql.bytes.split(|&it| it == b';') {
            let mut words = statement
                .split(u8::is_ascii_whitespace)
                .filter(|it| !it.is_empty());
            let first = words.next().unwrap_or_default();
            if first.eq_ignore_ascii_case(b"discard") || first.eq_ignore_ascii_case(b"deallocate") {
                let last = words.next_back().unwrap_or_default();
                let name = last
                    .strip_prefix(b"\"")
                    .and_then(|it| it.strip_suffix(b"\""));
                match name.map_or_else(|| last.to_ascii_lowercase(), Vec::from) {
                    name if sql.is_whole && name != b"all" => drop(self.prepared.remove(&name[..])),
                    _ => self.prepared.clear(),
                }
            }
        }
    }

    /// `current` is what the read before was for. `None` if these bytes are no messages.
    pub fn read(
        &mut self,
        visible: &[u8],
        size: usize,
        current: Option<Subject>,
        statements: &mut Statements,
    ) -> Option<Batch> {
        let mut batch = Batch::default();
        let mut at = std::mem::take(&mut self.owed);
        if self.is_adrift {
            self.is_adrift = size >= BUFFER;
            batch.executes = true;
            return Some(batch);
        }
        if let (1.., Some(current)) = (at, current) {
            batch.subject = Some(current);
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
        self.owed = at.saturating_sub(size);
        let hidden = size.saturating_sub(at);
        self.is_adrift = hidden > 0 && size >= BUFFER;
        batch.executes |= hidden >= SMALLEST_EXECUTION;
        // A Bind can be of any size, so after a Parse the size shows nothing.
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
            batch.subject = Some(Err(match batch.subject {
                Some(_) => Shortfall::RequestsPipelined,
                None => Shortfall::RequestsUnreadable,
            }));
        }
        Some(batch)
    }

    fn add(&mut self, request: Request<'_>, batch: &mut Batch, statements: &mut Statements) {
        if let Request::Query(sql) | Request::Parse { sql, .. } = request {
            self.forget_dropped_by(sql);
        }
        if let Request::Parse {
            name:
                Text {
                    bytes: name @ [_, ..],
                    is_whole: true,
                },
            ..
        } = request
        {
            self.unconfirmed = Some((name.into(), self.prepared.get(name).copied()));
        }
        let unreadable = Named(Err(Shortfall::RequestsUnreadable), Effect::Neither);
        let mut define = |sql: Text<'_>| match sql.is_whole || !sql.bytes.trim_ascii().is_empty() {
            true => Named(
                Ok(statements.sent(sql, &self.database)),
                effect_of(sql.bytes),
            ),
            false => unreadable,
        };
        let find = |names: &FxHashMap<Box<[u8]>, Named>, name: Text<'_>| match name.whole() {
            None => unreadable,
            Some(name) => *names.get(name).unwrap_or(&Named(
                Err(Shortfall::RequestsPreparedEarlier),
                Effect::Neither,
            )),
        };
        let named = match request {
            Request::Query(sql) => define(sql),
            Request::Parse { name, sql } => remember(&mut self.prepared, name, define(sql)),
            Request::Bind { portal, name } => {
                remember(&mut self.portals, portal, find(&self.prepared, name))
            }
            // Cut short, it is taken for the portal that was just bound.
            Request::Execute { portal } if !portal.is_whole && batch.subject.is_some() => return,
            Request::Execute { portal } => find(&self.portals, portal),
            Request::Close { name } => {
                name.whole().and_then(|it| self.prepared.remove(it));
                return;
            }
            Request::FunctionCall => unreadable,
            Request::CopyData => return batch.has_copy_data = true,
            Request::Terminate => return batch.terminates = true,
            Request::Other => return,
        };
        batch.executes |= !matches!(request, Request::Parse { .. });
        batch.add(named);
    }
}

fn remember(names: &mut FxHashMap<Box<[u8]>, Named>, name: Text<'_>, named: Named) -> Named {
    if let Some(name) = name.whole() {
        if let Some(known) = names.get_mut(name) {
            *known = named;
        } else if names.len() < MOST_NAMES {
            names.insert(name.into(), named);
        }
    }
    named
}

/// For replies that are cut before they tell.
fn effect_of(sql: &[u8]) -> Effect {
    let sql = sql.trim_ascii();
    let mut words = sql.split(|it| !it.is_ascii_alphabetic());
    let first = words.next().unwrap_or_default();
    let is = |wanted: &str| {
        wanted
            .split(' ')
            .any(|it| it.as_bytes().eq_ignore_ascii_case(first))
    };
    let is_alone = || !sql.strip_suffix(b";").unwrap_or(sql).contains(&b';');
    if is("begin start") && is_alone() {
        Effect::Opens
    } else if is("commit end rollback abort") && !words.any(|it| it.eq_ignore_ascii_case(b"to")) {
        Effect::Closes
    } else {
        Effect::Neither
    }
}
