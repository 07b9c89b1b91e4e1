//! `INSERT … ON CONFLICT`

use crate::sandbox::{Sandbox, debezium};

const CITIES: &str = "CREATE TABLE cities (city STRING PRIMARY KEY NOT ENFORCED, id INT);";
const ALL: &str = "SELECT * FROM cities ORDER BY city";

#[test]
fn rows_that_append_keep_the_first_or_the_newest() {
    for mode in ["streaming", "batch"] {
        for (clause, expected) in [
            ("", "Oslo,6 上海,5"),
            ("ON CONFLICT DO DEDUPLICATE", "Oslo,6 上海,5"),
            ("on conflict do nothing", "Oslo,2 上海,1"),
            ("WHERE id < 3 ON CONFLICT DO ERROR", "Oslo,2 上海,1"),
        ] {
            let script = format!(
                "SET 'execution.runtime-mode' = '{mode}'; {CITIES}
                 INSERT INTO cities SELECT city, id FROM orders {clause};
                 SET 'execution.runtime-mode' = 'batch'; {ALL}"
            );
            assert_eq!(Sandbox::new().rows(&script), expected, "{mode} {clause}");
        }
    }
}

#[test]
fn an_error_names_the_key_and_commits_nothing() {
    for query in ["SELECT city, id FROM orders", "SELECT MAX(city), id FROM orders GROUP BY id"] {
        let sandbox = Sandbox::new();
        let insert = format!(
            "{CITIES} INSERT INTO cities {} ON CONFLICT DO ERROR",
            query.replace("orders", "orders WHERE id < 4")
        );
        sandbox.refuses(&insert, "the query has 2 rows for the primary key (city = 上海)");
        assert_eq!(sandbox.rows(ALL), "");
    }
}

/// Each of `moves` is a guest and the room that they go to. Room 0 is none.
fn rooms(moves: &str, clause: &str) -> (Sandbox, String) {
    let sandbox = Sandbox::new();
    sandbox.write("moves.csv", moves.replace(' ', "\n"));
    let script = format!(
        "CREATE TEMPORARY TABLE moves (guest STRING, room INT)
           WITH ('connector' = 'filesystem', 'path' = 'moves.csv', 'format' = 'csv');
         CREATE TABLE rooms (room INT PRIMARY KEY NOT ENFORCED, guest STRING, moves BIGINT);
         INSERT INTO rooms SELECT LAST_VALUE(room), guest, COUNT(*) FROM moves GROUP BY guest
         HAVING LAST_VALUE(room) > 0 ON CONFLICT DO {clause};
         SELECT * FROM rooms ORDER BY room"
    );
    (sandbox, script)
}

#[test]
fn the_first_row_keeps_its_key_through_updates_and_yields_it_when_it_goes() {
    for (moves, clause, expected) in [
        ("a,1 b,1 a,1 b,1 a,1", "NOTHING", "1,a,3"),
        ("a,1 b,1 c,1 a,1 a,0 d,1 b,1", "NOTHING", "1,b,2"),
        ("a,1 b,1 a,2", "NOTHING", "1,b,1 2,a,2"),
        ("a,1 b,1 a,0 b,0", "NOTHING", ""),
        ("a,1 b,1 a,0 a,1", "NOTHING", "1,a,3"),
        ("a,1 b,1 a,1 b,1", "DEDUPLICATE", "1,b,2"),
        // Two rows that swap their keys conflict only for a moment.
        ("a,1 b,2 a,2 b,1", "ERROR", "1,b,2 2,a,2"),
    ] {
        for batch_rows in [1, 1000] {
            let (sandbox, script) = rooms(moves, clause);
            let script = format!("SET 'windrow.batch-size' = '{batch_rows}'; {script}");
            assert_eq!(sandbox.rows(&script), expected, "{moves}");
        }
    }
}

