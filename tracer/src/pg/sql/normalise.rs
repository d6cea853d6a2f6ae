//! Replaces literals with `$n`, as pg_stat_statements does, drops comments, which can hold values
//! too, and folds lists and names. The result is both a query's identity and what a report shows.

use std::{collections::BTreeSet, io::Write};

use pgstrace_ebpf::rules::{
    folding::{self, Command, Folder, Traits},
    shape::Shape,
};

use super::{
    decode,
    lexer::{Backslash, Kind, Token},
    secrets::{self, Hidden},
};
use crate::model::record::Folding;

/// After these, a value is expected: so a minus is a sign, and `NULL` is a literal.
const BEFORE_VALUE: &str = "select where and or between when then else limit offset having by \
                            values returning like ilike to";

/// With pg_stat_statements loaded, an `EXECUTE` has the id of the statement that it runs, which is
/// worth keeping apart. Without it, each name has an id.
const IDS_OF_EXECUTE: u16 = 100;

pub struct Normalised {
    pub text: String,
    /// See `Statement::text_hash`.
    pub text_hash: Option<u64>,
    pub folding: Folding,
    pub command: Command,
}

/// `cut` says that `sql` is only the start of a statement, so it may end inside quotes.
pub fn normalise(sql: &[u8], backslash: Backslash, cut: bool) -> String {
    Normalised::of(sql, Some(backslash), cut).text
}

impl Normalised {
    /// `backslash` is `None` if the session's `standard_conforming_strings` is unknown.
    pub fn of(sql: &[u8], backslash: Option<Backslash>, cut: bool) -> Self {
        let (all, hidden) = secrets::safe_tokens(sql, backslash, cut);
        let (mut tokens, dropped, folder) = fold(&all, cut && hidden.is_none());
        let mut traits = folder.traits;
        if hidden.is_some() {
            traits = traits.with(Traits::UNCERTAIN);
        }
        let command = Command::of(traits, folder.name);
        if let Command::Prepare(_) = command
            && let Some(keyword) = (2..tokens.len()).find(|&place| tokens[place].is_among("as"))
            && keyword + 1 < tokens.len()
        {
            tokens.drain(..=keyword);
        }
        let mut tokens = mark_literals(&tokens);
        while tokens.last().is_some_and(|token| token.is_among(";")) {
            tokens.pop();
        }
        let statements = tokens.iter().filter(|token| token.is_among(";")).count() + 1;
        secrets::mark_unquoted_values(&mut tokens);

        let text = write(&tokens, hidden, Numbers::shown(&tokens, dropped));
        let canonical = (traits.has(Traits::HAS_LIST))
            .then(|| write(&tokens, hidden, Numbers::InOrder(0)))
            .filter(|canonical| *canonical != text);
        Self {
            text_hash: canonical.map(|canonical| Shape::of_name(canonical.as_bytes())),
            text,
            folding: folding(traits, statements),
            command,
        }
    }
}

fn folding(traits: Traits, statements: usize) -> Folding {
    let is_several = traits.has(Traits::SEVERAL_STATEMENTS);
    match traits {
        _ if traits.has(Traits::UNCERTAIN) => Folding::None,
        _ if traits.overrides_id() && traits.has(Traits::CUT) => Folding::IdsAfter(0),
        _ if traits.overrides_id() => Folding::AllIds,
        _ if is_several && traits.has(Traits::FOLDED) => {
            Folding::IdsAfter(statements.try_into().unwrap_or(u16::MAX))
        }
        _ if is_several => Folding::None,
        _ if traits.has(Traits::EXECUTES) => Folding::IdsAfter(IDS_OF_EXECUTE),
        _ if traits.has(Traits::HAS_LIST) => Folding::OneItem,
        _ => Folding::None,
    }
}

/// Returns the tokens that are kept, with names as literals, and the numbers of the parameters that
/// were dropped.
fn fold<'a>(tokens: &[Token<'a>], cut: bool) -> (Vec<Token<'a>>, BTreeSet<u32>, Folder) {
    let (mut kept, mut dropped, mut folder) = (Vec::new(), BTreeSet::new(), Folder::NEW);
    let mut rewind = |kept: &mut Vec<Token<'a>>, position: Option<u64>| {
        if let Some(len) = position {
            dropped.extend(kept.drain(len as usize..).filter_map(parameter_number));
            if let Some(last) = kept.last_mut() {
                last.ends_folded_list = true;
            }
        }
    };
    for &(mut token) in tokens {
        let step = folder.feed(for_folder(&token), kept.len() as u64);
        rewind(&mut kept, step.rewind);
        if step.is_name {
            (token.kind, token.spaced) = (Kind::String, true);
        }
        kept.push(token);
    }
    rewind(&mut kept, folder.finish(cut));
    (kept, dropped, folder)
}

