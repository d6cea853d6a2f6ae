//! Data flows one way through the source: a directory may use only those before it.

use std::{fs, path::Path};

use syn::{Attribute, Item, ItemUse, UseTree, visit::Visit};

const ORDER: [&str; 12] = [
    "units",
    "model",
    "pg",
    "host",
    "server",
    "source",
    "capture",
    "aggregate",
    "analysis",
    "output",
    "run",
    "cli",
];

/// Directories that come earlier, and are still not to be used.
const KEPT_APART: [(&str, &[&str]); 3] = [
    ("host", &["pg"]),
    ("analysis", &["host", "server", "source"]),
    ("output", &["host", "server", "source"]),
];

fn may_use(user: &str, used: &str) -> bool {
    let place = |name| ORDER.iter().position(|&directory| directory == name);
    let is_apart = |&(from, to): &(&str, &[&str])| from == user && to.contains(&used);
    match used {
        "pgstrace_sandbox" => user == "run" || user == "cli",
        _ => place(used) <= place(user) && !KEPT_APART.iter().any(is_apart),
    }
}

/// The top-level modules that a file names outside its tests.
struct Uses {
    /// How many `super`s lead from the file to the crate's root.
    depth: usize,
    found: Vec<String>,
}

impl Uses {
    fn add(&mut self, path: &[String]) {
        let supers = path.iter().take_while(|name| *name == "super").count();
        match path[0].as_str() {
            "crate" => self.found.extend(path.get(1).cloned()),
            "super" if supers == self.depth => self.found.extend(path.get(supers).cloned()),
            "pgstrace_sandbox" => self.found.push(path[0].clone()),
            _ => {}
        }
    }

    fn add_tree(&mut self, before: &[String], tree: &UseTree) {
        let with = |name: &syn::Ident| [before, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_tree(&with(&path.ident), &path.tree),
            UseTree::Name(name) => self.add(&with(&name.ident)),
            UseTree::Rename(name) => self.add(&with(&name.ident)),
            UseTree::Glob(_) => self.add(before),
            UseTree::Group(group) => group
                .items
                .iter()
                .for_each(|tree| self.add_tree(before, tree)),
        }
    }
}

impl Visit<'_> for Uses {
    fn visit_item(&mut self, item: &Item) {
        let is_for_tests = |attribute: &Attribute| {
            (attribute.meta.require_list()).is_ok_and(|list| list.tokens.to_string() == "test")
        };
        if !matches!(item, Item::Mod(module) if module.attrs.iter().any(is_for_tests)) {
            syn::visit::visit_item(self, item);
        }
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add(&Vec::from_iter(
            path.segments
                .iter()
                .map(|segment| segment.ident.to_string()),
        ));
        syn::visit::visit_path(self, path);
    }
}

/// `file` is relative to `src`.
fn wrong_uses(file: &Path, text: &str) -> Vec<String> {
    let module = file.with_extension("");
    let names = Vec::from_iter(module.iter().map(|name| name.to_str().unwrap()));
    let depth = names.iter().filter(|&&name| name != "mod").count();
    let mut uses = Uses {
        depth,
        found: Vec::new(),
    };
    uses.visit_file(&syn::parse_file(text).unwrap());
    uses.found.retain(|used| !may_use(names[0], used));
    uses.found
}

#[test]
fn no_directory_imports_against_the_flow_of_data() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut paths, mut checked) = (vec![source.clone()], 0);
    while let Some(path) = paths.pop() {
        let file = path.strip_prefix(&source).unwrap();
        let name = file.file_stem().unwrap_or_default().to_str().unwrap();
        let is_top = file.iter().count() == 1;
        if name == "tests" || is_top && ["lib", "main", "fuzzing"].contains(&name) {
            continue;
        }
        assert!(
            !is_top || ORDER.contains(&name),
            "give {name} a place in ORDER"
        );
        if path.is_dir() {
            paths.extend(
                fs::read_dir(&path)
                    .unwrap()
                    .map(|entry| entry.unwrap().path()),
            );
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let wrong = wrong_uses(file, &fs::read_to_string(&path).unwrap());
            assert!(wrong.is_empty(), "{} may not use {wrong:?}", file.display());
            checked += 1;
        }
    }
    assert!(checked > 100, "only {checked} files were found");
}

#[test]
fn each_way_of_importing_against_it_is_caught() {
    for (file, text, expected) in [
        (
            "model/a.rs",
            "use crate::{units, output::{a, b as c}};",
            &["output", "output"][..],
        ),
        (
            "source/a/mod.rs",
            "use super::{b, super::capture::*};",
            &["capture"],
        ),
        (
            "analysis/a.rs",
            "fn f() { crate::host::clock::now() }",
            &["host"],
        ),
        (
            "host/a.rs",
            "use pgstrace_sandbox::Cluster; type T = Vec<crate::pg::A>;",
            &["pgstrace_sandbox", "pg"],
        ),
        ("pg/a.rs", "#[cfg(test)] mod tests { use crate::run; }", &[]),
    ] {
        assert_eq!(wrong_uses(file.as_ref(), text), expected, "{text}");
    }
}
