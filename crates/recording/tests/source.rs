//! No string and no comment survives in a quoted line, and the code around them does.

use gpuwhy_recording::SourceFile;
use gpuwhy_recording::snapshot::Frame;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

fn quoted(path: &str, text: &str) -> Vec<String> {
    let file = SourceFile::new(path, text);
    (1..=text.lines().count() as u32).map(|number| file.line(number).unwrap_or_default()).collect()
}

/// As a line comes out of a recording.
fn stored(path: &str, line: &str) -> String {
    let frame: Frame = serde_json::from_value(serde_json::json!({ "file": path, "source": line })).unwrap();
    frame.source.unwrap_or_default()
}

#[track_caller]
fn check(path: &str, cases: &[(&str, &[&str])]) {
    for (text, expected) in cases {
        assert_eq!(quoted(path, text), *expected, "{text}");
    }
}

#[test]
fn python() {
    check(
        "/src/train.py",
        &[
            (r#"  login("hf_a", b'\'b', "")  # it's c"#, &[r#"login("…", b'…', "")"#]),
            ("n = a // b  #'\nm = 1", &["n = a // b", "m = 1"]),
            ("q = '''a\nb {c}\n\nd'''.format(e)", &["q = '…'", "'…'", "", "'…'.format(e)"]),
            ("q = \"\"\"\na\n\"\"\"", &["q = \"…\"", "\"…\"", "\"…\""]),
            ("f(\"a\\\r\nb\", c)", &["f(\"…\"", "\"…\", c)"]),
            (r#"get(f"{keys["a"]:'>{w}} {{", n)"#, &[r#"get(f"…", n)"#]),
            ("f\"{a # \"\n}b\" + c", &["f\"…\"", "\"…\" + c"]),
            (r#"x if"{"else y"#, &[r#"x if"…"else y"#]),
            ("f(\"a, \"b\")\ng()", &["f(\"…\"", "g()"]),
        ],
    );
}

#[test]
fn c_and_cuda() {
    check(
        "/src/a.cu",
        &[
            (r#"k<<<1'000, 2>>>("a\"b", '"'); // c"#, &[r#"k<<<1'000, 2>>>("…", '…');"#]),
            ("f(/* a\nb\nc */ 1);", &["f(", "", "1);"]),
            ("s = R\"x(a\n)\" b\n)x\"; g();", &["s = R\"…\"", "\"…\"", "\"…\"; g();"]),
            ("f(); // a \\\nb\ng();", &["f();", "", "g();"]),
            ("#error don't\n#define N 4", &["#error don\"…\"", "#define N 4"]),
        ],
    );
}

#[test]
fn a_language_whose_strings_cannot_be_told_is_not_quoted() {
    check("/src/config.yaml", &[("token: a", &[""])]);
}

#[test]
fn a_long_line_is_masked_before_it_is_cut() {
    assert_eq!(quoted("a.py", &format!("f('{}', n)", "a".repeat(500))), ["f('…', n)"]);
}

#[test]
fn a_line_that_was_stored_unmasked_is_masked_when_it_is_read() {
    assert_eq!(stored("a.py", "login('a', n)  # b"), "login('…', n)");
    assert_eq!(stored("a.py", &format!("login('{}", "a".repeat(113))), "login(\"…\"");
    assert_eq!(stored("a.py", "a\"\"\".format(n)"), "\"…\"");
    assert_eq!(stored("a.py", "a\", n)"), "\"…\"");
    assert_eq!(stored("a.cu", "a */ f(\"b\");"), "f(\"…\");");
}

/// Each `@` in a shape is some text with the secret in it, and with the `parts` that the shape allows.
fn filled(shapes: &'static [&str], parts: &'static [&str]) -> impl Strategy<Value = String> {
    (select(shapes), prop::collection::vec(select(parts), 0..6))
        .prop_map(|(shape, parts)| shape.replace('@', &format!("SECRET{}SECRET", parts.join("SECRET"))))
}

fn python_piece() -> impl Strategy<Value = String> {
    prop_oneof![
        filled(&["\"@\"", "rb\"@\"", "U\"@\""], &["'", "'''", "#", "\\\"", "\\\\", "\\\n", "{", "é"]),
        filled(&["'@'", "r'@'"], &["\"", "\"\"\"", "#", "\\'", "\\\\", "\\\r\n", "}"]),
        filled(&["\"\"\"@\"\"\"", "'''@'''"], &["'", "\"\"", "\n", "\r\n", "#", "\\\"\\\"\\\"", "\\\\"]),
        filled(
            &["f\"@\"", "Rf\"@\"", "t\"@\"", "f\"\"\"@\"\"\""],
            &[
                "{{",
                "}}",
                "'",
                "#",
                "{a[\"SECRET\"]}",
                "{a:'>{b}}",
                "{f\"{'SECRET}'}\"!r}",
                "{ {1: \"}\"} }",
                "\\{a}"
            ],
        ),
        filled(&["# @\n"], &["'", "\"", "\"\"\"", "\\", "f\"{"]),
    ]
}

fn c_piece() -> impl Strategy<Value = String> {
    prop_oneof![
        filled(
            &["\"@\"", "u8\"@\"", "'\"' \"@\"", "1'000 \"@\""],
            &["'", "//", "/*", "\\\"", "\\\\", "\\\n"]
        ),
        filled(&["R\"(@)\"", "LR\"end(@)\"SECRET)end\""], &["\"", "'", "\n", "\\", "/*", ")"]),
        filled(&["/*@*/"], &["\"", "'", "\n", "//", "*", "/", "R\"("]),
        filled(&["//@\n"], &["\"", "'", "/*", "\\\n"]),
    ]
}

fn keeps_only_the_code(path: &str, pieces: &[String], padding: usize) {
    let text = format!("{}code {} code", "x".repeat(padding), pieces.join(" code "));
    let lines = quoted(path, &text);
    assert!(!lines.concat().contains(['S', 'E', 'C', 'T']), "{text}\n{lines:#?}");
    assert!(padding > 0 || lines.concat().matches("code").count() == pieces.len() + 1, "{text}\n{lines:#?}");
    lines.iter().for_each(|line| assert_eq!(stored(path, line), *line, "{text}"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_secret_survives_in_python(pieces in prop::collection::vec(python_piece(), 1..8), padding in prop_oneof![Just(0), 135..160usize]) {
        keeps_only_the_code("a.py", &pieces, padding);
    }

    #[test]
    fn no_secret_survives_in_c(pieces in prop::collection::vec(c_piece(), 1..8), padding in prop_oneof![Just(0), 135..160usize]) {
        keeps_only_the_code("a.cu", &pieces, padding);
    }

    #[test]
    fn any_text_gives_printable_lines(text in "([\"'{}():#/*\\\\\n\r fR1é\u{1b}]){0,40}", path in select(&["a.py", "a.cu"][..])) {
        prop_assert!(!quoted(path, &text).concat().contains(char::is_control));
    }
}
