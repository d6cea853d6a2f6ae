//! What the last bytes of a reply say. Reading them spares the reads of the reply's first bytes and of
//! the application's name.
//!
//! The server reports changed settings just before ReadyForQuery. So if CommandComplete comes right
//! before that, a statement was executed, and `application_name` is what it was at the last reply.

use crate::rarely;

/// How many bytes are looked at: enough for a tag of 12 characters.
pub const TAIL: usize = 24;

/// `PQ_SEND_BUFFER_SIZE`. A send of a full buffer can stop in the middle of a message.
const SEND_BUFFER: u64 = 8192;

const READY: u64 = u64::from_le_bytes(*b"Z\0\0\0\x05\0\0\0");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// CommandComplete and ReadyForQuery.
    Completion,
    /// It does not end in ReadyForQuery, though it should. Its first bytes would say nothing either.
    Encrypted,
    Other,
}

impl Ending {
    /// `words` are the last [`TAIL`] bytes of a reply of `len` bytes. For a shorter reply, they
    /// begin with whatever lies before it.
    #[inline(always)]
    pub fn of(words: [u64; TAIL / 8], len: u64) -> Self {
        let [mut start, mut rest, third] = words.map(u64::from_le);
        if rarely(len >= SEND_BUFFER) {
            return Self::Other;
        } else if rarely(third << 8 >> 24 != READY) {
            return Self::Encrypted;
        } else if rarely(third & 0xff00 != 0) {
            return Self::Other;
        }
        // The message is its type, a length, the tag and a NUL. "BEGIN" has five characters.
        for tag in (5..13).rev() {
            if start & 0xff_ffff_ffff == u64::from(b'C') | (tag + 5) << 32 {
                let is_tag = ((start >> 40) as u8).is_ascii_uppercase() && len >= tag + 12;
                return if is_tag {
                    Self::Completion
                } else {
                    Self::Other
                };
            }
            (start, rest) = (start >> 8 | rest << 56, rest >> 8);
        }
        Self::Other
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(kind: u8, body: &[u8]) -> Vec<u8> {
        [&[kind][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat()
    }

    fn ending(before: &[u8], messages: &[(u8, &[u8])]) -> Ending {
        let reply = Vec::from_iter(
            messages
                .iter()
                .flat_map(|&(kind, body)| message(kind, body)),
        );
        let memory = [&[0; TAIL][..], before, &reply].concat();
        let tail = bytemuck::pod_read_unaligned(&memory[memory.len() - TAIL..]);
        Ending::of(tail, reply.len() as u64)
    }

    #[test]
    fn the_usual_tags_are_completions() {
        for tag in ["BEGIN", "COMMIT", "SELECT 1", "INSERT 0 1", "UPDATE 12345"] {
            let tag = format!("{tag}\0");
            for status in [b"I", b"T"] {
                let reply = [(b'C', tag.as_bytes()), (b'Z', status)];
                assert_eq!(ending(b"", &reply), Ending::Completion, "{tag}");
            }
        }
    }

    #[test]
    fn a_changed_setting_is_no_completion_whatever_its_value() {
        for value in [
            "",
            "C",
            "SELECT 1",
            "C\x0dSELECT 1",
            "a longer name than the tail",
        ] {
            let setting = format!("application_name\0{value}\0");
            let reply = [
                (b'C', &b"BEGIN\0"[..]),
                (b'S', setting.as_bytes()),
                (b'Z', b"T"),
            ];
            assert_eq!(ending(b"", &reply), Ending::Other, "{value}");
        }
    }

    #[test]
    fn a_reply_to_parse_is_no_completion() {
        assert_eq!(ending(b"", &[(b'1', b""), (b'Z', b"I")]), Ending::Other);
        // The 67th column of a table, whose number reads as the letter C.
        let column = b"\0\x01a\0\0\0\x40\0\0C\0\0\0\x0c\0\x01\xff\xff\xff\xff\0\0";
        let reply = [(b'1', &b""[..]), (b'T', column), (b'Z', b"I")];
        assert_eq!(ending(b"", &reply), Ending::Other);
    }

    #[test]
    fn bytes_before_the_reply_do_not_count() {
        let before = message(b'C', b"SELECT 1\0");
        assert_eq!(ending(&before, &[(b'Z', b"I")]), Ending::Other);
    }

    #[test]
    fn only_a_whole_reply_without_ready_for_query_is_encrypted() {
        assert_eq!(ending(b"", &[(0x17, &[0xa5; 80])]), Ending::Encrypted);
        assert_eq!(ending(b"", &[(b'T', &[0xa5; 8187])]), Ending::Other);
    }
}
