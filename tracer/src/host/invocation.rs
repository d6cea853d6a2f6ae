//! This program's own command line, for messages that give one to paste.

fn words() -> Vec<String> {
    // sudo has a PATH of its own, so the program goes by its full name.
    let program = std::env::current_exe().unwrap_or_else(|_| "pgstrace".into());
    let words = std::iter::once(program.into_os_string()).chain(std::env::args_os().skip(1));
    words
        .map(|word| word.to_string_lossy().into_owned())
        .collect()
}

fn join(words: &[String]) -> String {
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}

pub fn as_typed() -> String {
    join(&words())
}

/// The `trace` command that was typed, with its `--source` replaced.
pub fn with_source(source: &str) -> String {
    join(&replace_source(words(), source))
}

fn replace_source(mut words: Vec<String>, source: &str) -> Vec<String> {
    // What follows `--` is the workload's.
    let end = words
        .iter()
        .position(|word| word == "--")
        .unwrap_or(words.len());
    if let Some(at) = words[..end]
        .iter()
        .position(|word| word.starts_with("--source"))
    {
        words.drain(at..end.min(at + if words[at] == "--source" { 2 } else { 1 }));
    }
    // `-v` may come before the subcommand, and `--source` must come after it.
    let flags = words
        .iter()
        .skip(1)
        .take_while(|word| word.starts_with('-'));
    let at = words.len().min(2 + flags.count());
    words.splice(at..at, ["--source".into(), source.into()]);
    words
}

#[cfg(test)]
mod tests {
    use super::replace_source;

    #[test]
    fn the_source_is_replaced_right_after_the_subcommand() {
        for (typed, expected) in [
            ("p trace -d 1", "p trace --source strace -d 1"),
            ("p -v trace --source ebpf", "p -v trace --source strace"),
            (
                "p trace --source=ebpf -- x --source y",
                "p trace --source strace -- x --source y",
            ),
        ] {
            let words = typed.split(' ').map(String::from).collect();
            assert_eq!(replace_source(words, "strace").join(" "), expected);
        }
    }
}
