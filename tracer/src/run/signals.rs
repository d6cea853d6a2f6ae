//! The signals that end a trace in good order.

use std::{io, time::Duration};

use nix::libc::{SIGTSTP, SIGTTIN, SIGTTOU};
use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
    /// `None` under nohup.
    hangup: Option<Signal>,
    /// Those of job control, once they are caught.
    suspensions: Option<[Signal; 3]>,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let status = procfs::process::Process::myself().and_then(|it| it.status());
        let hangup_bit = 1 << (nix::libc::SIGHUP - 1);
        let nohup = status.is_ok_and(|status| status.sigign & hangup_bit != 0);
        Ok(Self {
            hangup: (!nohup).then(|| signal(SignalKind::hangup())).transpose()?,
            suspensions: None,
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
        })
    }

    /// A stopped pgstrace would hold up strace, and strace the server.
    pub fn end_on_suspension(&mut self) -> io::Result<()> {
        let [typed, reading, writing] =
            [SIGTSTP, SIGTTIN, SIGTTOU].map(|it| signal(SignalKind::from_raw(it)));
        self.suspensions = Some([typed?, reading?, writing?]);
        Ok(())
    }

    pub async fn next(&mut self) {
        let suspended = async {
            let [typed, reading, writing] = self.suspensions.as_mut()?;
            tokio::select! {
                it = typed.recv() => it,
                it = reading.recv() => it,
                it = writing.recv() => it,
            }
        };
        tokio::select! {
            _ = self.interrupt.recv() => {}
            Some(()) = suspended => {}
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
