//! Functions of arrays. Nearly all give NULL for a NULL array, where DataFusion's take it as empty.

use std::cmp::Ordering;
use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{Array, AsArray, make_comparator};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Int32Type};
use datafusion::functions_nested::reverse::array_reverse_udf;

use super::items::{Collections, Selection, list_of, parts, pick, row_major, with_sought};
use crate::error::{Error, Result};
use crate::sql::expr::call::Param::{self, Any, Boolean, Integer, Text};
use crate::sql::expr::call::{Call, Typed};
use crate::sql::expr::common_type::unify;
use crate::sql::expr::function::table::FunctionTable;
use crate::sql::expr::rows::Miss;

pub(in crate::sql::expr::function) const FUNCTIONS: FunctionTable = &[
    ("array", array),
    ("ELEMENT", element),
    ("ARRAY_CONTAINS", contains),
    ("ARRAY_POSITION", position),
    ("ARRAY_MIN", |call| extreme(call, Ordering::Less)),
    ("ARRAY_MAX", |call| extreme(call, Ordering::Greater)),
    ("ARRAY_JOIN", join),
    ("ARRAY_REVERSE", reverse),
    ("ARRAY_CONCAT", concat),
    ("ARRAY_APPEND", |call| extend(call, false)),
    ("ARRAY_PREPEND", |call| extend(call, true)),
    ("ARRAY_REMOVE", remove),
    ("ARRAY_SLICE", slice),
    ("ARRAY_SORT", sort),
];

/// The type of an array of the first argument's items.
fn same_items(call: &Call) -> DataType {
    DataType::new_list(parts(&call.type_of(0)).remove(0), true)
}

fn reverse(call: Call) -> Result<Typed> {
    let call = call.takes(&[Param::Array])?;
    let of = call.type_of(0);
    call.stock(array_reverse_udf(), of)
}

fn array(call: Call) -> Result<Typed> {
    let mut call = call.takes_many(Any, 1)?;
    call.args = unify(call.args, call.site)?;
    let of = DataType::new_list(call.type_of(0), true);
    call.kernel(of, |rows| {
        let (items, offsets) = row_major(&rows.columns()?, rows.len())?;
        list_of(items, offsets, None)
    })
}

/// The only item of an array.
fn element(call: Call) -> Result<Typed> {
    let call = call.takes(&[Param::Array])?;
    let of = parts(&call.type_of(0)).remove(0);
    call.kernel(of, |rows| {
        let lists = Collections::new(rows);
        pick(rows, lists.items, |row| match lists.range(row)? {
            range if range.len() > 1 => {
                Err(Error::data(format!("the array has {} items, not one", range.len())).into())
            }
            mut range => range.next().ok_or(Miss::Null),
        })
    })
}

/// NULL is found like any other value.
fn contains(call: Call) -> Result<Typed> {
    with_sought(call.takes(&[Param::Array, Any])?)?.kernel(DataType::Boolean, |rows| {
        let lists = Collections::new(rows);
        let compare = lists.comparator(rows.array(1))?;
        rows.booleans(|row| {
            Ok(lists.range(row)?.any(|item| match row.index(1) {
                Ok(sought) => compare(item, sought).is_eq(),
                Err(_) => lists.items.is_null(item),
            }))
        })
    })
}

/// 0 if the array lacks the value.
fn position(call: Call) -> Result<Typed> {
    with_sought(call.takes(&[Param::Array, Any])?)?.kernel(DataType::Int32, |rows| {
        let lists = Collections::new(rows);
        let compare = lists.comparator(rows.array(1))?;
        Ok(Arc::new(rows.numbers::<Int32Type>(|row| {
            let sought = row.index(1)?;
            let found = lists.range(row)?.position(|item| compare(item, sought).is_eq());
            Ok(found.map_or(0, |index| index as i32 + 1))
        })?))
    })
}

fn extreme(call: Call, wanted: Ordering) -> Result<Typed> {
    let call = call.takes(&[Param::Array])?;
    let of = parts(&call.type_of(0)).remove(0);
    call.kernel(of, move |rows| {
        let lists = Collections::new(rows);
        let compare = lists.comparator(lists.items)?;
        pick(rows, lists.items, |row| {
            let items = lists.range(row)?.filter(|&item| lists.items.is_valid(item));
            let best = items.reduce(|a, b| if compare(b, a) == wanted { b } else { a });
            best.ok_or(Miss::Null)
        })
    })
}

