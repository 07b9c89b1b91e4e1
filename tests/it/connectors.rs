//! A connector and a format that are written outside the crate, with its public API alone.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use windrow::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Int64Array, RecordBatch, RecordBatchOptions,
};
use windrow::arrow::datatypes::{DataType, Fields, Int64Type, SchemaRef};
use windrow::connector::{
    Connector, ConnectorContext, DecodedBatch, DecodedBlock, Fault, Format, MessageDecoder,
    Options, Owner, PendingCommit, Piece, Scan, Sink, SinkMode, Source, Split, SplitEnumerator,
    SplitPosition, TableSpec, async_trait,
};
use windrow::datafusion::catalog::Session as PlanningSession;
use windrow::datafusion::error::Result as DataFusionResult;
use windrow::{Error, ErrorKind, Result, Session};

use crate::live::{RunningInsert, has_ended, session, until};

/// Whole numbers in one radix, with a space between them.
#[derive(Debug, Clone)]
struct Numbers {
    radix: u32,
    /// Where each wanted column is in a message.
    positions: Vec<usize>,
}

#[async_trait]
impl Format for Numbers {
    fn check(&self, columns: &Fields) -> Result<()> {
        match columns.iter().find(|column| column.data_type() != &DataType::Int64) {
            Some(other) => {
                Err(Error::new(ErrorKind::Script, format!("`{}` is no BIGINT", other.name())))
            }
            None => Ok(()),
        }
    }

    fn decoder(&self, declared: &Fields, wanted: &Fields) -> Box<dyn MessageDecoder> {
        let positions = wanted.iter().map(|column| declared.find(column.name()).unwrap().0);
        Box::new(Self { radix: self.radix, positions: positions.collect() })
    }

    async fn encode(&self, rows: &RecordBatch) -> Result<BinaryArray> {
        let message = |row| {
            let value =
                |column: &ArrayRef| column.as_primitive::<Int64Type>().value(row).to_string();
            Vec::from_iter(rows.columns().iter().map(value)).join(" ")
        };
        Ok(BinaryArray::from_iter_values((0..rows.num_rows()).map(message)))
    }
}

#[async_trait]
impl MessageDecoder for Numbers {
    async fn decode(&self, messages: &BinaryArray) -> Result<DecodedBlock, Fault> {
        let column = |position: &usize| {
            let value = |(offset, message): (usize, Option<&[u8]>)| {
                let word =
                    str::from_utf8(message.unwrap()).unwrap().split(' ').nth(*position).unwrap();
                i64::from_str_radix(word, self.radix)
                    .map_err(|cause| Fault { offset, error: Error::new(ErrorKind::Data, cause) })
            };
            let values = messages.iter().enumerate().map(value).collect::<Result<Vec<_>, _>>()?;
            Ok(Arc::new(Int64Array::from(values)) as ArrayRef)
        };
        let columns = self.positions.iter().map(column).collect::<Result<_, _>>()?;
        Ok(DecodedBlock::new(columns, (0..messages.len()).collect()))
    }
}

/// Messages that are only ever appended.
#[derive(Debug, Default)]
struct Log {
    messages: Mutex<Vec<String>>,
    /// The number of the last commit of each job.
    commits: Mutex<BTreeMap<String, u64>>,
    fails_next_commit: AtomicBool,
}

impl Log {
    fn append(&self, messages: impl IntoIterator<Item = String>) {
        self.messages.lock().unwrap().extend(messages);
    }

    fn read(&self) -> Vec<String> {
        self.messages.lock().unwrap().clone()
    }
}

/// The connector: logs by name.
#[derive(Debug, Default, Clone)]
struct Logs(Arc<Mutex<BTreeMap<String, Arc<Log>>>>);

impl Logs {
    fn log(&self, name: &str) -> Arc<Log> {
        Arc::clone(self.0.lock().unwrap().entry(name.to_owned()).or_default())
    }

