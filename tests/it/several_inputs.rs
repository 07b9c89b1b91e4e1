//! Unions and joins whose inputs do not keep pace with each other.

use crate::live::{LiveTable, RunningInsert, has_ended, next_lines, rows_of, session, until};

#[tokio::test]
async fn an_inner_interval_join_gives_its_matches_while_one_side_is_quiet() {
    let (mut session, _warehouse) = session();
    let [orders, payments] = ["o", "p"].map(|name| LiveTable::register(&mut session, name));
    let query = "SELECT o.n, p.n AS paid FROM o JOIN p
                 ON o.k = p.k AND p.ts BETWEEN o.ts AND o.ts + INTERVAL '1' MINUTE";
    let mut rows = session.sql(query).await.unwrap();
    orders.send(&[(10, "a", 1), (10, "b", 2)]);
    payments.send(&[(20, "a", 3)]);
    assert_eq!(next_lines(&mut rows).await, ["1,3"]);
    payments.send(&[(65, "b", 4)]);
    assert_eq!(next_lines(&mut rows).await, ["2,4"]);
}

#[tokio::test]
async fn a_union_with_a_paimon_table_reads_it_once_over_two_runs() {
    for history in ["SELECT k, n FROM history", "SELECT k, SUM(n) FROM history GROUP BY k"] {
        let (mut session, _warehouse) = session();
        let ddl = "CREATE TABLE history (k STRING, n BIGINT);
                   INSERT INTO history VALUES ('a', 100), ('b', 200);
                   CREATE TABLE totals (k STRING PRIMARY KEY NOT ENFORCED, n BIGINT)";
        session.sql(ddl).await.unwrap();
        let job = format!(
            "INSERT INTO totals SELECT k, SUM(n) FROM (SELECT k, n FROM live UNION ALL {history}) GROUP BY k"
        );
        for (rows, rows_read) in [([(0, "a", 1)], 3), ([(0, "a", 2)], 1)] {
            let live = LiveTable::register(&mut session, "live");
            let insert = RunningInsert::start(&mut session, &job).await;
            live.send(&rows);
            until(|| insert.job.progress().rows_read >= rows_read || has_ended(&insert.job)).await;
            insert.stop().await.unwrap();
        }
        assert_eq!(rows_of(&mut session, "SELECT * FROM totals ORDER BY k").await, "a,103 b,200");
    }
}

#[tokio::test]
async fn a_checkpoint_does_not_take_another_table_for_the_one_it_has_read() {
    let (mut session, _warehouse) = session();
    let ddl = "SET 'pipeline.name' = 'copy'; CREATE TABLE copy (k STRING);
               CREATE TABLE one AS SELECT 'a' AS k; CREATE TABLE two AS SELECT 'b' AS k";
    session.sql(ddl).await.unwrap();
    let job =
        |table| format!("INSERT INTO copy SELECT k FROM live UNION ALL SELECT k FROM {table}");
    let _live = LiveTable::register(&mut session, "live");
    let insert = RunningInsert::start(&mut session, &job("one")).await;
    until(|| insert.job.progress().rows_read > 0).await;
    insert.stop().await.unwrap();

    let _live = LiveTable::register(&mut session, "live");
    let insert = RunningInsert::start(&mut session, &job("two")).await;
    until(|| has_ended(&insert.job)).await;
    let error = insert.stop().await.unwrap_err().to_string();
    assert!(error.contains("one") && error.contains("two"), "{error}");
}

#[tokio::test]
async fn a_limit_of_a_live_table_has_no_place_in_a_checkpoint() {
    let (mut session, _warehouse) = session();
    let _live = ["a", "b"].map(|name| LiveTable::register(&mut session, name));
    let script = "CREATE TABLE copy (k STRING);
                  EXPLAIN INSERT INTO copy (SELECT k FROM a LIMIT 10) UNION ALL SELECT k FROM b";
    let error = session.sql(script).await.err().unwrap().to_string();
    assert!(error.contains("a LIMIT within a query that never ends"), "{error}");
}
