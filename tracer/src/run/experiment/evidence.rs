//! Checks in a run's trace that the command reached the server, and with the variant's settings.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::{
    routes::{Name, Route},
    variants::Values,
};
use crate::{
    aggregate::profile::{Profile, Query},
    analysis::{
        coverage::{Coverage, Need},
        summary::reads::Reads,
    },
    model::measure::ReadSettings,
    server::pg_settings::Setting,
};

/// What the traces so far have shown.
#[derive(Default)]
pub struct Evidence {
    pub confirmed: BTreeSet<String>,
    /// The command's backends had these at several values.
    pub mixed: BTreeSet<String>,
    /// Some trace had no session with the command's `application_name`.
    pub is_unnamed: bool,
    /// `None` where it is not known.
    pub read_from_storage: Option<bool>,
}

pub struct Expectation<'a> {
    pub application: &'a str,
    pub names: &'a [Name],
    pub values: &'a Values,
    /// As the server gave them just before the run.
    pub settings: &'a [Setting],
}

impl Evidence {
    pub fn add(&mut self, profile: &Profile, expected: &Expectation<'_>) -> Result<()> {
        let coverage = Coverage::of(profile);
        let is_own = |query: &&Query| {
            let mut clients = query.clients.iter().filter_map(|sums| sums.client.as_ref());
            clients.any(|client| client.application.as_deref() == Some(expected.application))
        };
        let mut queries = Vec::from_iter(profile.queries.iter().filter(is_own));
        let is_named = !queries.is_empty();
        if !is_named {
            self.is_unnamed = true;
            queries = profile.queries.iter().collect();
        }
        let sees_queries = coverage.has(Need::Queries);
        ensure!(
            !queries.is_empty() || !sees_queries,
            "the command ran no query on this server. Check its host and port, and give psql its statements with -f or -c, since the command gets no standard input."
        );
        let reads = Vec::from_iter(
            queries
                .iter()
                .filter_map(|query| Reads::of(&coverage, &query.measures).ok()),
        );
        let fetched = reads
            .iter()
            .filter_map(|reads| reads.device_bytes.as_ref().ok());
        self.read_from_storage = self
            .read_from_storage
            .max(fetched.map(|&bytes| bytes > 0).max());

        for Name { name, route, .. } in expected.names {
            let own = reads.iter().flat_map(|reads| &reads.settings);
            let seen = BTreeSet::from_iter(
                own.filter_map(|own| backend_value(own, name))
                    .map(|value| value.to_string()),
            );
            if let (Some(wanted), Some(other)) = (expected.values.get(name), seen.first()) {
                ensure!(
                    seen.contains(wanted),
                    "{name} was {other} in the command's backends, and not {wanted}. The command sets it itself, or ignores PGOPTIONS."
                );
                match seen.len() {
                    1 => self.confirmed.insert(name.clone()),
                    _ => self.mixed.insert(name.clone()),
                };
            } else if *route == Route::Options {
                // libpq takes PGAPPNAME and PGOPTIONS alike, so the one vouches for the other.
                ensure!(
                    is_named || !sees_queries,
                    "no session had the application_name {0}, which the command got in PGAPPNAME, so it probably ignores PGOPTIONS too, as JDBC and sudo do. \
                     Put {{{name}}} where the command sets it. If the command uses libpq and names itself, set PGAPPNAME to that name.",
                    expected.application
                );
            } else if let Some(setting) = expected
                .settings
                .iter()
                .find(|setting| setting.name == *name)
                && *route != Route::Argument
                && profile.header.server.setting(name) == Some(&setting.shown)
            {
                self.confirmed.insert(name.clone());
            }
        }
        Ok(())
    }
}

/// The settings that the probes read from a backend itself.
fn backend_value(own: &ReadSettings, name: &str) -> Option<u16> {
    match name {
        "effective_io_concurrency" => own.effective_io_concurrency,
        "maintenance_io_concurrency" => own.maintenance_io_concurrency,
        "io_combine_limit" => own.io_combine_limit,
        _ => None,
    }
}
