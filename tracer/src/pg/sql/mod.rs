//! SQL text: splitting it into tokens, and taking the literals out.

mod lexer;
mod normalise;
mod secrets;
#[cfg(test)]
mod tests;

pub use lexer::Backslash;
pub use normalise::{Normalised, normalise};

/// Decodes text in the server's encoding, which is not known here. Bytes that are not UTF-8
/// become `\xNN`, so that different names stay different.
pub fn decode(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    text
}

/// Leaves out the middle of a text that is longer than `most` bytes, and says whether it did. The
/// end is kept since a long list of columns comes before the tables.
pub fn shorten(text: &mut String, most: usize) -> bool {
    const GAP: &str = " /* ... */ ";
    if text.len() <= most {
        return false;
    }
    let head = text.floor_char_boundary((most / 2).saturating_sub(GAP.len()));
    let tail = text.ceil_char_boundary(text.len() - most / 2);
    *text = [&text[..head], GAP, &text[tail..]].concat();
    true
}
