//! Arrays, maps and rows. An array's first item is number 1.

pub(super) mod array;
mod equality;
pub(super) mod items;
pub(super) mod map;
pub(super) mod set;

use std::sync::Arc;

use arrow::array::{AsArray, StructArray};
use arrow::compute::{is_null, nullif};
use arrow::datatypes::{DataType, Field, Fields, Int32Type};

pub(super) use self::equality::equals;
use self::items::{Collections, parts, pick, with_sought};
use super::table::FunctionTable;
use crate::error::{Error, Result};
use crate::options::nearest;
use crate::sql::expr::call::Param::{self, Any, Integer};
use crate::sql::expr::call::{Call, Typed, sql_name};
use crate::sql::expr::rows::Miss;

pub(super) const FUNCTIONS: FunctionTable =
    &[("ROW", row), ("item", item), ("field", field), ("CARDINALITY", cardinality)];

pub(super) fn row(call: Call) -> Result<Typed> {
    let call = call.takes_many(Any, 1)?;
    let field = |(n, arg): (usize, &Typed)| Field::new(format!("EXPR${n}"), arg.of.clone(), true);
    let fields: Fields = call.args.iter().enumerate().map(field).collect();
    call.kernel(DataType::Struct(fields.clone()), move |rows| {
        Ok(Arc::new(StructArray::try_new(fields.clone(), rows.columns()?, None)?))
    })
}

/// `array[number]` or `map[key]`, which are NULL if there is no such item. A ROW takes a literal:
/// the name or the number of a field.
fn item(mut call: Call) -> Result<Typed> {
    let types = parts(&call.type_of(0));
    match call.type_of(0) {
        DataType::List(_) if call.type_of(1).is_integer() => {
            let call = call.takes(&[Param::Array, Integer])?;
            if let Some(number @ ..=0) = call.constant_integer(1) {
                return Err(Error::script(format!("an array's items count from 1, not {number}")));
            }
            call.kernel(types[0].clone(), |rows| {
                let lists = Collections::new(rows);
                pick(rows, lists.items, |row| {
                    let skipped = usize::try_from(row.integer(1)?.saturating_sub(1));
                    lists.range(row)?.nth(skipped.map_err(|_| Miss::Null)?).ok_or(Miss::Null)
                })
            })
        }
        DataType::Map(..) => with_sought(call)?.kernel(types[1].clone(), |rows| {
            let maps = Collections::new(rows);
            let compare = maps.comparator(rows.array(1))?;
            pick(rows, rows.array(0).as_map().values(), |row| {
                let key = row.index(1)?;
                maps.range(row)?.rfind(|&entry| compare(entry, key).is_eq()).ok_or(Miss::Null)
            })
        }),
        DataType::Struct(_) if call.type_of(1) == DataType::Utf8 => {
            field(Call { name: "field", ..call })
        }
        DataType::Struct(fields) if call.type_of(1).is_integer() => {
            call = call.takes(&[Any, Integer])?;
            let number = call.constant_integer(1).ok_or_else(|| call.not_constant(1))?;
            let found =
                usize::try_from(number.saturating_sub(1)).ok().and_then(|at| fields.get(at));
            let Some(found) = found else {
                let of = sql_name(&call.type_of(0));
                return Err(Error::script(format!("{of} has no field number {number}")));
            };
            call.args[1] = Typed::literal(found.name().as_str());
            field(Call { name: "field", ..call })
        }
        _ => Err(Error::script(format!(
            "cannot look up {} in {}",
            sql_name(&call.type_of(1)),
            sql_name(&call.type_of(0))
        ))),
    }
}

fn field(call: Call) -> Result<Typed> {
    let (of, name) = (call.type_of(0), call.constant_text(1)?);
    let fields = if let DataType::Struct(fields) = &of { fields.clone() } else { Fields::empty() };
    let Some((index, field)) = fields.find(name) else {
        let error = Error::script(format!("{} has no field `{name}`", sql_name(&of)));
        let known = nearest(name, fields.iter().map(|field| field.name().as_str()));
        let help = known.map(|known| format!("did you mean `{known}`?"));
        return Err(help.into_iter().fold(error, Error::with_help));
    };
    call.kernel(field.data_type().clone(), move |rows| {
        let values = rows.column(0)?;
        Ok(nullif(values.as_struct().column(index), &is_null(&values)?)?)
    })
}

fn cardinality(call: Call) -> Result<Typed> {
    let param = if Param::Map.accepts(&call.type_of(0)) { Param::Map } else { Param::Array };
    call.takes(&[param])?.kernel(DataType::Int32, |rows| {
        let collections = Collections::new(rows);
        Ok(Arc::new(rows.numbers::<Int32Type>(|row| Ok(collections.range(row)?.len() as i32))?))
    })
}