    fn open(
        &self,
        table: &TableSpec,
        options: &mut Options,
        context: &ConnectorContext,
    ) -> Result<LogTable> {
        let (log, format) =
            (self.log(&options.take_required("log")?), context.take_format(options)?);
        format.check(table.schema().fields())?;
        let poll = options.take_duration("poll")?.unwrap_or(Duration::from_millis(2));
        Ok(LogTable { log, format, poll, schema: table.schema() })
    }
}

#[async_trait]
impl Connector for Logs {
    fn source(
        &self,
        table: &TableSpec,
        options: &mut Options,
        context: &ConnectorContext,
    ) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(self.open(table, options, context)?))
    }

    async fn sink(
        &self,
        table: &TableSpec,
        options: &mut Options,
        context: &ConnectorContext<'_>,
    ) -> Result<Box<dyn Sink>> {
        let table = self.open(table, options, context)?;
        Ok(Box::new(LogSink { table, user: String::new(), written: Vec::new() }))
    }

    fn identifying_options(&self) -> &[&str] {
        &["log"]
    }
}

#[derive(Debug, Clone)]
struct LogTable {
    log: Arc<Log>,
    format: Arc<dyn Format>,
    poll: Duration,
    schema: SchemaRef,
}

#[async_trait]
impl Source for LogTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn is_bounded(&self) -> bool {
        false
    }

    fn enumerator(
        &self,
        scan: &Scan,
        _: &dyn PlanningSession,
    ) -> DataFusionResult<Option<Arc<dyn SplitEnumerator>>> {
        let (table, scan) = (self.clone(), scan.clone());
        Ok(Some(Arc::new(LogScan { table, scan, start: 0, is_finishing: Arc::default() })))
    }
}

/// The one split of a log, and its enumerator.
#[derive(Debug, Clone)]
struct LogScan {
    table: LogTable,
    scan: Scan,
    start: i64,
    is_finishing: Arc<AtomicBool>,
}

impl LogScan {
    async fn decode(self, first: i64, messages: Vec<String>) -> DataFusionResult<DecodedBatch> {
        let decoder =
            self.table.format.decoder(self.table.schema.fields(), self.scan.schema.fields());
        let block = decoder
            .decode(&BinaryArray::from_iter_values(&messages))
            .await
            .map_err(|it| it.error)?;
        let count = RecordBatchOptions::new().with_row_count(Some(block.offsets.len()));
        let mut batch = DecodedBatch::from(RecordBatch::try_new_with_options(
            self.scan.schema,
            block.columns,
            &count,
        )?);
        batch.offsets = Some(
            block.offsets.into_iter().chain([messages.len()]).map(|at| first + at as i64).collect(),
        );
        Ok(batch)
    }
}

impl SplitEnumerator for LogScan {
    fn splits(
        &self,
        positions: Option<Vec<SplitPosition>>,
    ) -> BoxStream<'static, DataFusionResult<Vec<Arc<dyn Split>>>> {
        let start = positions.iter().flatten().next().map_or(0, |position| position.offset);
        stream::iter([Ok(vec![Arc::new(Self { start, ..self.clone() }) as _])]).boxed()
    }

    fn finish(&self) {
        self.is_finishing.store(true, Ordering::Release);
    }
}

impl Split for LogScan {
    fn name(&self) -> &str {
        "log"
    }

    fn is_bounded(&self) -> bool {
        false
    }

    fn start_offset(&self) -> i64 {
        self.start
    }

    fn read(&self) -> BoxStream<'static, DataFusionResult<Piece>> {
        let next_piece = |(scan, next): (Self, i64)| async move {
            loop {
                let is_finishing = scan.is_finishing.load(Ordering::Acquire);
                let messages = scan.table.log.read().split_off(next as usize);
                if !messages.is_empty() {
                    let end = next + messages.len() as i64;
                    return Some((
                        Ok(stream::once(scan.clone().decode(next, messages)).boxed()),
                        (scan, end),
                    ));
                } else if is_finishing {
                    return None;
                }
                tokio::time::sleep(scan.table.poll).await;
            }
        };
        stream::unfold((self.clone(), self.start), next_piece).boxed()
    }
}

