//! Bounds the clients that a stream tells apart, and the copies of statements that they need.

use std::{collections::HashSet, sync::Arc};

use rustc_hash::FxHashMap;

use crate::model::{client::Client, record::StatementId};

// `docs/limits.md` states these.
/// Past this many clients, new ones are told apart only by application and user.
const MOST_WITH_HOSTS: usize = 500;
const MOST_CLIENTS: usize = 1_000;
/// Past either of these, a statement's new clients are summed as one. Hosts go first here too.
const MOST_COPIES: usize = 20_000;
const MOST_COPIED_BYTES: usize = 16 << 20;

pub type MaybeClient = Option<Arc<Client>>;

#[derive(Default)]
pub struct Clients {
    known: HashSet<Arc<Client>>,
    /// By the statement's first definition.
    copies: FxHashMap<(StatementId, MaybeClient), StatementId>,
    /// The first definition of each copy.
    originals: FxHashMap<StatementId, StatementId>,
    copied_bytes: usize,
}

impl Clients {
    /// The client, with as many of its names as there is room for.
    pub fn admit(&mut self, client: &MaybeClient) -> MaybeClient {
        let client = client.as_ref()?;
        if let Some(known) = self.known.get(client) {
            return Some(known.clone());
        }
        let kept = match self.known.len() {
            ..MOST_WITH_HOSTS => client.clone(),
            _ => without_host(client),
        };
        if self.known.len() < MOST_CLIENTS {
            self.known.insert(kept.clone());
        }
        Some(
            self.known
                .get(&kept)
                .cloned()
                .unwrap_or_else(|| Client::other().into()),
        )
    }

    pub fn original(&self, statement: StatementId) -> StatementId {
        self.originals.get(&statement).copied().unwrap_or(statement)
    }

    /// The statement's copy for a client, or else the client for which to define one.
    pub fn copy(
        &self,
        original: StatementId,
        client: MaybeClient,
    ) -> Result<StatementId, MaybeClient> {
        let find = |client: MaybeClient| {
            self.copies
                .get(&(original, client.clone()))
                .copied()
                .ok_or(client)
        };
        let is_past = |share: usize| {
            self.copies.len() >= MOST_COPIES / share
                || self.copied_bytes >= MOST_COPIED_BYTES / share
        };
        match find(client) {
            Err(Some(client)) if is_past(2) => match find(Some(without_host(&client))) {
                Err(_) if is_past(1) => find(Some(Client::other().into())),
                found => found,
            },
            found => found,
        }
    }

    pub fn add_copy(
        &mut self,
        original: StatementId,
        client: MaybeClient,
        copy: StatementId,
        bytes: usize,
    ) {
        self.copies.insert((original, client), copy);
        self.originals.insert(copy, original);
        self.copied_bytes += bytes;
    }

    pub fn copy_count(&self) -> usize {
        self.copies.len()
    }
}

fn without_host(client: &Client) -> Arc<Client> {
    let host = Client::other().host;
    Arc::new(Client {
        host,
        ..client.clone()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::record::{Owner, Statement},
        source::catalog::Catalog,
    };

    fn run(catalog: &mut Catalog, text: usize, application: usize, host: usize) -> [String; 2] {
        let client = Client {
            application: Some(application.to_string()),
            user: Some("app".into()),
            host: Some(host.to_string()),
        };
        let statement = Statement {
            text: text.to_string(),
            client: Some(client.into()),
            ..Statement::default()
        };
        let Owner::Statement(id) = catalog.define_statement(statement) else {
            panic!("{text} overflowed");
        };
        let found = catalog.statement(id);
        assert_eq!(found.text, text.to_string());
        let client = found.client.as_deref().unwrap().clone();
        [client.application.unwrap(), client.host.unwrap()]
    }

    #[test]
    fn too_many_clients_lose_their_hosts_before_their_applications() {
        let catalog = &mut Catalog::for_queries(1);
        let hosts = Vec::from_iter((0..2000).map(|host| run(catalog, 0, 7, host)));
        assert_eq!(
            [&hosts[499], &hosts[500]],
            [&["7", "499"], &["7", Client::OTHER]]
        );
        let applications = Vec::from_iter((1000..2000).map(|name| run(catalog, 0, name, 0)));
        assert_eq!(
            [&applications[498][0], &applications[499][0]],
            ["1498", Client::OTHER]
        );
        assert_eq!(run(catalog, 0, 7, 3), ["7", "3"]);
    }

    #[test]
    fn many_clients_of_many_statements_make_a_bounded_number_of_copies() {
        let catalog = &mut Catalog::default();
        let mut last = Vec::new();
        for text in 0..300 {
            last.push(
                (0..100)
                    .map(|client| run(catalog, text, client, client))
                    .last()
                    .unwrap(),
            );
        }
        let other = Client::OTHER;
        assert_eq!(
            [&last[0], &last[150], &last[299]],
            [&["99", "99"], &["99", other], &[other, other]]
        );
        assert!(catalog.take_records().len() <= MOST_COPIES + 2 * 300);
    }
}
