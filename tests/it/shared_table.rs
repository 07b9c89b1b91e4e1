//! Several INSERTs of one STATEMENT SET into one table.

use crate::sandbox::Sandbox;

fn set(inserts: &[&str]) -> String {
    format!("EXECUTE STATEMENT SET BEGIN {}; END;", inserts.join("; "))
}

const WIDE: &str = "CREATE TABLE wide (city STRING PRIMARY KEY NOT ENFORCED, last_id INT, last_amount DECIMAL(10, 2))
                    WITH ('merge-engine' = 'partial-update');";
const KEYED: &str = "CREATE TABLE keyed (id INT PRIMARY KEY NOT ENFORCED, s STRING);";

#[test]
fn two_inserts_fill_the_columns_of_one_row_in_one_commit() {
    let sandbox = Sandbox::new();
    let inserts = set(&[
        "INSERT INTO wide (city, last_id) SELECT city, id FROM orders",
        "INSERT INTO wide SELECT city, CAST(NULL AS INT), amount FROM orders",
    ]);
    let run = sandbox.run(&format!("{WIDE} {inserts}"), &[]);
    assert!(run.err.starts_with("6 rows read, 0 late, 0 rejected, 12 written"), "{}", run.err);
    assert_eq!(sandbox.rows("SELECT * FROM wide ORDER BY city"), "Oslo,6,3.00 上海,5,1.00");
    assert_eq!(
        sandbox.rows("SELECT COUNT(*) FROM `wide$snapshots` WHERE commit_kind = 'APPEND'"),
        "1"
    );
}

#[test]
fn results_that_update_fill_their_own_columns() {
    let inserts = set(&[
        "INSERT INTO wide (city, last_id) SELECT city, MAX(id) FROM orders GROUP BY city",
        "INSERT INTO wide (city, last_amount) SELECT city, SUM(amount) FROM orders GROUP BY city",
    ]);
    let rows = Sandbox::new().rows(&format!("{WIDE} {inserts} SELECT * FROM wide ORDER BY city"));
    assert_eq!(rows, "Oslo,6,12.00 上海,5,15.75");
}

#[test]
fn the_later_insert_wins_whatever_the_steps() {
    let numbers = "CREATE TEMPORARY TABLE numbers (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '10000000',
                   'fields.n.kind' = 'sequence', 'fields.n.start' = '0', 'fields.n.end' = '2999');";
    // The first INSERT gives a key long after the second has.
    let inserts = set(&[
        "INSERT INTO keyed SELECT 2999 - n, 'first' FROM numbers",
        "INSERT INTO keyed SELECT n, 'second' FROM numbers WHERE n < 2000",
        "INSERT INTO keyed SELECT MOD(n, 10), 'third' FROM numbers GROUP BY MOD(n, 10)",
    ]);
    for setting in [
        "",
        "SET 'windrow.batch-size' = '70';",
        "SET 'windrow.batch-size' = '70'; SET 'execution.checkpointing.interval' = '5 ms';",
    ] {
        let script = format!(
            "{setting} {numbers} {KEYED} {inserts} SELECT s, COUNT(*) FROM keyed GROUP BY s ORDER BY s"
        );
        assert_eq!(Sandbox::new().rows(&script), "first,1000 second,1990 third,10", "{setting}");
    }
}

#[test]
fn a_table_that_appends_gets_the_rows_insert_by_insert() {
    let files = "CREATE TEMPORARY TABLE t (id INT) WITH ('connector' = 'filesystem', 'path' = 't', 'format' = 'csv');";
    let inserts = set(&[
        "INSERT INTO t SELECT id FROM orders WHERE id > 3",
        "INSERT INTO t SELECT id FROM orders WHERE id < 3",
    ]);
    let script = format!("SET 'windrow.batch-size' = '1'; {files} {inserts} SELECT * FROM t");
    assert_eq!(Sandbox::new().rows(&script), "4 5 6 1 2");
}

/// A key's row passes from one INSERT to the other with each visit.
const BY_PARITY: [&str; 2] = [
    "INSERT INTO keyed SELECT id, 'odd' FROM visits GROUP BY id HAVING MOD(COUNT(*), 2) = 1",
    "INSERT INTO keyed (s, id) SELECT 'even', id FROM visits GROUP BY id HAVING MOD(COUNT(*), 2) = 0 AND COUNT(*) < 4",
];

fn visits(more: &str) -> String {
    format!(
        "CREATE TEMPORARY TABLE visits (id INT) WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv' {more});"
    )
}

#[cfg(unix)]
const FOLLOWED: &str = ", 'source.monitor-interval' = '20 ms'";

#[test]
fn a_delete_by_one_insert_leaves_the_row_of_another() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "1\n2\n2\n3\n3\n3\n4\n4\n4\n4\n");
    let script = format!(
        "SET 'windrow.batch-size' = '1'; {} {KEYED} {} SELECT * FROM keyed ORDER BY id",
        visits(""),
        set(&BY_PARITY)
    );
    assert_eq!(sandbox.rows(&script), "1,odd 2,even 3,odd");
}

