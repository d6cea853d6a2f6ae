//! SQL text: splitting it into tokens, and taking the literals out.

mod lexer;
mod normalise;

pub use lexer::Backslash;
pub use normalise::normalise;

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
