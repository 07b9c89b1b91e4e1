//! The aggregate's state follows the open windows, and any function works with it.

mod lifetime;
mod shuffled;

use crate::tables::{Row, query, run, session_with};

const WINDOWS: [&str; 3] = [
    "tumble('t', 'ts', INTERVAL '1' MINUTE)",
    "hop('t', 'ts', INTERVAL '20' SECOND, INTERVAL '110' SECOND)",
    "cumulate('t', 'ts', INTERVAL '20' SECOND, INTERVAL '2' MINUTE)",
];

/// The most memory that the operator holds between steps, when keys and values never recur.
async fn peak_bytes(windows: &str, seconds: i64) -> usize {
    let (context, _) =
        session_with(vec![(0..seconds).map(|second| (second, "a", second)).collect()]);
    let sql = format!(
        "SELECT count(*), max(v), count(DISTINCT v) FROM {windows}
         GROUP BY window_start, window_end, v / 3"
    );
    let (pool, mut peak) = (context.runtime_env().memory_pool.clone(), 0);
    run(&context, &sql, 50, || peak = peak.max(pool.reserved())).await.unwrap();
    assert_eq!(pool.reserved(), 0);
    peak
}

#[tokio::test]
async fn state_does_not_grow_with_the_length_of_the_input() {
    for windows in WINDOWS {
        let (short, long) = (peak_bytes(windows, 600).await, peak_bytes(windows, 6000).await);
        assert!(short > 0 && long < short * 3 / 2, "{windows}: {short} bytes, then {long}");
    }
}

#[tokio::test]
async fn the_years_between_stray_times_cost_nothing() {
    let year_9999 = 253_402_300_799;
    let rows = vec![(0, "a", 1), (1_767_225_600, "a", 1), (year_9999, "a", 1)];
    let (context, _) = session_with(vec![rows]);
    for (windows, count) in WINDOWS.into_iter().zip([3, 17, 13]) {
        let sql = format!("SELECT count(*) FROM {windows} GROUP BY window_start, window_end");
        assert_eq!(query(&context, &sql).await.unwrap(), vec!["1"; count], "{windows}");
    }
}

#[tokio::test]
async fn a_row_is_late_if_all_the_windows_that_where_leaves_it_have_fired() {
    // The watermark is at 12 s when the last two rows come, so [-10, 10) has fired.
    let (context, _) = session_with(vec![vec![(17, "a", 1), (3, "a", 1), (4, "a", 1)]]);
    let first_half = "ts < window_start + INTERVAL '10' SECOND";
    let conditions =
        [(format!("NOT {first_half}"), 2), (first_half.into(), 0), ("window_end < ts".into(), 0)];
    for (condition, late) in conditions {
        let sql = format!(
            "SELECT count(*) FROM hop('t', 'ts', INTERVAL '10' SECOND, INTERVAL '20' SECOND)
             WHERE {condition} GROUP BY window_start, window_end"
        );
        let (_, progress) = run(&context, &sql, 2, || ()).await.unwrap();
        assert_eq!(progress.rows_late, late, "{condition}");
    }
}

/// DataFusion's own GROUP BY is the oracle: `+ 0` hides the window from ours.
#[tokio::test]
async fn datafusions_aggregates_give_their_own_answers() {
    let row = |second: i64| {
        (second, ["a", "b", "c"][(second * second % 7 % 3) as usize], second * 37 % 11)
    };
    let (context, _) =
        session_with(vec![(0..400).filter(|s| s % 170 < 60).map(row).collect::<Vec<Row>>()]);
    let calls = "median(v), bit_xor(v), min(k), approx_distinct(v), sum(DISTINCT v), \
                 count(DISTINCT v) FILTER (WHERE v > 8), round(var_pop(v), 6), \
                 array_agg(v ORDER BY ts DESC), first_value(v ORDER BY ts)";
    for windows in WINDOWS {
        let sql = |start| {
            format!(
                "SELECT window_end, k, {calls} FROM {windows}
                 GROUP BY {start}, window_end, k ORDER BY 1, 2"
            )
        };
        let expected = query(&context, &sql("window_start + INTERVAL '0' SECOND")).await.unwrap();
        assert!(expected.len() > 10);
        let (rows, _) = run(&context, &sql("window_start"), 7, || ()).await.unwrap();
        assert_eq!(rows, expected, "{windows}");

        // Without the calls that need the order of arrival, slices are shared.
        let order_free = |start| {
            sql(start).replace(", array_agg(v ORDER BY ts DESC), first_value(v ORDER BY ts)", "")
        };
        let expected =
            query(&context, &order_free("window_start + INTERVAL '0' SECOND")).await.unwrap();
        let (rows, _) = run(&context, &order_free("window_start"), 7, || ()).await.unwrap();
        assert_eq!(rows, expected, "{windows}");
    }
}

#[tokio::test]
async fn flinks_sum_fails_by_its_result_and_not_by_the_order_of_its_rows() {
    let (context, _) = session_with(vec![vec![(1, "a", i64::MAX), (2, "a", 5), (3, "b", -7)]]);
    for function in windrow_udtf::flink_aggregates() {
        context.register_udaf((*function).clone());
    }
    let sql = |keys| {
        format!("SELECT sum(v), avg(v) FROM {} GROUP BY window_start, window_end{keys}", WINDOWS[0])
    };
    let total = format!("{} {}", i64::MAX - 2, (i64::MAX - 2) / 3);
    assert_eq!(query(&context, &sql("")).await.unwrap(), [total]);
    let error = query(&context, &sql(", k")).await.unwrap_err().to_string();
    assert!(error.contains("sum(v) is 9223372036854775812, which does not fit BIGINT"), "{error}");

    let plain = "SELECT sum(DISTINCT v % 2), avg(CAST(v % 4 AS DECIMAL(3, 1))) FROM t";
    assert_eq!(query(&context, plain).await.unwrap(), ["0 0.333333"]);
}
