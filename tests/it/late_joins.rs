//! A join counts each row that misses a partner because it is late, and no other.

use crate::dropped::KEEP;
use crate::sandbox::Sandbox;

/// The late rows of a join of `orders` and `payments`, which are lines of a key and a second, and
/// then its results. A payment may come up to 15 seconds after its order.
fn late_and_joined(kind: &str, orders: &str, payments: &str) -> (String, String) {
    let outcome = |batch_size: usize| {
        let sandbox = Sandbox::new();
        let table = |name: &str, rows: &str| {
            sandbox.write(&format!("{name}.csv"), rows.replace(' ', "\n"));
            format!(
                "CREATE TABLE {name} (k STRING, s INT, ts AS TO_TIMESTAMP_LTZ(s, 0), WATERMARK FOR ts AS ts)
                 WITH ('connector' = 'filesystem', 'path' = '{name}.csv', 'format' = 'csv');"
            )
        };
        sandbox.csv(&format!(
            "{} {} CREATE TABLE joined (o INT, p INT); {KEEP} SET 'windrow.batch-size' = '{batch_size}';
             INSERT INTO joined SELECT o.s, p.s FROM o {kind} JOIN p
             ON o.k = p.k AND p.ts BETWEEN o.ts AND o.ts + INTERVAL '15' SECOND",
            table("o", orders),
            table("p", payments)
        ));
        let late = "SELECT source_table || JSON_VALUE(record, '$.s') FROM dropped ORDER BY 1";
        (sandbox.rows(late), sandbox.rows("SELECT * FROM joined WHERE o < 100 ORDER BY o, p"))
    };
    let in_one_step = outcome(100);
    assert_eq!(outcome(1), in_one_step);
    in_one_step
}

#[test]
fn a_paid_order_that_is_given_as_unpaid_is_late() {
    // The payment is on time. It has been let go when its order comes, 10 or 90 seconds behind.
    for (kind, joined) in [("LEFT", "10, 20,"), ("FULL", "10, 20,"), ("", "")] {
        let outcome = late_and_joined(kind, "x,20 a,10", "a,11 y,100");
        assert_eq!(outcome, ("o10".into(), joined.into()), "{kind}");
    }
    assert_eq!(late_and_joined("LEFT", "x,100 a,10", "a,11 y,200"), ("o10".into(), "10,".into()));
}

#[test]
fn a_late_payment_counts_even_if_it_is_padded() {
    for (kind, joined) in [("LEFT", "10,"), ("RIGHT", ""), ("FULL", "10,")] {
        let outcome = late_and_joined(kind, "a,10 x,100", "y,50 a,11");
        assert_eq!(outcome, ("p11".into(), joined.into()), "{kind}");
    }
}

#[test]
fn a_row_that_misses_one_partner_of_two_is_late() {
    let outcome = late_and_joined("LEFT", "a,10 a,20 x,100", "y,30 a,22");
    assert_eq!(outcome, ("p22".into(), "10, 20,22".into()));
}

#[test]
fn a_row_behind_the_watermark_that_misses_nothing_is_not_late() {
    let outcome = late_and_joined("LEFT", "x,20 a,10 b,12", "a,21 y,100");
    assert_eq!(outcome, (String::new(), "10,21 12, 20,".into()));
}

#[test]
fn rows_of_one_time_all_meet_although_the_watermark_is_at_that_time() {
    let all = "10,10 10,10 10,10 10,10";
    for kind in ["", "LEFT", "RIGHT", "FULL"] {
        let outcome = late_and_joined(kind, "a,10 a,10", "a,10 a,10");
        assert_eq!(outcome, (String::new(), all.into()), "{kind}");
    }
    // The payment is at the watermark too, and its order comes only after it.
    let outcome = late_and_joined("", "x,10 x,10 a,10", "a,10 y,10 b,10");
    assert_eq!(outcome, (String::new(), "10,10".into()));
}
