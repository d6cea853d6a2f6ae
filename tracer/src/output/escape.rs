//! Keeps text that someone else chose from acting on a terminal.

/// For one line of a report: every control character becomes visible.
pub fn line(text: &str) -> String {
    escape(text, &[])
}

/// As `line`, but line ends and tabs stay.
pub fn lines(text: &str) -> String {
    escape(text, &['\n', '\t'])
}

fn escape(text: &str, harmless: &[char]) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            _ if harmless.contains(&character) => escaped.push(character),
            '\n' | '\r' | '\t' => escaped.extend(character.escape_default()),
            _ if character.is_ascii_control() => {
                escaped.push_str(&format!("\\x{:02x}", character as u32));
            }
            _ if character.is_control() || reorders_text(character) => {
                escaped.extend(character.escape_unicode());
            }
            _ => escaped.push(character),
        }
    }
    escaped
}

/// Directional marks and Unicode's own line separators.
fn reorders_text(character: char) -> bool {
    matches!(
        character,
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_become_visible() {
        let text = "a\x1b[2J\x07\x7f\u{9b}\u{202e}é\r\n";
        assert_eq!(line(text), r"a\x1b[2J\x07\x7f\u{9b}\u{202e}é\r\n");
        assert_eq!(lines("a\n\tb\r"), "a\n\tb\\r");
    }
}
