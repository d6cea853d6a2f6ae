//! Finds the values that would otherwise be shown because they do not look like literals.

use super::lexer::{self, Backslash, Kind, Token};

/// Valid SQL can put these right after a closing quote. Any other word there is a quoting mistake.
const AFTER_STRING: &str = "and or as from where then else end when is in order group limit union";

/// Why the end of a statement is not shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hidden {
    BadQuotes,
    TwoReadings,
}

impl Hidden {
    pub fn comment(self) -> &'static str {
        match self {
            Self::BadQuotes => " /* the rest is hidden, as its quotes do not pair up */",
            Self::TwoReadings => " /* the rest is hidden, as a backslash may escape a quote */",
        }
    }
}

/// The tokens, as far as it is certain which of them are literals.
///
/// `backslash` is the session's setting now, if that is known. The statement may have been parsed
/// under the other value, as when it changes the setting itself or was prepared earlier, but only
/// if it is valid that way too.
pub fn safe_tokens(
    sql: &[u8],
    backslash: Option<Backslash>,
    cut: bool,
) -> (Vec<Token<'_>>, Option<Hidden>) {
    let reading = backslash.unwrap_or(Backslash::Ordinary);
    let mut tokens = lexer::tokens(sql, reading);
    let mut hidden = None;
    if has_bad_quotes(&tokens, cut) {
        // After a stray quote, as in `'O'Brien'`, literals look like SQL. Any quote could be the
        // stray one, so all that follows the first string is dropped.
        let is_quoted = |token: &Token<'_>| token.kind == Kind::String || token.open;
        if let Some(first) = tokens.iter().position(is_quoted) {
            tokens[first].kind = Kind::String;
            tokens.truncate(first + 1);
            hidden = Some(Hidden::BadQuotes);
        }
    }
    if hidden.is_none() && memchr::memmem::find(sql, br"\'").is_some() {
        let other = lexer::tokens(sql, reading.opposite());
        let differs = |(ours, theirs): (&Token<'_>, &Token<'_>)| {
            (ours.text.len(), ours.open) != (theirs.text.len(), theirs.open)
        };
        if (backslash.is_none() || !is_unparsable(&other, cut))
            && let Some(string) = tokens.iter().zip(&other).position(differs)
            && string + 1 < tokens.len()
        {
            tokens.truncate(string + 1);
            hidden = Some(Hidden::TwoReadings);
        }
    }
    (tokens, hidden)
}

/// No SQL has a backslash outside quotes.
fn is_unparsable(tokens: &[Token<'_>], cut: bool) -> bool {
    !cut && tokens.last().is_some_and(|last| last.open)
        || tokens.iter().any(|token| token.text == b"\\")
}

fn has_bad_quotes(tokens: &[Token<'_>], cut: bool) -> bool {
    let runs_on = |pair: &[Token<'_>]| {
        pair[0].kind == Kind::String
            && matches!(pair[1].kind, Kind::Word | Kind::Number)
            && !(pair[1].spaced || pair[1].is_among(AFTER_STRING))
    };
    is_unparsable(tokens, cut) || tokens.windows(2).any(runs_on)
}

/// Makes literals of settings' values, and of passwords and options that lack their single quotes.
/// Nothing says where one of the latter ends, so all that follows it is dropped.
pub fn mark_unquoted_values(tokens: &mut Vec<Token<'_>>) {
    let mut start = 0;
    for statement in tokens.split_mut(|token| token.is_among(";")) {
        if let Some(at) = mark_statement(statement) {
            statement[at].kind = Kind::String;
            return tokens.truncate(start + at + 1);
        }
        start += statement.len() + 1;
    }
}

/// Returns where a password or an option begins that lacks its quotes.
fn mark_statement(statement: &mut [Token<'_>]) -> Option<usize> {
    let starts = |words: &str| statement.first().is_some_and(|first| first.is_among(words));
    if starts("set") {
        mark_values_of_set(statement);
        return None;
    }
    if !starts("create alter import") {
        return None;
    }
    let mut words = statement[1..].iter();
    let object = words.find(|word| !word.is_among("or replace")).copied();
    let is = |kinds: &str| object.is_some_and(|object| object.is_among(kinds));
    if starts("alter") && is("system role user group database") {
        mark_values_of_set(statement);
    } else if is("function procedure routine") {
        mark_values_of_routine(statement);
    }
    let takes_secrets = is("role user group subscription");
    let takes_options = is("user server foreign table");
    (1..statement.len()).find(|&at| {
        let (before, token) = (&statement[..at], &statement[at]);
        token.kind != Kind::String
            && (takes_secrets && expects_secret(before, token)
                || takes_options && expects_option_value(before, token))
    })
}

fn expects_secret(before: &[Token<'_>], token: &Token<'_>) -> bool {
    match before {
        [.., last] if last.is_among("password") => !token.is_among("null"),
        [.., last] if last.is_among("connection") => !token.is_among("limit"),
        // How other databases spell it.
        [.., last] => last.is_among("identified"),
        [] => false,
    }
}

/// In `OPTIONS ([ADD | SET] name 'value', ...)`.
fn expects_option_value(before: &[Token<'_>], token: &Token<'_>) -> bool {
    let earlier = match before {
        [earlier @ .., action, _] if action.is_among("add set") => earlier,
        [earlier @ .., name] if !name.is_among("add set drop") => earlier,
        _ => return false,
    };
    let is_in_options = || {
        let bracket = earlier.iter().rposition(|token| token.is_among("( )"));
        matches!(bracket, Some(at @ 1..) if earlier[at - 1].is_among("options"))
    };
    earlier.last().is_some_and(|last| last.is_among("( ,"))
        && !token.is_among(", )")
        && is_in_options()
}

fn mark_word(token: &mut Token<'_>) {
    if token.kind == Kind::Word {
        token.kind = Kind::String;
    }
}

fn mark_values_of_set(statement: &mut [Token<'_>]) {
    let from_set = (statement.iter_mut()).skip_while(|token| !token.is_among("set"));
    let values = from_set.skip_while(|token| !token.is_among("= to")).skip(1);
    values.for_each(mark_word);
}

/// Other clauses can follow `SET name = value, ...`, and so can a body with an `UPDATE`.
fn mark_values_of_routine(statement: &mut [Token<'_>]) {
    let (mut is_in_name, mut is_in_value, mut expects_value) = (false, false, false);
    let mut follows_begin = false;
    for token in statement {
        is_in_value = expects_value || is_in_value && (!token.spaced || token.is_among(","));
        expects_value = is_in_value && token.kind == Kind::Symbol && !token.is_among(")");
        if is_in_value {
            mark_word(token);
        } else if is_in_name && token.is_among("= to") {
            (is_in_name, expects_value) = (false, true);
        } else if follows_begin && token.is_among("atomic") {
            return;
        } else {
            is_in_name |= token.is_among("set");
        }
        follows_begin = token.is_among("begin");
    }
}
