//! This program's own command line, for messages that give one to paste.

fn words() -> Vec<String> {
    // sudo has a PATH of its own, so the program goes by its full name.
    let program = std::env::current_exe().unwrap_or_else(|_| "pgstrace".into());
    let words = std::iter::once(program.into_os_string()).chain(std::env::args_os().skip(1));
    words.map(|it| it.to_string_lossy().into_owned()).collect()
}

fn join(words: &[String]) -> String {
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}

pub fn as_typed() -> String {
    join(&words())
}

/// The same `trace`, from another source.
pub fn with_source(source: &str) -> String {
    let mut words = words();
    let own = words
        .iter()
        .position(|it| it == "--")
        .unwrap_or(words.len());
    if let Some(at) = words[..own]
        .iter()
        .position(|it| it.starts_with("--source"))
    {
        words.drain(at..own.min(at + if words[at] == "--source" { 2 } else { 1 }));
    }
    let at = words.len().min(2);
    words.splice(at..at, ["--source".into(), source.into()]);
    join(&words)
}
