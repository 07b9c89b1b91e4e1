//! Jobs whose time of day is set back or forward while they run.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use tokio::task::JoinHandle;
use windrow::arrow::array::{AsArray, Int64Array, RecordBatch};
use windrow::arrow::datatypes::Int64Type;
use windrow::{BoxError, Input, Job, Outcome, Script, Session, Summary};

use crate::clock::{HOUR_MS, SettableClock};
use crate::sandbox::Sandbox;

/// Only there to end a test that hangs.
const PATIENCE: Duration = Duration::from_secs(60);

/// A job that counts the rows of one key into the table `counts`, and has read one row.
struct Counting {
    session: Session,
    job: Job,
    running: JoinHandle<windrow::Result<Summary>>,
    _rows: UnboundedSender<RecordBatch>,
}

impl Counting {
    async fn start(sandbox: &Sandbox, clock: &Arc<SettableClock>) -> Self {
        let mut session = Session::with_warehouse(sandbox.path("w").to_str().unwrap()).unwrap();
        session.use_clock(clock.clone());
        let row = RecordBatch::try_from_iter([("k", Arc::new(Int64Array::from(vec![1])) as _)]);
        let (row, (rows, stream)) = (row.unwrap(), unbounded());
        let input = Input::endless_stream(row.schema(), stream.map(Ok::<_, BoxError>));
        session.register_table("t", input).unwrap();
        let setup = "SET 'table.exec.state.ttl' = '1 h';
            CREATE TABLE IF NOT EXISTS counts (k BIGINT PRIMARY KEY NOT ENFORCED, n BIGINT)";
        session.sql(setup).await.unwrap();
        let insert = Script::new("test", "INSERT INTO counts SELECT k, COUNT(*) FROM t GROUP BY k");
        let Outcome::Insert(insert) = session.execute(&insert.parse().unwrap()[0]).await.unwrap()
        else {
            panic!("an INSERT gave something else");
        };
        let (job, running) = (insert.job(), tokio::spawn(insert.run()));
        rows.unbounded_send(row).unwrap();
        while job.rows_written() == 0 {
            assert!(!running.is_finished());
            tokio::task::yield_now().await;
        }
        Self { session, job, running, _rows: rows }
    }

    /// Gives the count that the table has then.
    async fn stop(mut self) -> Option<i64> {
        self.job.stop();
        self.running.await.unwrap().unwrap();
        committed(&mut self.session).await
    }
}

async fn committed(session: &mut Session) -> Option<i64> {
    let rows = session.sql("SELECT n FROM counts").await.unwrap().collect().await.unwrap();
    rows.iter().flat_map(|rows| rows.column(0).as_primitive::<Int64Type>()).next().flatten()
}

#[tokio::test]
async fn commits_go_on_when_the_clock_is_set_back() {
    let (sandbox, clock) = (Sandbox::new(), SettableClock::new());
    let mut counting = Counting::start(&sandbox, &clock).await;
    clock.set_forward(-HOUR_MS);
    assert_eq!(committed(&mut counting.session).await, None);
    clock.pass(5000);
    let commit = async {
        while committed(&mut counting.session).await != Some(1) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(PATIENCE, commit).await.unwrap();
    assert_eq!(counting.stop().await, Some(1));
}

#[tokio::test]
async fn state_ages_between_runs_but_not_when_the_clock_is_set() {
    for set_ms in [-5 * HOUR_MS, 5 * HOUR_MS] {
        let (sandbox, clock) = (Sandbox::new(), SettableClock::new());
        let counting = Counting::start(&sandbox, &clock).await;
        clock.set_forward(set_ms);
        assert_eq!(counting.stop().await, Some(1));
        clock.pass(HOUR_MS - 1);
        assert_eq!(Counting::start(&sandbox, &clock).await.stop().await, Some(2));
        clock.pass(HOUR_MS);
        assert_eq!(Counting::start(&sandbox, &clock).await.stop().await, Some(1));
    }
}

#[tokio::test]
async fn datagen_keeps_its_rate_when_the_clock_is_set() {
    let (mut session, clock) = (Session::new().unwrap(), SettableClock::new());
    session.use_clock(clock.clone());
    let sql = "CREATE TABLE t (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '1');
               SELECT n FROM t";
    let mut rows = session.sql(sql).await.unwrap();
    for set_ms in [-HOUR_MS, 2 * HOUR_MS, 0] {
        let batch = tokio::time::timeout(PATIENCE, rows.next_batch()).await.unwrap();
        assert_eq!(batch.unwrap().unwrap().num_rows(), 1);
        clock.set_forward(set_ms);
        clock.pass(1000);
    }
}
