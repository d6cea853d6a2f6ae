//! Joins statements into queries: by query id where there is one, and else by normalised text. The
//! ids of a folded statement are one query.

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
};

use super::profile::{Query, QueryName};
use crate::model::record::{
    DatabaseOid, Folding, MOST_QUERY_IDS, QueryId, Replies, SearchPath, Statement, StatementId,
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Database<'a> {
    Named(&'a str),
    Numbered(Option<DatabaseOid>),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Text<'a> {
    database: Database<'a>,
    key: u64,
    cut: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Identity<'a> {
    Id(Database<'a>, QueryId),
    Text(Text<'a>, Option<SearchPath>),
}

/// Sets of identities that are one query. Each identity but one leads to another of its set.
#[derive(Default)]
struct Joins<'a>(HashMap<Identity<'a>, Identity<'a>>);

impl<'a> Joins<'a> {
    fn root(&mut self, start: Identity<'a>) -> Identity<'a> {
        let mut root = start;
        while let Some(&next) = self.0.get(&root) {
            root = next;
        }
        let mut at = start;
        while let Some(next) = self.0.get_mut(&at) {
            at = std::mem::replace(next, root);
        }
        root
    }

    fn join(&mut self, a: Identity<'a>, b: Identity<'a>) {
        let (a, b) = (self.root(a), self.root(b));
        if a != b {
            self.0.insert(a, b);
        }
    }
}

/// Returns the queries, with no rows yet, and the index of each statement's query. `more_ids` are
/// those of folded statements.
pub fn group(
    statements: &[(Statement, Replies)],
    more_ids: &[(StatementId, QueryId)],
) -> (Vec<Query>, Vec<usize>) {
    let own_ids = (statements.iter().enumerate())
        .filter_map(|(at, (statement, _))| Some((at, statement.query_id?)));
    let more_ids = more_ids.iter().map(|&(at, id)| (at.0 as usize, id));
    let ids = Vec::from_iter(own_ids.chain(more_ids));

    // For each query, the statement with the best text, and its replies.
    let mut groups: Vec<(&Statement, Option<Replies>)> = Vec::new();
    let mut indexes = HashMap::new();
    let mut query_of = Vec::with_capacity(statements.len());
    for ((statement, replies), identity) in statements.iter().zip(identities(statements, &ids)) {
        let index = *indexes.entry(identity).or_insert(groups.len());
        if index == groups.len() {
            groups.push((statement, Some(Replies::default())));
        }
        let (best, sum) = &mut groups[index];
        if defects(statement) < defects(best) {
            *best = statement;
        }
        match sum {
            Some(sum) if !statement.untracked => sum.add(*replies),
            unknown => *unknown = None,
        }
        query_of.push(index);
    }

    let (mut listed, mut seen) = (vec![Vec::new(); groups.len()], HashSet::new());
    for (at, id) in ids {
        let index = query_of[at];
        if listed[index].len() < MOST_QUERY_IDS && seen.insert((index, id)) {
            listed[index].push(id);
        }
    }
    let query = |((best, replies), ids)| Query {
        replies,
        ..Query::named(name(best, ids))
    };
    let queries = groups.into_iter().zip(listed).map(query);
    (queries.collect(), query_of)
}

/// One for each statement, and equal for those of one query.
fn identities<'a>(
    statements: &'a [(Statement, Replies)],
    ids: &[(usize, QueryId)],
) -> Vec<Identity<'a>> {
    let texts = Vec::from_iter(statements.iter().map(|(statement, _)| text(statement)));
    let by_text = |at: usize| Identity::Text(texts[at], statements[at].0.search_path);
    let folding = |at: usize| statements[at].0.folding;

    let folded = ids
        .iter()
        .filter(|&&(at, _)| folding(at) == Folding::AllIds);
    let folded: HashSet<_> = folded.map(|&(at, _)| by_text(at)).collect();
    let mut joins = Joins::default();
    for &(at, id) in ids {
        // A prepared statement has no id of its own, and those of its EXECUTEs may be of its name.
        if statements[at].0.query_id.is_some()
            && matches!(folding(at), Folding::AllIds | Folding::OneItem)
            && folded.contains(&by_text(at))
        {
            joins.join(Identity::Id(texts[at].database, id), by_text(at));
        }
    }
    let own = |(at, (statement, _)): (usize, &(Statement, Replies))| match statement.query_id {
        Some(id) => Some(joins.root(Identity::Id(texts[at].database, id))),
        None => statement.search_path.map(|_| joins.root(by_text(at))),
    };
    let known = Vec::from_iter(statements.iter().enumerate().map(own));

    // An execution that failed or was still waiting before its id was computed has only its text.
    // A text that was seen in two queries, as under two search paths, does not say which is meant.
    let mut query_of_text = HashMap::new();
    for (&text, &identity) in texts.iter().zip(&known).filter(|pair| pair.1.is_some()) {
        let only = query_of_text.entry(text).or_insert(identity);
        *only = only.filter(|_| *only == identity);
    }
    let identity = |(text, known): (&Text<'a>, Option<_>)| {
        (known.or_else(|| *query_of_text.get(text)?)).unwrap_or(Identity::Text(*text, None))
    };
    texts.iter().zip(known).map(identity).collect()
}

/// Orders the texts of one query, best first. A string of several statements is the worst, since it
/// is seen with the id of each of them. Of two texts with a list, the better shows that it varies.
fn defects(statement: &Statement) -> [bool; 4] {
    [
        statement.text.contains(';'),
        matches!(statement.folding, Folding::IdsAfter(_)),
        statement.cut,
        statement.folding == Folding::OneItem,
    ]
}

fn text(statement: &Statement) -> Text<'_> {
    let numbered = Database::Numbered(statement.database_oid);
    Text {
        database: (statement.database.as_deref()).map_or(numbered, Database::Named),
        key: statement.text_key(),
        cut: statement.cut,
    }
}

fn name(statement: &Statement, query_ids: Vec<QueryId>) -> Rc<QueryName> {
    Rc::new(QueryName {
        query_id: query_ids.first().copied(),
        query_ids,
        database: statement.database.clone(),
        database_oid: statement.database_oid,
        text: statement.text.clone(),
        text_key: statement.text_key(),
        raw_text: statement.raw_text.clone(),
        cut: statement.cut,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn groups(statements: &[(u64, u32, &str)]) -> Vec<usize> {
        let statement = |&(id, database, text): &(u64, u32, &str)| Statement {
            query_id: QueryId::from_server(id),
            database_oid: Some(DatabaseOid(database)),
            text: text.into(),
            ..Statement::default()
        };
        let statements = statements.iter().map(statement);
        let statements: Vec<_> = statements
            .map(|statement| (statement, Replies::default()))
            .collect();
        group(&statements, &[]).1
    }

    #[test]
    fn calls_before_the_id_join_their_query() {
        let statements = [(0, 5, "a"), (7, 5, "a"), (0, 5, "A"), (7, 5, "A")];
        assert_eq!(groups(&statements), [0, 0, 0, 0]);
    }

    #[test]
    fn a_text_with_two_ids_is_not_guessed_at() {
        let statements = [(0, 5, "a"), (7, 5, "a"), (8, 5, "a"), (7, 5, "a")];
        assert_eq!(groups(&statements), [0, 1, 2, 1]);
    }

    #[test]
    fn the_ids_of_a_folded_text_are_one_query_for_each_search_path() {
        let statement = |(id, folding, path): (u64, Folding, u64)| Statement {
            query_id: QueryId::from_server(id),
            folding,
            search_path: SearchPath::from_probes(path),
            ..Statement::default()
        };
        let statements = [
            (1, Folding::OneItem, 1),
            (2, Folding::AllIds, 1),
            // It was also seen in a string of several statements.
            (3, Folding::None, 0),
            (4, Folding::AllIds, 2),
            // With no longer list, nothing says that these two differ only by a list's length.
            (5, Folding::OneItem, 3),
            (6, Folding::OneItem, 3),
        ];
        let statements = statements.map(|spec| (statement(spec), Replies::default()));
        let (queries, query_of) = group(&statements, &[(StatementId(1), QueryId(3))]);
        assert_eq!(query_of, [0, 0, 0, 1, 2, 3]);
        assert_eq!(queries[0].name.query_ids, [1, 2, 3].map(QueryId));
    }

    #[test]
    fn databases_stay_apart() {
        let statements = [(7, 5, "a"), (7, 6, "a"), (0, 5, "b"), (0, 6, "b")];
        assert_eq!(groups(&statements), [0, 1, 2, 3]);
    }
}
