//! A call's arguments: descriptors and their labels, quoted data, and numbers. Under `strace -N`
//! each has a name, as in `fd=3`, which these functions skip.

use memchr::{memchr, memchr2, memmem};

use super::number::{digits, integer};

/// A descriptor argument.
pub struct Descriptor<'a> {
    pub number: u32,
    /// What `-y` says that it is, still escaped.
    pub label: Option<&'a [u8]>,
}

/// Skips the name of the first argument, if it has one.
#[inline]
fn unnamed(arguments: &[u8]) -> &[u8] {
    if !arguments.first().is_some_and(u8::is_ascii_lowercase) {
        return arguments;
    }
    let in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'_';
    let length = arguments.iter().take_while(in_name).count();
    arguments[length..].strip_prefix(b"=").unwrap_or(arguments)
}

pub fn first_integer(arguments: &[u8]) -> Option<i64> {
    integer(unnamed(arguments.trim_ascii_start())).map(|(value, _)| value)
}

/// The first argument as a descriptor, and the arguments after it.
pub fn descriptor(arguments: &[u8]) -> Option<(Descriptor<'_>, &[u8])> {
    let (number, rest) = integer(unnamed(arguments))?;
    let (label, rest) = label(rest).map_or((None, rest), |(label, rest)| (Some(label), rest));
    let number = number.try_into().ok()?;
    Some((Descriptor { number, label }, rest))
}

/// The `<...>` at the start of a text. A path has its own `>` escaped, and a socket does not.
pub fn label(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let inside = text.strip_prefix(b"<")?;
    let mut end = memchr(b'>', inside)?;
    if !inside.starts_with(b"/") && inside[..end].ends_with(b"-") {
        end = memmem::find(inside, b"]>")? + 1;
    }
    Some((&inside[..end], &inside[end + 1..]))
}

/// The arguments after the first, which must hold no comma.
pub fn after_first(arguments: &[u8]) -> Option<&[u8]> {
    arguments.get(memchr(b',', arguments)? + 2..).map(unnamed)
}

/// The argument at a place counted from the last, which is 0. Those after it must hold no comma.
pub fn from_end(arguments: &[u8], place: usize) -> Option<&[u8]> {
    let found = arguments.rsplit(|&byte| byte == b',').nth(place)?;
    Some(unnamed(found.trim_ascii()))
}

pub fn integer_from_end(arguments: &[u8], place: usize) -> Option<i64> {
    let (value, rest) = integer(from_end(arguments, place)?)?;
    // The last member of a struct, as in `iov_len=8192}`, is no argument.
    (!rest.starts_with(b"}")).then_some(value)
}

/// Decodes up to `most` bytes of the first quoted string into `out`. `None` if there is none.
pub fn string(arguments: &[u8], most: usize, out: &mut Vec<u8>) -> Option<()> {
    out.clear();
    unescape(&arguments[memchr(b'"', arguments)? + 1..], most, out);
    Some(())
}

/// Stops at a closing quote, and returns what follows that.
pub fn unescape<'a>(mut text: &'a [u8], most: usize, out: &mut Vec<u8>) -> Option<&'a [u8]> {
    while out.len() < most {
        let plain = match text {
            [b'\\', ..] => 0,
            _ => memchr2(b'\\', b'"', text).unwrap_or(text.len()),
        };
        out.extend(&text[..plain]);
        match &text[plain..] {
            [b'"', rest @ ..] => return Some(rest),
            [_, escaped @ ..] => {
                let (byte, length) = escape(escaped)?;
                out.push(byte);
                text = &escaped[length..];
            }
            [] => break,
        }
    }
    None
}

/// Decodes the text after a backslash: the byte that it stands for, and its length.
fn escape(text: &[u8]) -> Option<(u8, usize)> {
    let (start, most, radix) = match *text.first()? {
        b'x' => (1, 3, 16),
        b'0'..=b'7' => (0, 3, 8),
        b'n' => return Some((b'\n', 1)),
        b't' => return Some((b'\t', 1)),
        b'r' => return Some((b'\r', 1)),
        b'v' => return Some((0x0b, 1)),
        b'f' => return Some((0x0c, 1)),
        other => return Some((other, 1)),
    };
    let spelling = &text[..text.len().min(most)];
    let (value, rest) = digits(&spelling[start..], radix)?;
    Some((value as u8, spelling.len() - rest.len()))
}

/// Whether the arguments end inside quotes, where SQL such as `f(x) = 1` looks like a result.
pub fn end_inside_string(mut arguments: &[u8]) -> bool {
    let mut inside = false;
    while let Some(at) = memchr2(b'\\', b'"', arguments) {
        let is_quote = arguments[at] == b'"';
        inside ^= is_quote;
        arguments = arguments
            .get(at + if is_quote { 1 } else { 2 }..)
            .unwrap_or_default();
    }
    inside
}
