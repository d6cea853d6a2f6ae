//! Generates a major version's table from an installation's headers and its own server binary.

use std::path::Path;

use anyhow::{Result, ensure};
use pgstrace_sandbox::Installation;
use serde_json::Value;
use xshell::{Shell, cmd};

pub fn write(shell: &Shell, bindir: &Path) -> Result<()> {
    let (path, table) = generate(shell, bindir)?;
    Ok(shell.write_file(path, table)?)
}

pub fn check(shell: &Shell, bindir: &Path) -> Result<()> {
    let (path, table) = generate(shell, bindir)?;
    let (ours, theirs) = (
        shell.read_binary_file(&path)?,
        serde_json::from_slice(&table)?,
    );
    ensure!(
        agree(&serde_json::from_slice(&ours)?, &theirs),
        "{path} is not this installation's; see how with `cargo xtask layouts {}` and `git diff`",
        bindir.display()
    );
    Ok(())
}

/// A minor release can append a wait event, which goes by number until the table has it.
fn agree(ours: &Value, theirs: &Value) -> bool {
    let (Value::Object(ours), Value::Object(theirs)) = (ours, theirs) else {
        return ours == theirs;
    };
    let same = |(key, one): (&String, &Value)| match (one, &theirs[key]) {
        (Value::Object(one), Value::Object(other)) if key == "events" => {
            (one.iter()).all(|(number, name)| {
                other
                    .get(number)
                    .is_none_or(|other_name| other_name == name)
            })
        }
        (one, other) => agree(one, other),
    };
    ours.keys().eq(theirs.keys()) && ours.iter().all(same)
}

/// Returns the table's path and its text.
fn generate(shell: &Shell, bindir: &Path) -> Result<(String, Vec<u8>)> {
    let installation = Installation::at(bindir)?;
    let include = cmd!(shell, "{bindir}/pg_config --includedir").read()?;
    let server = cmd!(shell, "{bindir}/pg_config --includedir-server").read()?;

    let scratch = shell.create_temp_dir()?;
    let scratch = scratch.path();
    // conda-forge's headers were configured against a glibc that still had this file.
    shell.write_file(scratch.join("xlocale.h"), "")?;
    let library = scratch.join("layouts.so");
    cmd!(
        shell,
        "cc -shared -fPIC -D_GNU_SOURCE -Wall -Werror -o {library} xtask/src/layouts.c"
    )
    .args(["-isystem", &server, "-isystem", &include, "-isystem"])
    .arg(scratch)
    .run()?;

    let mut postgres = installation.command("postgres");
    let output = postgres.env("LD_PRELOAD", library).arg("-V").output()?;
    ensure!(
        output.status.success() && output.stdout.starts_with(b"{"),
        "postgres did not print its layout: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    let table = format!("tracer/src/pg/layouts/{}.json", installation.major);
    Ok((table, output.stdout))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::agree;

    #[test]
    fn only_an_added_event_is_no_difference() {
        let ours = json!({"size": 8, "events": {"0": "A"}});
        assert!(agree(
            &ours,
            &json!({"size": 8, "events": {"0": "A", "1": "B"}})
        ));
        assert!(!agree(
            &ours,
            &json!({"size": 8, "events": {"0": "B", "1": "A"}})
        ));
        assert!(!agree(&ours, &json!({"size": 16, "events": {"0": "A"}})));
        assert!(!agree(&ours, &json!({"events": {"0": "A"}})));
    }
}
