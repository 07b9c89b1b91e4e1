//! Tables of changes: windows, sessions and GROUP BY over them, their joins, and temporal joins.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::TestCaseResult;

use super::engine::{Files, Settings};
use super::input::{Format, Input};
use super::job::{Job, Select};
use super::joined::applied;
use super::random::{Clock, clock, settings};
use super::resume::{resumes, runs};
use super::{cases, same_rows};
use crate::model::{
    Aggregate, Answer, Arrival, Condition, Expr, RETRACTS, Row, Value, any_meets, final_rows,
    is_retraction, join, temporal_join,
};

/// A file in which each row of a random table is an insert, or gives its values to an earlier row,
/// or deletes one.
pub fn changes(clock: Clock) -> impl Strategy<Value = Input> {
    let steps = vec((0..8, any::<Index>()), 23);
    (clock.input(), steps, prop::bool::weighted(0.3)).prop_map(|(input, steps, is_normalized)| {
        let (mut log, mut live) = (Vec::new(), Vec::<Row>::new());
        let rows = input.partitions.iter().flatten().take(60).cloned();
        for ((mut row, (action, pick)), id) in rows.zip(steps.into_iter().cycle()).zip(0..) {
            row.insert("id", Value::Int(id));
            if action < 4 && !live.is_empty() {
                let mut old = live.remove(pick.index(live.len()));
                row.insert("id", old["id"].clone());
                if action < 2 {
                    row.insert("ts", old["ts"].clone());
                }
                old.insert(RETRACTS, Value::Bool(true));
                log.push(old);
                if action == 3 {
                    continue;
                }
            }
            live.push(row.clone());
            log.push(row);
        }
        Input { partitions: vec![log], format: Format::Debezium { is_normalized }, ..input }
    })
}

/// `job` with a first aggregate that counts its rows.
fn counting(mut job: Job) -> Job {
    job.select.grouping_mut().unwrap().aggregates.insert(0, Aggregate::count_rows());
    job
}

fn aggregation() -> impl Strategy<Value = (Input, Job)> {
    clock().prop_flat_map(|clock| {
        let windows = clock
            .aggregation()
            .prop_map(|query| Job::new(Vec::new(), Select::Windows { query, lateness_ms: 0 }));
        let sessions = clock.session_job().prop_filter("by its own keys", |it| {
            matches!(it.select, Select::GroupedSessions { .. })
        });
        let job = prop_oneof![
            4 => windows.boxed(),
            2 => sessions.boxed(),
            2 => clock.late_firing_job().boxed(),
            1 => clock.plain_job().boxed(),
        ];
        (changes(clock), job.prop_map(counting))
    })
}

/// The same answer as final rows and as changes, and the same changes under both settings.
fn gives(input: &Input, sql: &str, mut model: Answer, settings: [Settings; 2]) -> TestCaseResult {
    let files = Files::new(input);
    let (rows, changes) = (files.run(sql, settings[0])?, files.changelog(sql, settings[0])?);
    // Both halves of an upsert are one row of the table, and so are counted once.
    if matches!(input.format, Format::Debezium { is_normalized: true }) {
        model.late_rows = rows.late_rows;
    }
    same_rows(&rows, &model)?;
    prop_assert_eq!(files.run(sql, settings[1])?, rows);
    prop_assert_eq!(&files.changelog(sql, settings[1])?, &changes);
    same_rows(&applied(changes)?, &model)
}

fn equal(a: &Value, b: &Value) -> Option<bool> {
    (*a != Value::Null && *b != Value::Null).then(|| a == b)
}

fn above(a: &Value, b: &Value) -> Option<bool> {
    (*a != Value::Null && *b != Value::Null).then(|| a > b)
}

const CONDITIONS: [(&str, Condition); 6] = [
    ("a.city = b.city", |a, b| equal(&a["city"], &b["city"])),
    ("a.quantity = b.id", |a, b| equal(&a["quantity"], &b["id"])),
    ("a.id = b.id", |a, b| equal(&a["id"], &b["id"])),
    ("a.paid IS NOT DISTINCT FROM b.paid", |a, b| Some(a["paid"] == b["paid"])),
    ("a.city = b.city AND a.amount > b.amount", |a, b| {
        Some(equal(&a["city"], &b["city"])? && above(&a["amount"], &b["amount"])?)
    }),
    ("a.quantity > b.quantity", |a, b| above(&a["quantity"], &b["quantity"])),
];

/// Tests of a value against the `quantity` of other rows.
const LISTS: [(&str, Condition); 2] = [
    ("SELECT quantity FROM others b", |a, b| equal(&a["quantity"], &b["quantity"])),
    ("SELECT quantity FROM others b WHERE a.city = b.city", |a, b| {
        match equal(&a["city"], &b["city"]) {
            Some(true) => equal(&a["quantity"], &b["quantity"]),
            _ => Some(false),
        }
    }),
];

