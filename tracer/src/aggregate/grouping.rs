//! Joins statements into queries: by query id where there is one, and else by normalised text.

use std::{collections::HashMap, rc::Rc};

use super::profile::{Query, QueryName};
use crate::model::record::{DatabaseOid, QueryId, Replies, Statement};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Database<'a> {
    Named(&'a str),
    Numbered(Option<DatabaseOid>),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Identity<'a> {
    Id(Database<'a>, QueryId),
    Text(Database<'a>, &'a str, bool),
}

/// Returns the queries, with no rows yet, and the index of each statement's query.
pub fn group(statements: &[(Statement, Replies)]) -> (Vec<Query>, Vec<usize>) {
    // An execution that failed or was still waiting before its id was computed has only its text.
    // A text that was seen with two ids, as under two search paths, does not say which is meant.
    let mut id_of_text: HashMap<Identity<'_>, Option<QueryId>> = HashMap::new();
    for (statement, _) in statements
        .iter()
        .filter(|(statement, _)| statement.query_id.is_some())
    {
        let id = id_of_text.entry(by_text(statement));
        let id = id.or_insert(statement.query_id);
        *id = id.filter(|&id| Some(id) == statement.query_id);
    }

    let mut queries: Vec<Query> = Vec::new();
    let mut indexes: HashMap<Identity<'_>, usize> = HashMap::new();
    let mut query_of = Vec::with_capacity(statements.len());
    for (statement, replies) in statements {
        let text = by_text(statement);
        let query_id = statement.query_id.or_else(|| *id_of_text.get(&text)?);
        let identity = query_id.map_or(text, |id| Identity::Id(database(statement), id));
        let index = *indexes.entry(identity).or_insert(queries.len());
        if index == queries.len() {
            queries.push(Query::named(name(statement, query_id)));
        }
        let query = &mut queries[index];
        if defects(&statement.text, statement.cut) < defects(&query.name.text, query.name.cut) {
            query.name = name(statement, query_id);
        }
        match &mut query.replies {
            Some(sum) if !statement.untracked => sum.add(*replies),
            unknown => *unknown = None,
        }
        query_of.push(index);
    }
    (queries, query_of)
}

/// Orders the texts that were seen with one id, best first. A string of several statements is
/// the worst, since it is seen with the id of each of them.
fn defects(text: &str, cut: bool) -> (bool, bool) {
    (text.contains(';'), cut)
}

fn database(statement: &Statement) -> Database<'_> {
    let numbered = Database::Numbered(statement.database_oid);
    let name = statement.database.as_deref();
    name.map_or(numbered, Database::Named)
}

fn by_text(statement: &Statement) -> Identity<'_> {
    Identity::Text(database(statement), &statement.text, statement.cut)
}

fn name(statement: &Statement, query_id: Option<QueryId>) -> Rc<QueryName> {
    Rc::new(QueryName {
        query_id,
        database: statement.database.clone(),
        database_oid: statement.database_oid,
        text: statement.text.clone(),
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
        group(&statements).1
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
    fn databases_stay_apart() {
        let statements = [(7, 5, "a"), (7, 6, "a"), (0, 5, "b"), (0, 6, "b")];
        assert_eq!(groups(&statements), [0, 1, 2, 3]);
    }
}
