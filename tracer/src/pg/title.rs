//! Parses a server process's title, such as `postgres: alice shop [local] SELECT`.

use super::layout::Layout;
use crate::model::role::Role;

#[derive(Debug, PartialEq, Eq)]
pub struct Title {
    pub role: Role,
    pub database: Option<String>,
    /// For a parallel worker, the pid of its leader.
    pub leader: Option<u32>,
}

/// Parses process titles.
pub struct Titles {
    /// Longest first, because one role's name can be a prefix of another's.
    roles: Vec<Role>,
}

impl Default for Titles {
    fn default() -> Self {
        let mut roles = Layout::all_roles();
        let workers = [
            "launcher",
            "worker",
            "apply worker",
            "parallel apply worker",
            "tablesync worker",
        ];
        roles.extend(workers.map(|kind| Role(format!("logical replication {kind}"))));
        roles.push(Role::named("stats collector"));
        roles.sort_by_key(|role| std::cmp::Reverse(role.0.len()));
        Self { roles }
    }
}

impl Titles {
    /// `None` for a new process that still has the postmaster's title.
    pub fn parse<'a>(&self, title: &'a str) -> Option<Title> {
        let whole = title.strip_prefix("postgres: ")?.trim_end();
        // `cluster_name: ` comes first if that is set, and the name may itself contain ": ".
        let after_separators = whole.match_indices(": ").map(|(at, _)| &whole[at + 2..]);
        let has_client = address_position(&Vec::from_iter(whole.split(' '))).is_some();
        let built_in = |rest: &'a str| {
            let starts = |role: &&Role| {
                (rest.strip_prefix(&role.0))
                    .is_some_and(|after| after.is_empty() || after.starts_with(' '))
            };
            let role = self.roles.iter().find(starts)?;
            (!has_client || role.0 == Role::WAL_SENDER).then(|| (rest, role.clone()))
        };
        let last = after_separators.clone().last().unwrap_or(whole);
        let (rest, role) = after_separators
            .chain([whole])
            .find_map(built_in)
            .unwrap_or(match has_client {
                true => (last, Role::named(Role::CLIENT_BACKEND)),
                false => (last, Role::named(Role::BACKGROUND_WORKER)),
            });
        let words: Vec<_> = rest.split(' ').collect();
        let host = address_position(&words);
        Some(Title {
            // If the user's or the database's name has a space, the two cannot be told apart.
            database: (host == Some(2) && role.0 == Role::CLIENT_BACKEND).then(|| words[1].into()),
            leader: rest
                .strip_prefix("parallel worker for PID ")
                .and_then(|pid| pid.split(' ').next()?.parse().ok()),
            role,
        })
    }
}

/// The index of the client's address, which follows the user and the database.
fn address_position(words: &[&str]) -> Option<usize> {
    let is_address = |word: &&str| {
        let port = word
            .strip_suffix(')')
            .and_then(|inner| inner.rsplit_once('('));
        *word == "[local]"
            || port.is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok())
    };
    words
        .iter()
        .skip(2)
        .position(is_address)
        .map(|index| index + 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn titles_give_roles_databases_and_leaders() {
        let titles = Titles::default();
        for (title, role, database, leader) in [
            ("io worker 2", "io worker", None, None),
            ("18/main: checkpointer ", "checkpointer", None, None),
            (
                "alice shop [local] idle in transaction",
                "client backend",
                Some("shop"),
                None,
            ),
            (
                "main: checkpointer shop 10.0.0.1(5123) SELECT",
                "client backend",
                Some("shop"),
                None,
            ),
            ("alice my shop ::1(5123) idle", "client backend", None, None),
            (
                "walsender rep 10.0.0.2(77) streaming 0/3000148",
                "walsender",
                None,
                None,
            ),
            (
                "parallel worker for PID 42 ",
                "parallel worker",
                None,
                Some(42),
            ),
            ("autovacuum worker shop", "autovacuum worker", None, None),
            (
                "logical replication launcher ",
                "logical replication launcher",
                None,
                None,
            ),
            ("a: b: checkpointer ", "checkpointer", None, None),
            ("startup eu (2): walwriter ", "walwriter", None, None),
            (
                "a: b: walsender rep [local] streaming",
                "walsender",
                None,
                None,
            ),
            (
                "a: b: alice shop [local] idle",
                "client backend",
                Some("shop"),
                None,
            ),
            (
                "alice x: checkpointer [local] idle",
                "client backend",
                None,
                None,
            ),
            ("pg_cron launcher", "background worker", None, None),
        ] {
            let (role, database) = (Role::named(role), database.map(String::from));
            let expected = Title {
                role,
                database,
                leader,
            };
            assert_eq!(titles.parse(&format!("postgres: {title}")), Some(expected));
        }
        assert_eq!(titles.parse("/usr/bin/postgres -D /srv/db"), None);
    }
}
