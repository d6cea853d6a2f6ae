use std::process::Command;

use tempfile::TempDir;

use super::{succeed, wait_until};

/// A shell script in a real terminal, which works in a directory of its own.
pub struct Terminal(pub TempDir);

impl Terminal {
    pub fn run(script: &str, (columns, rows): (u16, u16)) -> Self {
        let terminal = Self(TempDir::new().unwrap());
        let (columns, rows, directory) = (
            columns.to_string(),
            rows.to_string(),
            terminal.0.path().to_str().unwrap(),
        );
        terminal.tmux(&[
            "new-session",
            "-d",
            "-x",
            &columns,
            "-y",
            &rows,
            "-c",
            directory,
            &format!("{script}; sleep 600"),
        ]);
        terminal
    }

    fn command(&self) -> Command {
        let mut command = Command::new("tmux");
        command
            .args(["-f", "/dev/null", "-S"])
            .arg(self.0.path().join("tmux"));
        command.env_remove("SUDO_UID").env("SHELL", "/bin/sh");
        command
    }

    pub fn tmux(&self, arguments: &[&str]) -> String {
        succeed(self.command().args(arguments))
    }

    pub fn press(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
    }

    pub fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p"])
    }

    /// Returns the first line that has all of `parts`, once there is one.
    #[track_caller]
    pub fn shows(&self, parts: &[&str]) -> String {
        let mut found = None;
        wait_until(&format!("a line has {parts:?}"), || {
            found = self
                .screen()
                .lines()
                .find(|line| parts.iter().all(|part| line.contains(part)))
                .map(String::from);
            found.is_some()
        });
        found.unwrap()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = self.command().args(["capture-pane", "-p"]).status();
        }
        let _ = self.command().arg("kill-server").status();
    }
}
