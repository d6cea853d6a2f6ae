//! Replaces `{NAME}` in `--prepare` and in the command, so that a value stays one piece of text.

use super::variants::Values;

#[derive(Clone, Copy, PartialEq)]
enum Quotes {
    None,
    Single,
    Double,
}

pub fn mentions(text: &str, name: &str) -> bool {
    let values = Values(vec![(name.into(), String::new())]);
    in_word(text, &values) != text
}

/// For an argument that no shell will read.
pub fn in_word(word: &str, values: &Values) -> String {
    replace(word, values, |value, _| value.into())
}

/// For a script, in which the placeholder may itself stand between quotes.
pub fn in_script(script: &str, values: &Values) -> String {
    replace(script, values, |value, quotes| {
        let word = shlex::try_quote(value).unwrap_or_default();
        match quotes {
            _ if quotes == Quotes::None || word == value => word.into(),
            Quotes::Double => format!("\"{word}\""),
            _ => format!("'{word}'"),
        }
    })
}

fn replace(text: &str, values: &Values, quote: fn(&str, Quotes) -> String) -> String {
    let (mut result, mut rest) = (String::new(), text);
    let (mut quotes, mut is_escaped) = (Quotes::None, false);
    while let Some(next) = rest.chars().next() {
        // `${NAME}` is the shell's own.
        let braced = rest
            .strip_prefix('{')
            .filter(|_| !is_escaped && !result.ends_with('$'));
        if let Some((name, after)) = braced.and_then(|rest| rest.split_once('}'))
            && let Some(value) = values.get(&name.to_lowercase())
        {
            result += &quote(value, quotes);
            rest = after;
            continue;
        }
        quotes = match (quotes, next) {
            _ if is_escaped => quotes,
            (Quotes::None, '\'') => Quotes::Single,
            (Quotes::None, '"') => Quotes::Double,
            (Quotes::Single, '\'') | (Quotes::Double, '"') => Quotes::None,
            _ => quotes,
        };
        is_escaped = next == '\\' && !is_escaped && quotes != Quotes::Single;
        result.push(next);
        rest = &rest[next.len_utf8()..];
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_gets_the_value_as_it_is_within_any_quotes() {
        for value in ["64MB", "", "a b", "it's \"$(echo x)\" `echo y` \\ {v} ; *"] {
            let values = Values(vec![("v".into(), value.into())]);
            let script = in_script(
                r#"printf '%s|' {v} "<'{v}'>" '<"{V}">' \"{v} "${v}" {w}"#,
                &values,
            );
            let output = std::process::Command::new("sh")
                .args(["-c", &script])
                .output();
            assert_eq!(
                String::from_utf8(output.unwrap().stdout).unwrap(),
                format!("{value}|<'{value}'>|<\"{value}\">|\"{value}||{{w}}|")
            );
        }
    }
}
