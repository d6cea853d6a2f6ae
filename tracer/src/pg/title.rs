//! What a server process's title says of it, as in `postgres: alice shop [local] SELECT`.

use super::layout::Layout;
use crate::model::role::Role;

#[derive(Debug, PartialEq, Eq)]
pub struct Title {
    pub role: Role,
    pub database: Option<String>,
    /// A parallel worker's.
    pub leader: Option<u32>,
}

pub struct Titles {
    /// Longest first, so that none hides another that it begins.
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
        roles.extend(workers.map(|it| Role(format!("logical replication {it}"))));
        roles.push(Role::named("stats collector"));
        roles.sort_by_key(|it| std::cmp::Reverse(it.0.len()));
        Self { roles }
    }
}

impl Titles {
    /// `None` for a process that still has the postmaster's.
    pub fn parse<'a>(&self, title: &'a str) -> Option<Title> {
        let whole = title.strip_prefix("postgres: ")?.trim_end();
        // With `cluster_name` set, that comes first. It may hold the separator itself.
        let after_separators = whole.match_indices(": ").map(|it| &whole[it.0 + 2..]);
        let has_client = address_among(&Vec::from_iter(whole.split(' '))).is_some();
        let built_in = |rest: &'a str| {
            let starts = |role: &&Role| {
                (rest.strip_prefix(&role.0)).is_some_and(|it| it.is_empty() || it.starts_with(' '))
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
        let host = address_among(&words);
        Some(Title {
            // With a space in either name, there is no telling where the user's ends.
            database: (host == Some(2) && role.0 == Role::CLIENT_BACKEND).then(|| words[1].into()),
            leader: rest
                .strip_prefix("parallel worker for PID ")
                .and_then(|it| it.split(' ').next()?.parse().ok()),
            role,
        })
    }
}

/// Where a client's address is, after its user and its database.
fn address_among(words: &[&str]) -> Option<usize> {
    let is_address = |word: &&str| {
        let port = word.strip_suffix(')').and_then(|it| it.rsplit_once('('));
        *word == "[local]" || port.is_some_and(|it| !it.0.is_empty() && it.1.parse::<u16>().is_ok())
    };
    words.iter().skip(2).position(is_address).map(|it| it + 2)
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
