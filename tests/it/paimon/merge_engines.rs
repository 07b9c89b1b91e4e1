//! Which queries each merge engine takes, and the rows that it makes of them.

use crate::sandbox::Sandbox;

/// Its rows update, and none is deleted: Oslo and 上海 each count to 3.
const COUNTS: &str = "SELECT city, COUNT(*) FROM orders GROUP BY city";

/// Its rows move from key to key: each city leaves 1 for 2, and 2 for 3.
const BY_COUNT: &str = "SELECT CAST(COUNT(*) AS STRING), COUNT(*) FROM orders GROUP BY city";

/// Its rows are deleted again, once their city has three orders.
const FEW: &str =
    "SELECT city, COUNT(*) FROM orders GROUP BY city HAVING COUNT(*) < 3 OR city = 'Oslo'";

const AGGREGATION: &str = "'merge-engine' = 'aggregation', 'fields.n.aggregate-function'";
const PARTIAL: &str = "'merge-engine' = 'partial-update'";

fn create(options: &str) -> String {
    format!(
        "CREATE TABLE t (k STRING PRIMARY KEY NOT ENFORCED, n BIGINT, v STRING) WITH ({options});"
    )
}

#[test]
fn an_updating_query_gives_the_same_rows_in_any_steps() {
    let cases = [
        (format!("{AGGREGATION} = 'sum'"), COUNTS, "Oslo,3 上海,3"),
        (format!("{AGGREGATION} = 'sum'"), BY_COUNT, "1,0 2,0 3,6"),
        (format!("{AGGREGATION} = 'sum'"), FEW, "Oslo,3 上海,0"),
        (format!("{AGGREGATION} = 'last_non_null_value'"), FEW, "Oslo,3 上海,"),
        (
            format!("{AGGREGATION} = 'min', 'fields.n.ignore-retract' = 'true'"),
            FEW,
            "Oslo,1 上海,1",
        ),
        (PARTIAL.into(), COUNTS, "Oslo,3 上海,3"),
        (format!("{PARTIAL}, 'partial-update.remove-record-on-delete' = 'true'"), FEW, "Oslo,3"),
        (format!("{PARTIAL}, 'partial-update.remove-record-on-delete' = 'true'"), BY_COUNT, "3,3"),
        (format!("{PARTIAL}, 'partial-update.ignore-delete' = 'true'"), FEW, "Oslo,3 上海,2"),
        ("'merge-engine' = 'first-row'".into(), COUNTS, "Oslo,1 上海,1"),
        ("'merge-engine' = 'first-row', 'ignore-delete' = 'true'".into(), BY_COUNT, "1,1 2,2 3,3"),
        ("'ignore-delete' = 'true'".into(), FEW, "Oslo,3 上海,2"),
        ("'deletion-vectors.enabled' = 'true'".into(), BY_COUNT, "3,3"),
    ];
    for (options, query, expected) in cases {
        for steps in ["", "SET 'windrow.batch-size' = '1';"] {
            let hint =
                if steps.is_empty() { "" } else { "/*+ OPTIONS('write-buffer-size' = '1 b') */" };
            let script = format!(
                "{steps} {} INSERT INTO t {hint} (k, n) {query}; SELECT k, n FROM t ORDER BY k",
                create(&options)
            );
            assert_eq!(Sandbox::new().rows(&script), expected, "{script}");
        }
    }
}

#[test]
fn a_table_refuses_the_retractions_that_it_cannot_take() {
    let group =
        format!("{PARTIAL}, 'fields.v.sequence-group' = 'n', 'fields.n.aggregate-function'");
    let cases = [
        (format!("{AGGREGATION} = 'max'"), COUNTS, "'fields.n.ignore-retract' = 'true'"),
        (format!("{group} = 'max'"), COUNTS, "the function max of `n` takes no retraction"),
        (PARTIAL.into(), FEW, "'partial-update.remove-record-on-delete' = 'true'"),
        (PARTIAL.into(), BY_COUNT, "'partial-update' takes no delete"),
        ("'merge-engine' = 'first-row'".into(), FEW, "'ignore-delete' = 'true'"),
        ("'rowkind.field' = 'v'".into(), FEW, "only its 'rowkind.field' `v`"),
    ];
    for (options, query, help) in cases {
        let run =
            Sandbox::new().run(&format!("{} INSERT INTO t (k, n) {query}", create(&options)), &[]);
        assert!(run.err.contains("cannot take one back") && run.err.contains(help), "{run:?}");
    }
    let not_null =
        create(&format!("{AGGREGATION} = 'last_value'")).replace("BIGINT", "BIGINT NOT NULL");
    let run = Sandbox::new().run(&format!("{not_null} INSERT INTO t (k, n) {COUNTS}"), &[]);
    assert!(run.err.contains("would make `n` NULL"), "{run:?}");
}

