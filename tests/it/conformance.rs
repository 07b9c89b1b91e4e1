//! The conformance cases: Flink's column names, types and rows, or a refusal in the right words.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use windrow::{Error, ErrorKind, Format, Outcome, RowEncoder, Script, Session, Style};

const ROOT: &str = "tests/conformance";

/// An answer may depend on neither batch size, parallelism nor memory.
const SETTINGS: [&[(&str, &str)]; 4] = [
    &[],
    &[("windrow.batch-size", "1"), ("parallelism.default", "1")],
    &[("windrow.batch-size", "7"), ("parallelism.default", "3")],
    &[("windrow.batch-size", "5"), ("windrow.memory-limit", "4 kb")],
];

/// Nor may it depend on this: the changes must add up to the final rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Asked {
    FinalRows,
    Changes,
    /// The changes of a job that follows its files for ever, and is drained.
    Followed,
}

/// The groups whose cases must also hold on tables that never end.
const FOLLOWED_GROUPS: [&str; 2] = ["cdc", "join"];

macro_rules! groups {
    ($($group:ident),*) => {
        const GROUPS: &[&str] = &[$(stringify!($group)),*];
        $(
            #[tokio::test(flavor = "multi_thread")]
            async fn $group() {
                check_group(stringify!($group)).await;
            }
        )*
    };
}

groups!(
    cdc, errors, field, files, functions, group, join, over, rank, saved, session, tables, time,
    traps, tvf
);

#[test]
fn every_group_has_a_test() {
    let folders = entries(&Path::new(ROOT).join("cases"));
    let names: Vec<_> = folders.iter().map(|folder| folder.file_name().unwrap()).collect();
    assert_eq!(names, GROUPS);
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|e| e.unwrap().path()).collect();
    paths.sort();
    paths
}

fn cases_of(group: &str) -> Vec<PathBuf> {
    let mut cases = entries(&Path::new(ROOT).join("cases").join(group));
    cases.retain(|path| {
        path.to_str().is_some_and(|p| p.ends_with(".sql") && !p.ends_with(".flink.sql"))
    });
    assert!(!cases.is_empty());
    cases
}

