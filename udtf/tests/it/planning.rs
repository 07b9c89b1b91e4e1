//! The plans that queries get, and those that are refused.

use std::any::TypeId;

use datafusion::datasource::MemTable;
use datafusion::physical_plan::displayable;
use datafusion::sql::parser::DFParser;
use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};

use crate::tables::{batch, lines, plan, query, session, session_with};

const HOP: &str = "hop('t', 'ts', INTERVAL '30' SECOND, INTERVAL '1' MINUTE)";

async fn operators(sql: &str) -> String {
    let (context, _) = session_with(vec![Vec::new()]);
    let steps = plan(&context, sql, 1).await.unwrap();
    displayable(steps.query().physical_plan().as_ref()).indent(false).to_string()
}

#[tokio::test]
async fn an_aggregate_reads_the_rows_beneath_its_window_function() {
    let sql = format!(
        "SELECT e, count(*) AS n FROM (SELECT window_start AS s, window_end AS e, v + 1 AS w FROM {HOP})
         WHERE w > 0 GROUP BY s, e, w"
    );
    insta::assert_snapshot!(operators(&sql).await);
}

#[tokio::test]
async fn a_row_is_copied_only_if_something_reads_its_window() {
    let sql = format!(
        "SELECT count(*) AS n FROM {HOP} WHERE ts > window_start GROUP BY window_start, window_end"
    );
    insta::assert_snapshot!(operators(&sql).await);
}

#[tokio::test]
async fn a_sort_runs_once_above_the_steps() {
    let sql =
        format!("SELECT DISTINCT window_start, window_end FROM {HOP} ORDER BY 2 DESC LIMIT 1");
    insta::assert_snapshot!(operators(&sql).await);
}

#[tokio::test]
async fn windows_work_on_a_table_with_no_watermark() {
    let (context, rows) = (session(), batch(&[(70, "a", 1), (10, "a", 2)]));
    let table = MemTable::try_new(rows.schema(), vec![vec![rows]]).unwrap();
    context.register_table("t", std::sync::Arc::new(table)).unwrap();
    let sql = "SELECT window_end, sum(v) FROM tumble((SELECT * FROM t), ts, INTERVAL '1' MINUTE)
               GROUP BY window_start, window_end";
    assert_eq!(query(&context, sql).await.unwrap(), ["01:00 2", "02:00 1"]);
}

#[tokio::test]
async fn a_window_feeds_another_through_window_time() {
    let (context, _) =
        session_with(vec![vec![(10, "a", 1), (70, "b", 2), (20, "a", 100), (130, "a", 4)]]);
    let sql = "WITH minutes AS (
                 SELECT window_time AS at, sum(v) AS v FROM tumble('t', 'ts', INTERVAL '1' MINUTE)
                 GROUP BY window_start, window_end, window_time, k)
               SELECT window_end, sum(v) FROM tumble((SELECT * FROM minutes), at, INTERVAL '2' MINUTE)
               GROUP BY window_start, window_end";
    assert_eq!(query(&context, sql).await.unwrap(), ["02:00 3", "04:00 4"]);
}

#[derive(Debug)]
struct WithTableArguments;

impl Dialect for WithTableArguments {
    fn dialect(&self) -> TypeId {
        GenericDialect.dialect()
    }

    fn is_identifier_start(&self, letter: char) -> bool {
        GenericDialect.is_identifier_start(letter)
    }

    fn is_identifier_part(&self, letter: char) -> bool {
        GenericDialect.is_identifier_part(letter)
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        windrow_udtf::parse_table_argument(parser)
    }
}

#[tokio::test]
async fn a_dialect_can_take_flinks_form() {
    let (context, _) = session_with(vec![vec![(10, "a", 1)]]);
    let sql = "SELECT window_start, window_end FROM TABLE(CUMULATE(
                 SIZE => INTERVAL '1' MINUTE, STEP => INTERVAL '30' SECOND,
                 DATA => TABLE t, TIMECOL => DESCRIPTOR(ts)))";
    let statement = DFParser::parse_sql_with_dialect(sql, &WithTableArguments).unwrap().remove(0);
    let plan = context.state().statement_to_plan(statement.unwrap()).await.unwrap();
    let rows = context.execute_logical_plan(plan).await.unwrap().collect().await.unwrap();
    assert_eq!(lines(&rows), ["00:00 00:30", "00:00 01:00"]);
}

#[tokio::test]
async fn a_sessions_end_is_a_key_only_together_with_its_partition() {
    let state = session_with(vec![Vec::new()]).0.state();
    let sessions = "TABLE(SESSION(TABLE t PARTITION BY k, DESCRIPTOR(ts), INTERVAL '1' MINUTE))";
    let renamed =
        |key: &str| format!("(SELECT {key} AS x, window_start, window_end FROM {sessions})");
    let cases = [
        ("k, ", sessions.to_owned(), vec![0, 2]),
        ("v, k, ", sessions.to_owned(), vec![0, 1, 3]),
        ("x, ", renamed("k"), vec![0, 2]),
        ("", sessions.to_owned(), vec![0, 1]),
        ("v, ", sessions.to_owned(), vec![0, 1, 2]),
        ("x, ", renamed("v"), vec![0, 1, 2]),
    ];
    for (keys, input, expected) in cases {
        let keys = format!("{keys}window_start, window_end");
        let sql = format!("SELECT {keys}, count(*) FROM {input} GROUP BY {keys}");
        let statement =
            DFParser::parse_sql_with_dialect(&sql, &WithTableArguments).unwrap().remove(0);
        let plan = state.statement_to_plan(statement.unwrap()).await.unwrap();
        let shape = windrow_udtf::result_shape(&plan, state.config_options()).unwrap();
        assert_eq!(Vec::from_iter(shape.keys.iter().map(|key| &key.columns)), [&expected], "{sql}");
    }
}

#[tokio::test]
async fn what_would_not_give_flinks_answer_is_refused() {
    let (context, _) = session_with(vec![Vec::new()]);
    let minute = "INTERVAL '1' MINUTE";
    let over = |input: &str| format!("SELECT * FROM tumble(({input}), ts, {minute})");
    let refusals = [
        (over("SELECT ts + INTERVAL '1' HOUR AS ts FROM t"), "needs a time attribute"),
        (over("SELECT ts FROM t LIMIT 5"), "needs a time attribute"),
        (over("SELECT k AS ts FROM t"), "needs a TIMESTAMP column, but `ts` is STRING"),
        (over("SELECT ts, ts AS window_end FROM t"), "its input has that column"),
        ("SELECT * FROM tumble('t', 'ts', INTERVAL '1' MONTH)".into(), "INTERVAL of fixed length"),
        ("SELECT * FROM hop('t', 'ts', INTERVAL '1' DAY)".into(), "slide, size [, offset]"),
        ("SELECT sum(v) OVER (ORDER BY ts DESC) FROM t".into(), "ascending order"),
        ("SELECT sum(v) OVER (PARTITION BY k) FROM t".into(), "ORDER BY one time attribute"),
        ("SELECT rank() OVER (ORDER BY v) FROM t".into(), "RANK in this order"),
    ];
    for (sql, words) in refusals {
        let error = query(&context, &sql).await.expect_err(&sql).to_string();
        assert!(error.contains(words), "{sql}: {error}");
    }
}