#[test]
fn an_update_keeps_the_columns_of_other_queries_and_a_delete_removes_them() {
    let table = create(&format!("{PARTIAL}, 'partial-update.remove-record-on-delete' = 'true'"));
    let script = format!(
        "{table} INSERT INTO t (k, v) VALUES ('Oslo', 'north'), ('上海', 'east');
         INSERT INTO t (k, n) {FEW}; INSERT INTO t (k, v) VALUES ('上海', 'back');
         SELECT * FROM t ORDER BY k"
    );
    assert_eq!(Sandbox::new().rows(&script), "Oslo,3,north 上海,,back");
}

#[test]
fn a_column_can_tell_the_kind_of_each_row() {
    let sandbox = Sandbox::new();
    sandbox.csv(
        "CREATE TABLE t (k INT PRIMARY KEY NOT ENFORCED, n INT NOT NULL, op CHAR(2))
         WITH ('rowkind.field' = 'op', 'changelog-producer' = 'input');
         ALTER TABLE t SET ('snapshot.time-retained' = '1 d');
         INSERT INTO t VALUES (1, 1, '+I'), (2, 2, '+i'), (3, 3, '+I');
         INSERT INTO t VALUES (1, 1, '-D'), (2, 2, '-U'), (2, 5, '+U')",
    );
    sandbox.refuses("INSERT INTO t VALUES (3, 3, '-D'), (4, 4, 'c')", "`op` is 'c' in a row");
    sandbox.refuses("INSERT INTO t (k, n) VALUES (4, 4)", "`op` is NULL in a row");
    assert_eq!(sandbox.rows("SELECT * FROM t ORDER BY k"), "2,5,+U 3,3,+I");
    let first_row =
        create("'merge-engine' = 'first-row', 'rowkind.field' = 'v'").replace(" t ", " f ");
    sandbox
        .refuses(&format!("{first_row} INSERT INTO f VALUES ('a', 1, '-D')"), "a row is a -D, but");
}

#[test]
fn a_delete_removes_a_row_only_if_its_sequence_is_not_older() {
    let sandbox = Sandbox::new();
    let table =
        "CREATE TABLE t (k INT PRIMARY KEY NOT ENFORCED, at INT, n INT, v STRING, op STRING)
        WITH ('merge-engine' = 'partial-update', 'rowkind.field' = 'op',
          'fields.at.sequence-group' = 'n', 'fields.n.aggregate-function' = 'sum',
          'partial-update.remove-record-on-sequence-group' = 'at');
        INSERT INTO t VALUES (1, 5, 10, 'a', '+I'), (2, 5, 10, 'a', '+I'), (3, 5, 10, 'a', '+I');
        INSERT INTO t VALUES (1, 4, 3, 'a', '-D'), (2, 5, 10, 'a', '-D'),
          (3, 6, 10, 'a', '-D'), (3, 7, 1, CAST(NULL AS STRING), '+I');";
    let rows = "SELECT k, at, n, v FROM t ORDER BY k";
    assert_eq!(sandbox.rows(&format!("{table} {rows}")), "1,5,7,a 3,7,1,");
    sandbox.csv("CALL sys.compact('t')");
    assert_eq!(sandbox.rows(rows), "1,5,7,a 3,7,1,");
}

#[test]
fn an_input_changelog_has_both_rows_of_an_update() {
    // The sequence falls, so an UPDATE_BEFORE would outrank the row that replaces it.
    let table = create(
        "'changelog-producer' = 'input', 'sequence.field' = 'n', 'bucket' = '1',
         'sequence.field.sort-order' = 'descending'",
    );
    let sandbox = Sandbox::new();
    sandbox.csv(&format!(
        "{table} SET 'windrow.batch-size' = '1'; SET 'execution.checkpointing.interval' = '1 h';
         INSERT INTO t (k, n) {COUNTS}"
    ));
    assert_eq!(sandbox.rows("SELECT changelog_record_count FROM `t$snapshots`"), "10");
    assert_eq!(sandbox.rows("SELECT k, n FROM t ORDER BY k"), "Oslo,1 上海,1");
}