#[cfg(unix)]
#[test]
fn a_row_passes_between_inserts_of_a_job_that_never_ends() {
    let sandbox = Sandbox::new();
    sandbox.csv(KEYED);
    let job = format!(
        "SET 'execution.checkpointing.interval' = '50 ms'; {} {}",
        visits(FOLLOWED),
        set(&BY_PARITY)
    );
    for (file, ids, expected) in [
        ("1", "1\n2\n2\n", "1,odd 2,even"),
        ("2", "2\n1\n", "1,even 2,odd"),
        ("3", "2\n", "1,even"),
    ] {
        sandbox.deliver(file, ids);
        drop(
            sandbox
                .start(&job, &[])
                .until(|_| sandbox.rows("SELECT * FROM keyed ORDER BY id") == expected),
        );
    }
}

#[test]
fn on_conflict_holds_between_the_inserts() {
    let inserts = |action: &str| {
        let insert = |rows| format!("INSERT INTO keyed VALUES {rows} ON CONFLICT DO {action}");
        format!("{KEYED} {}", set(&[&insert("(1, 'a')"), &insert("(1, 'b'), (2, 'b')")]))
    };
    assert_eq!(
        Sandbox::new().rows(&(inserts("NOTHING") + "SELECT * FROM keyed ORDER BY id")),
        "1,a 2,b"
    );
    Sandbox::new().refuses(&inserts("ERROR"), "2 rows for the primary key (id = 1)");
}

#[cfg(unix)]
#[test]
fn the_earlier_insert_has_the_first_row_even_if_it_comes_later() {
    let sandbox = Sandbox::new();
    sandbox.csv(KEYED);
    let insert = |id| {
        format!(
            "INSERT INTO keyed SELECT 0, 's{id}' FROM visits WHERE id = {id} ON CONFLICT DO NOTHING"
        )
    };
    let inserts = set(&[&insert(1), &insert(2)]);
    let job =
        format!("SET 'execution.checkpointing.interval' = '50 ms'; {} {inserts}", visits(FOLLOWED));
    for (file, id) in [("a", 2), ("b", 1)] {
        sandbox.deliver(file, &format!("{id}\n"));
        drop(
            sandbox
                .start(&job, &[])
                .until(|_| sandbox.rows("SELECT s FROM keyed") == format!("s{id}")),
        );
    }
}

#[test]
fn an_insert_between_two_that_update_has_its_turn() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "1\n2\n2\n3\n");
    let between = "INSERT INTO keyed VALUES (1, 'between'), (2, 'between')";
    let inserts = set(&[BY_PARITY[0], between, BY_PARITY[1]]);
    let script = format!(
        "SET 'execution.checkpointing.interval' = '1 h'; {} {KEYED} {inserts} SELECT * FROM keyed ORDER BY id",
        visits("")
    );
    assert_eq!(sandbox.rows(&script), "1,between 2,even 3,odd");
}

#[test]
fn checkpoints_keep_the_turns_at_a_table_that_shows_rows_at_once() {
    let inserts = set(&[
        "INSERT INTO shown SELECT 'earlier' FROM numbers WHERE n = 2999",
        "INSERT INTO shown SELECT 'later' FROM numbers WHERE n = 0",
    ]);
    let script = format!(
        "SET 'windrow.batch-size' = '10'; SET 'execution.checkpointing.interval' = '1 ms';
         CREATE TEMPORARY TABLE numbers (n INT) WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv');
         CREATE TEMPORARY TABLE shown (s STRING) WITH ('connector' = 'print'); {inserts}"
    );
    let sandbox = Sandbox::new();
    sandbox.write("in", Vec::from_iter((0..3000).map(|n| n.to_string())).join("\n"));
    let run = sandbox.run(&script, &[]);
    assert_eq!(run.out, "+I[earlier]\n+I[later]\n", "{run:?}");
}

#[test]
fn inserts_that_disagree_about_the_table_are_refused() {
    for (second, words) in [
        ("INSERT OVERWRITE keyed VALUES (2, 'b')", "only one of them overwrites it"),
        (
            "INSERT INTO keyed /*+ OPTIONS('write-only' = 'true') */ VALUES (2, 'b')",
            "their OPTIONS differ",
        ),
        (
            "INSERT INTO keyed VALUES (2, 'b') ON CONFLICT DO NOTHING",
            "their ON CONFLICT clauses differ",
        ),
    ] {
        Sandbox::new().refuses(
            &format!("{KEYED} {}", set(&["INSERT INTO keyed VALUES (1, 'a')", second])),
            words,
        );
    }
}

