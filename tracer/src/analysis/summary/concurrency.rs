//! The setting that says how far a query reads ahead. A tablespace's overrides the backend's.

use super::reads::Reads;
use crate::{
    aggregate::profile::QueryName,
    analysis::coverage::Coverage,
    model::measure::{Advice, FileUse, Measure, Measures, ReadSettings},
};

pub struct Concurrency {
    pub name: &'static str,
    /// For the file that the query read most. Of several backends' values, the highest.
    pub value: Option<u16>,
    source: Source,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Backend,
    Tablespace,
    /// Without `--dsn`, the tablespace's settings are unknown. Few people change the default one's.
    Unchecked {
        is_default_tablespace: bool,
    },
}

impl Concurrency {
    pub fn of(coverage: &Coverage, query: &QueryName, measures: &Measures, reads: &Reads) -> Self {
        let (name, pick): (_, fn(&ReadSettings) -> Option<u16>) =
            match query.starts_with("vacuum autovacuum analyze analyse") {
                true => ("maintenance_io_concurrency", |all| {
                    all.maintenance_io_concurrency
                }),
                false => ("effective_io_concurrency", |all| {
                    all.effective_io_concurrency
                }),
            };
        let files = measures
            .0
            .iter()
            .filter_map(|(measure, calls)| match measure {
                Measure::File(FileUse::Read, path) => Some((calls.amount(), path)),
                _ => None,
            });
        let path = files.max().map(|(_, path)| path);
        let own = reads.highest(pick);
        let has_advised = measures.0.contains_key(&Measure::Advice(Advice::WILL_NEED));
        let (value, source) = match path
            .and_then(|path| coverage.tablespaces.get(path))
            .map(pick)
        {
            Some(Some(value)) => (Some(value), Source::Tablespace),
            Some(None) => (own, Source::Backend),
            // A backend at 0 does not prefetch, unless the tablespace says so.
            None if own == Some(0) && has_advised => (None, Source::Tablespace),
            None => {
                let is_default_tablespace = path.is_none_or(|path| !path.0.contains("PG_"));
                (
                    own,
                    Source::Unchecked {
                        is_default_tablespace,
                    },
                )
            }
        };
        Self {
            name,
            value,
            source,
        }
    }

    /// Whether no tablespace's unseen setting can be in force instead.
    pub fn is_certain(&self) -> bool {
        !matches!(self.source, Source::Unchecked { .. })
    }

    /// Where the value is set.
    pub fn holder(&self) -> &'static str {
        if self.source == Source::Tablespace {
            "tablespace"
        } else {
            "backend"
        }
    }

    /// For advice, as in "try effective_io_concurrency=16".
    pub fn set_to(&self, value: u16) -> String {
        let place = match self.source {
            Source::Tablespace => " with ALTER TABLESPACE",
            Source::Unchecked {
                is_default_tablespace: false,
            } => " (with ALTER TABLESPACE, if the tablespace has a value of its own)",
            _ => " (SET is enough)",
        };
        format!("{}={value}{place}", self.name)
    }
}
