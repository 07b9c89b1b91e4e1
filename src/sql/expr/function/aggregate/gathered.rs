//! The aggregates that need all of a group's values: each is [`Gather`] and then a kernel.

use std::sync::Arc;

use arrow::array::Int32Array;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use windrow_udtf::{Gather, Keep};

use super::clauses::apply;
use crate::error::Result;
use crate::sql::expr::call::Param::{Any, Text};
use crate::sql::expr::call::{Call, Typed};
use crate::sql::expr::function::collection::items::{Collections, Selection, map_of, map_type};
use crate::sql::expr::function::collection::{self, array};
use crate::sql::expr::function::json;

/// Gathers `value` under the call's clauses, and makes a call that has the array for its argument.
pub(super) fn gather<'a>(mut call: Call<'a>, value: Typed, keep: Keep) -> Result<Call<'a>> {
    let (name, site, of) = (call.name, call.site, DataType::new_list(value.of.clone(), true));
    call.args = vec![value];
    Ok(Call::new(name, vec![apply(call, Gather::function(keep), of)?], site))
}

/// Takes the first argument, in which the parser says whether NULLs are kept.
fn keeps_nulls(call: &mut Call) -> Result<bool> {
    let Some(&ScalarValue::Boolean(Some(keeps))) = call.constant(0) else {
        return Err(call.mismatch("value"));
    };
    call.args.remove(0);
    Ok(keeps)
}

pub(super) fn array(mut call: Call) -> Result<Typed> {
    let keep = if keeps_nulls(&mut call)? { Keep::All } else { Keep::Known };
    let mut call = call.takes(&[Any])?;
    let value = call.args.remove(0);
    Ok(gather(call, value, keep)?.args.remove(0))
}

/// `LISTAGG(DISTINCT text, separator)`
pub(super) fn distinct_list(mut call: Call) -> Result<Typed> {
    let (text, separator) = (call.args.remove(0), call.args.remove(0));
    let mut call = gather(call, text, Keep::Known)?;
    call.args.push(separator);
    array::join(call)
}

/// A MULTISET, as the map from each value to its count. The values are in order.
pub(super) fn collect(call: Call) -> Result<Typed> {
    let mut call = call.takes(&[Any])?;
    let value = call.args.remove(0);
    let of = map_type(&value.of, &DataType::Int32);
    gather(call, value, Keep::KnownUnordered)?.kernel(of, |rows| {
        let lists = Collections::new(rows);
        let compare = lists.comparator(lists.items)?;
        let (mut items, mut counts) = (Vec::new(), Vec::new());
        let keys = Selection::new(rows, |row, out| {
            items.clear();
            items.extend(lists.range(row).unwrap_or_default());
            items.sort_unstable_by(|a, b| compare(*a, *b));
            for equal in items.chunk_by(|a, b| compare(*a, *b).is_eq()) {
                out.push((0, equal[0]));
                counts.push(equal.len() as i32);
            }
            Ok(())
        })?;
        let columns = [keys.values(&[lists.items])?, Arc::new(Int32Array::from(counts))];
        map_of(columns, &keys.offsets, None)
    })
}

pub(super) fn json_array(mut call: Call) -> Result<Typed> {
    let keep = if keeps_nulls(&mut call)? { Keep::All } else { Keep::Known };
    let mut call = call.takes(&[Any])?;
    let value = json::as_json(call.args.remove(0), &call)?;
    json::array_of_items(gather(call, value, keep)?)
}

pub(super) fn json_object(mut call: Call) -> Result<Typed> {
    let keeps_nulls = keeps_nulls(&mut call)?;
    let mut call = call.takes(&[Text, Any])?;
    let value = json::as_json(call.args.remove(1), &call)?;
    let member = collection::row(Call::new("ROW", vec![call.args.remove(0), value], call.site))?;
    let mut call = gather(call, member, Keep::KnownUnordered)?;
    call.args.push(Typed::literal(keeps_nulls));
    json::object_of_members(call)
}
