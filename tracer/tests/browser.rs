//! `--format html`, opened in headless Chromium.

use std::{fs, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

fn page(arguments: &[&str]) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_pgstrace"));
    let output = command
        .args(arguments)
        .args(["--format", "html"])
        .current_dir(FIXTURES)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Returns the value of a script that runs once the page has loaded. Nothing may reach the console.
fn evaluate(page: &str, script: &str, flags: &[&str]) -> Value {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("page.html");
    let probe = format!(
        "<script>const all = it => [...document.querySelectorAll(it)]; document.title = encodeURIComponent(JSON.stringify((() => {{ {script} }})()))</script>"
    );
    fs::write(&path, format!("{page}{probe}")).unwrap();
    let mut chromium = Command::new("chromium");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
    ]);
    chromium.args([
        "--disable-background-networking",
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]);
    chromium.args(
        nix::unistd::Uid::effective()
            .is_root()
            .then_some("--no-sandbox"),
    );
    chromium.arg(format!(
        "--user-data-dir={}",
        directory.path().join("profile").display()
    ));
    let output = chromium
        .args(["--enable-logging=stderr", "--dump-dom"])
        .args(flags)
        .arg(path)
        .output();
    let output = output.expect("no chromium: run `cargo xtask test`");
    let [dom, log] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(!log.contains("CONSOLE"), "{log}");
    let title = dom
        .split_once("<title>")
        .expect(&log)
        .1
        .split_once("</title>")
        .unwrap()
        .0;
    let mut pieces = title.split('%');
    let mut bytes = Vec::from(pieces.next().unwrap());
    for piece in pieces {
        bytes.push(u8::from_str_radix(&piece[..2], 16).unwrap());
        bytes.extend(piece[2..].bytes());
    }
    serde_json::from_slice(&bytes).expect(title)
}

#[test]
fn the_report_opens_with_its_activity_draws_its_charts_and_asks_for_nothing() {
    let script = "return {
        first: all('h2')[0].textContent,
        requests: performance.getEntriesByType('resource').length,
        drawn: ['.bar i', '.charts polygon', '.wide rect', '.flow'].map(it => all(it).some(it => it.getBoundingClientRect().width > 0)),
        flow: all('.flow')[0].textContent,
        overflows: document.documentElement.scrollWidth > innerWidth,
    }";
    let found = evaluate(&page(&["report", "format-2.pgstrace"]), script, &[]);
    assert_eq!(
        [&found["first"], &found["requests"], &found["overflows"]],
        [&json!("Active sessions"), &json!(0), &json!(false)]
    );
    assert_eq!(found["drawn"], json!([true, true, true, true]));
    assert!(
        found["flow"].as_str().unwrap().contains("5,001 reads"),
        "{found}"
    );
}

#[test]
fn pointing_gives_a_seconds_figures_and_a_drag_its_top_queries_at_any_width() {
    let script = "const covers = all('.activity .cover');
        const at = (type, column) => {
            const box = covers[column].getBoundingClientRect();
            all('.activity svg')[0].dispatchEvent(new PointerEvent(type, {clientX: box.x + box.width / 2, bubbles: true}));
            return [all('.chosen').length, all('#chosen p')[1].textContent.split(' ')[0], all('#chosen td.sql')[0].textContent.split(' ')[0]];
        };
        const pointed = at('pointermove', 7);
        at('pointerdown', 8), at('pointermove', 6), at('pointerup', 6);
        return [pointed, at('pointerleave', 0), document.documentElement.scrollWidth > innerWidth]";
    let page = page(&["report", "format-7.pgstrace"]);
    for size in ["1400,900", "390,800"] {
        let found = evaluate(&page, script, &[&format!("--window-size={size}")]);
        assert_eq!(
            found,
            json!([[1, "locks", "UPDATE"], [3, "locks", "UPDATE"], false])
        );
    }
    // Without scripts, each second still has its figures.
    assert!(page.contains("active\nlocks: 2"));
}

#[test]
fn a_click_sorts_by_value_and_a_second_reverses_it() {
    let script = "const table = all('details[open] table')[0];
        const after = title => {
            const heading = [...table.querySelectorAll('th')].find(it => it.textContent == title);
            heading.firstChild.click();
            return [...table.tBodies[0].rows].map(it => it.cells[heading.cellIndex]).map(it => it.dataset.value ? +it.dataset.value : it.textContent);
        };
        return ['calls', 'calls', 'syscall', 'bytes'].map(after)";
    let found = evaluate(&page(&["report", "format-2.pgstrace"]), script, &[]);
    let column = |index: usize| found[index].as_array().unwrap();
    assert!(column(0).len() > 5 && column(0).iter().rev().map(Value::as_u64).is_sorted());
    assert!(column(1).iter().map(Value::as_u64).is_sorted() && column(1) != column(0));
    assert!(column(2).iter().map(Value::as_str).is_sorted());
    assert!(
        column(3).iter().rev().map(Value::as_u64).is_sorted() && column(3).last().unwrap() == "-"
    );
}

#[test]
fn it_has_contrast_in_light_and_in_dark() {
    let script = "const shade = colour => colour.match(/\\d+/g).slice(0, 3).reduce((sum, it) => sum + +it, 0) / 3;
        const style = it => getComputedStyle(all(it)[0]);
        return [style('body').backgroundColor, style('td').color, style('.charts text').fill].map(shade)";
    let page = page(&["report", "format-2.pgstrace"]);
    for (scheme, is_dark) in [("1", false), ("0", true)] {
        let shades = evaluate(
            &page,
            script,
            &[&format!("--blink-settings=preferredColorScheme={scheme}")],
        );
        let [ground, text, label] = [0, 1, 2].map(|index| shades[index].as_f64().unwrap());
        assert_eq!(ground < 128.0, is_dark);
        assert!(
            (ground - text).abs() > 150.0 && (ground - label).abs() > 150.0,
            "{shades}"
        );
    }
}

#[test]
fn a_diff_overlays_its_sides() {
    let script = "return [all('.charts svg').map(it => new Set([...it.querySelectorAll('polygon')].map(it => it.getAttribute('fill'))).size),
        all('.budgets .bar').length]";
    let found = evaluate(
        &page(&["diff", "format-1.pgstrace", "format-2.pgstrace"]),
        script,
        &[],
    );
    assert!(
        found[0].as_array().unwrap().contains(&json!(2)) && found[1].as_u64() >= Some(2),
        "{found}"
    );
}

#[test]
fn sql_that_holds_markup_stays_text() {
    const SQL: &str = r#"select a as "</pre></script><img src=x onerror=console.log(x)><script>console.log(x)</script>" from t"#;
    let directory = TempDir::new().unwrap();
    let (length, escaped) = (SQL.len() + 5, SQL.replace('"', "\\\""));
    let log = format!(
        "1.000000 recvfrom(9, \"Q\\0\\0\\0\\{length:03o}{escaped}\\0\", 8192, 0, NULL, NULL) = {} <0.000010>\n\
         1.000100 sendto(9, \"Z\\0\\0\\0\\5I\", 6, 0, NULL, 0) = 6 <0.000010>\n",
        length + 1
    );
    let [path, capture] =
        ["log", "<img src=x>"].map(|name| directory.path().join(name).display().to_string());
    fs::write(&path, log.replace("1.000", "1800000001.000")).unwrap();
    for page in [
        page(&["import", &path, "-o", &capture]),
        page(&["diff", &capture, &capture]),
    ] {
        let script =
            "return [all('pre.sql')[0].textContent, all('img').length, all('script').length]";
        assert_eq!(evaluate(&page, script, &[]), json!([SQL, 0, 2]));
    }
}