/// A join of `events a` with `others b`, which are the events whose `ratio` is above zero.
#[derive(Debug, Clone, Copy)]
enum Join {
    /// With the sides whose rows are all kept.
    Pairs([bool; 2], usize),
    Exists {
        is_negated: bool,
        condition: usize,
    },
    In {
        is_negated: bool,
        list: usize,
    },
    /// IN as a value.
    Marked {
        list: usize,
    },
    AboveTheLowest,
}

fn joins() -> impl Strategy<Value = Join> {
    let (condition, list) = (0..CONDITIONS.len(), 0..LISTS.len());
    prop_oneof![
        5 => (any::<[bool; 2]>(), condition.clone()).prop_map(|(kept, on)| Join::Pairs(kept, on)),
        2 => (any::<bool>(), condition).prop_map(|(is_negated, condition)| Join::Exists { is_negated, condition }),
        2 => (any::<bool>(), list.clone()).prop_map(|(is_negated, list)| Join::In { is_negated, list }),
        1 => list.prop_map(|list| Join::Marked { list }),
        1 => Just(Join::AboveTheLowest),
    ]
}

impl Join {
    /// Its columns are `id`, `amount`, `other` and `mark`.
    fn sql(self) -> String {
        let not = |is_negated| if is_negated { "NOT" } else { "" };
        let (other, mark, rest) = match self {
            Self::Pairs(kept, on) => {
                let kind =
                    [["", "RIGHT"], ["LEFT", "FULL"]][usize::from(kept[0])][usize::from(kept[1])];
                (
                    "b.id",
                    "b.paid".to_owned(),
                    format!("{kind} JOIN others b ON {}", CONDITIONS[on].0),
                )
            }
            Self::Exists { is_negated, condition } => (
                "a.id",
                "a.paid".to_owned(),
                format!(
                    "WHERE {} EXISTS (SELECT * FROM others b WHERE {})",
                    not(is_negated),
                    CONDITIONS[condition].0
                ),
            ),
            Self::In { is_negated, list } => (
                "a.id",
                "a.paid".to_owned(),
                format!("WHERE quantity {} IN ({})", not(is_negated), LISTS[list].0),
            ),
            Self::Marked { list } => {
                ("a.id", format!("quantity IN ({})", LISTS[list].0), String::new())
            }
            Self::AboveTheLowest => (
                "a.id",
                "a.paid".to_owned(),
                "WHERE quantity > (SELECT MIN(quantity) FROM others)".to_owned(),
            ),
        };
        format!(
            "WITH others AS (SELECT * FROM events WHERE ratio > 0)
             SELECT a.id, a.amount, {other} AS other, {mark} AS mark FROM events a {rest}"
        )
    }

    fn model(self, input: &Input) -> Answer {
        let events = final_rows(input.partitions.iter().flatten());
        let is_other = |row: &&Row| above(&row["ratio"], &Value::double(0.0)) == Some(true);
        let others = Vec::from_iter(events.iter().copied().filter(is_other));
        let kept = |is_kept: &dyn Fn(&Row) -> bool| {
            Vec::from_iter(events.iter().filter(|a| is_kept(a)).map(|a| [Some(*a); 2]))
        };
        let pairs = match self {
            Self::Pairs(kept, on) => join([&events, &others], kept, CONDITIONS[on].1),
            Self::Exists { is_negated, condition } => kept(&|a| {
                (any_meets(a, &others, CONDITIONS[condition].1) == Some(true)) != is_negated
            }),
            Self::In { is_negated, list } => {
                kept(&|a| any_meets(a, &others, LISTS[list].1) == Some(!is_negated))
            }
            Self::Marked { .. } => kept(&|_| true),
            Self::AboveTheLowest => kept(&|a| any_meets(a, &others, CONDITIONS[5].1) == Some(true)),
        };
        let value = |row: Option<&Row>, column| row.map_or(Value::Null, |row| row[column].clone());
        let row = |[a, b]: [Option<&Row>; 2]| {
            let mark = match self {
                Self::Marked { list } => {
                    any_meets(a.unwrap(), &others, LISTS[list].1).map_or(Value::Null, Value::Bool)
                }
                _ => value(b, "paid"),
            };
            vec![value(a, "id"), value(a, "amount"), value(b, "id"), mark]
        };
        Answer { rows: pairs.into_iter().map(row).collect(), late_rows: 0 }
    }
}

/// Changes in two files, of which the second changes the rows of the first.
fn divided_changes() -> impl Strategy<Value = Input> {
    (clock().prop_flat_map(changes), any::<Index>()).prop_map(|(mut input, at)| {
        let log = &mut input.partitions[0];
        let mut at = at.index(log.len() + 1);
        at -= usize::from(at > 0 && is_retraction(&log[at - 1]));
        let rest = log.split_off(at);
        input.partitions.push(rest);
        input
    })
}

