//! State that is too large for one Arrow array, or for memory.

use crate::live::{LiveTable, RunningInsert, rows_of, session};

/// Each run adds to every key, and the state of the first is on disk when the second begins.
#[tokio::test(flavor = "multi_thread")]
async fn a_trickle_finds_its_keys_on_disk() {
    let (mut session, _warehouse) = session();
    let ddl = "SET 'windrow.memory-limit' = '200 kb';
               CREATE TABLE totals (k STRING PRIMARY KEY NOT ENFORCED, n BIGINT)";
    session.sql(ddl).await.unwrap();
    let keys = Vec::from_iter((0..20_000).map(|key| format!("key {key}")));
    for run in 0..2 {
        let live = LiveTable::register(&mut session, "live");
        let job = "INSERT INTO totals SELECT k, SUM(n) FROM live GROUP BY k";
        let insert = RunningInsert::start(&mut session, job).await;
        if run == 0 {
            live.send_step(&insert.job, &Vec::from_iter(keys.iter().map(|k| (0, &k[..], 1)))).await;
        }
        for key in keys.iter().step_by(1000) {
            live.send_step(&insert.job, &[(0, key, 10)]).await;
        }
        let summary = insert.stop().await.unwrap();
        assert!(summary.progress.peak_state_bytes > 400_000, "{summary}");
    }
    let by_total = "SELECT n, COUNT(*) FROM totals GROUP BY n ORDER BY n";
    assert_eq!(rows_of(&mut session, by_total).await, "1,19980 21,20");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes 17 GB of memory"]
async fn over_two_gibibytes_of_text_in_one_shard_are_checkpointed() {
    const TEXT: &str = "REPEAT('x', 1000000) || k";
    let last_row = format!(
        "SELECT k, CHAR_LENGTH(wide), n FROM (
           SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY n DESC) AS place
           FROM (SELECT k, n, {TEXT} AS wide FROM live)) WHERE place = 1"
    );
    let greatest = format!("SELECT k, CHAR_LENGTH(MAX({TEXT})), MAX(n) FROM live GROUP BY k");
    for query in [last_row, greatest] {
        let (mut session, _warehouse) = session();
        let ddl = "SET 'parallelism.default' = '1'; SET 'windrow.memory-limit' = '16 gb';
                   SET 'execution.checkpointing.interval' = '1 h';
                   CREATE TABLE sizes (k STRING PRIMARY KEY NOT ENFORCED, size INT, n BIGINT)";
        session.sql(ddl).await.unwrap();
        let keys = Vec::from_iter((1000..3300).map(|key| key.to_string()));
        // The rows of the second run lose against the state, if that is restored.
        for n in [2, 1] {
            let live = LiveTable::register(&mut session, "live");
            let insert =
                RunningInsert::start(&mut session, &format!("INSERT INTO sizes {query}")).await;
            for keys in keys.chunks(50).step_by(if n == 2 { 1 } else { 9 }) {
                live.send_step(&insert.job, &Vec::from_iter(keys.iter().map(|k| (0, &k[..], n))))
                    .await;
            }
            let summary = insert.stop().await.unwrap();
            assert!(summary.progress.peak_state_bytes > 1 << 31, "{summary}");
        }
        let sizes = "SELECT size, n, COUNT(*) FROM sizes GROUP BY size, n";
        assert_eq!(rows_of(&mut session, sizes).await, "1000004,2,2300", "{query}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_with_a_ttl_survive_a_restore_that_spills() {
    let (mut session, _warehouse) = session();
    let ddl = "SET 'table.exec.state.ttl' = '1 d';
               CREATE TABLE totals (k STRING PRIMARY KEY NOT ENFORCED, n BIGINT)";
    session.sql(ddl).await.unwrap();
    let keys = Vec::from_iter((0..5000).map(|key| format!("key {key}")));
    for limit in ["1 gb", "100 kb"] {
        session.set("windrow.memory-limit", limit).unwrap();
        let live = LiveTable::register(&mut session, "live");
        let job = "INSERT INTO totals SELECT k, SUM(n) FROM live GROUP BY k";
        let insert = RunningInsert::start(&mut session, job).await;
        live.send_step(&insert.job, &Vec::from_iter(keys.iter().map(|k| (0, &k[..], 1)))).await;
        insert.stop().await.unwrap();
    }
    assert_eq!(rows_of(&mut session, "SELECT n, COUNT(*) FROM totals GROUP BY n").await, "2,5000");
}
