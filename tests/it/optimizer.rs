//! Queries that DataFusion's own optimizer gets wrong.

use crate::subqueries::rows;

#[test]
fn a_key_of_one_side_of_a_join_does_not_decide_the_other() {
    let joined = "(SELECT id, MAX(x) AS x FROM a GROUP BY id) k JOIN b ON k.id = b.id";
    let groups = format!("SELECT k.id, y, COUNT(*) AS n FROM {joined} GROUP BY k.id, y");
    assert_eq!(
        rows(&format!("SELECT id, SUM(n) FROM ({groups}) GROUP BY id ORDER BY id")),
        "1,2 2,1"
    );
    assert_eq!(
        rows(&format!("SELECT COUNT(*) FROM (SELECT id FROM ({groups}) GROUP BY id, y)")),
        "3"
    );
    let least =
        format!("SELECT MIN(DISTINCT y) AS m FROM {joined} WHERE y > 0 GROUP BY k.id, y * 2");
    assert_eq!(rows(&format!("{least} ORDER BY m")), "1 4");
}

#[test]
fn a_constant_condition_discards_a_total() {
    let total = "(SELECT COUNT(*) AS n FROM b)";
    assert_eq!(rows(&format!("SELECT COUNT(n) FROM a LEFT JOIN {total} t ON NOT TRUE")), "0");
    assert_eq!(rows("SELECT COUNT(*) FROM b HAVING COUNT(*) < 1 AND CAST(NULL AS BOOLEAN)"), "");
}

#[test]
fn a_limit_keeps_its_order_beneath_another() {
    let last = "(SELECT id FROM a ORDER BY id DESC LIMIT 2) ORDER BY id";
    assert_eq!(rows(&format!("SELECT SUM(id) FROM ({last})")), "7");
}

#[test]
fn a_value_before_a_key_is_not_taken_for_it() {
    let groups = "SELECT COUNT(*) + 1 AS n, id FROM a GROUP BY id";
    assert_eq!(rows(&format!("{groups} ORDER BY n, id DESC LIMIT 2")), "2,4 2,3");
    assert_eq!(rows(&format!("SELECT n FROM ({groups}) GROUP BY n, id")), "2 2 2 2");
}

#[test]
fn a_ranking_leaves_a_limit_its_rows() {
    let middle = "SELECT id FROM a ORDER BY id DESC LIMIT 2 OFFSET 1";
    assert_eq!(rows(&format!("SELECT id, RANK() OVER (ORDER BY id) FROM ({middle})")), "2,1 3,2");
}

#[test]
fn a_total_with_a_filter_is_not_taken_for_the_one_beneath() {
    let none = "SELECT MAX(id) AS m FROM a WHERE FALSE ORDER BY 1 LIMIT 1";
    assert_eq!(rows(&format!("SELECT SUM(7) FILTER (WHERE m IS NULL) FROM ({none})")), "7");
}

#[test]
fn a_padded_key_joins_the_group_of_nulls() {
    let groups = "(SELECT y, COUNT(*) AS n FROM b GROUP BY y) g";
    let select =
        format!("SELECT COUNT(*) FROM a FULL JOIN {groups} ON x = y GROUP BY y HAVING y IS NULL");
    assert_eq!(rows(&select), "4");
}
