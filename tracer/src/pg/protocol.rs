//! Parses the wire protocol. strace cuts long buffers, so only a message's start may be visible.

use memchr::memchr;

/// A header with a greater length is taken for random bytes, although longer messages are legal.
const LONGEST_LIKELY: u32 = 1 << 24;

const SSL_REQUEST: u32 = 80_877_103;
const GSS_REQUEST: u32 = 80_877_104;
const CANCEL_REQUEST: u32 = 80_877_102;

/// A C string, or as much of it as is visible.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Text<'a> {
    pub bytes: &'a [u8],
    pub is_whole: bool,
}

impl<'a> Text<'a> {
    pub fn whole(self) -> Option<&'a [u8]> {
        self.is_whole.then_some(self.bytes)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request<'a> {
    Query(Text<'a>),
    Parse {
        name: Text<'a>,
        sql: Text<'a>,
    },
    Bind {
        portal: Text<'a>,
        name: Text<'a>,
    },
    Execute {
        portal: Text<'a>,
    },
    /// Closes a prepared statement.
    Close {
        name: Text<'a>,
    },
    FunctionCall,
    CopyData,
    Terminate,
    /// Describe, a portal's Close, Sync, Flush or a password.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartupPacket<'a> {
    /// A name is `None` if it is not visible.
    Startup {
        database: Option<&'a [u8]>,
        user: Option<&'a [u8]>,
        application: Option<&'a [u8]>,
        replication: bool,
    },
    /// SSLRequest, GSSENCRequest or CancelRequest.
    OtherRequest,
}

fn length(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().copied().map(u32::from_be_bytes)
}

/// The C string that `bytes` starts with, and what follows it.
fn text(bytes: &[u8]) -> (Text<'_>, &[u8]) {
    let end = memchr(0, bytes);
    let text = Text {
        bytes: &bytes[..end.unwrap_or(bytes.len())],
        is_whole: end.is_some(),
    };
    (text, end.map_or(&[], |end| &bytes[end + 1..]))
}

/// The message that `visible` starts with, and its whole size.
pub fn request(visible: &[u8]) -> Option<(Request<'_>, usize)> {
    let (&tag, rest) = visible.split_first()?;
    let size = length(rest).filter(|length| (4..LONGEST_LIKELY).contains(length))? as usize + 1;
    let (first, rest) = text(&visible[5..size.min(visible.len())]);
    let request = match tag {
        b'Q' => Request::Query(first),
        b'P' => Request::Parse {
            name: first,
            sql: text(rest).0,
        },
        b'B' => Request::Bind {
            portal: first,
            name: text(rest).0,
        },
        b'E' => Request::Execute { portal: first },
        b'C' if first.bytes.starts_with(b"S") => Request::Close {
            name: Text {
                bytes: &first.bytes[1..],
                ..first
            },
        },
        b'F' => Request::FunctionCall,
        b'd' | b'c' | b'f' => Request::CopyData,
        b'X' => Request::Terminate,
        b'D' | b'C' | b'S' | b'H' | b'p' => Request::Other,
        _ => return None,
    };
    Some((request, size))
}

/// A connection's first message, which has no tag.
pub fn startup_packet(visible: &[u8], size: usize) -> Option<StartupPacket<'_>> {
    let code = length(visible.get(4..)?).filter(|_| length(visible) == size.try_into().ok())?;
    if [SSL_REQUEST, GSS_REQUEST, CANCEL_REQUEST].contains(&code) {
        return Some(StartupPacket::OtherRequest);
    }
    let (mut rest, mut parameters) = (&visible[8..], Vec::new());
    while let (
        Text {
            bytes: name @ [_, ..],
            is_whole: true,
        },
        after,
    ) = text(rest)
    {
        let (value, after) = text(after);
        parameters.push((name, value));
        rest = after;
    }
    let value = |name: &[u8]| {
        parameters
            .iter()
            .find(|pair| pair.0 == name)
            .map(|pair| pair.1)
    };
    // The database defaults to the user's name, but only a whole packet proves that none was given.
    let database = value(b"database").or(value(b"user").filter(|_| visible.len() == size));
    (code >> 16 == 3).then(|| StartupPacket::Startup {
        database: database.and_then(Text::whole),
        user: value(b"user").and_then(Text::whole),
        application: match value(b"application_name") {
            Some(name) => name.whole(),
            None => (visible.len() == size).then_some(b""),
        },
        replication: value(b"replication")
            .is_some_and(|setting| !matches!(setting.bytes, b"false" | b"off" | b"no" | b"0")),
    })
}

/// The kind of TLS record that `visible` starts with.
pub fn tls_record(visible: &[u8]) -> Option<TlsRecord> {
    match visible {
        [0x17, 3, 1..=4, _, _, ..] => Some(TlsRecord::Data),
        [0x14..=0x16, 3, 1..=4, _, _, ..] => Some(TlsRecord::Handshake),
        _ => None,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TlsRecord {
    Handshake,
    Data,
}

/// Whether a transaction is open, if the reply ends with ReadyForQuery. `None` if it does not.
pub fn ends_ready(reply: &[u8]) -> Option<bool> {
    match reply {
        [.., b'Z', 0, 0, 0, 5, status @ (b'I' | b'T' | b'E')] => Some(*status != b'I'),
        _ => None,
    }
}

/// Whether a reply asks the client for COPY data.
pub fn begins_copy(mut reply: &[u8]) -> bool {
    // In the extended protocol, the answers to Parse, Bind and Describe come first.
    while let [b'1' | b'2' | b'n', 0, 0, 0, 4, rest @ ..] = reply {
        reply = rest;
    }
    matches!(reply, [b'G' | b'W', 0, 0, _, _, 0 | 1, ..])
}