#[test]
fn a_first_row_that_has_left_comes_back_as_the_last() {
    let (first, second) = (r#""id":1,"city":"a""#, r#""id":2,"city":"a""#);
    for away in ["", r#""id":1,"city":"b""#] {
        for batch_rows in [1, 1000] {
            let changes = [("", first), ("", second), (first, away), (away, first)];
            let sandbox = Sandbox::new();
            sandbox.write("in.json", debezium(&changes));
            let script = format!(
                "SET 'windrow.batch-size' = '{batch_rows}'; {CITIES}
                 CREATE TEMPORARY TABLE c (id INT PRIMARY KEY NOT ENFORCED, city STRING)
                 WITH ('connector' = 'filesystem', 'path' = 'in.json', 'format' = 'debezium-json');
                 INSERT INTO cities SELECT city, id FROM c ON CONFLICT DO NOTHING; {ALL}"
            );
            assert_eq!(sandbox.rows(&script), "a,2", "{away}");
        }
    }
}

#[test]
fn the_first_row_keeps_its_key_when_its_update_passes_a_join_or_an_aggregate() {
    let row = |id: u8, n: u8| format!(r#""id":{id},"city":"a","n":{n}"#);
    let changes = debezium(&[("", &row(1, 1)), ("", &row(2, 1)), (&row(1, 1), &row(1, 2))]);
    for query in [
        "SELECT c.city, c.id, o.id FROM c LEFT JOIN c o ON c.n = o.id",
        "SELECT city, id, SUM(n) FROM c GROUP BY city, id",
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("in.json", &changes);
        let script = format!(
            "CREATE TABLE t (city STRING PRIMARY KEY NOT ENFORCED, id INT, n INT);
             CREATE TEMPORARY TABLE c (id INT PRIMARY KEY NOT ENFORCED, city STRING, n INT)
             WITH ('connector' = 'filesystem', 'path' = 'in.json', 'format' = 'debezium-json');
             INSERT INTO t {query} ON CONFLICT DO NOTHING; SELECT * FROM t"
        );
        assert_eq!(sandbox.rows(&script), "a,1,2", "{query}");
    }
}

#[test]
fn a_query_whose_key_is_the_tables_needs_no_state_for_it() {
    let plan = Sandbox::new().csv(&format!(
        "{CITIES} EXPLAIN INSERT INTO cities SELECT city, MAX(id) FROM orders GROUP BY city ON CONFLICT DO ERROR"
    ));
    assert!(plan.contains("mode=upsert") && !plan.contains("$row"), "{plan}");
}

#[test]
fn the_clause_can_follow_any_query() {
    for query in [
        "SELECT 'a', 1",
        "VALUES ('a', 1), ('a', 2)",
        "(SELECT 'a', 1)",
        "SELECT 'a', n FROM (VALUES (1)) one (x) CROSS JOIN UNNEST(ARRAY[1, 2]) AS t (n)",
        "SELECT 'a', a.id FROM orders a JOIN orders b ON a.id = b.id AND a.id = 1",
        "SELECT 'a', id FROM orders /*+ OPTIONS('csv.allow-comments' = 'true') */",
    ] {
        let script = format!("{CITIES} INSERT INTO cities {query} ON CONFLICT DO NOTHING; {ALL}");
        assert_eq!(Sandbox::new().rows(&script), "a,1", "{query}");
    }
}

#[test]
fn a_clause_that_cannot_hold_is_refused() {
    for (table, clause, words) in [
        ("(n INT)", "DO DEDUPLICATE", "`t` only appends"),
        ("(n INT PRIMARY KEY NOT ENFORCED)", "DO UPDATE", "expected ERROR, NOTHING or DEDUPLICATE"),
        (
            "(n INT PRIMARY KEY NOT ENFORCED)",
            "DO NOTHING LIMIT 1",
            "expected the end of the statement",
        ),
    ] {
        Sandbox::new().refuses(
            &format!("CREATE TABLE t {table}; INSERT INTO t VALUES (1) ON CONFLICT {clause}"),
            words,
        );
    }
}

#[cfg(unix)]
const VISITS: &str = "SET 'execution.checkpointing.interval' = '50 ms';
    CREATE TABLE visits (city STRING, guest INT)
    WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv', 'source.monitor-interval' = '20 ms');";

#[cfg(unix)]
#[test]
fn the_first_row_of_a_key_outlasts_a_kill() {
    let sandbox = Sandbox::new();
    sandbox.csv(CITIES);
    let job = format!(
        "{VISITS} INSERT INTO cities SELECT MAX(city), guest * 10 + CAST(COUNT(*) AS INT) FROM visits GROUP BY guest
         ON CONFLICT DO NOTHING"
    );
    sandbox.deliver("1.csv", "a,1\na,2\na,1\n");
    drop(sandbox.start(&job, &[]).until(|_| sandbox.rows(ALL) == "a,12"));
    sandbox.deliver("2.csv", "a,2\na,3\nb,4\n");
    sandbox.start(&job, &[]).until(|_| sandbox.rows(ALL) == "a,12 b,41").stop("TERM");
}

#[cfg(unix)]
#[test]
fn a_job_that_has_met_a_conflict_goes_on_with_do_nothing() {
    let sandbox = Sandbox::new();
    sandbox.csv(CITIES);
    let job = |action| {
        format!("{VISITS} INSERT INTO cities SELECT * FROM visits ON CONFLICT DO {action}")
    };
    sandbox.deliver("1.csv", "a,1\n");
    let running = sandbox.start(&job("ERROR"), &[]).until(|_| sandbox.rows(ALL) == "a,1");
    sandbox.deliver("2.csv", "b,2\na,3\n");
    running.fails(&["2 rows for the primary key (city = a)"]);
    let running = sandbox.start(&job("NOTHING"), &[]).until(|_| sandbox.rows(ALL) == "a,1 b,2");
    let log = running.stop("TERM").err;
    assert!(log.contains("2 rows read, 0 late, 0 rejected, 1 written"), "{log}");
}
