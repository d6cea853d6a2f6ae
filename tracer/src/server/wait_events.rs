//! Takes the names of wait events from the server's own binary, which lists them from 17 on.
//!
//! An event's number is its place in an enum. A beta or a fork that adds or moves one event
//! renumbers those after it, and the layout's table would then give them their neighbours' names.

use std::collections::BTreeMap;

use log::debug;

use super::variables::Variables;
use crate::{
    host::{
        constants::{Constants, WORD},
        elf::Executable,
        memory::Address,
    },
    pg::layout::{EventNames, Layout},
};

/// No array is read further than this.
const MOST_ENTRIES: u64 = 1024;

/// Individual LWLocks keep their numbers in every version.
const OID_GEN: u64 = 2;

/// By the name of the class.
type Classes = BTreeMap<String, EventNames>;

/// Replaces the names of each class that the binary lists.
pub(super) fn correct(layout: &mut Layout, executable: &Executable, variables: &Variables) {
    let constants = Constants::of(executable, &variables.memory);
    let Some(mut listed) = rows_of_view(&constants) else {
        return debug!("layout: the binary has no list of wait events, so the table's are used");
    };
    for (class, events) in layout.wait_classes_mut() {
        let found = listed.remove(class).and_then(|rows| {
            let start = match class {
                // Their events are numbered at run time.
                "Extension" | "InjectionPoint" => return None,
                // The view sorts these two by name, so their numbers come from other arrays.
                "Lock" => variables.address(&["LockTagTypeNames"]).ok()?,
                "LWLock" => (constants.find_pair("OidGen", "XidGen")?).minus(OID_GEN * WORD),
                _ => return Some(rows),
            };
            let is_known = |name: &str| rows.values().chain(events.values()).any(|one| one == name);
            Some(array(&constants, start, is_known))
        });
        let Some(found) = found.filter(|found| !found.is_empty()) else {
            debug!("layout: the table names the {class} events");
            continue;
        };
        let mut pairs = found.iter();
        let agree = pairs.all(|(number, name)| events.get(number).is_none_or(|ours| ours == name));
        let how = if agree { "as" } else { "otherwise than" };
        let count = found.len();
        debug!("layout: the binary names {count} {class} events, {how} the table does");
        *events = found;
    }
}

/// The array behind `pg_wait_events`, whose rows have a class, a name and a description. One script
/// writes this array and the enums, in the same order.
fn rows_of_view(constants: &Constants<'_>) -> Option<Classes> {
    const ROW: u64 = 3 * WORD;
    let row = |address: Address| {
        let column = |index: u64| constants.string_through(address.plus(index * WORD));
        let (class, name, _description) = (column(0)?, column(1)?, column(2)?);
        is_name(class).then_some((class, name))
    };
    let inside = constants.find_pair("Client", "ClientRead")?;
    let earlier = (0..MOST_ENTRIES).map(|rows| inside.minus(rows * ROW));
    let first = earlier.take_while(|&at| row(at).is_some()).last()?;

    let mut classes = Classes::new();
    for (class, name) in (0..MOST_ENTRIES).map_while(|rows| row(first.plus(rows * ROW))) {
        let events = classes.entry(class.into()).or_default();
        events.insert(events.len() as u32, name.into());
    }
    for events in classes.values_mut() {
        events.retain(|_, name| is_name(name));
    }
    Some(classes)
}

/// An array of names by number, with NULL for an unused number. Nothing marks its end, so it is
/// taken to end with its last known name.
fn array(constants: &Constants<'_>, start: Address, is_known: impl Fn(&str) -> bool) -> EventNames {
    let (mut events, mut end) = (EventNames::new(), 0);
    for number in 0..MOST_ENTRIES as u32 {
        let entry = start.plus(u64::from(number) * WORD);
        match constants.string_through(entry) {
            Some(name) if is_name(name) && !events.values().any(|seen| seen == name) => {
                events.insert(number, name.into());
                if is_known(name) {
                    end = number + 1;
                }
            }
            _ if constants.pointer(entry) == Some(Address(0)) => {}
            _ => break,
        }
    }
    events.retain(|&number, _| number < end);
    events
}