/// Its pending commit has the commit's number on the first line, and then the messages.
struct LogSink {
    table: LogTable,
    user: String,
    written: Vec<String>,
}

#[async_trait]
impl Sink for LogSink {
    fn mode(&self) -> SinkMode {
        SinkMode::Append
    }

    async fn resume(&mut self, owner: &Owner, last: Option<PendingCommit>) -> Result<()> {
        self.user.clone_from(&owner.user);
        match last {
            Some(pending) => self.commit(pending).await,
            None => Ok(()),
        }
    }

    async fn write(&mut self, rows: RecordBatch) -> Result<()> {
        let messages = self.table.format.encode(&rows).await?;
        self.written
            .extend(messages.iter().flatten().map(|it| String::from_utf8_lossy(it).into_owned()));
        Ok(())
    }

    async fn prepare(&mut self, number: u64) -> Result<PendingCommit> {
        let lines = Vec::from_iter([number.to_string()].into_iter().chain(self.written.drain(..)));
        Ok(PendingCommit(lines.join("\n").into_bytes()))
    }

    async fn commit(&mut self, PendingCommit(bytes): PendingCommit) -> Result<()> {
        let (log, text) = (&self.table.log, String::from_utf8(bytes).unwrap());
        let (number, messages) = text.split_once('\n').unwrap_or((&text, ""));
        if !messages.is_empty() && log.fails_next_commit.swap(false, Ordering::AcqRel) {
            return Err(Error::new(ErrorKind::Io, "the log is away"));
        }
        let (number, mut commits) = (number.parse().unwrap(), log.commits.lock().unwrap());
        if commits.insert(self.user.clone(), number) < Some(number) {
            log.append(messages.lines().map(str::to_owned));
        }
        Ok(())
    }
}

async fn declare(session: &mut Session, source_options: &str) {
    let ddl = format!(
        "DROP TEMPORARY TABLE IF EXISTS events;
         CREATE TEMPORARY TABLE events (
           unused BIGINT, s BIGINT, n BIGINT, ts AS TO_TIMESTAMP_LTZ(s, 0), WATERMARK FOR ts AS ts
         ) WITH ('connector' = 'log', 'format' = 'numbers', 'numbers.radix' = '16', {source_options})"
    );
    session.sql(&ddl).await.unwrap();
}

async fn session_with_logs() -> (Session, Logs, tempfile::TempDir) {
    let ((mut session, warehouse), logs) = (session(), Logs::default());
    session.register_connector("log", logs.clone()).unwrap();
    let numbers = |options: &mut Options| {
        let radix = options.take_parsed("numbers.radix", "a number", |it| it.parse().ok())?;
        Ok(Numbers { radix: radix.unwrap_or(10), positions: Vec::new() })
    };
    session.register_format("numbers", numbers).unwrap();
    let ddl = "SET 'execution.checkpointing.interval' = '10 ms';
               CREATE TEMPORARY TABLE sums (first_s BIGINT, total BIGINT)
               WITH ('connector' = 'log', 'log' = 'out', 'format' = 'json')";
    session.sql(ddl).await.unwrap();
    declare(&mut session, "'log' = 'in'").await;
    (session, logs, warehouse)
}

const JOB: &str = "INSERT INTO sums SELECT MIN(s), SUM(n)
    FROM TABLE(TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '10' SECOND)) GROUP BY window_start, window_end";

fn events(seconds: std::ops::Range<i64>) -> impl Iterator<Item = String> {
    seconds.map(|second| format!("? {second:x} {second:x}"))
}

