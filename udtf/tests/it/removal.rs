//! Followed partitions that are removed as soon as all their rows have been counted.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::{Result, exec_err};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::time::timeout;
use windrow_udtf::{
    CheckpointKind, DecodedBatch, Piece, Scan, Source, Split, SplitEnumerator, SplitPosition,
    StepOptions, StepSet, StreamTable,
};

use crate::tables::{Row, batch, lines, register_delayed, session};

/// Only there to end a test that hangs.
const PATIENCE: Duration = Duration::from_secs(60);

type Partitions = Vec<Arc<dyn Split>>;

/// The files that are there, by name.
#[derive(Debug, Clone, Default)]
struct Folder(Arc<Mutex<BTreeMap<String, Vec<Row>>>>);

#[async_trait]
impl Source for Folder {
    fn schema(&self) -> SchemaRef {
        batch(&[]).schema()
    }

    fn is_bounded(&self) -> bool {
        false
    }

    async fn splits(&self, _: &Scan, _: &dyn Session) -> Result<Partitions> {
        Ok(Vec::new())
    }

    fn enumerator(&self, scan: &Scan, _: &dyn Session) -> Result<Option<Arc<dyn SplitEnumerator>>> {
        let known = Mutex::default();
        Ok(Some(Arc::new(Search { folder: self.clone(), scan: scan.clone(), known })))
    }
}

#[derive(Debug)]
struct Search {
    folder: Folder,
    scan: Scan,
    known: Mutex<Vec<String>>,
}

impl SplitEnumerator for Search {
    fn splits(&self, saved: Option<Vec<SplitPosition>>) -> BoxStream<'static, Result<Partitions>> {
        let (saved, files) = (saved.unwrap_or_default(), self.folder.0.lock());
        let lost = saved.iter().find(|it| !it.is_finished && !files.contains_key(&it.name));
        assert_eq!(lost, None, "the checkpoint needs a file whose rows were all counted");
        let names = saved.iter().map(|it| &it.name).filter(|it| !it.is_empty());
        let removed = names.filter(|it| !files.contains_key(*it));
        *self.known.lock() = removed.chain(files.keys()).cloned().collect();
        let is_due = |name: &&String| !saved.iter().any(|it| it.is_finished && it.name == **name);
        let file = |name: &String| {
            let (folder, scan) = (self.folder.clone(), self.scan.clone());
            Arc::new(File { folder, scan, name: name.clone() }) as _
        };
        let later = stream::repeat(()).then(|()| async {
            tokio::time::sleep(Duration::from_millis(1)).await;
            Ok(Vec::new())
        });
        stream::iter([Ok(files.keys().filter(is_due).map(file).collect())]).chain(later).boxed()
    }

    fn removed(&self) -> Vec<String> {
        let files = self.folder.0.lock();
        self.known.lock().extract_if(.., |name| !files.contains_key(name)).collect()
    }

    fn finish(&self) {}
}

#[derive(Debug)]
struct File {
    folder: Folder,
    scan: Scan,
    name: String,
}

impl Split for File {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_replayable(&self) -> bool {
        true
    }

    /// A piece for every two rows, and an empty one at the end.
    fn read(&self) -> BoxStream<'static, Result<Piece>> {
        let Some(rows) = self.folder.0.lock().get(&self.name).cloned() else {
            return stream::iter([exec_err!("{} is gone", self.name)]).boxed();
        };
        let piece = |rows: &[Row]| {
            let decoded = DecodedBatch::from(batch(rows).project(&self.scan.columns).unwrap());
            Ok(stream::iter([Ok(decoded)]).boxed())
        };
        stream::iter(rows.chunks(2).chain([&[][..]]).map(piece).collect::<Vec<_>>()).boxed()
    }
}

/// A job that takes one row at each step, and goes on from `parts`.
async fn start(folder: &Folder, sql: &str, parts: &[Vec<u8>]) -> StepSet {
    let context = session();
    register_delayed(&context, StreamTable::new("t", Arc::new(folder.clone())));
    let mut options = StepOptions::default();
    (options.step_rows, options.saved_as) = (Some(1), Some("job".to_owned()));
    let state = context.state();
    let plan = state.create_logical_plan(sql).await.unwrap();
    let mut steps = StepSet::plan(&state, &[(plan, options)]).await.unwrap();
    let mut recovery = steps.recovery();
    parts.iter().for_each(|part| recovery.add(part).unwrap());
    steps.start(recovery).await.unwrap();
    steps
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_may_go_as_soon_as_its_rows_are_counted() {
    // The first file ends far ahead of the others, so its end is not due until they have all ended.
    let file = |n: i64| (0..=n % 4).map(|row| (n + 60 * row, "a", 1)).collect::<Vec<Row>>();
    let mut files: BTreeMap<_, _> = (1..12).map(|n| (format!("{n:02}"), file(n))).collect();
    files.insert("00".to_owned(), vec![(0, "a", 1), (600, "a", 1)]);
    let sql = "SELECT window_start, count(*) FROM tumble('t', 'ts', INTERVAL '1' MINUTE)
               GROUP BY window_start, window_end";
    let expected = ["00:00 12", "01:00 9", "02:00 6", "03:00 3"];

    for steps_in_a_run in [1, 3, usize::MAX] {
        let folder = Folder(Arc::new(Mutex::new(files.clone())));
        let (mut rows, mut parts) = (Vec::new(), Vec::new());
        let mut unread: BTreeMap<_, _> = files.iter().map(|(k, v)| (k.clone(), v.len())).collect();
        while rows.len() < expected.len() {
            let mut steps = start(&folder, sql, &parts).await;
            parts =
                steps.save(CheckpointKind::Full).unwrap().encode().0.map(Result::unwrap).collect();
            let unread_at_start = unread.clone();
            for _ in 0..steps_in_a_run {
                let step = timeout(PATIENCE, steps.next_step()).await;
                for (_, output) in step.expect("a window never fires").unwrap().unwrap() {
                    rows.extend(lines(&output.try_collect::<Vec<_>>().await.unwrap()));
                }
                for file in steps.monitor().tables().remove(0).partitions {
                    let left = unread_at_start[&file.name] - file.rows_read as usize;
                    unread.insert(file.name, left);
                }
                folder.0.lock().retain(|name, _| unread[name] > 0);
                parts.extend(
                    steps.save(CheckpointKind::Incremental).unwrap().encode().0.map(Result::unwrap),
                );
                if rows.len() == expected.len() {
                    break;
                }
            }
            if rows.len() == expected.len() {
                // An idle job still hears of removals, and the monitor then lets go of the files.
                let monitor = steps.monitor();
                let idle = async {
                    while !monitor.tables()[0].partitions.is_empty() {
                        let _ = timeout(Duration::from_millis(5), steps.ready()).await;
                    }
                };
                timeout(PATIENCE, idle).await.expect("the monitor keeps a removed file");
            }
        }
        assert_eq!(rows, expected, "with {steps_in_a_run} steps in a run");
    }
}
