//! A log that nobody touched must not pay for the step that restores pasted ones.

use std::{fs, path::Path};

use crate::source::strace::{
    parse::Context,
    paste::{Paste, Place},
};

#[test]
fn every_call_of_a_recorded_log_takes_the_quick_way() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/strace");
    let paths = fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let logs: Vec<_> = paths
        .filter(|path| path.extension() == Some("log".as_ref()))
        .collect();
    assert!(logs.len() > 10);
    for path in logs {
        let (log, mut paste) = (fs::read_to_string(&path).unwrap(), Paste::new(1));
        for (number, line) in (1..).zip(log.lines()) {
            let place = Place {
                file: "log".into(),
                number,
            };
            paste.push(line.as_bytes(), place, Context::default());
        }
        paste.flush();
        let calls = log
            .lines()
            .filter(|line| line.contains('(') && !line.contains("tached"));
        let slow: Vec<_> = calls
            .filter(|line| paste.pass(line.as_bytes()).is_none())
            .collect();
        assert_eq!(slow, [""; 0], "{}", path.display());
    }
}
