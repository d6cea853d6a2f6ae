//! Reads strace's output on a thread of its own, which waits for nothing else: while it does not
//! read, the server does not run.

use std::sync::{Arc, mpsc::Sender};

use anyhow::Result;

use super::{
    channel::Channel,
    machine::Proc,
    witness::{Entering, Witness},
};
use crate::{
    host::{clock, process::HostPid},
    model::{
        quality::Shortfall,
        record::{Header, Pid, Record},
        role::Role,
    },
    pg::title::Titles,
    server::internals::Internals,
    source::strace::{
        parse::{Context, Verdict, speakers::Tracee},
        pipeline::Pipeline,
        syntax::arguments,
    },
};

const SETTLE_EVERY_NS: u64 = 100_000_000;
/// A new process has said what it is by then.
const LOOK_AHEAD_NS: u64 = 500_000_000;

pub enum Message {
    Attached(HostPid),
    Complaint(String),
    Records(Vec<Record>),
}

pub struct Setup {
    pub header: Header,
    pub postmaster: HostPid,
    /// With it, the channel is in lockstep.
    pub server: Option<Arc<Internals>>,
    pub channel: Channel,
    pub messages: Sender<Message>,
}

struct Listener {
    pipeline: Pipeline,
    witness: Option<Witness>,
    /// What has come of the current line.
    line: Vec<u8>,
    has_damage: bool,
    messages: Sender<Message>,
}

/// Returns when strace has exited.
pub fn listen(
    Setup {
        header,
        postmaster,
        server,
        mut channel,
        messages,
    }: Setup,
) -> Result<()> {
    // Under -p it is not traced, and a signal to it shows that parallel workers are not either.
    let roles = Vec::from_iter(
        postmaster
            .in_own_namespace()
            .map(|it| (Pid(it), Role::postmaster())),
    );
    let mut listener = Listener {
        witness: server
            .clone()
            .map(|it| Witness::new(it, header.scope.pids.is_none())),
        pipeline: Pipeline::new(
            header,
            &roles,
            Some(Box::new(Proc {
                postmaster,
                titles: Titles::default(),
                server,
            })),
        ),
        line: Vec::new(),
        has_damage: false,
        messages,
    };
    let mut settled_ns = 0;
    loop {
        if channel.is_ready()? {
            if listener.witness.is_some() && listener.line.is_empty() {
                listener.look(channel.peek()?);
            }
            match channel.take()? {
                [] => break,
                text => listener.read(text),
            }
        }
        let now_ns = clock::unix_ns();
        if now_ns.abs_diff(settled_ns) >= SETTLE_EVERY_NS {
            settled_ns = now_ns;
            listener
                .pipeline
                .settle_until(now_ns.saturating_sub(LOOK_AHEAD_NS));
            listener.witness.iter_mut().for_each(Witness::prune);
            listener.send_records();
        }
    }
    listener.pipeline.line(
        &listener.line,
        Context {
            pid: None,
            may_be_cut: true,
        },
    );
    listener.pipeline.flush(clock::unix_ns());
    listener.pipeline.close();
    listener.send_records();
    Ok(())
}

impl Listener {
    fn send(&self, message: Message) {
        // With nobody to tell, strace's output must still be read until it exits.
        let _ = self.messages.send(message);
    }

    fn send_records(&mut self) {
        let records = self.pipeline.take_records();
        self.send(Message::Records(records));
    }

    /// If this write is the first of a call, its process is held in that call.
    fn look(&mut self, text: &[u8]) -> Option<()> {
        let call = self
            .pipeline
            .parser
            .entering(text)
            .filter(|_| !text.ends_with(b"\n"))?;
        let (Tracee::Pid(pid), witness) = (call.tracee, self.witness.as_mut()?) else {
            return None;
        };
        self.pipeline
            .inference
            .sight(call.tracee, |member, statements| {
                let entering = Entering {
                    host_pid: HostPid(pid.cast_signed()),
                    member,
                    kind: &call.kind,
                    descriptor: arguments::descriptor(call.arguments).map(|it| it.0.number),
                };
                witness.look(&entering, statements)
            });
        Some(())
    }

    fn read(&mut self, text: &[u8]) {
        for piece in text.split_inclusive(|&it| it == b'\n') {
            self.line.extend(piece);
            if piece.ends_with(b"\n") {
                let verdict = self.pipeline.line(&self.line, Context::default());
                if !matches!(verdict, Verdict::Understood | Verdict::Blank) {
                    self.report_damage();
                }
                self.line.clear();
            }
        }
        let remarks = std::mem::take(&mut self.pipeline.remarks);
        for pid in remarks.attached {
            let host_pid = HostPid(pid.cast_signed());
            // A worker can serve a backend before that makes its first call.
            if let Some(witness) = &mut self.witness {
                witness.meet(host_pid, self.pipeline.inference.member(Tracee::Pid(pid)));
            }
            self.send(Message::Attached(host_pid));
        }
        remarks
            .complaints
            .into_iter()
            .for_each(|it| self.send(Message::Complaint(it)));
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
