//! Changelogs, and joins of their rows. A retraction is a row that has the column [`RETRACTS`].

use super::stream::Arrival;
use super::{Answer, Row, Table, Value};

pub const RETRACTS: &str = "retracts";

pub fn is_retraction(row: &Row) -> bool {
    row.contains_key(RETRACTS)
}

/// The rows that are left when all the `changes` have been applied.
pub fn final_rows<'a>(changes: impl IntoIterator<Item = &'a Row>) -> Vec<&'a Row> {
    let mut rows: Vec<&Row> = Vec::new();
    for change in changes {
        match is_retraction(change) {
            true => rows.retain(|row| row["id"] != change["id"]),
            false => rows.push(change),
        }
    }
    rows
}

/// A condition of two rows, which is true, false or unknown.
pub type Condition = fn(&Row, &Row) -> Option<bool>;

/// A join that gives pairs: each row of one side with each of its partners, or with none if that
/// side `is_kept`.
pub fn join<'a>(
    sides: [&[&'a Row]; 2],
    is_kept: [bool; 2],
    on: Condition,
) -> Vec<[Option<&'a Row>; 2]> {
    let matches = |a: &Row, b: &Row| on(a, b) == Some(true);
    let mut pairs = Vec::new();
    for a in sides[0] {
        let before = pairs.len();
        pairs.extend(sides[1].iter().filter(|b| matches(a, b)).map(|b| [Some(*a), Some(*b)]));
        if is_kept[0] && pairs.len() == before {
            pairs.push([Some(*a), None]);
        }
    }
    let alone = sides[1].iter().filter(|b| is_kept[1] && !sides[0].iter().any(|a| matches(a, b)));
    pairs.extend(alone.map(|b| [None, Some(*b)]));
    pairs
}

/// Whether any of `others` meets the condition with `row`, in SQL's logic of three values.
pub fn any_meets(row: &Row, others: &[&Row], on: Condition) -> Option<bool> {
    let answers = Vec::from_iter(others.iter().map(|other| on(row, other)));
    match (answers.contains(&Some(true)), answers.contains(&None)) {
        (false, true) => None,
        (is_found, _) => Some(is_found),
    }
}

/// `events a LEFT JOIN versions FOR SYSTEM_TIME AS OF a.ts b ON a.{on[0]} = b.{on[1]}`, as `a.id`,
/// `b.id` and `b.amount`. `versions` has no first halves of updates.
pub fn temporal_join(events: &Table, versions: &[Arrival], on: [&str; 2]) -> Answer {
    let arrivals = events.arrivals();
    let keeps_all_versions = events.has_changes;
    let left = final_rows(arrivals.iter().map(|it| it.row));
    let mut answer = Answer::default();
    for Arrival { row, time, watermark } in
        arrivals.into_iter().filter(|it| left.iter().any(|row| std::ptr::eq(*row, it.row)))
    {
        let is_of_key = |it: &&Arrival| row[on[0]] != Value::Null && it.row[on[1]] == row[on[0]];
        let in_force_at = |time: i64| {
            let begun = versions
                .iter()
                .filter(is_of_key)
                .filter(|it| it.time <= time && it.watermark <= time);
            begun.max_by_key(|it| it.time)
        };
        let mut version = in_force_at(time);
        if !keeps_all_versions
            && time < watermark
            && version.map(std::ptr::from_ref) != in_force_at(watermark - 1).map(std::ptr::from_ref)
        {
            (version, answer.late_rows) = (None, answer.late_rows + 1);
        }
        let version = version.filter(|it| !is_retraction(it.row));
        let value = |column| version.map_or(Value::Null, |it| it.row[column].clone());
        answer.rows.push(vec![row["id"].clone(), value("id"), value("amount")]);
    }
    answer
}
