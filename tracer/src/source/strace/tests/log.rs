//! Writes the logs that the tests of attribution read.

use super::{import, message, quoted};
use crate::aggregate::profile::Profile;

pub const READY: &[u8] = b"Z\0\0\0\x05I";

/// A log, as `-f -ttt -T -y -s limit` writes it.
pub struct Log {
    pub text: String,
    limit: usize,
    lines: u32,
}

impl Log {
    pub fn new(limit: usize) -> Self {
        Self {
            text: String::new(),
            limit,
            lines: 0,
        }
    }

    pub fn call(&mut self, pid: u32, call: &str) -> &mut Self {
        self.lines += 1;
        self.text += &format!(
            "{pid} 1800000000.{:06} {call} <0.000010>\n",
            self.lines * 100
        );
        self
    }

    pub fn receive(&mut self, pid: u32, bytes: &[u8]) -> &mut Self {
        for piece in bytes.chunks(8192) {
            let (text, size) = (quoted(piece, self.limit), piece.len());
            self.call(
                pid,
                &format!("recvfrom(8, {text}, 8192, 0, NULL, NULL) = {size}"),
            );
        }
        self
    }

    pub fn send(&mut self, pid: u32, bytes: &[u8]) -> &mut Self {
        let (text, size) = (quoted(bytes, self.limit), bytes.len());
        self.call(
            pid,
            &format!("sendto(8, {text}, {size}, 0, NULL, 0) = {size}"),
        )
    }

    pub fn reply(&mut self, pid: u32) -> &mut Self {
        self.send(pid, &[&message('T', &[0; 40]), READY].concat());
        self.call(
            pid,
            "recvfrom(8, 0x55, 8192, 0, NULL, NULL) = -1 EAGAIN (Try again)",
        )
    }

    pub fn read(&mut self, pid: u32) -> &mut Self {
        self.call(pid, "pread64(9</d/base/5/16384>, \"\"..., 8192, 0) = 8192")
    }

    pub fn poll(&mut self, pid: u32) -> &mut Self {
        self.call(pid, "epoll_wait(4, [], 1, -1) = 1")
    }

    pub fn wake(&mut self, from: u32, to: u32) -> &mut Self {
        self.call(from, &format!("kill({to}, SIGURG) = 0")).poll(to)
    }

    /// Process 9 reads for a backend.
    pub fn serve(&mut self, backend: u32) -> &mut Self {
        self.wake(backend, 9).read(9).wake(9, backend)
    }

    pub fn profile(&self) -> Profile {
        import(&self.text)
    }
}

pub fn parse(name: &str, sql: &str) -> Vec<u8> {
    message('P', format!("{name}\0{sql}\0\0\0").as_bytes())
}

pub fn run(name: &str) -> Vec<u8> {
    [
        message('B', format!("\0{name}\0\0\0\0\0\0\0").as_bytes()),
        message('E', &[0; 5]),
    ]
    .concat()
}

pub fn synced(messages: &[Vec<u8>]) -> Vec<u8> {
    [messages.concat(), message('S', b"")].concat()
}

pub fn trips(profile: &Profile) -> Vec<(u64, u64)> {
    let replies = profile.queries.iter().map(|query| query.replies.unwrap());
    replies
        .map(|replies| (replies.round_trips, replies.prepares))
        .collect()
}

pub fn roles(profile: &Profile) -> Vec<&str> {
    profile
        .processes
        .iter()
        .map(|listed| listed.process.role.0.as_str())
        .collect()
}
