//! Finds the same query in several summaries.

use std::collections::HashMap;

use crate::{
    aggregate::profile::QueryName,
    analysis::summary::{QuerySummary, Summary},
    model::record::QueryId,
};

#[derive(PartialEq, Eq, Hash)]
enum Key<'a> {
    Id(Option<&'a str>, QueryId),
    Text(Option<&'a str>, &'a str),
    Folded(Option<&'a str>, u64),
}

/// From the surest to the loosest. Ids differ between clusters, and so may database names.
const KEYS: [fn(&QueryName) -> Option<Key<'_>>; 5] = [
    |name| Some(Key::Id(name.database.as_deref(), name.query_id?)),
    |name| Some(Key::Folded(name.database.as_deref(), name.text_key)),
    |name| Some(Key::Text(name.database.as_deref(), &name.text)),
    |name| Some(Key::Folded(None, name.text_key)),
    |name| Some(Key::Text(None, &name.text)),
];

/// Each group has one place for each summary.
pub fn group<'a>(summaries: &[&'a Summary]) -> Vec<Vec<Option<&'a QuerySummary>>> {
    let mut groups: Vec<Vec<Option<&QuerySummary>>> = Vec::new();
    for (side, summary) in summaries.iter().enumerate() {
        let mut unmatched: Vec<_> = summary.queries.iter().collect();
        for key in KEYS {
            let open = groups
                .iter()
                .enumerate()
                .filter(|(_, group)| group[side].is_none());
            let members =
                open.flat_map(|(at, group)| group.iter().flatten().map(move |query| (at, *query)));
            let places = unambiguous(members, key);
            let candidates = unambiguous(unmatched.iter().copied().enumerate(), key);
            unmatched.retain(|&query| {
                let key = key(&query.name).filter(|key| candidates[key].is_some());
                let place = key.and_then(|key| *places.get(&key)?);
                let place = place.filter(|&at| groups[at][side].is_none());
                place
                    .inspect(|&at| groups[at][side] = Some(query))
                    .is_none()
            });
        }
        for query in unmatched {
            groups.push(
                (0..summaries.len())
                    .map(|index| (index == side).then_some(query))
                    .collect(),
            );
        }
    }
    groups
}

/// `None` for a key that leads to several places, since a guess would compare strangers.
fn unambiguous<'a>(
    queries: impl Iterator<Item = (usize, &'a QuerySummary)>,
    key: fn(&QueryName) -> Option<Key<'_>>,
) -> HashMap<Key<'a>, Option<usize>> {
    let mut places = HashMap::new();
    for (at, key) in queries.filter_map(|(at, query)| Some((at, key(&query.name)?))) {
        let place = places.entry(key).or_insert(Some(at));
        *place = place.filter(|&known| known == at);
    }
    places
}
