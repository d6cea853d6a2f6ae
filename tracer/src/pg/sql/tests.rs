use pgstrace_ebpf::rules::shape::Shape;
use proptest::prelude::*;

use super::*;
use crate::model::record::Folding;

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

#[test]
fn a_password_or_an_option_is_a_literal_even_without_its_quotes() {
    for (sql, expected) in [
        ("alter role r password \"Q\"", "alter role r password $1"),
        ("create user r password Q-Q;Q", "create user r password $1"),
        ("alter user r password = Q", "alter user r password $1"),
        (
            "create user r identified by Q",
            "create user r identified $1",
        ),
        (
            "alter role r password null connection limit 1",
            "alter role r password null connection limit $1",
        ),
        (
            "alter subscription s connection \"Q\"",
            "alter subscription s connection $1",
        ),
        (
            "alter server s options (drop a, add b 'Q', set c Q)",
            "alter server s options (drop a, add b $1, set c $2",
        ),
        (
            "create function f() set a.b = Q, \"Q\" set c to Q strict return x = y",
            "create function f() set a.b = $1, $2 set c to $3 strict return x = y",
        ),
        (
            "create or replace procedure p() set a = Q begin atomic update t set b = c",
            "create or replace procedure p() set a = $1 begin atomic update t set b = c",
        ),
    ] {
        assert_eq!(standard(sql), expected);
    }
    let table = "create table t (password text, connection int)";
    assert_eq!(standard(table), table);
}

#[test]
fn a_backslash_before_a_quote_is_read_both_ways() {
    let text = |sql: &str, backslash| Normalised::of(sql.as_bytes(), backslash, false).text;
    let hidden = "select $1 /* the rest is hidden, as a backslash may escape a quote */";
    let valid_either_way = r"select 'a\', Q --'";
    for backslash in [None, Some(Backslash::Ordinary)] {
        assert_eq!(text(valid_either_way, backslash), hidden);
        assert!(!text(r"select 'a \' Q \' b'", backslash).contains('Q'));
    }
    let like = r"select 'a\', b like 'c' escape '\' from t";
    assert_eq!(text(like, None), hidden);
    assert_eq!(standard(like), "select $1, b like $2 escape $3 from t");
    assert_eq!(text(r"select 'a\\', E'\'', b", None), "select $1, $2, b");
}

/// A query's identity without a query id.
fn key(normalised: &Normalised) -> u64 {
    (normalised.text_hash).unwrap_or(Shape::of_name(normalised.text.as_bytes()))
}

fn read(sql: &str) -> Normalised {
    Normalised::of(sql.as_bytes(), Some(Backslash::Ordinary), false)
}

#[test]
fn names_fold() {
    for (sql, expected) in [
        ("SAVEPOINT @", "SAVEPOINT $1"),
        ("release @", "release $1"),
        ("RELEASE SAVEPOINT @;", "RELEASE SAVEPOINT $1"),
        (
            "rollback work to savepoint @",
            "rollback work to savepoint $1",
        ),
        (
            "declare @ no scroll cursor for table t",
            "declare $1 no scroll cursor for table t",
        ),
        ("FETCH FORWARD 100 FROM @", "FETCH FORWARD $1 FROM $2"),
        ("move absolute -1 in @", "move absolute -$1 in $2"),
        ("close @; close all", "close $1; close all"),
        (
            "delete from t where current of @",
            "delete from t where current of $1",
        ),
        ("prepare @ (int) as select $1, 2", "select $1, $2"),
        ("execute @(1)", "execute $1($2)"),
        (
            "explain (analyze) execute @",
            "explain (analyze) execute $1",
        ),
        ("deallocate prepare @", "deallocate prepare $1"),
    ] {
        let named = ["s1", "\"_pg3_22\"", "Sp_x3"].map(|name| sql.replace('@', name));
        for sql in &named {
            assert_eq!(standard(sql), expected);
            assert_eq!(shape(sql), shape(&named[0]), "{sql}");
        }
    }
    for kept in [
        "execute report",
        "deallocate all",
        "select close from fetch",
    ] {
        assert_eq!(standard(kept), kept);
    }
}

fn shape(sql: &str) -> u64 {
    Shape::SQL.of(sql.as_bytes())
}

#[test]
fn lists_of_any_length_fold() {
    // `#` is a parameter's number, and `@` is the list.
    for (sql, items, expected) in [
        (
            "a in (@) and b = $# limit 5",
            &["$#"][..],
            "a in ($1 /*, ... */) and b = $2 limit $3",
        ),
        (
            "a IN (@)",
            &["$#::numeric(9, 2)", "null", "'x'::public.\"T\"[]"],
            "a IN ($1::numeric($2, $3) /*, ... */)",
        ),
        (
            "a in (@)",
            &["cast($# as int)"],
            "a in (cast($1 as int) /*, ... */)",
        ),
        (
            "(a, b) in (@)",
            &["(1, 'x')", "row(-2, $#)"],
            "(a, b) in (($1, $2) /*, ... */)",
        ),
        (
            "insert into t values @ returning a",
            &["($#, now())", "(default, '1'::time with time zone)"],
            "insert into t values ($1, now()) /*, ... */ returning a",
        ),
        (
            "values @",
            &["(1, array[1, 2])", "(2, array[3])", "(3, null)"],
            "values ($1, array[$2 /*, ... */]) /*, ... */",
        ),
        (
            "values (1, array[@]), (2, null)",
            &["7"],
            "values ($1, array[$2 /*, ... */]) /*, ... */",
        ),
        (
            "a in (select b from t where c = any (ARRAY[@]))",
            &["[1, 2]"],
            "a in (select b from t where c = any (ARRAY[[$1, $2] /*, ... */]))",
        ),
    ] {
        let of_length = |len: usize| {
            let list = Vec::from_iter(items.iter().copied().cycle().take(len)).join(", ");
            let sql = sql.replace('@', &list);
            let parts = sql.split('#').zip(0..);
            String::from_iter(parts.map(|(part, number)| match number {
                0 => part.to_owned(),
                _ => format!("{number}{part}"),
            }))
        };
        let single = of_length(1);
        for sql in [2, 3, 7, 300].map(of_length) {
            assert_eq!(standard(&sql), expected);
            assert_eq!(key(&read(&sql)), key(&read(&single)), "{sql}");
            assert_eq!(shape(&sql), shape(&single), "{sql}");
        }
    }
}

