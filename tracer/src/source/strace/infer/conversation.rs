//! Follows a backend through its client's requests: connecting, idle, busy, and replying.

use super::{
    habits::Habits,
    requests::{Effect, Requests, Subject},
    statements::Statements,
};
use crate::{
    model::{
        quality::Shortfall,
        record::{NonQuery, Owner, Replies},
    },
    pg::{
        protocol,
        protocol::{Request, StartupPacket, TlsRecord},
    },
};

/// A backend sends in pieces of this size until the last.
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
    /// It has sent something, which ended the request if it reads next.
    Answered(Reply),
    /// It streams WAL to a standby, which is no one request's work.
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

/// What a `recvfrom` or a `sendto` moved.
#[derive(Clone, Copy)]
pub struct Data<'a> {
    pub socket: u32,
    /// The start of it.
    pub visible: &'a [u8],
    pub size: usize,
}

pub type Trip = (Owner, Replies);

#[derive(Default)]
pub struct Conversation {
    socket: Option<u32>,
    phase: Phase,
    is_encrypted: bool,
    in_transaction: bool,
    /// The latest read found nothing, so the backend waits for its client.
    is_listening: bool,
    subject: Option<Subject>,
    executes: bool,
    pub requests: Requests,
}

impl Conversation {
    pub fn is_with(&self, socket: u32) -> bool {
        self.socket == Some(socket)
    }

    pub fn is_listening(&self) -> bool {
        self.is_listening
    }

    /// Whom a call is for. `None` before a client is known.
    pub fn owner(&self) -> Option<Owner> {
        match self.phase {
            Phase::Unknown => None,
            Phase::Connecting | Phase::Closing => Some(Owner::NonQuery(NonQuery::Connection)),
            Phase::Streaming => Some(Owner::NonQuery(NonQuery::Background)),
            Phase::Copying => self.working_on(),
            _ if self.is_listening => Some(self.idle()),
            _ => self.working_on().or(Some(self.idle())),
        }
    }

    /// The request that has arrived and is not done with.
    pub fn working_on(&self) -> Option<Owner> {
        let is_busy = matches!(
            self.phase,
            Phase::Busy | Phase::Copying | Phase::Answered(_)
        );
        let subject = self.subject.filter(|_| is_busy)?;
        Some(subject.unwrap_or(Owner::NonQuery(NonQuery::Unattributed)))
    }

    /// What a round trip that ends now counts as.
    pub fn replies(&self) -> Replies {
        let prepares = !self.executes && matches!(self.subject, Some(Ok(_)));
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

    /// The backend begins to read from its client. Returns the round trip that this shows ended.
    pub fn listen(&mut self) -> Option<Trip> {
        self.is_listening = true;
        let Phase::Answered(reply) = self.phase else {
            return None;
        };
        let trip = self.trip().filter(|_| reply != Reply::Counted);
        (self.phase, self.subject, self.executes) = (Phase::Idle, None, false);
        self.requests.realign();
        trip
    }

    /// The process has exited or the trace has ended, so no read will follow its last reply.
    pub fn end(&mut self) -> Option<Trip> {
        (self.phase == Phase::Answered(Reply::Hidden { is_full: false })).then(|| self.listen())?
    }

    /// The backend does something that it would not do after a whole reply.
    pub fn carry_on(&mut self) {
        if matches!(self.phase, Phase::Answered(_)) {
            self.phase = Phase::Busy;
        }
    }

    /// Returns why the request's statement is unknown, if it is.
    pub fn receive(
        &mut self,
        data: Data<'_>,
        habits: &mut Habits,
        statements: &mut Statements,
    ) -> Option<Shortfall> {
        if self.socket.is_none() && !self.recognise(data, habits) || !self.is_with(data.socket) {
            return None;
        }
        self.is_listening = false;
        let may_greet =
            matches!(self.phase, Phase::Unknown | Phase::Connecting) && !self.is_encrypted;
        let record = protocol::tls_record(data.visible)
            .filter(|_| matches!(self.phase, Phase::Unknown | Phase::Connecting | Phase::Idle));
        self.is_encrypted |= record.is_some();
        let was = self.subject;
        if data.size == 0 {
            self.phase = Phase::Closing;
        } else if habits.replicates && matches!(data.visible, [b'd', 0, 0, 0, _, b'r' | b'h', ..]) {
            self.phase = Phase::Streaming;
        } else if may_greet
            && let Some(greeting) = protocol::startup_packet(data.visible, data.size)
        {
            self.phase = Phase::Connecting;
            if let StartupPacket::Startup {
                database,
                replication,
            } = greeting
            {
                self.requests.database = database.unwrap_or_default().into();
                habits.replicates |= replication;
            }
        } else if self.is_encrypted {
            // There is no seeing where the start-up ends, so only the handshake counts as that.
            if self.phase != Phase::Connecting || record == Some(TlsRecord::Data) {
                self.begin(Some(Err(Shortfall::RequestsUnreadable)));
            }
        } else {
            self.read_requests(data, statements);
        }
        self.subject.filter(|_| self.subject != was)?.err()
    }

    /// Whether this is the client's socket, and not one to another server.
    fn recognise(&mut self, data: Data<'_>, habits: &mut Habits) -> bool {
        let request = protocol::request(data.visible).map(|it| it.0);
        // A standby's report of its progress.
        habits.replicates |= matches!(data.visible, [b'd', 0, 0, 0, 0x26, b'r', ..]);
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
            (self.socket, habits.has_client) = (Some(data.socket), true);
        }
        is_client
    }

    fn read_requests(&mut self, data: Data<'_>, statements: &mut Statements) {
        let Some(batch) = self
            .requests
            .read(data.visible, data.size, self.subject, statements)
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
        match batch.subject {
            _ if self.phase == Phase::Copying => {}
            Some(_) => self.begin(batch.subject),
            None if batch.terminates => self.phase = Phase::Closing,
            None if batch.has_copy_data => {
                self.begin(self.subject.or(Some(Err(Shortfall::RequestsUnreadable))));
                self.phase = Phase::Copying;
            }
            None => {}
        }
    }

    fn begin(&mut self, subject: Option<Subject>) {
        (self.phase, self.subject) = (Phase::Busy, subject);
    }

    /// `data` is all that the backend offered, of which the kernel took `sent` bytes. Returns the
    /// round trip that it is seen to end.
    pub fn send(&mut self, data: Data<'_>, sent: usize, habits: &mut Habits) -> Option<Trip> {
        let is_whole = data.visible.len() >= data.size && !self.is_encrypted;
        let ready = protocol::ends_ready(data.visible).filter(|_| is_whole && sent == data.size);
        if self.socket.is_none() && ready.is_some() {
            (self.socket, habits.has_client) = (Some(data.socket), true);
            self.begin(Some(Err(Shortfall::RequestsUnreadable)));
        }
        if !self.is_with(data.socket) {
            return None;
        }
        self.is_listening = false;
        self.requests.answer(data.visible);
        self.in_transaction = ready.unwrap_or(self.in_transaction);
        match self.phase {
            Phase::Connecting if ready.is_some() => self.phase = Phase::Idle,
            // What follows "authenticated" is cut, and the next thing is a request.
            Phase::Connecting if !is_whole && data.visible.starts_with(b"R\0\0\0\x08\0\0\0\0") => {
                self.phase = Phase::Idle
            }
            Phase::Streaming if ready.is_some() => self.phase = Phase::Idle,
            Phase::Unknown
            | Phase::Connecting
            | Phase::Idle
            | Phase::Streaming
            | Phase::Closing => {}
            _ if habits.replicates && data.visible.starts_with(b"W\0\0") => {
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
