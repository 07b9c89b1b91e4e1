//! The same for sessions, OVER, allowed lateness and GROUP BY with no window.

use super::{
    HOUR, MINUTE, SECOND, count_and_sum, events, flights, grouping, is_flinks, readings, table,
    unfiltered,
};
use crate::model::Expr::{Column, Literal};
use crate::model::Function::{Avg, Count, FirstValue, LastValue, Max, Min, Sum};
use crate::model::Unit::{Range, Rows};
use crate::model::Windows::Tumble;
use crate::model::{
    Aggregate, Call, Expr, Frame, Function, Over, Sessions, Stream, Table, Unit, Value,
};

fn clicks() -> Stream {
    let columns = "id INT, user_name VARCHAR, page VARCHAR, dwell INT, ts TIMESTAMP";
    table("clicks.csv", columns, 3 * SECOND).stream()
}

fn sessions(key: &'static str, gap_ms: i64, filter: Option<Expr>) -> Sessions {
    Sessions { keys: vec![Column(key)], gap_ms, filter }
}

fn over(key: &'static str, calls: &[(&'static str, Call)]) -> Over {
    Over { keys: vec![Column(key)], calls: calls.to_vec() }
}

/// Over the frame from `start` to the current row.
fn trailing(function: Function, column: &'static str, unit: Unit, start: Option<i64>) -> Call {
    Call::Aggregate(Aggregate::new(function, column), Frame { unit, start, end: Some(0) })
}

#[test]
fn sessions_merge_first_and_are_judged_after() {
    let cases = [
        ("gap_exactly_equal", "session_gap.csv", 5, 0),
        ("out_of_order_row_bridges", "session_bridge.csv", 30, 0),
        ("late_rows_merge_or_drop", "session_late.csv", 0, 4),
        ("fired_session_stays_closed", "session_reopen.csv", 0, 1),
    ];
    let by_key = grouping(&[Column("k")], &count_and_sum("v"));
    for (case, file, delay, late_rows) in cases {
        let input = events(file, delay * SECOND).stream();
        let answer = sessions("k", 10 * SECOND, None).aggregate(&input, &by_key);
        assert_eq!(is_flinks(&format!("session/{case}"), answer), late_rows, "{case}");
    }

    let by_carrier = grouping(&[Column("carrier")], &[Aggregate::count_rows()]);
    let answer = sessions("carrier", 45 * MINUTE, None).aggregate(&flights().stream(), &by_carrier);
    assert!(is_flinks("session/flights_session", answer) > 0);
}

#[test]
fn where_comes_before_sessions_only_beneath_a_group_by_their_keys() {
    let visits = |filter| sessions("user_name", 20 * SECOND, Some(filter));
    let by = |keys: &[Expr]| grouping(keys, &count_and_sum("dwell"));
    let (user, page) = (Column("user_name"), Column("page"));

    let away = visits(Expr::Not(page.clone().equal(Literal(Value::Text("home".into()))).into()));
    let by_user = by(std::slice::from_ref(&user));
    is_flinks("session/where_before_grouping_by_the_keys", away.aggregate(&clicks(), &by_user));
    is_flinks("session/where_without_aggregation", away.select(&clicks(), &[Column("id")]));

    let read = visits(Literal(Value::Int(20)).less(Column("dwell")));
    is_flinks(
        "session/grouped_by_more_keys",
        read.aggregate(&clicks(), &by(&[user, page.clone()])),
    );
    is_flinks("session/grouped_by_other_keys", read.aggregate(&clicks(), &by(&[page])));
}

#[test]
fn a_bounded_frame_keeps_more_late_rows_than_an_unbounded_one() {
    let cases = [
        ("late_rows_bounded", Rows, Some(-2), 4),
        ("late_range_bounded", Range, Some(-MINUTE), 4),
        ("late_rows_unbounded", Rows, None, 10),
        ("late_range_unbounded", Range, None, 10),
    ];
    let input = events("over_late.csv", 5 * SECOND).stream();
    for (case, unit, start, late_rows) in cases {
        let output = over("k", &[("total", trailing(Sum, "v", unit, start))]).run(&input);
        let answer = output.select(&["id", "k", "ts", "total"]);
        assert_eq!(is_flinks(&format!("over/{case}"), answer), late_rows, "{case}");
    }

    let lag = Call::Lag { value: Column("id"), rows: 1, default: Value::Null };
    let output = over("user_name", &[("previous", lag)]).run(&clicks());
    let answer = output.select(&["id", "user_name", "ts", "previous"]);
    assert!(is_flinks("over/late_rows_lag", answer) > 0);
}