#[test]
fn an_item_that_names_something_else_is_kept() {
    for sql in [
        "a in (b, c)",
        "a in (select b, $1 from t)",
        "values ((select $1::int from a)), ((select $2::int from b))",
        "with v as (values ($1)), w as (table t) select f($2, $3)",
    ] {
        assert_eq!(standard(sql), sql);
    }
}

#[test]
fn ids_fold_only_where_the_text_is_one_whole_statement() {
    for (sql, cut, expected) in [
        ("select 1", false, Folding::None),
        ("values (1)", false, Folding::OneItem),
        ("values (1), (2);", false, Folding::AllIds),
        ("savepoint a", false, Folding::AllIds),
        ("values (1), (2", true, Folding::IdsAfter(0)),
        ("select a in (1, 2) fr", true, Folding::None),
        ("savepoint a; values (1)", false, Folding::IdsAfter(2)),
        ("begin; values (1)", false, Folding::None),
        ("values (1), (2), ('a'b", false, Folding::None),
    ] {
        let normalised = Normalised::of(sql.as_bytes(), None, cut);
        assert_eq!(normalised.folding, expected, "{sql}");
    }
}

#[test]
fn a_long_text_loses_its_middle() {
    let mut text = format!("select {} from t", "é".repeat(100));
    assert!(shorten(&mut text, 40));
    assert_eq!(text, "select é /* ... */ éééééé from t");
    assert!(!shorten(&mut text, 40));
}

/// Blanks, values, strings, items, names, lists, commands, brackets, operators and quotes.
const GROUPS: [&[&str]; 10] = [
    &[" ", "  ", "\t", "\n", "/*c*/", "--c\n"],
    &[
        "1", "23", "4.5", "1e5", "-1", "'s'", "'t''u'", "null", "$1", "$2",
    ],
    &[
        "'s'", "''", "'a b'", r"'\\'", r"'\'", "E's'", r"E'\''", "x'1'",
    ],
    &["", ",1", ",'s',$2", ",(1,2)", ",a", ",1::t", ",f(1)"],
    &[
        "a", "t1", "e", "E", "x", "u&", "é", "\"a\"", "\"t2\"", "all",
    ],
    &[
        "in(",
        "in (1",
        "array[1",
        "values(1)",
        "(values(a),(",
        "select ",
    ],
    &["close ", "execute ", "prepare ", "fetch ", "set a=", " as "],
    &["(", ")", ")", "[", "]", ",", ";"],
    &["-", "+", "*", "/", "=", ".", "::"],
    &["'", "\\", "\"", "$$", "$q$", "--", "/*", "*/"],
];

/// The kernel sends one text for each shape, so a shape must never hide a difference. Each case
/// tries every piece in every place, and the pairs that had one shape are counted.
#[test]
fn one_shape_has_one_text() {
    let all = GROUPS.concat();
    let piece = prop::sample::select(all.clone());
    let texts = (prop::collection::vec(piece, 1..9), any::<[bool; 2]>());
    let compared = std::cell::Cell::new(0);
    let config = ProptestConfig {
        cases: 1_500,
        ..crate::fuzzing::seeded()
    };
    let check = |(pieces, [standard_strings, cut]): (Vec<&'static str>, [bool; 2])| {
        let backslash = Some(Backslash::for_setting(standard_strings));
        let mut seen = std::collections::HashMap::new();
        for (at, &other) in
            (0..pieces.len()).flat_map(|at| all.iter().map(move |piece| (at, piece)))
        {
            let sql = [&pieces[..at], &[other], &pieces[at + 1..]]
                .concat()
                .concat();
            let shape = { Shape::SQL }.feed_all(sql.as_bytes(), cut);
            let first = seen.entry(shape).or_insert_with(|| sql.clone());
            if *first != sql {
                let [a, b] =
                    [first, &sql].map(|sql| Normalised::of(sql.as_bytes(), backslash, cut));
                prop_assert_eq!(key(&a), key(&b), "{:?} and {:?}", first, sql);
                compared.set(compared.get() + 1);
            }
        }
        Ok(())
    };
    let mut runner = proptest::test_runner::TestRunner::new(config);
    runner.run(&texts, check).unwrap();
    assert!(compared.get() > 30_000, "{} pairs", compared.get());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 20_000, ..crate::fuzzing::seeded() })]

    #[test]
    fn any_bytes_give_trimmed_text(sql in prop::collection::vec(any::<u8>(), 0..40)) {
        prop_assert!(!normalise(&sql, Backslash::Escapes, false).starts_with(' '));
    }
}
