//! Replaces literals with `$n`, as pg_stat_statements does, and drops comments, which can hold
//! values too. The result is both a query's identity and what a report shows.

use super::{
    decode, lexer,
    lexer::{Backslash, Kind, Token},
};

/// After these, a value is expected: so a minus is a sign, and `NULL` is a literal.
const BEFORE_VALUE: &str = "select where and or between when then else limit offset having by \
                            values returning like ilike to";

/// Valid SQL can put these right after a closing quote. Any other word there is a quoting mistake.
const AFTER_STRING: &str = "and or as from where then else end when is in order group limit union";

/// `cut` says that `sql` is only the start of a statement, so it may end inside quotes.
pub fn normalise(sql: &[u8], backslash: Backslash, cut: bool) -> String {
    let mut tokens = lexer::tokens(sql, backslash);
    let misquoted = hide_after_bad_quotes(&mut tokens, cut);
    let mut tokens = mark_literals(&tokens);
    tokens
        .split_mut(|token| token.is_among(";"))
        .for_each(mark_setting_values);
    while tokens.last().is_some_and(|token| token.is_among(";")) {
        tokens.pop();
    }
    let parameters = tokens.iter().filter(|token| token.kind == Kind::Parameter);
    let number = |token: &Token<'_>| std::str::from_utf8(&token.text[1..]).ok()?.parse().ok();
    let mut last_number: u64 = parameters.filter_map(number).max().unwrap_or(0u32).into();

    let mut text = Vec::with_capacity(sql.len());
    let mut at = 0;
    while let Some(token) = tokens.get(at) {
        if token.spaced && at > 0 {
            text.push(b' ');
        }
        if is_literal(token) {
            last_number += 1;
            text.extend(format!("${last_number}").bytes());
            let rest_of_list = rest_of_list(&tokens[..at], &tokens[at + 1..]);
            if rest_of_list > 0 {
                text.extend(b" /*, ... */");
            }
            at += rest_of_list;
        } else {
            text.extend(token.text);
        }
        at += 1;
    }
    if misquoted {
        text.extend(b" /* the rest is hidden, as its quotes do not pair up */");
    }
    decode(&text)
}

/// After a stray quote, as in `'O'Brien'`, literals look like SQL and would be shown. Any quote
/// could be the stray one, so all that follows the first string is dropped. Returns whether it was.
fn hide_after_bad_quotes(tokens: &mut Vec<Token<'_>>, cut: bool) -> bool {
    let runs_on = |pair: &[Token<'_>]| {
        pair[0].kind == Kind::String
            && matches!(pair[1].kind, Kind::Word | Kind::Number)
            && !(pair[1].spaced || pair[1].is_among(AFTER_STRING))
    };
    let left_open = !cut && tokens.last().is_some_and(|last| last.open);
    if !left_open && !tokens.windows(2).any(runs_on) {
        return false;
    }
    if let Some(first) = tokens
        .iter()
        .position(|token| token.kind == Kind::String || token.open)
    {
        tokens[first].kind = Kind::String;
        tokens.truncate(first + 1);
    }
    true
}

