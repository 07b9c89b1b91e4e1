//! Aggregate functions, each computed from all of its rows at once.

use rust_decimal::{Decimal, RoundingStrategy};

use super::{Expr, Row, Value, Window, is_retraction};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Function {
    Count,
    Sum,
    Avg,
    Min,
    Max,
    FirstValue,
    LastValue,
}

/// `function([DISTINCT] argument) FILTER (WHERE filter)`
#[derive(Debug, Clone)]
pub struct Aggregate {
    pub function: Function,
    /// None for `*`.
    pub argument: Option<Expr>,
    pub distinct: bool,
    pub filter: Option<Expr>,
}

impl Aggregate {
    pub fn count_rows() -> Self {
        Self { function: Function::Count, argument: None, distinct: false, filter: None }
    }

    pub fn new(function: Function, column: &'static str) -> Self {
        Self { function, argument: Some(Expr::Column(column)), distinct: false, filter: None }
    }

    /// The result for the rows of one group, or frame, given in their order.
    pub(super) fn over(&self, rows: &[&Row], window: Option<Window>) -> Value {
        let kept = rows.iter().filter(|row| self.filter.iter().all(|f| f.holds(row, window)));
        let value =
            |row: &Row| self.argument.as_ref().map_or(Value::Int(1), |it| it.eval(row, window));
        let kept = kept.filter(|row| value(row) != Value::Null);
        let (retracted, added): (Vec<&&Row>, Vec<_>) = kept.partition(|row| is_retraction(row));

        // A retraction takes back the oldest equal value. One that finds none counts below zero.
        let (mut values, mut unmatched) =
            (Vec::from_iter(added.into_iter().map(|row| value(row))), Vec::new());
        for gone in retracted.into_iter().map(|row| value(row)) {
            match values.iter().position(|it| *it == gone) {
                Some(at) => drop(values.remove(at)),
                None => unmatched.push(gone),
            }
        }
        if self.distinct {
            values.sort();
            values.dedup();
            unmatched.clear();
        }
        let count = values.len() as i64 - unmatched.len() as i64;
        let sum = || {
            values
                .iter()
                .cloned()
                .chain(unmatched.iter().map(negate))
                .reduce(add)
                .filter(|_| count != 0)
        };
        let values = values.iter().cloned();
        let result = match self.function {
            Function::Count => Some(Value::Int(count)),
            Function::Sum => sum(),
            Function::Avg => sum().map(|sum| mean(sum, count)),
            Function::Min => values.min(),
            Function::Max => values.max(),
            Function::FirstValue => values.reduce(|first, _| first),
            Function::LastValue => values.reduce(|_, last| last),
        };
        result.unwrap_or(Value::Null)
    }
}

fn add(left: Value, right: Value) -> Value {
    match (left, right) {
        (Value::Int(left), Value::Int(right)) => Value::Int(left + right),
        (Value::Decimal(left), Value::Decimal(right)) => Value::Decimal(left + right),
        (Value::Double(left), Value::Double(right)) => Value::Double(left + right),
        other => panic!("not numbers: {other:?}"),
    }
}

fn negate(value: &Value) -> Value {
    match value {
        Value::Int(value) => Value::Int(-value),
        Value::Decimal(value) => Value::Decimal(-value),
        Value::Double(value) => Value::Double(-value),
        other => panic!("not a number: {other:?}"),
    }
}

/// An integer mean truncates toward zero. A decimal one rounds half up, to six places or more.
fn mean(sum: Value, count: i64) -> Value {
    match sum {
        Value::Int(sum) => Value::Int(sum / count),
        Value::Decimal(sum) => Value::Decimal(
            (sum / Decimal::from(count))
                .round_dp_with_strategy(sum.scale().max(6), RoundingStrategy::MidpointAwayFromZero),
        ),
        Value::Double(sum) => Value::double(sum.as_f64() / count as f64),
        other => panic!("not a number: {other:?}"),
    }
}