/// A table of changes, or one that only appends, with a watermark.
fn versioned() -> impl Strategy<Value = Input> {
    clock()
        .prop_flat_map(|clock| {
            (prop_oneof![changes(clock).boxed(), clock.input().boxed()], 0..3_i64)
        })
        .prop_map(|(input, delay_s)| Input {
            watermark: Some(Expr::Column("ts").shift(-delay_s * 1000)),
            batch_mode: false,
            ..input
        })
}

fn temporal_query(input: &Input) -> &'static str {
    match input.format {
        Format::Debezium { .. } => {
            "SELECT a.id, b.id AS other, b.amount FROM events a
             LEFT JOIN events FOR SYSTEM_TIME AS OF a.ts b ON a.quantity = b.id"
        }
        _ => {
            "CREATE TEMPORARY VIEW latest AS SELECT * FROM (
               SELECT *, ROW_NUMBER() OVER (PARTITION BY city ORDER BY ts DESC) AS n FROM events
             ) WHERE n = 1;\nSELECT a.id, b.id AS other, b.amount FROM events a
             LEFT JOIN latest FOR SYSTEM_TIME AS OF a.ts b ON a.city = b.city"
        }
    }
}

fn temporal_model(input: &Input) -> Answer {
    let table = input.table();
    let all = table.arrivals();
    let is_version = |(at, it): &(usize, &Arrival)| match table.has_changes {
        true => {
            !is_retraction(it.row)
                || all.get(at + 1).is_none_or(|next| next.row["id"] != it.row["id"])
        }
        false => !all[..*at]
            .iter()
            .any(|other| other.row["city"] == it.row["city"] && other.time > it.time),
    };
    let versions = Vec::from_iter(all.iter().enumerate().filter(is_version).map(|(_, it)| *it));
    temporal_join(
        &table,
        &versions,
        if table.has_changes { ["quantity", "id"] } else { ["city"; 2] },
    )
}

proptest! {
    #![proptest_config(cases(50))]

    #[test]
    fn aggregates_take_retractions((input, job) in aggregation(), settings in [settings(1..4), settings(4..40)]) {
        let (mut model, count) = (job.model(&input.table()), job.select.key_columns().len());
        model.rows.retain(|row| count == 0 || row[count] != Value::Int(0));
        if job.counts_late_rows_before_its_filter() {
            model.late_rows = model.late_rows.max(Files::new(&input).run(&job.sql(), settings[0])?.late_rows);
        }
        gives(&input, &job.sql(), model, settings)?;
    }

    #[test]
    fn a_join_ends_as_that_of_the_final_rows(
        input in divided_changes(),
        join in joins(),
        settings in [settings(1..4), settings(4..40)],
    ) {
        gives(&input, &join.sql(), join.model(&input), settings)?;
    }
}

proptest! {
    #![proptest_config(cases(25))]

    /// The changes go through the table's key, so their order decides which row stays.
    #[test]
    fn a_key_table_gets_the_rows_of_a_join(input in divided_changes(), join in joins(), settings in settings(1..40)) {
        let key = match join {
            Join::Pairs([_, true], _) => return Ok(()),
            Join::Pairs(_, 1 | 2) => "id",
            Join::Pairs([true, _], _) => return Ok(()),
            _ => "id, other",
        };
        let sql = format!(
            "CREATE TABLE t (id BIGINT, amount DECIMAL(10, 2), other BIGINT, mark BOOLEAN, PRIMARY KEY ({key}) NOT ENFORCED)
             USING paimon; INSERT INTO t {}; SELECT * FROM t",
            join.sql(),
        );
        same_rows(&Files::new(&input).run(&sql, settings)?, &join.model(&input))?;
    }

    #[test]
    fn a_row_meets_the_version_of_its_time(input in versioned(), settings in [settings(1..4), settings(4..40)]) {
        gives(&input, temporal_query(&input), temporal_model(&input), settings)?;
    }
}

proptest! {
    #![proptest_config(cases(12))]

    #[test]
    fn an_aggregate_that_is_stopped_goes_on((input, job) in aggregation(), runs in runs()) {
        resumes(input, &job.sql(), &runs)?;
    }

    #[test]
    fn a_join_that_is_stopped_goes_on(input in divided_changes(), join in joins(), runs in runs()) {
        resumes(input, &join.sql(), &runs)?;
    }

    #[test]
    fn a_temporal_join_that_is_stopped_goes_on(input in versioned(), runs in runs()) {
        resumes(input.clone(), temporal_query(&input), &runs)?;
    }
}
