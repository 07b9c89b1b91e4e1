//! A query's filters as Paimon predicates, which rule out partitions, buckets, files and rows.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{Between, BinaryExpr, Expr, Like, Operator};
use paimon::spec::{DataField, DataType, Datum, Predicate, PredicateBuilder};

/// The predicate that holds for exactly the rows that pass `filter`, if Paimon has one.
/// `fields` are all the table's columns.
pub(super) fn to_predicate(filter: &Expr, fields: &[DataField]) -> Option<Predicate> {
    Translator { fields, builder: PredicateBuilder::new(fields) }.where_is(filter, true)
}

struct Translator<'a> {
    fields: &'a [DataField],
    builder: PredicateBuilder,
}

impl Translator<'_> {
    /// The predicate that holds where `condition` has the value `truth`.
    ///
    /// Paimon's NOT knows no third value, and so holds for NULL. Each NOT is therefore moved down
    /// into the comparisons, none of which holds for NULL.
    fn where_is(&self, condition: &Expr, truth: bool) -> Option<Predicate> {
        match condition {
            Expr::Not(inner) => self.where_is(inner, !truth),
            Expr::Literal(ScalarValue::Boolean(value), _) if *value == Some(truth) => {
                Some(Predicate::AlwaysTrue)
            }
            Expr::Literal(ScalarValue::Boolean(_), _) => Some(Predicate::AlwaysFalse),
            Expr::Column(_) => {
                self.compare(condition, Operator::Eq, &Expr::Literal(truth.into(), None), true)
            }
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Operator::And | Operator::Or),
                right,
            }) => {
                let both = vec![self.where_is(left, truth)?, self.where_is(right, truth)?];
                let needs_both = (*op == Operator::And) == truth;
                Some(if needs_both { Predicate::and(both) } else { Predicate::or(both) })
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => self
                .compare(left, *op, right, truth)
                .or_else(|| self.compare(right, op.swap()?, left, truth)),
            Expr::IsNull(column) => self.is_null(column, truth),
            Expr::IsNotNull(column) => self.is_null(column, !truth),
            Expr::InList(InList { expr, list, negated }) => {
                let field = self.field(expr)?;
                let values = list.iter().map(|it| datum(it, field)).collect::<Option<_>>()?;
                match truth != *negated {
                    true => self.builder.is_in(field.name(), values).ok(),
                    false => self.builder.is_not_in(field.name(), values).ok(),
                }
            }
            Expr::Between(Between { expr, negated, low, high }) => {
                let field = self.field(expr)?;
                let (low, high) = (datum(low, field)?, datum(high, field)?);
                match truth != *negated {
                    true => self.builder.between(field.name(), low, high).ok(),
                    false => self.builder.not_between(field.name(), low, high).ok(),
                }
            }
            Expr::Like(Like { negated, expr, pattern, escape_char, case_insensitive: false }) => {
                let field = self.field(expr)?;
                let like = self.builder.like(field.name(), datum(pattern, field)?, *escape_char);
                let like = like.ok()?;
                Some(match truth != *negated {
                    true => like,
                    false => {
                        Predicate::and(vec![self.is_null(expr, false)?, Predicate::negate(like)])
                    }
                })
            }
            _ => None,
        }
    }

    fn compare(&self, column: &Expr, op: Operator, value: &Expr, truth: bool) -> Option<Predicate> {
        let build = match if truth { op } else { op.negate()? } {
            Operator::Eq => PredicateBuilder::equal,
            Operator::NotEq => PredicateBuilder::not_equal,
            Operator::Lt => PredicateBuilder::less_than,
            Operator::LtEq => PredicateBuilder::less_or_equal,
            Operator::Gt => PredicateBuilder::greater_than,
            Operator::GtEq => PredicateBuilder::greater_or_equal,
            _ => return None,
        };
        let field = self.field(column)?;
        build(&self.builder, field.name(), datum(value, field)?).ok()
    }

    fn is_null(&self, column: &Expr, truth: bool) -> Option<Predicate> {
        let name = self.field(column)?.name();
        if truth { self.builder.is_null(name).ok() } else { self.builder.is_not_null(name).ok() }
    }

    /// The table's field that `column` names. A float has none: its statistics leave NaN out, so a
    /// row with a NaN would match in some files and not in others.
    fn field(&self, column: &Expr) -> Option<&DataField> {
        let name = &column.try_as_col()?.name;
        let field = self.fields.iter().find(|field| field.name() == name)?;
        (!matches!(field.data_type(), DataType::Float(_) | DataType::Double(_))).then_some(field)
    }
}

/// The value of a literal that is not NULL and has the type of `field`.
fn datum(literal: &Expr, field: &DataField) -> Option<Datum> {
    use ScalarValue as V;
    Some(match (field.data_type(), literal.as_literal()?) {
        (DataType::Boolean(_), V::Boolean(value)) => Datum::Bool((*value)?),
        (DataType::TinyInt(_), V::Int8(value)) => Datum::TinyInt((*value)?),
        (DataType::SmallInt(_), V::Int16(value)) => Datum::SmallInt((*value)?),
        (DataType::Int(_), V::Int32(value)) => Datum::Int((*value)?),
        (DataType::BigInt(_), V::Int64(value)) => Datum::Long((*value)?),
        (DataType::Decimal(of), V::Decimal128(value, _, scale))
            if u32::try_from(*scale) == Ok(of.scale()) =>
        {
            Datum::Decimal { unscaled: (*value)?, precision: of.precision(), scale: of.scale() }
        }
        (DataType::Char(_) | DataType::VarChar(_), text) => {
            Datum::String(text.try_as_str()??.to_owned())
        }
        (DataType::Binary(_) | DataType::VarBinary(_), V::Binary(value)) => {
            Datum::Bytes(value.clone()?)
        }
        (DataType::Date(_), V::Date32(value)) => Datum::Date((*value)?),
        (DataType::Time(_), V::Time32Millisecond(value)) => Datum::Time((*value)?),
        (DataType::Timestamp(_), time) => {
            let (millis, nanos) = millis_and_nanos(time)?;
            Datum::Timestamp { millis, nanos }
        }
        (DataType::LocalZonedTimestamp(_), time) => {
            let (millis, nanos) = millis_and_nanos(time)?;
            Datum::LocalZonedTimestamp { millis, nanos }
        }
        _ => return None,
    })
}

/// A timestamp as Paimon holds it: whole milliseconds, and the nanoseconds beyond them.
fn millis_and_nanos(time: &ScalarValue) -> Option<(i64, i32)> {
    let (ticks, tick_ns) = match time {
        ScalarValue::TimestampSecond(ticks, _) => (ticks, 1_000_000_000),
        ScalarValue::TimestampMillisecond(ticks, _) => (ticks, 1_000_000),
        ScalarValue::TimestampMicrosecond(ticks, _) => (ticks, 1_000),
        ScalarValue::TimestampNanosecond(ticks, _) => (ticks, 1),
        _ => return None,
    };
    let time_ns = i128::from((*ticks)?) * tick_ns;
    Some((time_ns.div_euclid(1_000_000).try_into().ok()?, time_ns.rem_euclid(1_000_000) as i32))
}
