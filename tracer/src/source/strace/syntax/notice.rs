//! strace's own messages, such as "Process 5 attached", between lines or in the middle of one.

use memchr::memmem;

use super::{
    line::unindent,
    number::{decimal, digits},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice<'a> {
    /// `None` where the pid was replaced by a word.
    Attached(Option<u32>),
    Detached(Option<u32>),
    /// Such as a failure to attach.
    Error(&'a [u8]),
    /// A stack frame, a dump of data or another message that is ignored.
    Ignored,
}

/// Finds a notice at the end of a line, and returns the part of a call that it interrupted.
pub fn split(line: &[u8]) -> Option<(&[u8], Notice<'_>)> {
    line.last().filter(|byte| byte.is_ascii_lowercase())?;
    let endings: [&[u8]; 5] = [
        b"tached",
        b" threads",
        b" to quit",
        b" resumed",
        b" suspended",
    ];
    if !endings.iter().any(|ending| line.ends_with(ending)) {
        return None;
    }
    let at = memmem::rfind(line, b"Process ")?;
    let mut words = line[at..].split(|&byte| byte == b' ').skip(1);
    let pid = decimal(words.next()?).and_then(|(pid, _)| pid.try_into().ok());
    let notice = match words.next()? {
        b"attached" => Notice::Attached(pid),
        b"detached" => Notice::Detached(pid),
        _ => Notice::Ignored,
    };
    let mut before = &line[..at];
    if let Some(rest) = before.strip_suffix(b"strace: ") {
        // strace prints its name as it was invoked, which may be a path.
        let in_path = |byte: &&u8| byte.is_ascii_alphanumeric() || b"/._-".contains(byte);
        let path = &rest[rest.len() - rest.iter().rev().take_while(in_path).count()..];
        let start = path
            .iter()
            .position(|&byte| byte == b'/')
            .filter(|_| path.ends_with(b"/"));
        before = &rest[..rest.len() - start.map_or(0, |slash| path.len() - slash)];
    }
    while let Some(rest) = before.strip_suffix(b"^C") {
        before = rest;
    }
    Some((
        if unindent(before).is_empty() {
            &[]
        } else {
            before
        },
        notice,
    ))
}

/// Recognises a whole line that strace wrote but that is not a call.
pub fn whole(line: &[u8]) -> Option<Notice<'_>> {
    let text = unindent(line);
    let mut words = text.splitn(2, |&byte| byte == b' ');
    let (first, rest) = (words.next()?, words.next().unwrap_or_default());
    let is_stack_frame = line.trim_ascii_start().starts_with(b"> /") && text.ends_with(b"]");
    let is_dump = first == b"|" && text.ends_with(b" |") && digits(rest, 16).is_some()
        || first == b"*" && memmem::find(rest, b" bytes in buffer ").is_some();
    let is_mode = memmem::find(text, b" bit mode").is_some();
    if is_stack_frame || is_dump || is_mode {
        return Some(Notice::Ignored);
    }
    (first == b"strace:" || first.ends_with(b"/strace:")).then_some(Notice::Error(rest))
}
