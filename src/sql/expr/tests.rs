//! Refusals, errors and the shape of plans. Values are checked against Flink's own, by the
//! conformance cases in `tests/conformance/cases/functions`.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array, Int64Array, ListArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, TimeUnit, TimestampSecondType, i256};
use datafusion::catalog::TableProvider;
use datafusion::datasource::MemTable;
use datafusion::logical_expr::LogicalPlan;
use proptest::prelude::*;
use rust_decimal::{Decimal, RoundingStrategy};

use super::decimal::{self, Rounding};
use super::time::Zone;
use super::{Assignment, cast, function};
use crate::error::{Error, ErrorKind, Result};
use crate::sql::{Command, Text, Work, new_context, parse_script, plan_query};
use crate::types::SqlType;

/// Plans a query over an empty table `t`.
async fn plan(sql: &str) -> Result<LogicalPlan> {
    let Command::Run(Work::Query(query)) = parsed(sql)?.remove(0).command else {
        panic!("not a query: {sql}");
    };
    let columns = [
        ("i", SqlType::Int),
        ("big", SqlType::BigInt),
        ("amount", SqlType::Decimal { precision: 10, scale: 2 }),
        ("d", SqlType::Double),
        ("s", SqlType::STRING),
        ("ts", SqlType::Timestamp(3)),
    ];
    let schema =
        Schema::new(columns.map(|(name, of)| Field::new(name, of.to_arrow(), true)).to_vec());
    let table: Arc<dyn TableProvider> = Arc::new(MemTable::try_new(schema.into(), vec![vec![]])?);
    plan_query(
        &new_context(Arc::default(), &Default::default())?.state(),
        &query,
        vec![table; query.tables.len()],
    )
    .await
}

/// Each row's values as text, joined by `|`.
async fn run(sql: &str) -> Result<Vec<String>> {
    let context = new_context(Arc::default(), &Default::default())?;
    // As in a job, DataFusion's operators run on one thread, and so keep the order of rows.
    context.state_ref().write().config_mut().options_mut().execution.target_partitions = 1;
    let frame = context.execute_logical_plan(plan(sql).await?).await?;
    let show = |batch: &RecordBatch, row: usize| {
        let cell = |column: &ArrayRef| {
            let text = cast::render(&column.slice(row, 1), Zone::UTC).unwrap();
            text.as_string::<i32>().iter().flatten().next().unwrap_or("NULL").to_owned()
        };
        batch.columns().iter().map(cell).collect::<Vec<_>>().join("|")
    };
    let batches = frame.collect().await?;
    Ok(batches.iter().flat_map(|b| (0..b.num_rows()).map(move |row| show(b, row))).collect())
}

fn underlined<'a>(sql: &'a str, error: &Error) -> &'a str {
    error.span().and_then(|span| Text::new(sql).underline(span)).map_or("", |range| &sql[range])
}

#[tokio::test]
async fn a_value_that_does_not_fit_is_an_error_that_names_the_expression() {
    for (expr, cause) in [
        ("2147483647 + 1", "overflows INT"),
        ("-2147483648 / -1", "overflows INT"),
        ("-CAST(-128 AS TINYINT)", "overflows TINYINT"),
        ("9223372036854775807 * 2", "overflows BIGINT"),
        ("ABS(-2147483648)", "2147483648 does not fit INT"),
        ("ROUND(9223372036854775807, -1)", "overflows BIGINT"),
        ("ROUND(CAST(REPEAT('9', 38) AS DECIMAL(38, 0)), -1)", "overflows DECIMAL(38, 0)"),
        ("SHA2('a', 100 + 1)", "bits, not 101"),
        ("CAST('9e37' AS DECIMAL(38, 0)) * 2", "overflows DECIMAL(38, 0)"),
        ("1 / 0", "division by zero"),
        ("MOD(1, 0)", "division by zero"),
        ("1.5 / 0.0", "division by zero"),
        ("CAST(300 AS TINYINT)", "300 does not fit TINYINT"),
        ("CAST(99.95 AS DECIMAL(3, 1))", "99.95 does not fit DECIMAL(3, 1)"),
        ("CAST(1e19 AS BIGINT)", "1.0E19 does not fit BIGINT"),
        ("CAST(1e39 AS FLOAT)", "1.0E39 does not fit FLOAT"),
        ("CAST('x' AS INT)", "'x' is not a valid INT"),
        ("CAST(ARRAY['1', 'x'] AS ARRAY<INT>)", "'x' is not a valid INT"),
        ("CAST(DATE '9999-01-01' AS TIMESTAMP(9))", "9999-01-01 does not fit TIMESTAMP(9)"),
        ("FROM_UNIXTIME(9000000000000000)", "beyond the calendar"),
        ("TO_TIMESTAMP_LTZ('soon')", "'soon' is not a timestamp"),
        ("REPEAT('ab', 2000000000)", "2 GB"),
        ("ELEMENT(ARRAY[1, 2])", "2 items"),
        ("INTERVAL '1' MONTH > INTERVAL '30' DAY", "months do not compare with days"),
        ("MAP_FROM_ARRAYS(ARRAY[1, 2], ARRAY[1])", "2 keys and 1 values"),
        ("JSON('{')", "'{' is not JSON"),
        ("PERCENTILE(1, 1.5)", "must be 0 to 1, not 1.5"),
    ] {
        let error = run(&format!("SELECT {expr}")).await.expect_err(expr);
        let message = error.to_string();
        assert!(message.contains(expr) && message.contains(cause), "{expr}: {message}");
        assert_eq!(error.kind(), ErrorKind::Data, "{expr}");
    }
}