fn for_folder(token: &Token<'_>) -> folding::Token {
    match token.kind {
        Kind::Number | Kind::String | Kind::Parameter => folding::Token::Value,
        Kind::Symbol => folding::Token::Symbol(token.text[0]),
        Kind::Word => {
            let is_quoted = token.text[0] == b'"';
            let bytes = token.text.iter().filter(|&&byte| byte != b'"');
            let bytes = bytes.map(|&byte| match is_quoted {
                true => byte,
                false => byte.to_ascii_lowercase(),
            });
            folding::Token::Word(folding::Word {
                hash: bytes.fold(0, folding::extend_name_hash),
                is_quoted,
                has_digit: token.text.iter().any(u8::is_ascii_digit),
            })
        }
    }
}

fn parameter_number(token: Token<'_>) -> Option<u32> {
    let digits = (token.kind == Kind::Parameter).then(|| &token.text[1..])?;
    std::str::from_utf8(digits).ok()?.parse().ok()
}

/// Joins a sign to its number, and makes literals of `TRUE`, `FALSE` and `NULL` used as values.
fn mark_literals<'a>(tokens: &[Token<'a>]) -> Vec<Token<'a>> {
    let mut marked: Vec<Token<'a>> = Vec::with_capacity(tokens.len());
    for &(mut token) in tokens {
        if token.kind == Kind::Number
            && let [before @ .., sign] = marked.as_slice()
            && sign.is_among("-")
            && !token.spaced
            && expects_value(before)
        {
            token.spaced = sign.spaced;
            marked.pop();
        } else if token.is_among("true false null") && expects_value(&marked) {
            token.kind = Kind::String;
        }
        marked.push(token);
    }
    marked
}

fn expects_value(before: &[Token<'_>]) -> bool {
    before.last().is_none_or(|last| match last.kind {
        Kind::Symbol => !last.is_among(") ] ."),
        Kind::Word => last.is_among(BEFORE_VALUE),
        _ => false,
    })
}

/// How the `$n` are numbered.
enum Numbers {
    /// As they were sent, without the gaps that dropped parameters leave. Literals come after `last`.
    Shown { gaps: Vec<u32>, last: u64 },
    /// From 1, for a text that depends on the length of no list.
    InOrder(u64),
}

impl Numbers {
    fn shown(tokens: &[Token<'_>], dropped: BTreeSet<u32>) -> Self {
        let kept = BTreeSet::from_iter(tokens.iter().copied().filter_map(parameter_number));
        let gaps = Vec::from_iter(dropped.difference(&kept).copied());
        let last = kept.last().map_or(0, |&last| without_gaps(last, &gaps));
        Self::Shown { gaps, last }
    }

    /// `None` for a token that is written as it is.
    fn of(&mut self, token: Token<'_>) -> Option<u64> {
        match (self, token.kind) {
            (_, Kind::Word | Kind::Symbol) => None,
            (Self::Shown { gaps, .. }, Kind::Parameter) => {
                parameter_number(token).map(|number| without_gaps(number, gaps))
            }
            (Self::Shown { last, .. } | Self::InOrder(last), _) => {
                *last += 1;
                Some(*last)
            }
        }
    }
}

fn without_gaps(number: u32, gaps: &[u32]) -> u64 {
    u64::from(number) - gaps.partition_point(|&gap| gap < number) as u64
}

fn write(tokens: &[Token<'_>], hidden: Option<Hidden>, mut numbers: Numbers) -> String {
    let mut text = Vec::with_capacity(8 * tokens.len());
    for &token in tokens {
        if token.spaced && !text.is_empty() {
            text.push(b' ');
        }
        match numbers.of(token) {
            Some(number) => drop(write!(text, "${number}")),
            None => text.extend(token.text),
        }
        if token.ends_folded_list && matches!(numbers, Numbers::Shown { .. }) {
            text.extend(b" /*, ... */");
        }
    }
    text.extend(hidden.map_or("", Hidden::comment).bytes());
    decode(&text)
}
