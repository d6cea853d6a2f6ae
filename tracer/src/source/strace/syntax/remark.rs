//! What strace says about itself, between the lines of a trace or in the middle of one.

use memchr::memmem;

use super::{
    line::unindent,
    number::{decimal, digits},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remark<'a> {
    /// `None` where the pid was replaced by a word.
    Attached(Option<u32>),
    Detached(Option<u32>),
    /// Such as a failure to attach.
    Complaint(&'a [u8]),
    /// Of no consequence here.
    Aside,
}

/// Finds a remark at the end of a line, and returns the part of a call that it interrupted.
pub fn split(line: &[u8]) -> Option<(&[u8], Remark<'_>)> {
    line.last().filter(|it| it.is_ascii_lowercase())?;
    let endings: [&[u8]; 5] = [
        b"tached",
        b" threads",
        b" to quit",
        b" resumed",
        b" suspended",
    ];
    if !endings.iter().any(|it| line.ends_with(it)) {
        return None;
    }
    let at = memmem::rfind(line, b"Process ")?;
    let mut words = line[at..].split(|&it| it == b' ').skip(1);
    let pid = decimal(words.next()?).and_then(|it| it.0.try_into().ok());
    let remark = match words.next()? {
        b"attached" => Remark::Attached(pid),
        b"detached" => Remark::Detached(pid),
        _ => Remark::Aside,
    };
    let mut before = &line[..at];
    if let Some(rest) = before.strip_suffix(b"strace: ") {
        // It names itself as it was called, perhaps by its path.
        let in_path = |it: &&u8| it.is_ascii_alphanumeric() || b"/._-".contains(it);
        let path = &rest[rest.len() - rest.iter().rev().take_while(in_path).count()..];
        let start = path
            .iter()
            .position(|&it| it == b'/')
            .filter(|_| path.ends_with(b"/"));
        before = &rest[..rest.len() - start.map_or(0, |it| path.len() - it)];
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
        remark,
    ))
}

/// A line that is no call, and strace's all the same.
pub fn whole(line: &[u8]) -> Option<Remark<'_>> {
    let text = unindent(line);
    let mut words = text.splitn(2, |&it| it == b' ');
    let (first, rest) = (words.next()?, words.next().unwrap_or_default());
    let is_stack_frame = line.trim_ascii_start().starts_with(b"> /") && text.ends_with(b"]");
    let is_dump = first == b"|" && text.ends_with(b" |") && digits(rest, 16).is_some()
        || first == b"*" && memmem::find(rest, b" bytes in buffer ").is_some();
    let is_mode = memmem::find(text, b" bit mode").is_some();
    if is_stack_frame || is_dump || is_mode {
        return Some(Remark::Aside);
    }
    (first == b"strace:" || first.ends_with(b"/strace:")).then_some(Remark::Complaint(rest))
}
