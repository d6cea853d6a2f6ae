use std::{
    io::{Read, Write},
    os::unix::net::UnixStream,
};

use super::{Server, text};

/// Extended-protocol messages. The first string is a statement's name.
#[derive(Clone, Copy)]
pub enum Message<'a> {
    Parse(&'a str, &'a str),
    Describe(&'a str),
    /// Bind and Execute, with no parameters.
    Run(&'a str),
}

/// A client that sends exactly the messages it is given, as no driver lets a test do.
pub struct Wire(UnixStream);

fn frame(kind: &str, body: &str) -> Vec<u8> {
    let length = (body.len() as u32 + 4).to_be_bytes();
    [kind.as_bytes(), &length, body.as_bytes()].concat()
}

impl Wire {
    pub fn connect(server: &Server) -> Self {
        let mut wire = Self(UnixStream::connect(server.home().join(".s.PGSQL.5432")).unwrap());
        wire.exchange(&frame("", "\0\x03\0\0user\0postgres\0\0"));
        wire
    }

    /// Sends the messages and a Sync in one write, and waits for the reply.
    pub fn round_trip(&mut self, messages: &[Message<'_>]) {
        self.exchange(&[Self::encode(messages), frame("S", "")].concat());
    }

    /// Sends the messages with no Sync, so no reply comes.
    pub fn send(&mut self, messages: &[Message<'_>]) {
        self.0.write_all(&Self::encode(messages)).unwrap();
    }

    fn encode(messages: &[Message<'_>]) -> Vec<u8> {
        let encode = |message: &Message<'_>| match message {
            Message::Parse(name, sql) => frame("P", &format!("{name}\0{sql}\0\0\0")),
            Message::Describe(name) => frame("D", &format!("S{name}\0")),
            Message::Run(name) => {
                let bind = frame("B", &format!("\0{name}\0\0\0\0\0\0\0"));
                [bind, frame("E", "\0\0\0\0\0")].concat()
            }
        };
        messages.iter().flat_map(encode).collect()
    }

    /// Runs statements as one pipeline.
    pub fn pipeline(&mut self, statements: &[&str]) {
        let run = statements
            .iter()
            .flat_map(|sql| [Message::Parse("", sql), Message::Run("")]);
        self.round_trip(&run.collect::<Vec<_>>());
    }

    /// The same as `round_trip`, for messages that must fail.
    pub fn fail(&mut self, messages: &[Message<'_>]) {
        let request = [Self::encode(messages), frame("S", "")].concat();
        assert!(self.error_of(&request).is_some());
    }

    fn exchange(&mut self, request: &[u8]) {
        assert_eq!(self.error_of(request), None);
    }

    fn error_of(&mut self, request: &[u8]) -> Option<String> {
        self.0.write_all(request).unwrap();
        let (mut head, mut error) = ([0; 5], None);
        while head[0] != b'Z' {
            self.0.read_exact(&mut head).unwrap();
            let mut body = vec![0; u32::from_be_bytes(head[1..].try_into().unwrap()) as usize - 4];
            self.0.read_exact(&mut body).unwrap();
            error = error.or((head[0] == b'E').then(|| text(&body)));
        }
        error
    }
}
