//! Reads strace's output on a dedicated thread. The thread must never block on anything else,
//! because the server stalls whenever strace cannot write.

use std::sync::{Arc, mpsc::Sender};

use anyhow::Result;

use super::{
    inspector::{Entering, Inspector},
    lookup::ProcLookup,
    pipe::OutputPipe,
};
use crate::{
    host::{clock, process::HostPid},
    model::{
        quality::Shortfall,
        record::{Header, Pid, Record},
        role::Role,
    },
    server::internals::Internals,
    source::strace::{
        parse::{Context, LineStatus, tracees::Tracee},
        pipeline::Pipeline,
        syntax::arguments,
    },
};

const COUNT_EVERY_NS: u64 = 100_000_000;
/// How long a call waits to be counted. By then a new process has set its title.
const LOOK_AHEAD_NS: u64 = 500_000_000;

pub enum Message {
    Attached(HostPid),
    Error(String),
    Records(Vec<Record>),
}

pub struct Setup {
    pub header: Header,
    pub postmaster: HostPid,
    /// `Some` if the server's memory is read, which puts the pipe in lockstep.
    pub server: Option<Arc<Internals>>,
    pub pipe: OutputPipe,
    pub messages: Sender<Message>,
}

struct Reader {
    pipeline: Pipeline,
    inspector: Option<Inspector>,
    /// The part of the current line that has arrived.
    line: Vec<u8>,
    has_damage: bool,
    messages: Sender<Message>,
}

/// Returns when strace has exited.
pub fn read_output(setup: Setup) -> Result<()> {
    let (postmaster, mut pipe) = (setup.postmaster, setup.pipe);
    // With -p the postmaster is not traced. Its role is given so that a signal to it can be
    // recognised as a request for parallel workers, which are not traced either.
    let roles = Vec::from_iter(
        postmaster
            .in_own_namespace()
            .map(|pid| (Pid(pid), Role::postmaster())),
    );
    let is_whole_cluster = setup.header.scope.pids.is_none();
    let lookup = ProcLookup::new(postmaster, setup.server.clone());
    let mut reader = Reader {
        inspector: setup
            .server
            .map(|server| Inspector::new(server, is_whole_cluster)),
        pipeline: Pipeline::new(setup.header, &roles, Some(Box::new(lookup))),
        line: Vec::new(),
        has_damage: false,
        messages: setup.messages,
    };
    let mut counted_ns = 0;
    loop {
        if pipe.is_ready()? {
            if reader.inspector.is_some() && reader.line.is_empty() {
                reader.inspect(pipe.peek()?);
            }
            match pipe.take()? {
                [] => break,
                text => reader.read(text),
            }
        }
        let now_ns = clock::unix_ns();
        if now_ns.abs_diff(counted_ns) >= COUNT_EVERY_NS {
            counted_ns = now_ns;
            reader
                .pipeline
                .count_until(now_ns.saturating_sub(LOOK_AHEAD_NS));
            reader.inspector.iter_mut().for_each(Inspector::prune);
            reader.send_records();
        }
    }
    reader.pipeline.line(&reader.line, Context::LAST_LINE);
    reader.pipeline.flush(clock::unix_ns());
    reader.pipeline.close();
    reader.send_records();
    Ok(())
}

impl Reader {
    fn send(&self, message: Message) {
        // Even if the receiver is gone, strace's output must be read until it exits.
        let _ = self.messages.send(message);
    }

    fn send_records(&mut self) {
        let records = self.pipeline.take_records();
        self.send(Message::Records(records));
    }

    /// If `text` is the first half of a call, reads the process's memory while it is held there.
    fn inspect(&mut self, text: &[u8]) -> Option<()> {
        let call = self
            .pipeline
            .parser
            .entering(text)
            .filter(|_| !text.ends_with(b"\n"))?;
        let (Tracee::Pid(pid), inspector) = (call.tracee, self.inspector.as_mut()?) else {
            return None;
        };
        self.pipeline
            .inference
            .take_snapshot(call.tracee, |process, statements| {
                let entering = Entering {
                    host_pid: HostPid(pid.cast_signed()),
                    process,
                    kind: &call.kind,
                    descriptor: arguments::descriptor(call.arguments).map(|(fd, _)| fd.number),
                };
                inspector.inspect(&entering, statements)
            });
        Some(())
    }

    fn read(&mut self, text: &[u8]) {
        for piece in text.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend(piece);
            if piece.ends_with(b"\n") {
                let status = self.pipeline.line(&self.line, Context::default());
                if !matches!(status, LineStatus::Understood | LineStatus::Blank) {
                    self.report_damage();
                }
                self.line.clear();
            }
        }
        let notices = std::mem::take(&mut self.pipeline.notices);
        for pid in notices.attached {
            let host_pid = HostPid(pid.cast_signed());
            // An io worker may read for a backend before the backend's own first call.
            if let Some(inspector) = &mut self.inspector {
                inspector.open(host_pid, self.pipeline.inference.process(Tracee::Pid(pid)));
            }
            self.send(Message::Attached(host_pid));
        }
        notices
            .errors
            .into_iter()
            .for_each(|text| self.send(Message::Error(text)));
    }

    fn report_damage(&mut self) {
        self.pipeline
            .catalog()
            .add_shortfall(Shortfall::LinesDamaged, 1);
        // The line itself may hold a statement's literals.
        let text = "Some of strace's output was not understood, so calls may be missing.";
        if !std::mem::replace(&mut self.has_damage, true) {
            self.pipeline.note(text.into(), false);
        }
    }
}