/// Where Flink's answer is wrong, no recorded case can stand.
#[tokio::test]
async fn deliberate_differences_hold() {
    let ties = "SELECT CUME_DIST() OVER (ORDER BY n) FROM (VALUES (1), (1), (2), (3)) AS v (n)";
    assert_eq!(run(ties).await.unwrap(), ["0.5", "0.5", "0.75", "1.0"]);
    // The variance is exactly 5.9409045.
    let half = "SELECT VARIANCE(n) FROM (VALUES (1.000), (4.447)) AS v (n)";
    assert_eq!(run(half).await.unwrap(), ["5.940905"]);
    let widened = "SELECT ARRAY_CONCAT(ARRAY[1, CAST(NULL AS INT)], ARRAY[0.5])";
    assert_eq!(run(widened).await.unwrap(), ["[1.0, NULL, 0.5]"]);
    let distinct = "SELECT ARRAY_AGG(DISTINCT s), LISTAGG(DISTINCT s)
        FROM (VALUES ('c'), ('a'), ('c'), ('b')) AS v (s)";
    assert_eq!(run(distinct).await.unwrap(), ["[c, a, b]|c,a,b"]);
    let beyond = "SELECT ROUND(2.56e42, -41), TRUNCATE(2.56e-43, 43), ROUND(1e300, 2)";
    assert_eq!(run(beyond).await.unwrap(), ["2.6E42|2.0E-43|1.0E300"]);
    assert_eq!(run("SELECT IS_DIGIT(CAST(NULL AS INT))").await.unwrap(), ["FALSE"]);
    assert_eq!(run(r#"SELECT JSON_UNQUOTE('"a"\u12"')"#).await.unwrap(), [r#""a"\u12""#]);
}

#[tokio::test]
async fn a_bare_null_takes_the_type_that_is_needed() {
    for (exprs, expected) in [
        ("CAST(ARRAY[NULL] AS ARRAY<INT>), ARRAY_UNION(ARRAY[NULL], ARRAY[n])", "[NULL]|[NULL, 7]"),
        (
            "CAST(ROW(NULL, n) AS ROW<a DATE, b BIGINT>), CAST(ROW(NULL, n) AS STRING),
             COALESCE(ROW(NULL, n), ROW(1, 1))",
            "(NULL, 7)|(NULL, 7)|(NULL, 7)",
        ),
        ("CAST(MAP[n, NULL] AS MAP<INT, ARRAY<INT>>)", "{7=NULL}"),
        ("TO_TIMESTAMP_LTZ(NULL), TO_TIMESTAMP_LTZ(NULL, 0)", "NULL|NULL"),
        ("ROUND(1.5, NULL), SHA2('a', NULL)", "NULL|NULL"),
        ("COUNT(*) FILTER (WHERE NULL), SUM(n) FILTER (WHERE NULL)", "0|NULL"),
        ("LAG(NULL, 1, 3) OVER (ORDER BY n)", "3"),
    ] {
        let sql = format!("SELECT {exprs} FROM (VALUES (7)) AS v (n)");
        assert_eq!(run(&sql).await.unwrap(), [expected], "{exprs}");
    }
}

#[tokio::test]
async fn functions_of_arrays_compare_maps_by_their_entries() {
    let sql = "SELECT ARRAY_DISTINCT(ARRAY[b, c, a]), ARRAY_UNION(ARRAY[a], ARRAY[c, b]),
            ARRAY_POSITION(ARRAY[c, a], b), ROW(ARRAY[a]) = ROW(ARRAY[b])
        FROM (SELECT MAP[1, 2, 3, 4] AS a, MAP[3, 4, 1, 2] AS b, MAP[1, 2] AS c)";
    assert_eq!(run(sql).await.unwrap(), ["[{3=4, 1=2}, {1=2}]|[{1=2, 3=4}, {1=2}]|2|TRUE"]);
}

#[tokio::test]
async fn a_bare_varbinary_cuts_nothing() {
    assert_eq!(run("SELECT CAST('abc' AS VARBINARY)").await.unwrap(), ["abc"]);
}

#[tokio::test]
async fn a_branch_not_taken_cannot_fail() {
    let sql = "SELECT IF(n = 0, -1, 6 / n), COALESCE(NULLIF(n, 3), 6 / n), 6 / NULLIF(n, 0),
        CASE WHEN n > 9 THEN CAST('x' AS INT) END FROM (VALUES (0), (3)) AS v (n) ORDER BY 1";
    assert_eq!(run(sql).await.unwrap(), ["-1|0|NULL|NULL", "2|2|2|NULL"]);
}

#[tokio::test]
async fn mistakes_are_refused_at_their_place() {
    let mut faults = Vec::new();
    for (expr, place, words) in [
        ("DATE_FORMT(ts, 'yyyy')", "DATE_FORMT", "did you mean DATE_FORMAT?"),
        ("date_trunc('day', ts)", "date_trunc", "FLOOR(time TO unit)"),
        ("JSON_OBJECT(s VALUE i)", "JSON_OBJECT(s VALUE i)", "must be string literals"),
        ("MEDIAN(i)", "MEDIAN", "there is no function MEDIAN"),
        ("PARSE_JSON(s)", "PARSE_JSON", "PARSE_JSON is not supported"),
        ("MULTISET[1]", "MULTISET", "MULTISET is not supported"),
        ("CURRENT_DATABASE", "CURRENT_DATABASE", "CURRENT_DATABASE is not supported"),
        ("HASH_CODE(d)", "HASH_CODE(d)", "HASH_CODE of DOUBLE is not supported"),
        ("1 + s", "1 + s", "cannot apply + to INT and STRING"),
        ("(i + 1) * s", "(i + 1) * s", "cannot apply * to INT and STRING"),
        ("ts + ts", "ts + ts", "cannot apply +"),
        ("s = i", "s = i", "cannot compare STRING with INT"),
        ("ts > 'noon'", "ts > 'noon'", "'noon' is not a valid TIMESTAMP(3)"),
        ("i + Big", "Big", "there is no column `Big`"),
        ("UPPER(i)", "UPPER(i)", "UPPER takes (STRING), not (INT)"),
        ("SUM(s)", "SUM(s)", "SUM takes (number), not (STRING)"),
        ("IF(i > 0, s, i)", "IF(i > 0, s, i)", "STRING and INT have no common type"),
        ("CAST(big AS TIMESTAMP(3))", "big AS TIMESTAMP(3)", "TO_TIMESTAMP_LTZ"),
        ("CAST(i AS STRNG)", "STRNG", "did you mean STRING?"),
        ("9223372036854775808", "9223372036854775808", "out of range"),
        ("DATE '2026-02-30'", "'2026-02-30'", "not a valid DATE"),
        ("ts + INTERVAL '1 day'", "'1 day'", "needs a unit"),
        ("ts + INTERVAL '1 24' DAY TO HOUR", "'1 24'", "not a valid interval"),
        ("DATE_FORMAT(ts, 'yyyy-MM-ddTHH')", "DATE_FORMAT(ts, 'yyyy-MM-ddTHH')", "`T`"),
        ("REGEXP(s, '(?<=a)b')", "REGEXP(s, '(?<=a)b')", "look-around"),
        ("REGEXP(s, 'a++')", "REGEXP(s, 'a++')", "possessive"),
        ("JSON_VALUE(s, '$..a')", "JSON_VALUE(s, '$..a')", "is not supported"),
        ("LAG(i, i) OVER (ORDER BY i)", "LAG(i, i)", "must be a literal"),
        ("NTILE(i) OVER (ORDER BY i)", "NTILE(i)", "an integer literal above 0"),
        ("UPPER(ARRAY[NULL])", "UPPER(ARRAY[NULL])", "not (ARRAY<NULL>)"),
        ("ts - ts > 5", "ts - ts > 5", "cannot compare INTERVAL with INT"),
        ("DATE_FORMAT(ts, 'HH XXX')", "DATE_FORMAT(ts, 'HH XXX')", "FROM_UNIXTIME"),
        ("TO_TIMESTAMP(s, 'YYYY-MM')", "TO_TIMESTAMP(s, 'YYYY-MM')", "yyyy"),
        ("PRINTF('%g', d)", "PRINTF('%g', d)", "the format '%g' is not supported"),
        ("ENCODE(s, 'GBK')", "ENCODE(s, 'GBK')", "'GBK' is not supported"),
        ("PERCENTILE(i, d)", "PERCENTILE(i, d)", "must be a literal"),
        ("i > 0 AND (big)", "big", "AND takes (BOOLEAN), not (BIGINT)"),
        ("NOT UPPER(s)", "UPPER(s)", "NOT takes (BOOLEAN), not (STRING)"),
        ("EXISTS (SELECT 1 FROM t WHERE d)", "d", "WHERE takes (BOOLEAN), not (DOUBLE)"),
        ("EXISTS (SELECT 1 FROM t a JOIN t b ON a.i)", "a.i", "ON takes (BOOLEAN), not (INT)"),
        ("EXISTS (SELECT 1 FROM t WHERE RANK() OVER (ORDER BY i) = 1)", "", "stand in WHERE"),
    ] {
        let sql = format!("SELECT {expr} FROM t");
        let error = plan(&sql).await.expect_err(expr);
        let (message, found) =
            (format!("{error} {}", error.help().join(" ")), underlined(&sql, &error));
        if !message.contains(words) || found != place {
            faults.push(format!("{expr}: at `{found}`: {message}"));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[tokio::test]
async fn a_descriptor_outside_a_window_is_no_function() {
    let sql = "SELECT DESCRIPTOR(ts) FROM t";
    let error = plan(sql).await.unwrap_err();
    assert_eq!(error.to_string(), "there is no function DESCRIPTOR here");
    assert_eq!(underlined(sql, &error), "DESCRIPTOR");
    assert!(error.help().is_empty());
}

#[tokio::test]
async fn comparisons_with_literals_leave_the_column_bare() {
    for (condition, planned) in [
        ("big > 5", "t.big > Int64(5)"),
        ("amount <= 200", "t.amount <= Decimal128(Some(20000),10,2)"),
        ("i IN (1, 2.0)", "t.i IN ([Int32(1), Int32(2)])"),
        ("ts >= '1970-01-02 00:00:00'", "t.ts >= TimestampMillisecond(86400000, None)"),
        ("ts < TIMESTAMP '1970-01-01 00:00:01'", "t.ts < TimestampMillisecond(1000, None)"),
        ("d > 1.5", "t.d > Float64(1.5) AND t.d <= Float64(inf)"),
        ("s LIKE 'a%'", "t.s LIKE Utf8(\"a%\")"),
    ] {
        let plan = plan(&format!("SELECT i FROM t WHERE {condition}")).await.unwrap();
        assert_eq!(plan.inputs()[0].expressions()[0].to_string(), planned);
    }
}

#[tokio::test]
async fn counts_positions_and_group_keys_survive_the_rewrite() {
    let sql =
        "SELECT n % 2, SUM(n), SUM(CAST(n AS DOUBLE)) FROM (VALUES (1), (2), (3), (4)) AS v (n)";
    let by_position = format!("{sql} GROUP BY 1 ORDER BY 2 DESC LIMIT 1 OFFSET 1");
    assert_eq!(run(&by_position).await.unwrap(), ["1|4|4.0"]);
    let by_twin = format!("{sql} GROUP BY MOD(v.n, 2) HAVING SUM(n) + 1 > 5 ORDER BY MAX(n) * 2");
    assert_eq!(run(&by_twin).await.unwrap(), ["0|6|6.0"]);
}

#[tokio::test]
async fn the_clock_is_read_while_running() {
    let state = new_context(Arc::default(), &Default::default()).unwrap().state();
    let plan = state.optimize(&plan("SELECT NOW() AS n FROM t").await.unwrap()).unwrap();
    assert!(plan.expressions()[0].is_volatile());
}

#[tokio::test]
async fn no_function_panics_on_any_mix_of_arguments() {
    let values = ["NULL", "-1", "'é'", "0.5", "DATE '2026-01-01'", "ARRAY[1]"];
    let state = new_context(Arc::default(), &Default::default()).unwrap().state();
    let mut answered = 0;
    for name in function::names() {
        let pairs = values.iter().flat_map(|a| values.map(|b| format!("{a}, {b}")));
        let singles = values.into_iter().chain([""]).map(str::to_owned);
        for args in pairs.chain(singles) {
            let sql = format!("SELECT {name}({args})");
            let Ok(mut statements) = parsed(&sql) else { continue };
            let Command::Run(Work::Query(query)) = statements.remove(0).command else { continue };
            // Optimizing computes the constant.
            match plan_query(&state, &query, Vec::new()).await {
                Ok(plan) => answered += usize::from(state.optimize(&plan).is_ok()),
                Err(error) => assert_ne!(error.kind(), ErrorKind::Internal, "{sql}: {error}"),
            }
        }
    }
    assert!(answered > function::names().count());
}

#[test]
fn the_manual_lists_every_function() {
    let manual = include_str!("../../../docs/functions.md");
    let words: Vec<_> = manual.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
    let missing: Vec<_> = function::names().filter(|name| !words.contains(name)).collect();
    assert_eq!(missing, [""; 0]);
}

#[test]
fn assignment_converts_numbers_and_names_what_does_not_fit() {
    let sums = Decimal128Array::from(vec![12_345, 10_000_000]).with_precision_and_scale(38, 3);
    let sums: ArrayRef = Arc::new(sums.unwrap());
    let total = Assignment::new(sums.data_type(), "total", &DataType::Decimal128(6, 2)).unwrap();
    let fitted = Decimal128Array::from(vec![1235]).with_precision_and_scale(6, 2).unwrap();
    assert_eq!(total.apply(&sums.slice(0, 1)).unwrap().as_ref(), &fitted);
    let message = total.apply(&sums).unwrap_err().to_string();
    assert_eq!(message, "column `total`: 10000.000 does not fit DECIMAL(6, 2)");
    let message = Assignment::new(&DataType::Utf8, "n", &DataType::Int32).unwrap_err().to_string();
    assert_eq!(message, "the column `n` is INT, but the query gives it STRING");
}

#[test]
fn assignment_ignores_items_outside_a_slice() {
    let lists = [Some([Some(1 << 40)]), Some([Some(7)])];
    let lists: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists));
    let to = DataType::new_list(DataType::Int32, true);
    let narrow = Assignment::new(lists.data_type(), "items", &to).unwrap();
    assert_eq!(narrow.apply(&lists.slice(1, 1)).unwrap().data_type(), &to);
    assert!(narrow.apply(&lists).is_err());
}

#[test]
fn assignment_reads_a_wall_time_in_the_zone() {
    let wall = DataType::Timestamp(TimeUnit::Second, None);
    let midnight = arrow::compute::cast(&Int64Array::from(vec![0]), &wall).unwrap();
    let assignment = Assignment::new(&wall, "at", &SqlType::TimestampLtz(0).to_arrow()).unwrap();
    let instant = assignment.in_zone("GMT+8").unwrap().apply(&midnight).unwrap();
    assert_eq!(instant.as_primitive::<TimestampSecondType>().value(0), -8 * 3600);
}

proptest! {
    #[test]
    fn rounding_agrees_with_rust_decimal(digits: i64, scale in 0..18_u32, places in 0..18_u32) {
        let places = places.min(scale);
        let value = Decimal::new(digits, scale);
        for (ours, theirs) in [
            (Rounding::HalfUp, RoundingStrategy::MidpointAwayFromZero),
            (Rounding::TowardZero, RoundingStrategy::ToZero),
            (Rounding::Floor, RoundingStrategy::ToNegativeInfinity),
            (Rounding::Ceiling, RoundingStrategy::ToPositiveInfinity),
        ] {
            let expected = value.round_dp_with_strategy(places, theirs).mantissa();
            let unit = 10_i128.pow(scale - places);
            prop_assert_eq!(decimal::divide(digits.into(), unit, ours), expected);
            let wide = decimal::divide(-i256::from(digits), i256::from_i128(-unit), ours);
            prop_assert_eq!(wide.to_i128(), Some(expected));
            if matches!(ours, Rounding::HalfUp | Rounding::TowardZero) {
                prop_assert_eq!(decimal::parse(&value.to_string(), places as i32, ours), Some(expected));
            }
        }
    }
}

fn parsed(sql: &str) -> crate::Result<Vec<crate::sql::Statement>> {
    parse_script(sql, &Default::default()).all()
}