async fn check_group(group: &str) {
    let mut faults = Vec::new();
    for case in cases_of(group) {
        let runs = SETTINGS.map(|settings| (settings, Asked::FinalRows));
        let followed = SETTINGS.map(|settings| (settings, Asked::Followed));
        let followed = followed.into_iter().filter(|_| FOLLOWED_GROUPS.contains(&group));
        for (settings, asked) in runs.into_iter().chain([(&[][..], Asked::Changes)]).chain(followed)
        {
            let set =
                |session: &mut Session| settings.iter().try_for_each(|it| session.set(it.0, it.1));
            if let Some(fault) = fault_of(&case, asked, set).await {
                faults.push(format!(
                    "{}: {fault} ({asked:?}, settings {settings:?})",
                    case.display()
                ));
                break;
            }
        }
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

/// All the cases but those that generate their rows.
#[cfg(feature = "ballista")]
pub async fn check_on_cluster(scheduler: &str) {
    let mut cases: Vec<_> = GROUPS.iter().flat_map(|group| cases_of(group)).collect();
    cases.retain(|case| !fs::read_to_string(case).unwrap().contains("'datagen'"));
    let mut faults = Vec::new();
    for case in &cases {
        let join = |session: &mut Session| {
            session.set("parallelism.default", "3")?;
            session.use_cluster(scheduler)
        };
        faults.extend(
            fault_of(case, Asked::FinalRows, join)
                .await
                .map(|it| format!("{}: {it}", case.display())),
        );
    }
    assert!(cases.len() > 150 && faults.is_empty(), "\n{}", faults.join("\n"));
}

async fn fault_of(
    case: &Path,
    asked: Asked,
    prepare: impl FnOnce(&mut Session) -> windrow::Result<()>,
) -> Option<String> {
    let text = fs::read_to_string(case).unwrap();
    let words = text.lines().find_map(|line| line.strip_prefix("-- error: "));
    let scratch = tempfile::tempdir().unwrap();
    // The cases' paths start at their own folder, but all tests share a working directory.
    let out = format!("'{}/", scratch.path().display());
    let sql = if asked == Asked::Followed { followed(&text) } else { text.clone() };
    let sql = sql.replace("'data/", &format!("'{ROOT}/data/")).replace("'out/", &out);
    let script = Script::new("case", &sql);
    let mut session =
        Session::with_warehouse(scratch.path().join("warehouse").to_str().unwrap()).unwrap();
    prepare(&mut session).unwrap();
    match (run(&script, session, asked).await, words) {
        (Ok(_), Some(_)) => Some("it ran, and should have been refused".to_owned()),
        (Ok(answer), None) => answer.difference(&Answer::recorded(case), has_types(case)),
        (Err(error), Some(words)) if mentions(&script, &error, words) => None,
        (Err(error), _) => Some(format!("failed: {error}")),
    }
}

/// `script` with its files followed. Its query writes its changes to a file, and that is read.
fn followed(script: &str) -> String {
    let script = script.replace("'path' =", "'source.monitor-interval' = '10 ms', 'path' =");
    let (tables, query) = script.trim_end().trim_end_matches(';').rsplit_once(';').unwrap();
    format!(
        "{tables};
         CREATE TEMPORARY TABLE changes
         WITH ('connector' = 'filesystem', 'path' = 'out/changes', 'format' = 'debezium-json')
         AS {query};
         RESET 'table.exec.source.cdc-events-duplicate';
         SELECT * FROM changes;"
    )
}

/// Where Flink cannot read a file, it was given the rows as VALUES, whose types are not the file's.
fn has_types(case: &Path) -> bool {
    let for_flink = fs::read_to_string(case.with_extension("flink.sql"));
    !for_flink.is_ok_and(|text| text.starts_with("-- Flink cannot read this"))
}

/// Whether an error is about the script's mistake, and has all the `words` outside what it quotes.
fn mentions(script: &Script, error: &Error, words: &str) -> bool {
    let rendered = script.render(error, Style::Plain).to_lowercase();
    let own: Vec<_> = rendered.lines().filter(|line| !line.contains('│')).collect();
    let is_there = |word: &str| own.iter().any(|line| line.contains(&word.to_lowercase()));
    !matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Internal)
        && words.split(" & ").all(is_there)
}

/// The result of the script's last query.
async fn run(script: &Script, mut session: Session, asked: Asked) -> windrow::Result<Answer> {
    let mut answer = Answer::default();
    for statement in script.parse()? {
        match session.execute(&statement).await? {
            Outcome::Rows(mut rows) => {
                let names =
                    rows.schema().fields().iter().map(|f| f.name().clone()).collect::<Vec<_>>();
                let columns = names.iter().cloned().zip(rows.type_names()).collect();
                if asked != Asked::FinalRows {
                    rows = rows.into_changelog().await?;
                }
                let (mut encoder, mut json) =
                    (RowEncoder::new(Format::Json, rows.schema()), vec![]);
                while let Some(batch) = rows.next_batch().await? {
                    encoder.encode(&batch, &mut json)?;
                }
                encoder.finish(&mut json)?;
                let mut values: Vec<Vec<Value>> = Vec::new();
                for line in str::from_utf8(&json).unwrap().lines() {
                    let object: Value = serde_json::from_str(line).unwrap();
                    let row: Vec<_> = names.iter().map(|name| object[name].clone()).collect();
                    if asked != Asked::FinalRows && (object["op"] == "-U" || object["op"] == "-D") {
                        let held = values.iter().rposition(|held| *held == row);
                        values
                            .swap_remove(held.unwrap_or_else(|| panic!("{line} was never given")));
                    } else {
                        values.push(row);
                    }
                }
                answer = Answer::new(columns, values);
            }
            Outcome::Insert(mut insert) if asked == Asked::Followed => {
                assert!(!insert.is_bounded());
                insert.drain_on_stop();
                insert.run_until(async {}).await?;
            }
            Outcome::Insert(insert) => drop(insert.run().await?),
            _ => {}
        }
    }
    Ok(answer)
}

#[derive(Default)]
struct Answer {
    /// Names and types.
    columns: Vec<(String, String)>,
    /// Sorted.
    rows: Vec<Vec<Cell>>,
}

/// One spelling for a value from either side. A DECIMAL is text, so that its scale counts.
#[derive(Debug)]
enum Cell {
    Exact(Option<String>),
    Float { value: f64, tolerance: f64 },
}

impl Answer {
    fn new(columns: Vec<(String, String)>, rows: Vec<Vec<Value>>) -> Self {
        let cells =
            |row: Vec<Value>| row.iter().zip(&columns).map(|(v, c)| Cell::new(v, &c.1)).collect();
        let mut rows: Vec<Vec<Cell>> = rows.into_iter().map(cells).collect();
        // Floats come last, since the two sides may round them differently.
        rows.sort_by_cached_key(|row| {
            let key = |cell: &Cell| match cell {
                Cell::Exact(text) => (text.clone(), None),
                Cell::Float { value, .. } => (None, Some(format!("{value:.5e}"))),
            };
            row.iter().map(key).unzip::<_, _, Vec<_>, Vec<_>>()
        });
        Self { columns, rows }
    }

    fn recorded(case: &Path) -> Self {
        let json = fs::read_to_string(case.with_extension("expected.json")).unwrap();
        let mut recorded: Value = serde_json::from_str(&json).unwrap();
        let columns: Vec<(String, String)> =
            serde_json::from_value(recorded["columns"].take()).unwrap();
        // Arrow's strings have no length, and an interval is shown as a string.
        let ours = |flink: String| match flink.strip_suffix(" WITH LOCAL TIME ZONE") {
            Some(timestamp) => timestamp.replace("TIMESTAMP", "TIMESTAMP_LTZ"),
            None if ["VARCHAR(", "CHAR(", "INTERVAL "].iter().any(|t| flink.starts_with(t)) => {
                "STRING".to_owned()
            }
            None => flink,
        };
        let columns = columns.into_iter().map(|(name, flink)| (name, ours(flink))).collect();
        Self::new(columns, serde_json::from_value(recorded["rows"].take()).unwrap())
    }

    fn difference(&self, expected: &Self, with_types: bool) -> Option<String> {
        let names = |of: &Self| Vec::from_iter(of.columns.iter().map(|it| it.0.clone()));
        if names(self) != names(expected) || (with_types && self.columns != expected.columns) {
            return Some(format!("columns {:?}, expected {:?}", self.columns, expected.columns));
        }
        let counts = format!("{} rows, expected {}", self.rows.len(), expected.rows.len());
        match self.rows.iter().zip(&expected.rows).find(|(ours, theirs)| ours != theirs) {
            Some((ours, theirs)) => Some(format!("row {ours:?}, expected {theirs:?} ({counts})")),
            None => (self.rows.len() != expected.rows.len()).then_some(counts),
        }
    }
}

impl Cell {
    fn new(value: &Value, sql_type: &str) -> Self {
        let text = match value {
            Value::Null => return Self::Exact(None),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let float = |tolerance| Self::Float { value: text.parse().unwrap(), tolerance };
        Self::Exact(Some(match sql_type {
            "FLOAT" => return float(1e-5),
            "DOUBLE" => return float(1e-9),
            "BOOLEAN" => text.to_lowercase(),
            // Java writes a very small decimal with an exponent.
            _ if sql_type.starts_with("DECIMAL") && text.contains('E') => {
                rust_decimal::Decimal::from_scientific(&text).unwrap().to_string()
            }
            _ if sql_type.starts_with("TIME") && text.contains('.') => {
                text.trim_end_matches('0').trim_end_matches('.').to_owned()
            }
            _ => text,
        }))
    }
}

impl PartialEq for Cell {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Exact(ours), Self::Exact(theirs)) => ours == theirs,
            (Self::Float { value: a, tolerance }, Self::Float { value: b, .. }) => {
                let is_close = (a - b).abs() <= (tolerance * a.abs().max(b.abs())).max(1e-9);
                a.total_cmp(b).is_eq() || (a.is_finite() && b.is_finite() && is_close)
            }
            _ => false,
        }
    }
}
