//! Top-N, deduplication, joins and unions. Where no row is late, the oracle is batch mode, in which
//! sorts and regular joins answer. Where some are, it is plain SQL over the windows' stored rows.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::engine::{Files, Settings};
use super::input::Input;
use super::random::{Clock, clock, settings};
use super::resume::{resumes, runs};
use super::{cases, same_rows};
use crate::model::{Answer, Expr, Value};

const DISORDER_S: i64 = 6;

const WINDOWS: [&str; 3] = [
    "TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '4' SECOND)",
    "HOP(TABLE events, DESCRIPTOR(ts), INTERVAL '2' SECOND, INTERVAL '6' SECOND)",
    "CUMULATE(TABLE events, DESCRIPTOR(ts), INTERVAL '2' SECOND, INTERVAL '6' SECOND)",
];
const KINDS: [&str; 4] = ["", "LEFT", "RIGHT", "FULL"];
const SAME_WINDOW: &str = "a.window_start = b.window_start AND a.window_end = b.window_end";
const CONDITIONS: [&str; 4] = [
    "a.city = b.city",
    "a.city = b.city AND a.id <> b.id",
    "a.paid IS NOT DISTINCT FROM b.paid AND a.amount > b.amount",
    "a.paid = b.paid AND a.city = b.city AND a.amount > 0",
];

/// A row a second in each file, each up to `DISORDER_S` behind.
fn input(delay_ms: i64) -> impl Strategy<Value = Input> {
    (clock().prop_flat_map(Clock::input), vec(0..=DISORDER_S, 17)).prop_map(
        move |(mut input, lags)| {
            let mut lags = lags.into_iter().cycle();
            for (second, row) in input.partitions.iter_mut().flat_map(|rows| (0..).zip(rows)) {
                row.insert("ts", Value::Time((second - lags.next().unwrap()) * 1000));
            }
            Input {
                watermark: Some(Expr::Column("ts").shift(-delay_ms)),
                batch_mode: false,
                ..input
            }
        },
    )
}

fn punctual() -> impl Strategy<Value = Input> {
    input(DISORDER_S * 1000 + 1)
}

/// In order, with three rows at each time, and with a watermark that is at the time of the last.
fn tied() -> impl Strategy<Value = Input> {
    input(0).prop_map(|mut input| {
        for (at, row) in input.partitions.iter_mut().flat_map(|rows| (0..).zip(rows)) {
            row.insert("ts", Value::Time(at / 3 * 1000));
        }
        input
    })
}

pub fn with_late_rows() -> impl Strategy<Value = Input> {
    input(1000)
}

fn top(rows: &str, columns: &'static str, keys: &str) -> impl Strategy<Value = String> + use<> {
    let (rows, keys) = (rows.to_owned(), keys.to_owned());
    let order = select(&["amount DESC", "amount", "paid DESC NULLS FIRST, amount"]);
    let limit = select(&["n = 1", "n <= 3", "n = 2", "n BETWEEN 2 AND 4", "5 > n"]);
    (order, limit, select(&["", ", n"])).prop_map(move |(order, limit, number)| {
        format!(
            "SELECT {columns}{number} FROM (
               SELECT *, ROW_NUMBER() OVER ({keys} ORDER BY {order}, id) AS n FROM {rows}
             ) WHERE {limit}"
        )
    })
}

/// Over `w`, which has rows with their windows.
fn by_window() -> impl Strategy<Value = String> {
    let join = (select(&KINDS), select(&CONDITIONS)).prop_map(|(kind, on)| {
        format!("SELECT a.window_end, a.id, b.window_end AS e, b.id AS other FROM w a {kind} JOIN w b ON {SAME_WINDOW} AND {on}")
    });
    let exists = (select(&["", "NOT"]), select(&CONDITIONS[..2])).prop_map(|(not, on)| {
        format!("SELECT window_end, id FROM w a WHERE {not} EXISTS (SELECT * FROM w b WHERE {SAME_WINDOW} AND {on})")
    });
    prop_oneof![
        join,
        exists,
        top("w", "window_end, id", "PARTITION BY window_start, window_end, city"),
        top("w", "window_end, id", "PARTITION BY window_start, window_end"),
    ]
}

fn interval_join() -> impl Strategy<Value = String> {
    let bounds = (-4..4, 0..6, select(&[">=", ">"]), select(&["<=", "<"]));
    (select(&KINDS), select(&CONDITIONS), bounds).prop_map(
        |(kind, on, (from, length, after, before))| {
            let moved = |seconds: i32| format!("b.ts + INTERVAL '{seconds}' SECOND");
            format!(
                "SELECT a.id, b.id AS other FROM events a {kind} JOIN events b
             ON {on} AND a.ts {after} {} AND a.ts {before} {}",
                moved(from),
                moved(from + length)
            )
        },
    )
}

