//! The pipe that strace writes to.
//!
//! strace writes once when a process enters a call, and again before it lets the process return. In
//! lockstep the pipe holds only one write, and we peek at the first write before reading it. Until
//! we read it strace blocks on the second, so the process stays in its call and its memory can be
//! read without a ptrace of our own.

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

/// The pipe's size without lockstep: large, so that a short delay here does not stall the server.
const LARGE_PIPE: i32 = 1 << 20;
const POLL_TIMEOUT_MS: u16 = 50;

pub struct OutputPipe {
    reader: PipeReader,
    /// `peek` copies a write into this second pipe, and reads the copy.
    mirror: (PipeReader, PipeWriter),
    buffer: Vec<u8>,
}

impl OutputPipe {
    /// Also returns the write end, for strace. Both ends close on exec: a child that kept the read
    /// end open after we exit would leave strace blocked, and the server with it.
    pub fn new(in_lockstep: bool) -> io::Result<(Self, OwnedFd)> {
        let packets = if in_lockstep {
            OFlag::O_DIRECT
        } else {
            OFlag::empty()
        };
        let (reader, writer) = unistd::pipe2(OFlag::O_CLOEXEC | packets)?;
        let resized = fcntl::fcntl(
            &reader,
            FcntlArg::F_SETPIPE_SZ(if in_lockstep { 1 } else { LARGE_PIPE }),
        );
        if in_lockstep {
            resized?;
        }
        let pipe = Self {
            reader: reader.into(),
            mirror: io::pipe()?,
            buffer: vec![0; LARGE_PIPE as usize],
        };
        Ok((pipe, writer))
    }

    /// Waits up to `POLL_TIMEOUT_MS`, and returns whether there is something to read.
    pub fn is_ready(&self) -> io::Result<bool> {
        match poll::poll(
            &mut [PollFd::new(self.reader.as_fd(), PollFlags::POLLIN)],
            POLL_TIMEOUT_MS,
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
