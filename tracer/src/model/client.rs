//! Whom a statement was run for.

use serde::{Deserialize, Serialize};

/// A name is `None` where it is not known. An application that gives no name has an empty one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Client {
    pub application: Option<String>,
    /// The role that logged in, whatever `SET ROLE` has done since.
    pub user: Option<String>,
    /// `[local]` for a Unix socket.
    pub host: Option<String>,
}

impl Client {
    /// Stands for the names that there was no room to keep.
    pub const OTHER: &str = "(other)";

    pub fn other() -> Self {
        let other = || Some(Self::OTHER.into());
        Self {
            application: other(),
            user: other(),
            host: other(),
        }
    }

    /// The names that it has, as in `application "billing", user "app", host 10.0.0.5`.
    pub fn description(&self) -> Option<String> {
        let quoted = |what: &str, name: &Option<String>| {
            let name = name.as_ref().filter(|name| !name.is_empty())?;
            Some(format!("{what} \"{name}\""))
        };
        let names = [
            quoted("application", &self.application),
            quoted("user", &self.user),
            self.host.as_ref().map(|host| format!("host {host}")),
        ];
        Some(Vec::from_iter(names.into_iter().flatten()).join(", ")).filter(|all| !all.is_empty())
    }
}

/// `--application` and `--user`. Each must be the whole name.
#[derive(Clone, Debug, Default)]
pub struct ClientFilter {
    pub application: Option<String>,
    pub user: Option<String>,
}

impl ClientFilter {
    pub fn narrows(&self) -> bool {
        self.application.is_some() || self.user.is_some()
    }

    /// `None` if the names that would decide are unknown, or were not kept. A process with no client
    /// passes only an empty filter.
    pub fn keeps(&self, client: Option<&Client>) -> Option<bool> {
        let Some(client) = client else {
            return Some(!self.narrows());
        };
        let matches = |wanted: &Option<String>, name: &Option<String>| match name.as_deref() {
            _ if wanted.is_none() || wanted == name => Some(true),
            // A background worker can name itself, but has no user that logged in.
            None if client.application.is_some() && client.user.is_none() => Some(false),
            None | Some(Client::OTHER) => None,
            Some(_) => Some(false),
        };
        match [
            matches(&self.application, &client.application),
            matches(&self.user, &client.user),
        ] {
            [Some(false), _] | [_, Some(false)] => Some(false),
            [first, second] => first.and(second),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_description_leaves_out_the_names_that_are_empty_or_unknown() {
        let client = Client {
            application: Some(String::new()),
            user: Some("app".into()),
            host: Some("[local]".into()),
        };
        assert_eq!(client.description().unwrap(), "user \"app\", host [local]");
        assert_eq!(Client::default().description(), None);
    }

    #[test]
    fn a_name_that_is_unknown_or_was_not_kept_leaves_the_filter_undecided() {
        let name = |text: &str| (text != "?").then(|| text.to_owned());
        let filter = ClientFilter {
            application: name("billing"),
            user: name("app"),
        };
        for (application, user, expected) in [
            ("billing", "app", Some(true)),
            ("Billing", "app", Some(false)),
            ("?", "other", Some(false)),
            ("billing", "?", Some(false)),
            ("?", "app", None),
            ("?", "?", None),
            (Client::OTHER, Client::OTHER, None),
        ] {
            let client = Client {
                application: name(application),
                user: name(user),
                host: None,
            };
            assert_eq!(filter.keeps(Some(&client)), expected, "{client:?}");
        }
        assert_eq!(filter.keeps(None), Some(false));
    }
}
