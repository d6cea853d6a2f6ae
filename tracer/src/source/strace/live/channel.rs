//! The pipe that strace writes to.
//!
//! strace writes once as a process enters a call, and again before it lets the process return. If the
//! pipe holds only one write, and that is looked at before it is taken out, the process cannot
//! return meanwhile. So its memory holds still, with no ptrace of our own.

use std::{
    io::{self, PipeReader, PipeWriter, Read},
    os::fd::{AsFd, OwnedFd},
};

use nix::{
    errno::Errno,
    fcntl::{self, FcntlArg, OFlag, SpliceFFlags},
    poll::{self, PollFd, PollFlags},
    unistd,
};

/// Without lockstep, this much of a delay here costs the server nothing.
const ROOMY: i32 = 1 << 20;
const PATIENCE_MS: u16 = 50;

pub struct Channel {
    reader: PipeReader,
    /// Where a write is copied to be looked at.
    mirror: (PipeReader, PipeWriter),
    buffer: Vec<u8>,
}

impl Channel {
    /// Also returns the end for strace. No child inherits either, since a reader that lived on
    /// would leave strace blocked, and the server with it.
    pub fn new(in_lockstep: bool) -> io::Result<(Self, OwnedFd)> {
        let packets = if in_lockstep {
            OFlag::O_DIRECT
        } else {
            OFlag::empty()
        };
        let (reader, writer) = unistd::pipe2(OFlag::O_CLOEXEC | packets)?;
        let resized = fcntl::fcntl(
            &reader,
            FcntlArg::F_SETPIPE_SZ(if in_lockstep { 1 } else { ROOMY }),
        );
        if in_lockstep {
            resized?;
        }
        let channel = Self {
            reader: reader.into(),
            mirror: io::pipe()?,
            buffer: vec![0; ROOMY as usize],
        };
        Ok((channel, writer))
    }

    /// Waits a moment, and says whether there is something to read.
    pub fn is_ready(&self) -> io::Result<bool> {
        match poll::poll(
            &mut [PollFd::new(self.reader.as_fd(), PollFlags::POLLIN)],
            PATIENCE_MS,
        ) {
            Err(Errno::EINTR) => Ok(false),
            ready => Ok(ready? > 0),
        }
    }

    /// The next write, which stays in the pipe.
    pub fn peek(&mut self) -> io::Result<&[u8]> {
        let length = match fcntl::tee(
            &self.reader,
            &self.mirror.1,
            self.buffer.len(),
            SpliceFFlags::empty(),
        )? {
            0 => 0,
            _ => self.mirror.0.read(&mut self.buffer)?,
        };
        Ok(&self.buffer[..length])
    }

    /// Empty once strace has exited.
    pub fn take(&mut self) -> io::Result<&[u8]> {
        let length = self.reader.read(&mut self.buffer)?;
        Ok(&self.buffer[..length])
    }
}
