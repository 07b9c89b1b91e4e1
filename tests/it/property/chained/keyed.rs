//! The same for a query that updates its rows, and is cut at a table with a primary key.
//!
//! The time is part of that key, and no row changes once the watermark has passed it. So no change
//! is late, and a window over the table gives the rows of the uncut query too.

use super::*;

/// The query of a follower, and the key of its results.
const DOWNSTREAMS: [(&str, &str); 5] = [
    ("SELECT k, COUNT(*), MAX(v) FROM detail GROUP BY k", "k"),
    (
        "SELECT k, n, v FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY v DESC) AS n FROM detail)
         WHERE n <= 2",
        "k, a",
    ),
    (
        "SELECT k, COUNT(*), SUM(v) FROM TABLE(TUMBLE(TABLE detail, DESCRIPTOR(t), INTERVAL '20' SECOND))
         GROUP BY window_start, window_end, k",
        "",
    ),
    (
        "SELECT k, MIN(v), MAX(v) FROM TABLE(HOP(TABLE detail, DESCRIPTOR(t), INTERVAL '10' SECOND, INTERVAL '30' SECOND))
         GROUP BY window_start, window_end, k",
        "",
    ),
    (
        "SELECT a.k, COUNT(*), SUM(a.v + COALESCE(b.v, 0))
         FROM (SELECT k, v FROM detail) a LEFT JOIN (SELECT k, v FROM detail) b
         ON a.k = b.k + 1 AND MOD(a.v, 3) = MOD(b.v, 3) GROUP BY a.k",
        "k",
    ),
];

/// Queries whose key is `k` and the time. The first also deletes rows.
fn updating() -> BoxedStrategy<Upstream> {
    let sums = format!("SELECT k, SUM(id), window_end FROM {} GROUP BY k, window_end", WINDOWS[0]);
    let all = vec![
        format!("{sums} HAVING MOD(SUM(id), 3) > 0"),
        sums,
        "SELECT k, MAX(id), FLOOR(ts TO MINUTE) FROM events GROUP BY k, FLOOR(ts TO MINUTE)".to_owned(),
        "SELECT k, id, ts FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k, ts ORDER BY id DESC) AS n FROM events)
         WHERE n = 1"
            .to_owned(),
    ];
    select(all).prop_map(|sql| Upstream { sql, is_prompt: true }).boxed()
}

/// A case for each kind of table. Together they have each follower.
fn keyed_cases() -> impl Strategy<Value = Vec<Case>> {
    let rows = |value: &str| {
        let sql = format!("SELECT k, {value}, window_end FROM {}", WINDOWS[0]);
        Just(Upstream { sql, is_prompt: true }).boxed()
    };
    let sum = "'merge-engine' = 'aggregation', 'fields.v.aggregate-function' = 'sum'";
    let tables = [
        ("'bucket' = '2'", updating(), "MAX(v)"),
        ("'scan.remove-normalize' = 'true'", updating(), "MAX(v)"),
        ("'bucket' = '1', 'changelog-producer' = 'input'", updating(), "MAX(v)"),
        ("'bucket' = '2', 'changelog-producer' = 'lookup'", updating(), "MAX(v)"),
        ("'bucket' = '1', 'changelog-producer' = 'full-compaction'", updating(), "MAX(v)"),
        ("'bucket' = '1', 'deletion-vectors.enabled' = 'true'", updating(), "MAX(v)"),
        (sum, rows("id"), "SUM(v)"),
        ("'merge-engine' = 'first-row', 'changelog-producer' = 'lookup'", rows("k + 1"), "MAX(v)"),
    ];
    let keyed = |(options, upstream, merged)| {
        let keyed =
            move |case| Case { keyed: Some(Keyed { options, merged, results_key: "" }), ..case };
        case(upstream).prop_map(keyed)
    };
    (Vec::from_iter(tables.map(keyed)), 0..DOWNSTREAMS.len()).prop_map(|(mut all, first)| {
        for (case, (sql, key)) in all.iter_mut().zip(DOWNSTREAMS.iter().cycle().skip(first)) {
            case.downstream = sql;
            case.keyed.iter_mut().for_each(|keyed| keyed.results_key = key);
        }
        all
    })
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 0, ..cases(1) })]

    #[test]
    fn a_job_that_is_cut_at_a_key_table_gives_the_same_rows(all in keyed_cases().prop_map(Quiet)) {
        for case in &all.0 {
            gives_the_uncut_rows(case).map_err(|error| TestCaseError::fail(format!("{error}\n{case:?}")))?;
        }
    }
}
