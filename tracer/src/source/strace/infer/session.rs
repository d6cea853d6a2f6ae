//! Follows a backend through its client's requests: connecting, idle, busy, and replying.

use std::sync::Arc;

use super::{
    behaviour::Behaviour,
    requests::{Effect, RequestOwner, Requests},
    statements::Statements,
};
use crate::{
    model::{
        client::Client,
        quality::Shortfall,
        record::{NonQuery, Owner, Replies},
    },
    pg::{
        protocol,
        protocol::{Request, StartupPacket, TlsRecord},
        sql,
    },
};

/// The size of a backend's send buffer. Every piece of a reply but the last has this size.
const FULL_BUFFER: usize = 8192;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    /// Nothing so far shows a client.
    #[default]
    Unknown,
    Connecting,
    Idle,
    Busy,
    /// Busy, and reading COPY data.
    Copying,
    /// It has sent something. If its next call reads from the client, that was the whole reply.
    Answered(Reply),
    /// It is streaming WAL to a standby, which is charged to no statement.
    Streaming,
    Closing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reply {
    /// Its ReadyForQuery was seen, and counted.
    Counted,
    /// strace cut it, or it is encrypted.
    Hidden { is_full: bool },
}

/// The data of one `recvfrom` or `sendto`.
#[derive(Clone, Copy)]
pub struct Data<'a> {
    pub socket: u32,
    /// The first bytes, as many as strace printed.
    pub visible: &'a [u8],
    pub size: usize,
}

pub type Trip = (Owner, Replies);

#[derive(Default)]
pub struct Session {
    socket: Option<u32>,
    phase: Phase,
    is_encrypted: bool,
    in_transaction: bool,
    /// The latest read found nothing, so the backend waits for its client.
    awaits_client: bool,
    statement: Option<RequestOwner>,
    executes: bool,
    /// The latest send began with a notice, which a statement can send as it runs.
    sent_notice: bool,
    pub requests: Requests,
}

impl Session {
    pub fn has_socket(&self, socket: u32) -> bool {
        self.socket == Some(socket)
    }

    pub fn awaits_client(&self) -> bool {
        self.awaits_client
    }

    /// The owner of the backend's next call. `None` until a client is known.
    pub fn owner(&self) -> Option<Owner> {
        match self.phase {
            Phase::Unknown => None,
            Phase::Connecting | Phase::Closing => Some(Owner::NonQuery(NonQuery::Connection)),
            Phase::Streaming => Some(Owner::NonQuery(NonQuery::Background)),
            Phase::Copying => self.working_on(),
            _ if self.awaits_client => Some(self.idle()),
            _ => self.working_on().or(Some(self.idle())),
        }
    }

    /// The owner of the request in progress.
    pub fn working_on(&self) -> Option<Owner> {
        let is_busy = matches!(
            self.phase,
            Phase::Busy | Phase::Copying | Phase::Answered(_)
        );
        let statement = self.statement.filter(|_| is_busy)?;
        Some(statement.unwrap_or(Owner::NonQuery(NonQuery::Unattributed)))
    }

    /// Whether the latest call sent what looks like the end of a reply.
    pub fn has_likely_replied(&self) -> bool {
        match self.phase {
            Phase::Answered(Reply::Counted) => !self.is_in_pipeline(),
            Phase::Answered(Reply::Hidden { is_full }) => !is_full && !self.sent_notice,
            _ => false,
        }
    }

    /// Whether the request in progress may hold several statements.
    pub fn is_in_pipeline(&self) -> bool {
        self.working_on().is_some() && self.statement == Some(Err(Shortfall::RequestsPipelined))
    }

    /// How to count a round trip that ends now: as an execution, or as a prepare alone.
    pub fn replies(&self) -> Replies {
        let prepares = !self.executes && matches!(self.statement, Some(Ok(_)));
        Replies {
            round_trips: (!prepares).into(),
            prepares: prepares.into(),
        }
    }

    fn idle(&self) -> Owner {
        Owner::NonQuery(if self.in_transaction {
            NonQuery::IdleInTransaction
        } else {
            NonQuery::Idle
        })
    }

    fn trip(&self) -> Option<Trip> {
        Some((self.working_on()?, self.replies()))
    }

    /// The backend starts to read from its client. Returns the round trip that has ended, unless it
    /// was counted when its reply was sent.
    pub fn begin_read(&mut self) -> Option<Trip> {
        self.awaits_client = true;
        let Phase::Answered(reply) = self.phase else {
            return None;
        };
        let trip = self.trip().filter(|_| reply != Reply::Counted);
        (self.phase, self.statement, self.executes) = (Phase::Idle, None, false);
        self.requests.realign();
        trip
    }

    /// The process has exited or the trace has ended, so no read will follow its last reply.
    pub fn end(&mut self) -> Option<Trip> {
        (self.phase == Phase::Answered(Reply::Hidden { is_full: false }))
            .then(|| self.begin_read())?
    }

    /// The backend makes a call other than a read from its client, so its reply was not complete.
    pub fn continue_request(&mut self) {
        if matches!(self.phase, Phase::Answered(_)) {
            self.phase = Phase::Busy;
        }
    }