/// Whether a string can be an event's name. The server's owner controls the binary's strings.
fn is_name(text: &str) -> bool {
    const NAMEDATALEN: usize = 64;
    text.len() < NAMEDATALEN
        && text.starts_with(|first: char| first.is_ascii_alphabetic())
        && (text.bytes()).all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

#[cfg(test)]
mod tests {
    use std::{
        io::Read,
        process::{Command, Stdio},
    };

    use super::*;
    use crate::host::{memory::Memory, process::HostPid};

    fn classes_of(mut layout: Layout) -> Classes {
        let classes = layout.wait_classes_mut();
        Classes::from_iter(classes.map(|(class, events)| (class.into(), events.clone())))
    }

    /// Gives `name` the number of `successor`, and moves up that event and the later ones.
    fn insert(classes: &mut Classes, class: &str, name: &str, successor: &str) {
        let events = classes.get_mut(class).unwrap();
        let at = *events.iter().find(|event| event.1 == successor).unwrap().0;
        let later = events.split_off(&at).into_iter();
        events.extend(later.map(|(number, name)| (number + 1, name)));
        events.insert(at, name.into());
    }

    /// A program that holds its names as PostgreSQL does.
    fn source(classes: &Classes) -> String {
        let array = |class: &str| {
            let entry = |(number, name)| format!("[{number}] = {name:?},");
            String::from_iter(classes[class].iter().map(entry))
        };
        let rows = String::from_iter(classes.iter().flat_map(|(class, events)| {
            let mut names = Vec::from_iter(events.values());
            if class.ends_with("Lock") {
                names.sort();
            }
            let row = move |name| format!("{{{class:?}, {name:?}, \"Waiting for it\"}},");
            names.into_iter().map(row)
        }));
        let (locks, lwlocks) = (array("Lock"), array("LWLock"));
        format!(
            "#include <unistd.h>
             const char *const LockTagTypeNames[] = {{{locks}}};
             const char *const tranches[] = {{{lwlocks}}};
             const char *const rows[][3] = {{{rows} {{0}}}};
             int main(void) {{ char byte = 0; return write(1, &byte, 1) + read(0, &byte, 1); }}"
        )
    }

    /// 19's table, corrected to a running program that has `classes`.
    fn corrected(classes: &Classes, flags: [&str; 2]) -> Classes {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("server.c"), source(classes)).unwrap();
        let mut compile = Command::new("cc");
        compile.args(flags).args(["-rdynamic", "-s", "server.c"]);
        assert!(compile.current_dir(&directory).status().unwrap().success());
        let mut program = Command::new(directory.path().join("a.out"));
        let mut child = (program.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()).unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();

        let pid = HostPid(child.id().cast_signed());
        let executable = Executable::of(pid).unwrap();
        let variables = Variables {
            addresses: executable.variables.clone(),
            memory: Memory::of(pid).unwrap(),
        };
        let mut layout = Layout::of(19).unwrap();
        correct(&mut layout, &executable, &variables);
        child.wait().unwrap();
        classes_of(layout)
    }

    #[test]
    fn a_forks_events_get_their_own_names_with_pie_and_without() {
        let mut fork = classes_of(Layout::of(19).unwrap());
        insert(&mut fork, "Activity", "ForkMain", "ArchiverMain");
        insert(&mut fork, "IO", "ForkWrite", "DataFileWrite");
        insert(&mut fork, "Lock", "fork", "advisory");
        insert(&mut fork, "LWLock", "ForkTranche", "WALInsert");
        for flags in [["-fPIE", "-pie"], ["-fno-PIE", "-no-pie"]] {
            assert_eq!(corrected(&fork, flags), fork, "{flags:?}");
        }
    }

    #[test]
    fn the_first_beta_of_19_has_three_events_in_another_class() {
        let mut beta = classes_of(Layout::of(19).unwrap());
        let is_moved = |name: &String| name.starts_with("WaitForWal");
        let (moved, kept): (Vec<_>, Vec<_>) = beta["IPC"].values().cloned().partition(is_moved);
        assert_eq!(moved.len(), 3);
        beta.insert("IPC".into(), (0..).zip(kept).collect());
        for name in moved {
            insert(&mut beta, "Client", &name, "WalSenderWaitForWal");
        }
        assert_eq!(corrected(&beta, ["-fPIE", "-pie"]), beta);
    }

    #[test]
    fn a_string_that_is_no_name_leaves_its_event_a_number() {
        let mut fork = classes_of(Layout::of(19).unwrap());
        insert(&mut fork, "Timeout", "<b>", "PgSleep");
        let found = corrected(&fork, ["-fPIE", "-pie"]);
        let timeouts = fork.get_mut("Timeout").unwrap();
        timeouts.retain(|_, name| name != "<b>");
        assert_eq!(found, fork);
    }
}
