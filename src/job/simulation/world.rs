//! The files of a simulated job, and its runs over them.

use std::fmt::Write;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use tempfile::TempDir;
use tokio::runtime::Builder;

use super::faults::{CAUSE, Fate, FaultySink, FaultyStore, Plan};
use crate::job::Insert;
use crate::job::target::Target;
use crate::{Format, Outcome, RowEncoder, Script, Session};

const FILE_ROWS: usize = 30;
const STEP_ROWS: usize = 20;
const COLUMNS: &str = "ts TIMESTAMP(3), k STRING, a BIGINT, b BIGINT";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Input {
    Bounded,
    /// The job ends by being drained.
    Followed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Done,
    /// By a fault, in this call.
    Struck(&'static str),
}

pub(super) struct World {
    folder: TempDir,
    statement: String,
}

impl World {
    /// Two files of rows, some of them late, and a file of changes.
    pub(super) fn new(rng: &mut Rng, statement: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("in")).unwrap();
        for name in ["in/a.csv", "in/b.csv"] {
            let mut text = String::new();
            for row in 0..FILE_ROWS {
                let second = 100 + 10 * row - rng.usize(..if row % 6 == 5 { 100 } else { 12 });
                let (key, value) = (rng.char('a'..='c'), rng.u8(..16));
                writeln!(text, "2020-01-01 00:{:02}:{:02},{key},{value}", second / 60, second % 60)
                    .unwrap();
            }
            write_settled(&folder.path().join(name), &text);
        }
        write_settled(&folder.path().join("changes.json"), &changes(rng));
        Self { folder, statement: statement.to_owned() }
    }

    /// All that a job writes is beneath it.
    fn disk(&self) -> PathBuf {
        self.folder.path().join("disk")
    }

    pub(super) fn reset(&self) {
        let _ = fs::remove_dir_all(self.disk());
        fs::create_dir_all(self.disk().join("files")).unwrap();
    }

    /// The rows of the job when it takes no checkpoint.
    pub(super) fn uninterrupted(&self) -> String {
        self.reset();
        block_on(async {
            let insert = self.plan(self.session(), Input::Bounded).await;
            assert!(insert.checkpoints.is_none());
            insert.run().await.unwrap();
        });
        self.rows()
    }

    /// Whether a job that ends has committed and removed its checkpoint: to run it again would be
    /// to run another.
    pub(super) fn has_finished(&self, expected: &str) -> bool {
        let jobs = fs::read_dir(self.disk().join("warehouse/.checkpoints")).unwrap();
        let mut checkpoints = jobs.flat_map(|job| fs::read_dir(job.unwrap().path()).unwrap());
        checkpoints.next().is_none() && self.rows() == expected
    }

    /// Runs the job. If it is followed, it is drained at once, or midway if it `is_first`.
    pub(super) fn live(
        &self,
        input: Input,
        (threads, memory): (usize, &str),
        plan: Option<Plan>,
        is_first: bool,
    ) -> Ending {
        let (fate, image) =
            (Arc::new(Fate { plan, ..Fate::default() }), self.disk().with_extension("image"));
        let outcome = block_on(async {
            let mut session = self.session();
            session.use_clock(Arc::clone(&fate) as _);
            session.set("parallelism.default", &threads.to_string()).unwrap();
            session.set("windrow.memory-limit", memory).unwrap();
            let interval = if input == Input::Bounded { "1 ms" } else { "1 h" };
            session.set("execution.checkpointing.interval", interval).unwrap();
            let insert = subject_to(self.plan(session, input).await, &fate);
            let (mut prepared, midway) = (fate.prepared.subscribe(), 2 * insert.targets.len());
            let stop = async {
                let is_time =
                    |count: &_| input == Input::Followed && (!is_first || *count >= midway);
                prepared.wait_for(is_time).await.unwrap();
            };
            let mut running = Box::pin(insert.run_until(stop));
            tokio::select! {
                outcome = &mut running => Some(outcome),
                // Taken before the job is dropped, since a process that dies cleans nothing up.
                () = fate.crash.notified() => {
                    copy(&self.disk(), &image);
                    None
                }
            }
        });
        match (outcome, *fate.struck.lock()) {
            (None, Some(call)) => {
                fs::remove_dir_all(self.disk()).unwrap();
                fs::rename(image, self.disk()).unwrap();
                Ending::Struck(call)
            }
            (Some(Err(error)), Some(call)) if error.to_string().contains(CAUSE) => {
                Ending::Struck(call)
            }
            (Some(Err(error)), _) if error.to_string().contains("ended for good") => Ending::Done,
            (Some(Ok(_)), None) => Ending::Done,
            other => panic!("{plan:?}: {other:?}"),
        }
    }

    /// The rows of all the tables that the job writes, as CSV.
    pub(super) fn rows(&self) -> String {
        let tables = ["appended", "keyed", "summed", "marked", "files"].into_iter();
        let queries = tables
            .filter(|table| self.statement.contains(&format!("INTO {table}")))
            .map(|table| format!("SELECT * FROM {table} ORDER BY ts, k, a, b;"));
        let script =
            Script::new("rows", &(self.tables(Input::Bounded) + &String::from_iter(queries)));
        block_on(async {
            let (mut session, mut csv) = (self.session(), Vec::new());
            for statement in script.parse().unwrap() {
                if let Outcome::Rows(mut rows) = session.execute(&statement).await.unwrap() {
                    let mut encoder = RowEncoder::new(Format::Csv, rows.schema());
                    while let Some(batch) = rows.next_batch().await.unwrap() {
                        encoder.encode(&batch, &mut csv).unwrap();
                    }
                }
            }
            String::from_utf8(csv).unwrap()
        })
    }

    fn session(&self) -> Session {
        Session::with_warehouse(self.disk().join("warehouse").to_str().unwrap()).unwrap()
    }

    async fn plan(&self, mut session: Session, input: Input) -> Insert {
        session.set("windrow.batch-size", &STEP_ROWS.to_string()).unwrap();
        let script = Script::new("job", &(self.tables(input) + &self.statement));
        for statement in script.parse().unwrap() {
            if let Outcome::Insert(insert) = session.execute(&statement).await.unwrap() {
                return *insert;
            }
        }
        panic!("the script has no INSERT")
    }

    fn tables(&self, input: Input) -> String {
        let in_format = |format, name| {
            let path = self.folder.path().join(name);
            format!(
                "'connector' = 'filesystem', 'format' = '{format}', 'path' = '{}'",
                path.display()
            )
        };
        let at = |folder| in_format("csv", folder);
        let follow =
            if input == Input::Followed { ", 'source.monitor-interval' = '1 h'" } else { "" };
        let keyed = |options| format!(", PRIMARY KEY (ts, k) NOT ENFORCED) USING paimon {options}");
        let sums = "WITH ('merge-engine' = 'aggregation', 'changelog-producer' = 'lookup',
            'fields.default-aggregate-function' = 'sum')";
        let sinks = [
            ("appended", ") USING paimon".to_owned()),
            ("keyed", keyed("")),
            ("summed", keyed(sums)),
            ("marked", keyed("WITH ('deletion-vectors.enabled' = 'true')")),
            ("files", format!(") WITH ({})", at("disk/files"))),
        ];
        let sinks =
            sinks.iter().filter(|(name, _)| self.statement.contains(&format!("INTO {name}")));
        format!(
            "CREATE TABLE t (
               ts TIMESTAMP(3), k STRING, v BIGINT, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
             ) WITH ({}{follow});
             CREATE TABLE changes (
               id BIGINT PRIMARY KEY NOT ENFORCED, ts TIMESTAMP(3), k STRING, v BIGINT,
               WATERMARK FOR ts AS ts - INTERVAL '1' MINUTE
             ) WITH ({}{follow}); {}",
            at("in"),
            in_format("debezium-json", "changes.json"),
            String::from_iter(
                sinks.map(|(name, rest)| format!("CREATE TABLE {name} ({COLUMNS}{rest};"))
            )
        )
    }
}

