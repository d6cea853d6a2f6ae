//! The probe modules import each other in one direction only.

use std::{collections::BTreeMap, fs, path::Path};

const CORE: [&str; 2] = ["lifecycle", "syscalls"];

/// The modules that each module imports.
type Imports = BTreeMap<String, Vec<String>>;

/// The first name of each path that starts at the crate's root. The modules are not nested, so
/// `super` is the root too.
fn imported_by(source: &str) -> Vec<String> {
    let code = String::from_iter(source.lines().filter_map(|line| line.split("//").next()));
    let mut names = Vec::new();
    for path in code.replace("super::", "crate::").split("crate::").skip(1) {
        let (mut depth, mut starts_path) = (0, true);
        for token in path.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_') {
            let (name, mark) = token.split_at(token.floor_char_boundary(token.len() - 1));
            if starts_path && !name.is_empty() {
                names.push(name.to_owned());
                starts_path = false;
            }
            depth += i32::from(mark == "{") - i32::from(mark == "}");
            starts_path |= depth == 1 && mark == ",";
            if depth <= 0 {
                break;
            }
        }
    }
    names
}

/// The modules that are in a cycle, or import one that is.
fn in_cycles(mut imports: Imports) -> Vec<String> {
    loop {
        let left = Vec::from_iter(imports.keys().cloned());
        imports.retain(|_, used| used.iter().any(|module| left.contains(module)));
        if imports.len() == left.len() {
            return left;
        }
    }
}

fn imports_of_probes() -> Imports {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/bin/probes");
    let read = |entry: std::io::Result<fs::DirEntry>| {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().display().to_string();
        (module, imported_by(&fs::read_to_string(path).unwrap()))
    };
    fs::read_dir(directory).unwrap().map(read).collect()
}

#[test]
fn the_modules_form_no_cycle() {
    assert_eq!(in_cycles(imports_of_probes()), [""; 0]);
}

#[test]
fn no_module_imports_the_core() {
    let imports = imports_of_probes();
    for core in CORE {
        assert!(imports[core].contains(&"tasks".into()));
        for (module, used) in &imports {
            assert!(!used.contains(&core.into()), "{module} imports {core}");
        }
    }
}

#[test]
fn a_cycle_is_found_however_it_is_written() {
    let modules = |last: &str| {
        let sources = [
            ("a", "use crate::{\n    d::{self, x},\n    b,\n};"),
            ("b", "fn f() { g(super::c::f(), a) } // not crate::a"),
            ("c", last),
            ("d", ""),
        ];
        Imports::from(sources.map(|(module, source)| (module.into(), imported_by(source))))
    };
    assert_eq!(in_cycles(modules("use crate::a::T;")), ["a", "b", "c"]);
    assert_eq!(in_cycles(modules("use crate::d::{T, a};")), [""; 0]);
}