fn without_window() -> impl Strategy<Value = String> {
    const SUMS: &str = "(SELECT MOD(id, 7) AS id, MIN(city) AS city, MAX(paid) AS paid, SUM(amount) AS amount \
                        FROM events GROUP BY MOD(id, 7))";
    let minutes = |rows: &str| {
        format!(
            "WITH r AS ({rows}) SELECT window_end, COUNT(*) AS n
             FROM TABLE(TUMBLE(TABLE r, DESCRIPTOR(ts), INTERVAL '3' SECOND)) GROUP BY window_start, window_end"
        )
    };
    let one = |order| {
        format!(
            "SELECT city, ts FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY city ORDER BY ts {order}) AS n \
             FROM events) WHERE n = 1"
        )
    };
    let fixed = vec![
        one("ASC"),
        one("DESC"),
        minutes(&one("ASC")),
        minutes("SELECT ts FROM events WHERE paid UNION ALL SELECT ts FROM events"),
        minutes(
            "SELECT a.ts FROM events a JOIN events b
             ON a.city = b.city AND b.ts BETWEEN a.ts AND TIMESTAMPADD(SECOND, 5, a.ts)",
        ),
        minutes(
            "SELECT ts FROM events e JOIN (VALUES (TRUE), (TRUE), (FALSE)) v (paid) ON e.paid = v.paid",
        ),
    ];
    prop_oneof![
        2 => interval_join(),
        1 => top("events", "id, city", "PARTITION BY city"),
        1 => top(SUMS, "id, amount", "PARTITION BY paid"),
        1 => top(SUMS, "id, amount", ""),
        2 => select(fixed),
    ]
}

fn windowed() -> impl Strategy<Value = String> {
    (select(&WINDOWS), by_window()).prop_map(|(windows, query)| {
        format!("CREATE VIEW w AS SELECT * FROM TABLE({windows});\n{query}")
    })
}

fn rows(answer: Answer) -> Answer {
    Answer { late_rows: 0, ..answer }
}

/// What is left once each change has been applied.
pub fn applied(changes: Answer) -> Result<Answer, TestCaseError> {
    let mut rows = Vec::new();
    for mut row in changes.rows {
        if row.remove(0).to_string().starts_with('+') {
            rows.push(row);
        } else {
            let at = rows.iter().position(|it| *it == row);
            rows.remove(at.ok_or_else(|| TestCaseError::fail(format!("{row:?} was never there")))?);
        }
    }
    Ok(Answer { rows, ..changes })
}

pub fn any_query() -> impl Strategy<Value = String> {
    prop_oneof![1 => windowed(), 2 => without_window()]
}

proptest! {
    #![proptest_config(cases(60))]

    #[test]
    fn with_no_late_row_a_stream_ends_as_a_batch_does(
        input in punctual(),
        sql in any_query(),
        settings in settings(1..20),
    ) {
        let files = Files::new(&input);
        let batch = files.run(&format!("SET 'execution.runtime-mode' = 'batch'; {sql}"), Settings::default())?;
        same_rows(&files.run(&sql, settings)?, &batch)?;
        same_rows(&applied(files.changelog(&sql, settings)?)?, &batch)?;
    }
}

proptest! {
    #![proptest_config(cases(30))]

    #[test]
    fn an_interval_join_loses_no_pair_of_rows_that_are_at_the_watermark(
        input in tied(),
        sql in interval_join(),
        settings in settings(1..20),
    ) {
        let files = Files::new(&input);
        let batch = files.run(&format!("SET 'execution.runtime-mode' = 'batch'; {sql}"), Settings::default())?;
        same_rows(&files.run(&sql, settings)?, &batch)?;
    }

    #[test]
    fn a_window_is_ranked_and_joined_with_the_rows_that_were_in_time(
        input in with_late_rows(),
        windows in select(&WINDOWS),
        query in by_window(),
        settings in settings(1..20),
    ) {
        let (files, rows_of) = (Files::new(&input), format!("SELECT * FROM TABLE({windows})"));
        let grouped = "window_start, window_end, id, city, amount, paid";
        let stored = format!("CREATE TABLE w AS SELECT {grouped} FROM ({rows_of}) GROUP BY {grouped}; {query}");
        let streamed = files.run(&format!("CREATE TEMPORARY VIEW w AS {rows_of}; {query}"), settings)?;
        same_rows(&rows(streamed), &rows(files.run(&stored, Settings::default())?))?;
    }

    #[test]
    fn with_late_rows_the_settings_change_nothing(
        input in with_late_rows(),
        sql in any_query(),
        settings in [settings(1..4), settings(4..40)],
    ) {
        let files = Files::new(&input);
        let [first, second] = settings.map(|settings| files.changelog(&sql, settings));
        prop_assert_eq!(first?, second?);
    }

    #[test]
    fn a_job_that_is_stopped_goes_on(
        input in with_late_rows(),
        sql in any_query(),
        runs in runs(),
    ) {
        resumes(input, &sql, &runs)?;
    }
}
