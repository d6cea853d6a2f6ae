//! The screen on a real capture: a cold bitmap scan, and 200 INSERTs from four clients.

use proptest::prelude::*;
use ratatui::{Terminal, backend::TestBackend};

use super::*;
use crate::{
    aggregate,
    analysis::selection::{Selection, SortKey},
};

fn summary(format: u32, selection: Selection) -> Summary {
    let path = format!(
        "{}/tests/fixtures/format-{format}.pgstrace",
        env!("CARGO_MANIFEST_DIR")
    );
    Summary::of(aggregate::read(&[path]).unwrap(), selection)
}

fn screen(format: u32) -> Screen {
    let summary = summary(format, Selection::default());
    Screen::new(summary, Origin::Capture("busy.pgstrace".into()), false)
}

/// A line feed stands for Enter, and an escape for Esc.
fn press(screen: &mut Screen, keys: &str) -> Option<Request> {
    let code = |key| match key {
        '\n' => KeyCode::Enter,
        '\x1b' => KeyCode::Esc,
        other => KeyCode::Char(other),
    };
    keys.chars()
        .fold(None, |_, key| screen.press(code(key).into()))
}

fn drawn(screen: &mut Screen, (width, height): (u16, u16)) -> String {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| screen.draw(frame)).unwrap();
    terminal.backend().to_string()
}

fn after(keys: &str) -> String {
    let mut screen = screen(2);
    press(&mut screen, keys);
    drawn(&mut screen, (80, 24))
}

#[test]
fn each_view_at_80_by_24() {
    let views = ["", "\n", "\nG", "2", "2\n", "3", "3\n", "4", "5", "?"];
    insta::assert_snapshot!(
        views
            .map(|keys| format!("after {keys:?}\n{}", after(keys)))
            .join("\n")
    );
}

#[test]
fn the_chart_has_a_long_wait_in_each_of_its_seconds_and_gives_way_on_a_small_screen() {
    let shown = drawn(&mut screen(7), (80, 24));
    let top_row = shown.lines().nth(4).unwrap();
    assert!(
        top_row.contains("2.0") && top_row.matches('L').count() == 3 * 5,
        "{shown}"
    );
    assert!(!drawn(&mut screen(7), (80, 12)).contains("Active sessions"));
}

#[test]
fn sorting_filtering_and_moving_choose_the_row_that_opens() {
    let opens = |keys: &str, text: &str| {
        assert!(
            after(keys).lines().nth(3).unwrap().contains(text),
            "{}",
            after(keys)
        )
    };
    opens("sss\n", "#1 insert");
    opens("sssss\n", "#1 select sum");
    opens("/INSERT\n\n", "#1 insert");
    opens("sssssj\n", "#2 ");
    opens("sssss/insert\x1b\n", "#1 select sum");
    assert!(after("/nothing like it\n").contains("0 of "));
}

#[test]
fn wall_and_time_rank_queries_as_the_report_does() {
    for format in 1..=6 {
        for (keys, sort) in [("", SortKey::Wall), ("s", SortKey::Time)] {
            let mut screen = screen(format);
            press(&mut screen, keys);
            let selection = Selection {
                sort,
                ..Selection::default()
            };
            let report = summary(format, selection).queries.into_iter();
            let rows = screen.list.unwrap().rows.into_iter();
            let is_same = rows
                .map(|row| row.key)
                .eq(report.map(|query| Key::Query(query.name)));
            assert!(is_same, "{sort:?} in format {format}");
        }
    }
}

#[test]
fn q_closes_what_is_open_before_it_quits_and_is_a_letter_in_a_filter() {
    let mut screen = screen(2);
    assert_eq!(press(&mut screen, "\nq"), None);
    assert_eq!(press(&mut screen, "/q"), None);
    assert_eq!(press(&mut screen, "\nc"), None);
    assert_eq!(press(&mut screen, "q"), Some(Request::Quit));
}

#[test]
fn a_querys_control_characters_stay_text() {
    let mut screen = screen(2);
    for query in &mut screen.summary.queries {
        std::rc::Rc::make_mut(&mut query.name).text = "\x1b[2J".into();
    }
    screen.relist();
    for keys in ["", "\n", "4", "5"] {
        press(&mut screen, keys);
        let text = drawn(&mut screen, (80, 24));
        assert!(!text.contains('\x1b'));
        assert!(text.contains(r"\x1b[2J") || keys == "5", "{text}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 20, ..crate::fuzzing::seeded() })]

    #[test]
    fn any_keys_at_any_size_never_panic_and_leave_the_tabs_in_sight(
        format in 1..=6u32,
        steps in prop::collection::vec(("[1-5sjkgG/?a\n\x1b]", 0..120u16, 0..30u16), 1..30),
    ) {
        let mut screen = screen(format);
        for (key, width, height) in steps {
            press(&mut screen, &key);
            let text = drawn(&mut screen, (width.max(1), height));
            prop_assert!(width < 20 || height < 6 || text.contains("1 Queries"), "{text}");
        }
    }
}
