//! An error comes only from a row that the conditions around an expression let through.

use crate::sandbox::Sandbox;

const LINES: &str = "CREATE TABLE l (id INT, qty INT, cents INT, each AS cents / qty)
    WITH ('connector' = 'filesystem', 'path' = 'lines.csv', 'format' = 'csv');
    CREATE VIEW sold AS SELECT id, cents / qty AS price FROM l WHERE qty <> 0;";

fn lines() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("lines.csv", "1,2,2000\n2,0,500\n3,1,100\n4,,7\n5,1,950\n");
    sandbox
}

#[test]
fn a_guard_holds_wherever_it_stands() {
    let sandbox = lines();
    for (select, expected) in [
        ("SELECT id FROM l WHERE qty <> 0 AND cents / qty > 900", "1 5"),
        ("SELECT id FROM l WHERE qty = 0 OR cents / qty > 900", "1 2 5"),
        ("SELECT id FROM l WHERE NOT (qty = 0 OR cents / qty < 900)", "1 5"),
        ("SELECT id FROM l WHERE qty <> 0 AND `each` > 900", "1 5"),
        ("SELECT id FROM l WHERE qty <> 0 AND cents / qty > 900 AND cents / qty < 999", "5"),
        ("SELECT id FROM l WHERE CASE WHEN qty <> 0 THEN cents / qty END > 900", "1 5"),
        ("SELECT id FROM sold WHERE price > 900", "1 5"),
        ("SELECT id FROM sold WHERE price > 900 AND price + 1 < 999", "5"),
        ("SELECT qty <> 0 AND cents / qty > 900 FROM l WHERE id IN (1, 2)", "false true"),
        ("SELECT SUM(cents / qty) FILTER (WHERE qty <> 0) FROM l", "2050"),
        (
            "SELECT id FROM l GROUP BY id HAVING SUM(qty) <> 0 AND SUM(cents) / SUM(qty) > 900",
            "1 5",
        ),
        ("SELECT a.id FROM l a JOIN l b ON a.qty <> 0 AND a.cents / a.qty = b.cents", "3 5"),
        ("SELECT b.id FROM sold a JOIN l b ON a.price = b.cents", "3 5"),
        ("SELECT COUNT(b.id) FROM l a LEFT JOIN l b ON b.qty <> 0 AND a.cents / b.qty = 1000", "1"),
    ] {
        for setting in
            ["windrow.batch-size=1", "windrow.batch-size=9", "execution.runtime-mode=batch"]
        {
            let run = sandbox.run(&format!("{LINES} {select}"), &["--format=csv", "-D", setting]);
            let mut rows = Vec::from_iter(run.out.lines().skip(1));
            rows.sort_unstable();
            assert_eq!(rows.join(" "), expected, "{select} with {setting}: {}", run.err);
        }
    }
}

#[test]
fn a_row_that_no_guard_stops_still_fails() {
    let sandbox = lines();
    for condition in ["id > 1 AND cents / qty > 900", "id = 1 OR cents / qty > 900", "`each` > 0"] {
        sandbox.refuses(&format!("{LINES} SELECT id FROM l WHERE {condition}"), "by zero");
    }
}
