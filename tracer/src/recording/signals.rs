//! The signals that end a trace in good order.

use std::{io, time::Duration};

use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
    /// `None` under nohup.
    hangup: Option<Signal>,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let status = procfs::process::Process::myself().and_then(|it| it.status());
        let hangup_bit = 1 << (nix::libc::SIGHUP - 1);
        let nohup = status.is_ok_and(|status| status.sigign & hangup_bit != 0);
        Ok(Self {
            hangup: (!nohup).then(|| signal(SignalKind::hangup())).transpose()?,
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
        })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
            Some(()) = async { self.hangup.as_mut()?.recv().await } => {}
        }
    }

    /// Whether one has arrived that nothing has waited for.
    pub async fn are_pending(&mut self) -> bool {
        let next = tokio::time::timeout(Duration::from_millis(10), self.next());
        next.await.is_ok()
    }
}