    /// Returns why the request's statement is unknown, if it is.
    pub fn receive(
        &mut self,
        data: Data<'_>,
        behaviour: &mut Behaviour,
        statements: &mut Statements,
    ) -> Option<Shortfall> {
        if self.socket.is_none() && !self.recognise(data, behaviour)
            || !self.has_socket(data.socket)
        {
            return None;
        }
        self.awaits_client = false;
        let may_be_startup =
            matches!(self.phase, Phase::Unknown | Phase::Connecting) && !self.is_encrypted;
        let record = protocol::tls_record(data.visible)
            .filter(|_| matches!(self.phase, Phase::Unknown | Phase::Connecting | Phase::Idle));
        self.is_encrypted |= record.is_some();
        let was = self.statement;
        if data.size == 0 {
            self.phase = Phase::Closing;
        } else if behaviour.replicates
            && matches!(data.visible, [b'd', 0, 0, 0, _, b'r' | b'h', ..])
        {
            self.phase = Phase::Streaming;
        } else if may_be_startup
            && let Some(packet) = protocol::startup_packet(data.visible, data.size)
        {
            self.phase = Phase::Connecting;
            if let StartupPacket::Startup {
                database,
                user,
                application,
                replication,
            } = packet
            {
                self.requests.database = database.unwrap_or_default().into();
                self.requests.client = Arc::new(Client {
                    application: application.map(sql::decode),
                    user: user.map(sql::decode),
                    host: None,
                });
                behaviour.replicates |= replication;
            }
        } else if self.is_encrypted {
            // The end of start-up is invisible under TLS, so only the handshake counts as
            // connecting.
            if self.phase != Phase::Connecting || record == Some(TlsRecord::Data) {
                self.begin(Some(Err(Shortfall::RequestsUnreadable)));
            }
        } else {
            self.read_requests(data, statements);
        }
        self.statement.filter(|_| self.statement != was)?.err()
    }

    /// Whether this is the client's socket, and not one to another server.
    fn recognise(&mut self, data: Data<'_>, behaviour: &mut Behaviour) -> bool {
        let request = protocol::request(data.visible).map(|(request, _)| request);
        // A standby's report of its progress.
        behaviour.replicates |= matches!(data.visible, [b'd', 0, 0, 0, 0x26, b'r', ..]);
        let is_client = matches!(
            request,
            Some(
                Request::Query(_)
                    | Request::Parse { .. }
                    | Request::Bind { .. }
                    | Request::Terminate
            )
        ) || protocol::startup_packet(data.visible, data.size).is_some()
            || protocol::tls_record(data.visible).is_some();
        if is_client {
            (self.socket, behaviour.has_client) = (Some(data.socket), true);
        }
        is_client
    }

    fn read_requests(&mut self, data: Data<'_>, statements: &mut Statements) {
        let Some(batch) = self
            .requests
            .read(data.visible, data.size, self.statement, statements)
        else {
            if self.phase != Phase::Copying {
                self.begin(Some(Err(Shortfall::RequestsUnreadable)));
            }
            return;
        };
        self.executes |= batch.executes;
        if let Some(effect) = batch.effect {
            self.in_transaction = effect == Effect::Opens;
        }
        match batch.statement {
            _ if self.phase == Phase::Copying => {}
            Some(_) => self.begin(batch.statement),
            None if batch.terminates => self.phase = Phase::Closing,
            None if batch.has_copy_data => {
                self.begin(self.statement.or(Some(Err(Shortfall::RequestsUnreadable))));
                self.phase = Phase::Copying;
            }
            None => {}
        }
    }

    fn begin(&mut self, statement: Option<RequestOwner>) {
        (self.phase, self.statement) = (Phase::Busy, statement);
    }

    /// `data` is what the backend tried to send, and the kernel took `sent` bytes of it. Returns
    /// the round trip that this send visibly ends.
    pub fn send(&mut self, data: Data<'_>, sent: usize, behaviour: &mut Behaviour) -> Option<Trip> {
        let is_whole = data.visible.len() >= data.size && !self.is_encrypted;
        let ready = protocol::ends_ready(data.visible).filter(|_| is_whole && sent == data.size);
        if self.socket.is_none() && ready.is_some() {
            (self.socket, behaviour.has_client) = (Some(data.socket), true);
            self.begin(Some(Err(Shortfall::RequestsUnreadable)));
        }
        if !self.has_socket(data.socket) {
            return None;
        }
        self.awaits_client = false;
        self.sent_notice = data.visible.starts_with(b"N\0");
        self.requests.answer(data.visible);
        self.in_transaction = ready.unwrap_or(self.in_transaction);
        match self.phase {
            Phase::Connecting if ready.is_some() => self.phase = Phase::Idle,
            // AuthenticationOk, with the rest cut by strace. A request comes next.
            Phase::Connecting if !is_whole && data.visible.starts_with(b"R\0\0\0\x08\0\0\0\0") => {
                self.phase = Phase::Idle
            }
            Phase::Streaming if ready.is_some() => self.phase = Phase::Idle,
            Phase::Unknown
            | Phase::Connecting
            | Phase::Idle
            | Phase::Streaming
            | Phase::Closing => {}
            _ if behaviour.replicates && data.visible.starts_with(b"W\0\0") => {
                self.phase = Phase::Streaming
            }
            _ if ready.is_some() => {
                self.phase = Phase::Answered(Reply::Counted);
                return self.trip();
            }
            _ if protocol::begins_copy(data.visible) && !self.is_encrypted => {
                self.phase = Phase::Copying
            }
            // A notice does not end a COPY.
            Phase::Copying if !matches!(data.visible.first(), Some(b'C' | b'E')) => {}
            _ if is_whole || sent < data.size => self.phase = Phase::Busy,
            _ => {
                self.phase = Phase::Answered(Reply::Hidden {
                    is_full: data.size.is_multiple_of(FULL_BUFFER),
                })
            }
        }
        None
    }
}
