//! `pgstrace completions` and `pgstrace manual`, which describe the command line to other programs.

use std::{fs, path::Path, process::ExitCode};

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use super::Cli;
use crate::output;

/// The sections that only the main page, pgstrace(1), has. It is in roff.
const GUIDE: &str = include_str!("guide.1");

pub fn completions(shell: Shell) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "pgstrace", &mut script);
    output::print_text(&String::from_utf8(script)?)?;
    Ok(ExitCode::SUCCESS)
}

pub fn manual(directory: &Path) -> Result<ExitCode> {
    let mut program = Cli::command().disable_help_subcommand(true);
    program.build();
    let commands = program
        .get_subcommands()
        .filter(|command| !command.is_hide_set());
    for (command, more) in commands
        .map(|command| (command, ""))
        .chain([(&program, GUIDE)])
    {
        let page = Man::new(command.clone().after_help(None::<&str>))
            .source(concat!("pgstrace ", env!("CARGO_PKG_VERSION")));
        let (path, mut text) = (directory.join(page.get_filename()), Vec::new());
        page.render(&mut text)?;
        if let Some(notes) = command.get_after_help() {
            // `.nf` keeps the notes' line breaks and columns, and `\&` keeps a line from being read
            // as a request.
            let lines = notes
                .to_string()
                .replace('\\', "\\e")
                .replace('\n', "\n\\&");
            text.extend(format!(".SH NOTES\n.nf\n\\&{lines}\n.fi\n").as_bytes());
        }
        text.extend(more.as_bytes());
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(ExitCode::SUCCESS)
}