/// Debezium's messages for a table with up to 16 rows.
fn changes(rng: &mut Rng) -> String {
    let (mut rows, mut text) = ([const { None }; 16], String::new());
    for change in 0..2 * FILE_ROWS {
        let (id, second) = (rng.usize(..rows.len()), 100 + 5 * change);
        let time = format!("2020-01-01 00:{:02}:{:02}", second / 60, second % 60);
        let (key, value) = (rng.char('a'..='c'), rng.u8(..16));
        let new = format!(r#"{{"id":{id},"ts":"{time}","k":"{key}","v":{value}}}"#);
        let old = rows[id].replace(new.clone());
        let message = match old {
            None => format!(r#""op":"c","after":{new}"#),
            Some(old) if change % 5 > 0 => format!(r#""op":"u","before":{old},"after":{new}"#),
            Some(old) => {
                rows[id] = None;
                format!(r#""op":"d","before":{old}"#)
            }
        };
        writeln!(text, "{{{message}}}").unwrap();
    }
    text
}

/// A followed file that is new would be given time to settle.
fn write_settled(path: &Path, text: &str) {
    fs::write(path, text).unwrap();
    File::open(path).unwrap().set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
}

fn subject_to(mut insert: Insert, fate: &Arc<Fate>) -> Insert {
    let (store, _) = insert.checkpoints.as_mut().unwrap();
    store.folder.wrap(|files| Arc::new(FaultyStore::new(files, Arc::clone(fate))));
    let wrap = |mut target: Target| {
        target.sink = Box::new(FaultySink(target.sink, Arc::clone(fate)));
        target
    };
    insert.targets = insert.targets.into_iter().map(wrap).collect();
    insert.drain_on_stop();
    insert
}

/// Runs `work` on a runtime of its own, whose tasks have all ended when this returns.
fn block_on<T>(work: impl Future<Output = T>) -> T {
    Builder::new_current_thread().enable_all().build().unwrap().block_on(Box::pin(work))
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    for entry in fs::read_dir(from).unwrap().flatten() {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() {
            copy(&from, &to);
        } else {
            // A write that is under way may have renamed its draft.
            assert!(fs::copy(&from, to).is_ok() || !from.exists());
        }
    }
}