/// NULL items are skipped, unless a third argument stands in for them.
pub(in crate::sql::expr::function) fn join(call: Call) -> Result<Typed> {
    let call = call.takes_optional(&[Param::Array, Text], &[Text])?;
    if parts(&call.type_of(0)) != [DataType::Utf8] {
        return Err(call.mismatch("ARRAY<STRING>, STRING, [STRING]"));
    }
    call.kernel(DataType::Utf8, |rows| {
        let lists = Collections::new(rows);
        let texts = lists.items.as_string::<i32>();
        rows.texts(|row, out| {
            let separator = row.text(1)?;
            let stand_in = if row.arity() > 2 { Some(row.text(2)?) } else { None };
            let text = |item| texts.is_valid(item).then(|| texts.value(item)).or(stand_in);
            for (position, text) in lists.range(row)?.filter_map(text).enumerate() {
                write!(out, "{}{text}", if position > 0 { separator } else { "" })?;
            }
            Ok(())
        })
    })
}

fn concat(call: Call) -> Result<Typed> {
    let mut call = call.takes_many(Param::Array, 1)?;
    call.args = unify(call.args, call.site)?;
    let (of, count) = (same_items(&call), call.args.len());
    call.kernel(of, move |rows| {
        let args: Vec<_> = (0..count).map(|arg| Collections::at(rows, arg)).collect();
        let joined = Selection::new(rows, |row, out| {
            for (arg, lists) in args.iter().enumerate() {
                out.extend(lists.range(row)?.map(|item| (arg, item)));
            }
            Ok(())
        });
        joined?.lists(&args.iter().map(|lists| lists.items).collect::<Vec<_>>())
    })
}

fn extend(call: Call, at_start: bool) -> Result<Typed> {
    let call = with_sought(call.takes(&[Param::Array, Any])?)?;
    let of = same_items(&call);
    call.kernel(of, move |rows| {
        let lists = Collections::new(rows);
        let extended = Selection::new(rows, |row, out| {
            out.extend(lists.range(row)?.map(|item| (0, item)));
            out.insert(if at_start { 0 } else { out.len() }, (1, row.place(1)));
            Ok(())
        });
        extended?.lists(&[lists.items, rows.array(1)])
    })
}

/// NULL is removed like any other value.
fn remove(call: Call) -> Result<Typed> {
    let call = with_sought(call.takes(&[Param::Array, Any])?)?;
    let of = same_items(&call);
    call.kernel(of, |rows| {
        let lists = Collections::new(rows);
        let compare = lists.comparator(rows.array(1))?;
        let kept = Selection::new(rows, |row, out| {
            let others = lists.range(row)?.filter(|&item| compare(item, row.place(1)).is_ne());
            out.extend(others.map(|item| (0, item)));
            Ok(())
        });
        kept?.lists(&[lists.items])
    })
}

/// Both ends are included. A negative position counts from the end, and 0 is the first item too.
fn slice(call: Call) -> Result<Typed> {
    let call = call.takes_optional(&[Param::Array, Integer], &[Integer])?.or_default(2, i64::MAX);
    let of = same_items(&call);
    call.kernel(of, |rows| {
        let lists = Collections::new(rows);
        let kept = Selection::new(rows, |row, out| {
            let items = lists.range(row)?;
            let place = |at: i64| if at < 0 { at + items.len() as i64 + 1 } else { at };
            let (first, last) = (place(row.integer(1)?), place(row.integer(2)?));
            if last >= 0 {
                let kept = items.take(last.max(1) as usize).skip(first.max(1) as usize - 1);
                out.extend(kept.map(|item| (0, item)));
            }
            Ok(())
        });
        kept?.lists(&[lists.items])
    })
}

/// The arguments after the array say whether to ascend, and whether NULLs come first.
fn sort(call: Call) -> Result<Typed> {
    let call = call.takes_optional(&[Param::Array], &[Boolean, Boolean])?.or_default(1, true);
    let of = same_items(&call);
    call.kernel(of, |rows| {
        let lists = Collections::new(rows);
        let order = |nulls_first| {
            make_comparator(lists.items, lists.items, SortOptions::new(false, nulls_first))
        };
        let (nulls_low, nulls_high) = (order(true)?, order(false)?);
        let sorted = Selection::new(rows, |row, out| {
            let (ascends, nulls_first) = (row.boolean(1)?, row.boolean(row.arity() - 1)?);
            let compare = if ascends == nulls_first { &nulls_low } else { &nulls_high };
            out.extend(lists.range(row)?.map(|item| (0, item)));
            out.sort_by(|a, b| if ascends { compare(a.1, b.1) } else { compare(b.1, a.1) });
            Ok(())
        });
        sorted?.lists(&[lists.items])
    })
}
