//! Runs gpuwhy and the tools that check its exports.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

pub fn gpuwhy(folder: &Path, arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_gpuwhy")).args(arguments).current_dir(folder).output().unwrap()
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

#[track_caller]
pub fn succeeded(output: Output) -> Output {
    assert!(output.status.success(), "{}{}", text(&output.stdout), text(&output.stderr));
    output
}

pub fn report(folder: &Path, job: &str) -> Value {
    serde_json::from_slice(&succeeded(gpuwhy(folder, &["report", job, "--json"])).stdout).unwrap()
}

/// Returns what it said.
#[track_caller]
pub fn export(folder: &Path, job: &str, format: &str, output: &str) -> String {
    text(&succeeded(gpuwhy(folder, &["export", job, "--format", format, "-o", output])).stderr)
}

/// Python's own SQLite reads the file.
#[track_caller]
pub fn query(database: &Path, sql: &str) -> Value {
    let script = "import json, sqlite3, sys; print(json.dumps(sqlite3.connect(sys.argv[1]).execute(sys.argv[2]).fetchall()))";
    let output = Command::new("python3").args(["-c", script]).arg(database).arg(sql).output().unwrap();
    serde_json::from_slice(&succeeded(output).stdout).unwrap()
}

/// Some keys of each object in a list.
pub fn columns(rows: &Value, keys: &[&str]) -> Value {
    rows.as_array()
        .unwrap()
        .iter()
        .map(|row| keys.iter().map(|key| row[key].clone()).collect::<Value>())
        .collect()
}

pub fn fixture(name: &str) -> String {
    format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// Says that the calling test is skipped. The test harness would swallow `eprintln!`.
pub fn skip(why: &str) {
    let line = format!("SKIPPED {}: {why}\n", std::thread::current().name().unwrap_or_default());
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

pub struct Checkers(PathBuf);

impl Checkers {
    /// Without them, says that the calling test is skipped.
    pub fn find() -> Option<Self> {
        let folder = std::env::var_os("GPUWHY_TEST_EXPORTS").filter(|folder| !folder.is_empty());
        if folder.is_none() {
            skip("run scripts/setup-export-checkers, and set GPUWHY_TEST_EXPORTS to $PWD/.tools/exports");
        }
        folder.map(|folder| Self(folder.into()))
    }

    pub fn script(name: &str) -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/exports").join(name)
    }

    /// Each query is its columns and the rest of a `select`. It gives a list of rows.
    ///
    /// Bad slices raise no error in the trace processor, so this also asserts that it counted none.
    pub fn query<const N: usize>(&self, trace: &Path, queries: [(&str, &str); N]) -> [Value; N] {
        let complaints = ("name, value", "from stats where severity != 'info' and value > 0");
        let sql = queries.into_iter().chain([complaints]).map(|(columns, rest)| {
            format!("select json_group_array(json(row)) from (select json_array({columns}) as row {rest})")
        });
        let mut node = Command::new("node");
        node.arg(Self::script("trace_processor.js")).arg(self.0.join("perfetto")).arg(trace).args(sql);
        let output = text(&succeeded(node.output().unwrap()).stdout);
        let mut answers: Vec<Value> =
            output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!(answers.pop(), Some(Value::Array(Vec::new())), "the trace processor complains");
        answers.try_into().unwrap()
    }

    /// What HolisticTraceAnalysis finds, by rank. By default it rounds to whole microseconds.
    pub fn analyse(&self, folder: &Path, rounds: bool) -> Value {
        let mut python = Command::new(self.0.join("python/bin/python"));
        python.env("HTA_DISABLE_NS_ROUNDING", if rounds { "0" } else { "1" });
        let output = succeeded(python.arg(Self::script("analyse.py")).arg(folder).output().unwrap());
        serde_json::from_str(text(&output.stdout).lines().last().unwrap()).unwrap()
    }
}
