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
    pub fn parse(&self, title: &str) -> Option<Title> {
        let rest = title.strip_prefix("postgres: ")?.trim_end();
        // With `cluster_name` set, that comes first.
        let rest = rest.split_once(": ").map_or(rest, |it| it.1);
        let words: Vec<_> = rest.split(' ').collect();
        let is_client = |it: &&str| *it == "[local]" || it.ends_with(')') && it.contains('(');
        let host = words.iter().skip(2).position(is_client).map(|it| it + 2);
        let starts = |role: &&Role| {
            rest.strip_prefix(&role.0)
                .is_some_and(|it| it.is_empty() || it.starts_with(' '))
        };
        let role = match self.roles.iter().find(starts) {
            Some(role) if host.is_none() || role.0 == Role::WAL_SENDER => role.clone(),
            _ if host.is_some() => Role::named(Role::CLIENT_BACKEND),
            _ => Role::named(Role::BACKGROUND_WORKER),
        };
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