#[test]
fn frames_and_neighbours() {
    let input = readings().stream();
    let agree = |case, column, calls: &[(&'static str, Call)]| {
        let names = calls.iter().map(|(name, _)| *name);
        let columns: Vec<_> = ["id", "sensor", column].into_iter().chain(names).collect();
        is_flinks(case, over("sensor", calls).run(&input).select(&columns));
    };
    let last_five = |function| trailing(function, "volts", Rows, Some(-4));
    agree("over/decimal_moving_average", "volts", &[("a", last_five(Sum)), ("b", last_five(Avg))]);
    let so_far = |function| trailing(function, "rpm", Rows, None);
    agree("over/first_last_value", "rpm", &[("a", so_far(FirstValue)), ("b", so_far(LastValue))]);

    let around = |call| Call::Aggregate(call, Frame { unit: Rows, start: Some(-2), end: Some(2) });
    let [count, sum] = count_and_sum("depth").map(around);
    agree("over/rows_following", "depth", &[("a", count), ("b", sum)]);

    let next = Call::Lead { value: Column("depth"), rows: 1, default: Value::Null };
    let two_ahead = Call::Lead { value: Column("id"), rows: 2, default: Value::Int(0) };
    agree("over/lead", "depth", &[("a", next), ("b", two_ahead)]);
    let previous = Call::Lag { value: Column("depth"), rows: 1, default: Value::Null };
    let two_back = Call::Lag { value: Column("id"), rows: 2, default: Value::Int(0) };
    agree("over/lag", "depth", &[("a", previous), ("b", two_back)]);
}

#[test]
fn range_frames_over_a_week_of_departures() {
    let calls =
        [Aggregate::count_rows(), Aggregate::new(Max, "miles"), Aggregate::new(Sum, "miles")];
    let by_carrier = grouping(&[Column("carrier")], &calls);
    let miles = |table: Table, start| {
        let calls = [("miles", trailing(Sum, "distance", Range, start))];
        by_carrier.aggregate(&over("carrier", &calls).run(&table.stream()))
    };
    assert!(is_flinks("over/flights_running_total", miles(flights(), None)) > 0);
    let patient = Table { watermark: Some(Column("ts").shift(-48 * HOUR)), ..flights() };
    assert_eq!(is_flinks("over/flights_over_range", miles(patient, Some(-HOUR))), 0);
}

#[test]
fn an_over_hands_on_its_rows_before_the_watermark() {
    let recent =
        over("user_name", &[("recent", trailing(Sum, "dwell", Rows, Some(-2)))]).run(&clicks());
    let late_below = recent.select(&[]).late_rows;

    let tumble = unfiltered(Tumble { size: 10 * SECOND, offset: 0 });
    let answer = tumble.aggregate(&recent, &grouping(&[], &count_and_sum("recent")));
    assert!(is_flinks("over/window_on_late_rows", answer) > late_below);

    let totals = over("page", &[("total", trailing(Sum, "recent", Range, None))]).run(&recent);
    let answer = totals.select(&["id", "recent", "total"]);
    assert!(is_flinks("over/unbounded_on_bounded", answer) > late_below);
}

/// Flink forgets a key at a less exact time, so this is worked out from Windrow's own rule.
#[test]
fn a_range_frame_forgets_a_key_after_one_and_a_half_lengths() {
    let sums = |watermark: i64| {
        let row = |(key, time): (&str, i64)| {
            [("k", Value::Text(key.into())), ("v", Value::Int(1)), ("ts", Value::Time(time))].into()
        };
        let rows = [("a", 100), ("b", watermark), ("a", 99)].map(row).to_vec();
        let table =
            Table { partitions: vec![rows], watermark: Some(Column("ts")), has_changes: false };
        let output = over("k", &[("n", trailing(Sum, "v", Range, Some(-10)))]).run(&table.stream());
        let answer = output.select(&["n"]);
        (answer.rows.len(), answer.late_rows)
    };
    assert_eq!([sums(115), sums(116)], [(2, 1), (3, 0)]);
}

#[test]
fn late_rows_correct_a_window_and_the_groups_above_it() {
    let results = |size, input: &Stream, key, column, lateness_ms| {
        let by_key = grouping(&[Column(key)], &count_and_sum(column));
        unfiltered(Tumble { size, offset: 0 }).results(input, &by_key, lateness_ms).latest(3)
    };
    let answer = results(10 * SECOND, &events("lateness.csv", 0).stream(), "k", "v", 20 * SECOND);
    assert_eq!(is_flinks("group/allowed_lateness_tumble", answer), 4);

    let windows = results(20 * SECOND, &clicks(), "page", "dwell", 25 * SECOND)
        .into_stream(&["start", "end", "page", "n", "dwell"]);
    let calls = [
        Aggregate::count_rows(),
        Aggregate { distinct: true, ..Aggregate::new(Count, "page") },
        Aggregate::new(Min, "dwell"),
        Aggregate::new(Max, "end"),
    ];
    let answer = grouping(&[Column("n")], &calls).aggregate(&windows);
    is_flinks("group/late_firing_feeds_a_group_by", answer);
}
