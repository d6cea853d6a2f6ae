//! Running totals for a bounded number of applications.

use std::collections::BTreeMap;

use crate::model::{client::Client, measure::Measures};

#[derive(Default)]
pub struct ApplicationSums {
    pub round_trips: u64,
    /// Only its budget and commits.
    pub measures: Measures,
}

/// The first applications that run a query keep their places, so that no counter falls.
#[derive(Default)]
pub struct Applications {
    /// 0 if applications are not told apart at all.
    pub most: usize,
    pub sums: BTreeMap<String, ApplicationSums>,
}

impl Applications {
    /// `None` for a process with no client.
    pub fn sums(&mut self, client: Option<&Client>) -> Option<&mut ApplicationSums> {
        let name = client.filter(|_| self.most > 0)?.application.as_deref()?;
        let listed = self.sums.len() - usize::from(self.sums.contains_key(Client::OTHER));
        let has_place = listed < self.most || self.sums.contains_key(name);
        let name = if has_place { name } else { Client::OTHER };
        Some(self.sums.entry(name.into()).or_default())
    }
}
