//! Rows that are far out of order, so that each step has rows of hundreds of windows.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::prelude::{SessionContext, col, lit};
use futures::TryStreamExt;
use windrow_udtf::{CheckpointKind, StepOptions, StepSet, StreamTable};

use crate::tables::{Row, Stored, lines, query, run, session};

const STEP_ROWS: usize = 320;

const WINDOWS: [&str; 3] = [
    "tumble('t', 'ts', INTERVAL '2' SECOND)",
    "hop('t', 'ts', INTERVAL '2' SECOND, INTERVAL '6' SECOND)",
    "cumulate('t', 'ts', INTERVAL '2' SECOND, INTERVAL '6' SECOND)",
];

/// A session whose table `t` has `rows`, and a watermark that is so many seconds behind.
fn delayed(rows: Vec<Row>, delay_s: i32) -> SessionContext {
    let (context, table) = (session(), StreamTable::new("t", Arc::new(Stored::new(vec![rows]))));
    let watermark = col("ts") - lit(ScalarValue::new_interval_dt(0, delay_s * 1000));
    context.register_table("t", Arc::new(table.with_watermark("ts", watermark).unwrap())).unwrap();
    context
}

/// Five rows a second, each up to 300 seconds behind. Every third step has only a few seconds.
fn disordered() -> Vec<Row> {
    let row = |n: i64| {
        let is_calm = n as usize / STEP_ROWS % 3 == 1;
        let behind = if is_calm { 40 } else { n * 7919 % 300 };
        (300 + n / 5 - behind, ["a", "b", "c"][(n * n % 7 % 3) as usize], n)
    };
    (0..9 * STEP_ROWS as i64).map(row).collect()
}

/// The rows of a job that is restored from its checkpoints after every second step.
async fn with_restarts(context: &SessionContext, sql: &str) -> Vec<String> {
    let (mut rows, mut parts) = (Vec::new(), Vec::<Vec<u8>>::new());
    loop {
        let mut options = StepOptions::default();
        (options.step_rows, options.saved_as) = (Some(STEP_ROWS), Some("job".to_owned()));
        let state = context.state();
        let plan = state.create_logical_plan(sql).await.unwrap();
        let mut steps = StepSet::plan(&state, &[(plan, options)]).await.unwrap();
        let mut recovery = steps.recovery();
        parts.drain(..).for_each(|part| recovery.add(&part).unwrap());
        steps.start(recovery).await.unwrap();
        for checkpoint_kind in [CheckpointKind::Full, CheckpointKind::Incremental] {
            let Some(outputs) = steps.next_step().await.unwrap() else { return rows };
            for (_, output) in outputs {
                rows.extend(lines(&output.try_collect::<Vec<_>>().await.unwrap()));
            }
            parts.extend(steps.save(checkpoint_kind).unwrap().encode().0.map(Result::unwrap));
        }
    }
}

/// Steps of a few rows are the oracle, since they touch few windows.
#[tokio::test]
async fn the_results_are_those_of_small_steps_with_late_rows_and_restarts_too() {
    let order_free = "count(*), sum(v), count(DISTINCT v % 3)";
    let jobs = WINDOWS.map(|windows| (windows, order_free));
    for (windows, calls) in jobs.into_iter().chain([(WINDOWS[0], "array_agg(v), last_value(v)")]) {
        let context = delayed(disordered(), 250);
        let sql = format!(
            "SELECT window_end, k, {calls} FROM {windows} GROUP BY window_start, window_end, k"
        );
        let (expected, progress) = run(&context, &sql, 16, || ()).await.unwrap();
        assert!(expected.len() > 500 && progress.rows_late > 0, "{sql}");
        assert_eq!(run(&context, &sql, STEP_ROWS, || ()).await.unwrap().0, expected, "{sql}");
        assert_eq!(with_restarts(&context, &sql).await, expected, "{sql}");
    }
}

#[tokio::test]
async fn a_window_with_a_row_or_two_takes_no_columns_of_its_own() {
    const ROWS: i64 = 8000;
    for windows in WINDOWS {
        let context = delayed((0..ROWS).map(|n| (n * 7919 % ROWS, "a", n)).collect(), 100_000);
        let sql = format!("SELECT sum(v) FROM {windows} GROUP BY window_start, window_end");
        let (pool, mut peak) = (context.runtime_env().memory_pool.clone(), 0);
        run(&context, &sql, 1000, || peak = peak.max(pool.reserved())).await.unwrap();
        // State is reserved four times over. An array alone takes about 100 bytes.
        assert!((1..4 * 50 * ROWS as usize).contains(&peak), "{windows}: {peak} bytes");
    }
}

#[tokio::test]
async fn thousands_of_sessions_of_one_key_merge_in_any_order() {
    // Each ten seconds have a session of five rows, which are a second apart.
    let row = |n: i64| (n / 5 * 10 + n % 5, "a", n);
    let context = delayed((0..5000).map(|n| row(n * 1237 % 5000)).collect(), 100_000);
    let sql = "SELECT min(v), count(*) FROM session('t', 'ts', INTERVAL '1' SECOND, 'k')
               GROUP BY window_start, window_end, k";
    let expected: Vec<_> = (0..1000).map(|session| format!("{} 5", session * 5)).collect();
    assert_eq!(query(&context, sql).await.unwrap(), expected);
    assert_eq!(with_restarts(&context, sql).await, expected);
}
