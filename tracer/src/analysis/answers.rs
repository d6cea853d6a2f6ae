//! What can only be drawn from the whole profile, before a selection narrows it.

use std::collections::{BTreeMap, HashSet};

use super::{
    explain::{
        statistics::{self, Comparison},
        wal::Wal,
    },
    findings::{self, Finding, limits},
    selection::Selection,
};
use crate::model::profile::Profile;

pub struct Answers {
    /// Most pressing first.
    pub findings: Vec<Finding>,
    /// Why no finding was looked for.
    pub withheld: Option<String>,
    /// Otherwise, those that may have been missed, and why.
    pub unavailable: BTreeMap<&'static str, String>,
    pub wal: Option<Wal>,
    pub statistics: Vec<Comparison>,
}

impl Answers {
    /// Draws them, and then applies the selection. It also returns the selection's note.
    pub fn then_select(profile: &mut Profile, selection: &Selection) -> (Self, Option<String>) {
        let mut answers = Self::of(profile);
        let note = selection.apply(profile);
        if selection.narrows() {
            answers.narrow_to(profile);
        }
        (answers, note)
    }

    fn of(profile: &Profile) -> Self {
        let (wal, withheld) = (Wal::of(profile), limits::why_withheld(profile));
        Self {
            findings: match (&wal, &withheld) {
                (Some(wal), None) => findings::draw(profile, wal),
                _ => Vec::new(),
            },
            unavailable: match withheld {
                None => limits::unavailable(profile),
                Some(_) => BTreeMap::new(),
            },
            withheld,
            wal,
            statistics: statistics::compare(profile),
        }
    }

    /// Drops the findings about queries that a selection has removed.
    fn narrow_to(&mut self, profile: &Profile) {
        let kept: HashSet<_> = profile.queries.iter().map(|it| &it.name).collect();
        self.findings.retain(|finding| match &finding.query {
            Some(name) => kept.contains(name),
            None => !kept.is_empty(),
        });
    }
}
