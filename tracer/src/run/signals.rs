//! Catches the signals that end a trace, so that it can still detach and print its report.

use std::{io, time::Duration};

use nix::libc::{SIGTSTP, SIGTTIN, SIGTTOU};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::host::process;

pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
    /// `None` under nohup.
    hangup: Option<Signal>,
    /// SIGTSTP, SIGTTIN and SIGTTOU, after `end_on_suspension`.
    job_control: Option<[Signal; 3]>,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let status = process::own_status();
        let hangup_bit = 1 << (nix::libc::SIGHUP - 1);
        let nohup = status.is_ok_and(|status| status.sigign & hangup_bit != 0);
        Ok(Self {
            hangup: (!nohup).then(|| signal(SignalKind::hangup())).transpose()?,
            job_control: None,
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
        })
    }

    /// Makes Ctrl-Z end the trace. A suspended pgstrace would block strace, and so the server.
    pub fn end_on_suspension(&mut self) -> io::Result<()> {
        let [ctrl_z, reading, writing] =
            [SIGTSTP, SIGTTIN, SIGTTOU].map(|number| signal(SignalKind::from_raw(number)));
        self.job_control = Some([ctrl_z?, reading?, writing?]);
        Ok(())
    }

    pub async fn next(&mut self) {
        let suspended = async {
            let [ctrl_z, reading, writing] = self.job_control.as_mut()?;
            tokio::select! {
                received = ctrl_z.recv() => received,
                received = reading.recv() => received,
                received = writing.recv() => received,
            }
        };
        tokio::select! {
            _ = self.interrupt.recv() => {}
            Some(()) = suspended => {}
            _ = self.terminate.recv() => {}
            Some(()) = async { self.hangup.as_mut()?.recv().await } => {}
        }
    }

    /// Whether a signal arrived while nothing was waiting in `next`.
    pub async fn are_pending(&mut self) -> bool {
        let next = tokio::time::timeout(Duration::from_millis(10), self.next());
        next.await.is_ok()
    }
}
