//! `UNNEST`, where Flink has no answer to record.

use crate::sandbox::Sandbox;

#[test]
fn a_left_join_keeps_a_row_whose_elements_all_fail_its_condition() {
    let sql = "SELECT id, n FROM orders LEFT JOIN UNNEST(ARRAY[2, NULL, 3]) AS u (n) ON n > id WHERE id < 4";
    assert_eq!(Sandbox::new().csv(sql), "id,n\n1,2\n1,3\n2,3\n3,\n");
}

#[test]
fn a_null_row_is_skipped_but_keeps_its_position() {
    let sandbox = Sandbox::new();
    sandbox.write("t.json", r#"{"r":[{"x":7,"y":8},null,{"x":9}]}"#);
    let sql = "CREATE TABLE t (r ARRAY<ROW<x INT, y INT>>)
                 WITH ('connector' = 'filesystem', 'path' = 't.json', 'format' = 'json');
               SELECT u.* FROM t, UNNEST(r) WITH ORDINALITY AS u";
    assert_eq!(sandbox.csv(sql), "x,y,ORDINALITY\n7,8,1\n9,,3\n");
}

#[test]
fn a_key_is_no_longer_unique_once_its_row_is_repeated() {
    let sandbox = Sandbox::new();
    let repeated = "(SELECT city FROM orders GROUP BY city) AS c, UNNEST(ARRAY[2, 1]) AS u (n)";
    let rows =
        |select: &str, rest: &str| sandbox.csv(&format!("SELECT {select} FROM {repeated} {rest}"));
    assert_eq!(rows("DISTINCT city", "").lines().count(), 3);
    assert_eq!(rows("COUNT(*) AS k", "GROUP BY city, n"), "k\n1\n1\n1\n1\n");
    assert_eq!(rows("n", "ORDER BY city, n"), "n\n1\n2\n1\n2\n");
}

#[test]
fn mistakes_are_refused_with_their_cause() {
    let sandbox = Sandbox::new();
    for (from, words) in [
        ("orders, UNNEST(city)", "an ARRAY or a MAP, not STRING"),
        ("orders, UNNEST(ARRAY[1], ARRAY[2])", "one ARRAY or MAP"),
        ("orders, UNNEST(citty)", "no column `citty`"),
        ("orders, UNNEST(MAP[1, 2]) AS u (k)", "2 columns, but the list names 1"),
        ("orders, UNNEST(MAP[1, 2]) AS u (k, k)", "two columns are called `k`"),
        ("orders JOIN UNNEST(ARRAY[1]) AS u ON id", "ON takes (BOOLEAN)"),
        ("orders FULL JOIN UNNEST(ARRAY[1]) AS u ON TRUE", "other than CROSS, INNER or LEFT"),
        ("orders JOIN UNNEST(ARRAY[1]) AS u (id) USING (id)", "USING"),
        ("orders WHERE EXISTS (SELECT * FROM UNNEST(ARRAY[id]))", "outer query"),
    ] {
        sandbox.refuses(&format!("SELECT * FROM {from}"), words);
    }
}