#[cfg(unix)]
#[test]
fn a_backfill_goes_before_the_rows_that_never_end() {
    let sandbox = Sandbox::new();
    sandbox.csv(KEYED);
    sandbox.deliver("1", "19\n");
    let job = format!(
        "SET 'execution.checkpointing.interval' = '50 ms'; SET 'windrow.batch-size' = '1'; {}
         CREATE TEMPORARY TABLE history (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '10',
           'fields.n.kind' = 'sequence', 'fields.n.start' = '0', 'fields.n.end' = '19'); {}",
        visits(FOLLOWED),
        set(&["INSERT INTO keyed SELECT id, 'live' FROM visits", "INSERT INTO keyed SELECT n, 'old' FROM history"])
    );
    let counts = || sandbox.rows("SELECT s, COUNT(*) FROM keyed GROUP BY s ORDER BY s");
    sandbox.start(&job, &[]).until(|_| counts() == "live,1 old,19").stop("TERM");
    assert_eq!(counts(), "live,1 old,19");
}

/// Counts the rows of two folders by minute, each in a column of its own.
#[cfg(unix)]
#[test]
fn the_table_has_the_slowest_watermark_and_each_insert_its_own_state() {
    let sandbox = Sandbox::new();
    sandbox.csv("CREATE TABLE minutes (s INT PRIMARY KEY NOT ENFORCED, a BIGINT, b BIGINT) WITH ('merge-engine' = 'partial-update')");
    let source = |name| {
        format!(
            "CREATE TABLE {name} (s INT, ts AS TO_TIMESTAMP_LTZ(s, 0), WATERMARK FOR ts AS ts)
             WITH ('connector' = 'filesystem', 'path' = 'in/{name}*', 'format' = 'csv' {FOLLOWED});"
        )
    };
    let insert = |name| {
        format!(
            "INSERT INTO minutes (s, {name}) SELECT MIN(s) / 60 * 60, COUNT(*)
             FROM TABLE(TUMBLE(TABLE {name}, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) GROUP BY window_start, window_end"
        )
    };
    let job = |inserts: [String; 2]| {
        let set = set(&[&inserts[0], &inserts[1]]);
        format!(
            "SET 'execution.checkpointing.interval' = '50 ms'; {} {} {set}",
            source("a"),
            source("b")
        )
    };
    let rows = || sandbox.rows("SELECT * FROM minutes ORDER BY s");
    let watermark = || sandbox.rows("SELECT MAX(watermark) FROM `minutes$snapshots`");
    sandbox.deliver("a1", "1\n2\n61\n500\n");
    sandbox.deliver("b1", "3\n70\n");
    drop(sandbox.start(&job([insert("a"), insert("b")]), &[]).until(|_| rows() == "0,2,1 60,1,"));
    assert_eq!(watermark(), "70000");

    // The INSERTs change places, and one is edited.
    sandbox.deliver("b2", "80\n900\n");
    let edited = insert("b").replace("GROUP", "WHERE s > 0 GROUP");
    sandbox
        .start(&job([edited, insert("a")]), &[])
        .until(|_| rows() == "0,2,1 60,1,2")
        .stop("TERM");
    assert_eq!(watermark(), "500000");
}

#[cfg(unix)]
#[test]
fn a_follower_in_the_same_set_waits_for_the_slower_insert_and_ends_with_both() {
    let sandbox = Sandbox::new();
    let timed = "(ts TIMESTAMP(3), WATERMARK FOR ts AS ts)";
    sandbox.csv(&format!(
        "CREATE TABLE detail {timed} WITH ('continuous.discovery-interval' = '20 ms');
         CREATE TABLE counts (minute_start TIMESTAMP(3), n BIGINT)"
    ));
    let source = |name| {
        format!(
            "CREATE TABLE {name} {timed} WITH ('connector' = 'filesystem', 'path' = 'in/{name}*', 'format' = 'csv' {FOLLOWED});"
        )
    };
    let inserts = set(&[
        "INSERT INTO detail SELECT * FROM a",
        "INSERT INTO detail SELECT * FROM b",
        "INSERT INTO counts SELECT window_start, COUNT(*)
         FROM TABLE(TUMBLE(TABLE detail, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) GROUP BY window_start, window_end",
    ]);
    let job = format!(
        "SET 'execution.checkpointing.interval' = '50 ms'; {} {} {inserts}",
        source("a"),
        source("b")
    );
    let deliver = |name, times: &[&str]| {
        sandbox.deliver(
            name,
            &String::from_iter(times.iter().map(|it| format!("2020-01-01 00:{it}\n"))),
        );
    };
    let counts = || sandbox.rows("SELECT n FROM counts ORDER BY minute_start");
    deliver("a1", &["00:10", "01:10", "05:00"]);
    deliver("b1", &["00:20", "01:05"]);
    let running = sandbox.start(&job, &["--drain"]).until(|_| counts() == "2");
    deliver("b2", &["01:30", "02:00"]);
    let log = running.until(|_| counts() == "2 3").stop("TERM").err;
    assert!(log.contains(" 0 late"), "{log}");
    assert_eq!(counts(), "2 3 1 1");
}
