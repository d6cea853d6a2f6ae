//! What can only be drawn from the whole profile, before a selection narrows it.

use std::collections::{BTreeMap, HashSet};

use super::{
    explain::{
        statistics::{self, Comparison},
        wal::Wal,
    },
    findings::{self, Finding, by_counts, limits},
    selection::Selection,
};
use crate::{aggregate::profile::Profile, model::record::Source};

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
        let (wal, mut withheld) = (Wal::of(profile), limits::why_withheld(profile));
        let (mut findings, mut unavailable) = match (&wal, &withheld) {
            (Some(wal), None) => (findings::draw(profile, wal), limits::unavailable(profile)),
            _ => Default::default(),
        };
        let quality = &profile.quality;
        if profile.header.source == Source::Strace && quality.has_every_call() && !quality.mixed {
            findings.extend(by_counts::draw(profile, withheld.is_none()));
            if let Some(reason) = withheld.take() {
                unavailable = limits::beyond_counts(&reason);
            }
            unavailable.retain(|name, _| findings.iter().all(|it| it.id.name() != *name));
        }
        findings::rank(&mut findings);
        Self {
            findings,
            withheld,
            unavailable,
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