#[test]
fn a_watermark_comes_with_the_changelog_and_not_before() {
    for producer in ["'lookup'", "'full-compaction', 'full-compaction.delta-commits' = '5'"] {
        let script = format!(
            "{} INSERT INTO t (k, n) SELECT city, id FROM orders;
             SELECT commit_kind, changelog_record_count, watermark IS NULL FROM `t$snapshots`
             ORDER BY snapshot_id",
            create(&format!("'changelog-producer' = {producer}"))
        );
        assert_eq!(Sandbox::new().rows(&script), "APPEND,,true COMPACT,2,false");
    }
}

#[test]
fn the_changelog_producer_changes_only_where_the_rows_stay() {
    let (sandbox, lookup) = (Sandbox::new(), "('changelog-producer' = 'lookup')");
    sandbox.csv(&format!(
        "{} ALTER TABLE t SET {lookup}; INSERT INTO t (k, n) VALUES ('a', 1);
         CREATE TABLE d (k INT PRIMARY KEY NOT ENFORCED); INSERT INTO d VALUES (1)",
        create(&format!("{AGGREGATION} = 'sum'"))
    ));
    sandbox.refuses("ALTER TABLE t RESET ('changelog-producer')", "says how rows are stored");
    sandbox.refuses(
        &format!("INSERT INTO d /*+ OPTIONS{lookup} */ VALUES (2)"),
        "belongs to the table",
    );
    let altered = format!(
        "ALTER TABLE d SET {lookup}; INSERT INTO d VALUES (2);
         SELECT SUM(changelog_record_count) FROM `d$snapshots`"
    );
    assert_eq!(sandbox.rows(&altered), "2");
}

fn table(columns: &str, options: &str) -> String {
    format!("CREATE TABLE t (k INT PRIMARY KEY NOT ENFORCED, {columns}) WITH ({options});")
}

const SUMS: &str = "'merge-engine' = 'aggregation', 'fields.default-aggregate-function' = 'sum'";

#[test]
fn a_sum_that_outgrows_its_precision_keeps_all_its_digits() {
    let insert = "INSERT INTO t VALUES (1, 600.25, 600);";
    let script = format!(
        "{} {insert} {insert} SELECT a, CAST(a AS STRING), b, CAST(b AS STRING) FROM t",
        table("a DECIMAL(5, 2), b DECIMAL(3, 0)", SUMS)
    );
    assert_eq!(Sandbox::new().rows(&script), "1200.50,1200.50,1200,1200");
}

#[test]
fn a_column_that_its_function_cannot_merge_is_refused() {
    let (sandbox, words) = (Sandbox::new(), "`s` would be merged by sum, which needs numbers");
    sandbox.refuses(&table("n INT, s STRING", SUMS), words);
    sandbox.refuses(&(table("n INT", SUMS) + "ALTER TABLE t ADD s STRING"), words);
    assert_eq!(sandbox.rows("INSERT INTO t VALUES (1, 2), (1, 3); SELECT * FROM t"), "1,5");
}

#[test]
fn a_group_that_has_had_no_sequence_can_be_read() {
    let sandbox = Sandbox::new();
    let options = "'merge-engine' = 'partial-update', 'fields.s.sequence-group' = 'v'";
    sandbox.csv(&table("v INT NOT NULL, s INT", options));
    for (row, expected) in
        [("1, NULL", "1,"), ("2, NULL", "2,"), ("3, 0", "3,0"), ("4, NULL", "3,0")]
    {
        let script = format!("INSERT INTO t VALUES (1, {row}); SELECT v, s FROM t");
        assert_eq!(sandbox.rows(&script), expected);
    }
}

#[cfg(unix)]
#[test]
fn a_full_compaction_comes_in_its_time_though_no_row_does() {
    let sandbox = Sandbox::new();
    let options = "'changelog-producer' = 'full-compaction', 'changelog-producer.compaction-interval' = '2 s'";
    sandbox.csv(&table("v INT", options));
    sandbox.deliver("1.csv", "1,1\n");
    let job = "SET 'execution.checkpointing.interval' = '50 ms';
        CREATE TEMPORARY TABLE s (k INT, v INT) WITH ('connector' = 'filesystem', 'path' = 'in',
          'format' = 'csv', 'source.monitor-interval' = '20 ms');
        INSERT INTO t SELECT * FROM s";
    let changes = "SELECT SUM(changelog_record_count) FROM `t$snapshots`";
    sandbox.start(job, &[]).until(|_| sandbox.rows(changes) == "1").stop("TERM");
}
