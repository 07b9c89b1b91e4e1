//! Sorts and regular joins beyond memory, against answers that are worked out here.

use crate::sandbox::Sandbox;

const ROWS: u64 = 12_000;

/// Unique and shuffled.
fn id(n: u64) -> u64 {
    n * 7919 % ROWS
}

/// Half of the rows have one key, and some have none.
fn key(id: u64) -> Option<u64> {
    (!id.is_multiple_of(11)).then_some(if id.is_multiple_of(2) { 0 } else { id })
}

/// The rows of a query over `t`, which must be the same with and without room for them.
#[track_caller]
fn rows(select: &str) -> Vec<String> {
    let sandbox = Sandbox::new();
    let line =
        |id| format!("{id},{},name {id}\n", key(id).map_or(String::new(), |it| it.to_string()));
    sandbox.write("t.csv", String::from_iter((0..ROWS).map(id).map(line)));
    let sql = format!(
        "CREATE TABLE t (id BIGINT, k BIGINT, name STRING)
         WITH ('connector' = 'filesystem', 'path' = 't.csv', 'format' = 'csv'); {select}"
    );
    let [in_memory, on_disk] = ["1gb", "50kb"].map(|limit| {
        let limit = format!("-Dwindrow.memory-limit={limit}");
        let run = sandbox.run(&sql, &["--format=csv", "-Dwindrow.batch-size=500", &limit]);
        assert_eq!(run.status, Some(0), "{}", run.err);
        run
    });
    assert!(on_disk.err.contains(super::SPILLS) && !in_memory.err.contains(super::SPILLS));
    assert!(on_disk.out == in_memory.out, "{select}");
    in_memory.out.lines().skip(1).map(str::to_owned).collect()
}

#[test]
fn a_sort_breaks_ties_by_the_other_columns() {
    let mut expected = Vec::from_iter(0..ROWS);
    expected.sort_by_key(|id| std::cmp::Reverse(key(*id)));
    let expected = Vec::from_iter(expected.iter().map(|id| format!("{id},name {id}")));
    assert!(rows("SELECT id, name FROM t ORDER BY k DESC") == expected);
}

#[test]
fn each_kind_of_join_keeps_its_rows_and_their_order() {
    let pairs = (0..ROWS).filter_map(key).count();
    let without_key = ROWS as usize - pairs;
    let unnamed =
        ROWS as usize - 1 - (0..ROWS).filter(|id| key(*id).is_some_and(|k| k > 0)).count();
    for (kind, count) in [
        ("", pairs),
        ("LEFT", pairs + without_key),
        ("RIGHT", pairs + unnamed),
        ("FULL", pairs + without_key + unnamed),
    ] {
        let select = format!("SELECT a.id, b.name FROM t a {kind} JOIN t b ON a.k = b.id");
        assert_eq!(rows(&select).len(), count, "{select}");
    }
    let is_named = "EXISTS (SELECT 1 FROM t a WHERE a.k = b.id AND a.name <> '')";
    assert_eq!(rows(&format!("SELECT id FROM t b WHERE NOT {is_named}")).len(), unnamed);
    let marks = rows(&format!("SELECT {is_named} FROM t b"));
    assert_eq!(marks.iter().filter(|mark| *mark == "false").count(), unnamed);
}

#[test]
fn a_join_with_no_key_goes_part_by_part() {
    let select = "SELECT a.id, b.id FROM t a LEFT JOIN t b ON b.id BETWEEN a.id + 1 AND a.id + 2";
    assert_eq!(rows(select).len() as u64, 2 * (ROWS - 2) + 2);
}