#[tokio::test(flavor = "multi_thread")]
async fn it_writes_each_window_once_across_a_stop_a_failed_commit_and_a_crash() {
    let (mut session, logs, _warehouse) = session_with_logs().await;
    let (input, output) = (logs.log("in"), logs.log("out"));

    input.append(events(0..15));
    let insert = RunningInsert::start(&mut session, JOB).await;
    until(|| output.read().len() == 1).await;
    insert.stop().await.unwrap();

    output.fails_next_commit.store(true, Ordering::Release);
    input.append(events(15..25));
    let insert = RunningInsert::start(&mut session, JOB).await;
    until(|| has_ended(&insert.job)).await;
    assert_eq!(insert.stop().await.unwrap_err().to_string(), "the log is away");
    assert_eq!(output.read().len(), 1);

    input.append(events(25..35));
    let insert = RunningInsert::start(&mut session, JOB).await;
    until(|| output.read().len() >= 3).await;
    insert.crash().await;

    declare(&mut session, "'log' = 'in', 'poll' = '1 ms'").await;
    input.append(events(35..45));
    let insert = RunningInsert::start(&mut session, JOB).await;
    until(|| output.read().len() >= 4).await;
    assert_eq!(insert.stop().await.unwrap().progress.rows_read, 10);
    let window = |first: i64| format!(r#"{{"first_s":{first},"total":{}}}"#, 10 * first + 45);
    assert_eq!(output.read(), [0, 10, 20, 30].map(window));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_checkpoint_is_not_applied_to_another_table_of_the_connector() {
    let (mut session, logs, _warehouse) = session_with_logs().await;
    session.set("pipeline.name", "sums").unwrap();
    logs.log("in").append(events(0..15));
    let insert = RunningInsert::start(&mut session, JOB).await;
    until(|| logs.log("out").read().len() == 1).await;
    insert.stop().await.unwrap();

    declare(&mut session, "'log' = 'other'").await;
    let insert = RunningInsert::start(&mut session, JOB).await;
    until(|| has_ended(&insert.job)).await;
    let error = insert.stop().await.unwrap_err().to_string();
    assert!(error.contains("log=in") && error.contains("log=other"), "{error}");
}

#[tokio::test]
async fn a_format_of_the_program_writes_too() {
    let (mut session, logs, _warehouse) = session_with_logs().await;
    let script = "CREATE TEMPORARY TABLE pairs (a BIGINT, b BIGINT)
                  WITH ('connector' = 'log', 'log' = 'pairs', 'format' = 'numbers');
                  INSERT INTO pairs VALUES (1, 2), (3, 4)";
    session.sql(script).await.unwrap();
    assert_eq!(logs.log("pairs").read(), ["1 2", "3 4"]);
}

#[tokio::test]
async fn mistakes_are_named() {
    let (mut session, logs, _warehouse) = session_with_logs().await;
    assert_eq!(
        session.register_connector("kafka", logs).unwrap_err().to_string(),
        "there is already a connector 'kafka'"
    );
    let kafka =
        "'connector' = 'kafka', 'topic' = 't', 'properties.bootstrap.servers' = '127.0.0.1:1'";
    for (column, options, message) in [
        (
            "BIGINT",
            "'connector' = 'log', 'log' = 'a', 'pol' = '1 s'",
            "'pol' is not an option of the log connector",
        ),
        ("BIGINT", "'connector' = 'logs'", "there is no connector 'logs'"),
        (
            "BIGINT, m INT METADATA",
            "'connector' = 'log', 'log' = 'a'",
            "the 'log' connector has no metadata 'm'",
        ),
        ("STRING", kafka, "`n` is no BIGINT"),
    ] {
        let script = format!(
            "DROP TEMPORARY TABLE IF EXISTS t;
             CREATE TEMPORARY TABLE t (n {column}) WITH ({options}, 'format' = 'numbers');
             EXPLAIN SELECT * FROM t"
        );
        assert_eq!(session.sql(&script).await.err().unwrap().to_string(), message);
    }
}