/// A setting's value is a literal even without quotes.
fn mark_setting_values(statement: &mut [Token<'_>]) {
    let sets_a_setting = match &*statement {
        [first, ..] if first.is_among("set") => true,
        [first, second, ..] => {
            first.is_among("alter") && second.is_among("system role user database")
        }
        _ => false,
    };
    let from_set = statement
        .iter_mut()
        .skip_while(|token| !token.is_among("set"));
    let values = from_set.skip_while(|token| !token.is_among("= to")).skip(1);
    for value in values.filter(|token| sets_a_setting && token.kind == Kind::Word) {
        value.kind = Kind::String;
    }
}

fn is_literal(token: &Token<'_>) -> bool {
    matches!(token.kind, Kind::Number | Kind::String)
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

/// For the first literal in `IN (...)` or `ARRAY[...]`, how many tokens the other literals take.
/// They are dropped, so that lists of different lengths give the same query.
fn rest_of_list(before: &[Token<'_>], after: &[Token<'_>]) -> usize {
    let close = match before {
        [.., word, open] if word.is_among("in") && open.is_among("(") => ")",
        [.., word, open] if word.is_among("array") && open.is_among("[") => "]",
        _ => return 0,
    };
    let is_member = |pair: &&[Token<'_>]| pair[0].is_among(",") && is_literal(&pair[1]);
    let len = 2 * after.chunks_exact(2).take_while(is_member).count();
    match after.get(len) {
        Some(next) if !next.is_among(close) => 0,
        _ => len,
    }
}

#[cfg(test)]
mod tests {
    use pgstrace_ebpf::rules::shape::Shape;
    use proptest::prelude::*;

    use super::*;

    fn standard(sql: &str) -> String {
        normalise(sql.as_bytes(), Backslash::Ordinary, false)
    }

    #[test]
    fn replaces_every_kind_of_literal() {
        for (sql, expected) in [
            (
                "select 1, 2.5e-3, .5, 0xFF, 1_000",
                "select $1, $2, $3, $4, $5",
            ),
            ("select 'a''b', E'a\\'b', 'C:\\', x", "select $1, $2, $3, x"),
            (
                "select B'01', X'ff', N'n', U&'\\0061'",
                "select $1, $2, $3, $4",
            ),
            ("select $$a'b$$, $t$ $$ $t$, a$$b", "select $1, $2, a$$b"),
            ("select E'a' -- c\n'b\\'c', x", "select $1, x"),
            (
                "select -1, a -1, (a)-1, a + -1",
                "select $1, a -$2, (a)-$3, a + $4",
            ),
            ("values (true, null, False)", "values ($1, $2, $3)"),
            ("a is null and b is not true", "a is null and b is not true"),
            ("where a = $2 and b = 7", "where a = $2 and b = $3"),
            (
                "a in (1, 2, -3) or b in (1, c)",
                "a in ($1 /*, ... */) or b in ($2, c)",
            ),
            ("alter role r password 'pw';", "alter role r password $1"),
        ] {
            assert_eq!(standard(sql), expected);
        }
    }

    #[test]
    fn keeps_identifiers_and_drops_comments() {
        let sql = " /* a /* 'b */ c */ select t01.c2,\n\t\"x 'y' 1\" -- 'z\nfrom t01 ; ";
        assert_eq!(standard(sql), "select t01.c2, \"x 'y' 1\" from t01");
        assert_eq!(
            normalise(b"caf\xe9", Backslash::Ordinary, false),
            "caf\\xe9"
        );
    }

    #[test]
    fn a_quoting_mistake_hides_the_rest() {
        let hidden = "values ($1 /* the rest is hidden, as its quotes do not pair up */";
        for sql in [
            "values ('O'Brien', 'secret')",
            "values ('O'Brien', 'secret', 'D'Arcy')",
            "values ('dogs' bowl', ' secret')",
            r"values ('it\' secret')",
            "values (\"secret)",
        ] {
            assert_eq!(standard(sql), hidden);
        }
        assert_eq!(
            standard("select 'a'as b, 'c'::text"),
            "select $1as b, $2::text"
        );
    }

    #[test]
    fn a_settings_value_is_a_literal() {
        let sql = "set local a.b = secret; alter role r set c to secret; update t set d = e";
        let expected = "set local a.b = $1; alter role r set c to $2; update t set d = e";
        assert_eq!(standard(sql), expected);
    }

    #[test]
    fn honours_standard_conforming_strings() {
        let sql = br"select 'it\'s secret', x";
        assert_eq!(normalise(sql, Backslash::Escapes, false), "select $1, x");
    }

    #[test]
    fn no_cut_reveals_a_literal() {
        let sql = "select 'Q''Q', E'Q\\'Q', $t$Q$Q$t$, 777.7e7 /* Q /* Q */ Q */, 'Q'\n'Q' -- Q";
        for end in 0..=sql.len() {
            let text = normalise(&sql.as_bytes()[..end], Backslash::Ordinary, true);
            assert!(!text.contains(['Q', '7']), "{text}");
        }
    }

    const PIECES: [&str; 40] = [
        " ", " ", "\n", "a", "e", "E", "x", "u&", "t1", "1", "23", "4.5", "1e5", "-", "-", "+",
        "*", "/", "(", ")", ",", "=", "'", "'", "''", "'s'", "\\", "\"", "$$", "$q$", "$1", "--",
        "/*", "*/", "in", "null", ";", ".", "[", "é",
    ];

    proptest! {
        #![proptest_config(ProptestConfig { cases: 20_000, ..crate::fuzzing::seeded() })]

        #[test]
        fn any_bytes_give_trimmed_text(sql in prop::collection::vec(any::<u8>(), 0..40)) {
            prop_assert!(!normalise(&sql, Backslash::Escapes, false).starts_with(' '));
        }

        /// The kernel sends one text for each shape, so a shape must never hide a difference.
        #[test]
        fn one_shape_has_one_text(
            pieces in prop::collection::vec(prop::sample::select(&PIECES[..]), 1..9),
            at in any::<prop::sample::Index>(),
            other in prop::sample::select(&PIECES[..]),
            standard_strings in any::<bool>(),
        ) {
            let mut changed = pieces.clone();
            changed[at.index(pieces.len())] = other;
            let (a, b) = (pieces.concat(), changed.concat());
            if Shape::SQL.of(a.as_bytes()) == Shape::SQL.of(b.as_bytes()) {
                let text = |sql: &str| {
                    normalise(sql.as_bytes(), Backslash::for_setting(standard_strings), false)
                };
                prop_assert_eq!(text(&a), text(&b), "{:?} and {:?}", a, b);
            }
        }
    }
}
