//! Arrays as sets. A result has the first of equal items, in their order, and NULL is an item like
//! any other. DataFusion's own functions fail on items that hold a map.
//!
//! The kernels have the names of DataFusion's functions, by which checkpoints know them.

use arrow::array::Array;
use arrow::compute::concat;
use arrow::datatypes::DataType;

use super::equality::comparator;
use super::items::{Collections, Selection, parts};
use crate::error::Result;
use crate::sql::expr::call::{Call, Param, Typed};
use crate::sql::expr::common_type::unify;
use crate::sql::expr::function::table::FunctionTable;

pub(in crate::sql::expr::function) const FUNCTIONS: FunctionTable = &[
    ("ARRAY_DISTINCT", |call| bind(call.takes(&[Param::Array])?, "array_distinct", |_| true)),
    ("ARRAY_UNION", |call| bind(call.takes(&[Param::Array; 2])?, "array_union", |_| true)),
    ("ARRAY_EXCEPT", except),
    ("ARRAY_INTERSECT", intersect),
];

fn except(call: Call) -> Result<Typed> {
    bind(call.takes(&[Param::Array; 2])?, "array_except", |last_array| last_array == 0)
}

fn intersect(call: Call) -> Result<Typed> {
    let call = call.takes(&[Param::Array; 2])?;
    let (name, site, first) = (call.name, call.site, call.args[0].clone());
    except(Call::new(name, vec![first, except(call)?], site))
}

/// `keeps` decides on an item by the position of the last array that has it.
fn bind(call: Call, name: &str, keeps: fn(usize) -> bool) -> Result<Typed> {
    let call = Call::new(name, unify(call.args, call.site)?, call.site);
    let of = DataType::new_list(parts(&call.type_of(0)).remove(0), true);
    let count = call.args.len();
    call.kernel(of, move |rows| {
        let arrays: Vec<_> = (0..count).map(|arg| Collections::at(rows, arg)).collect();
        let items: Vec<_> = arrays.iter().map(|array| array.items).collect();
        let all = concat(&items.iter().map(|it| it.as_ref()).collect::<Vec<_>>())?;
        let place = |(array, item): (usize, usize)| array * items[0].len() + item;
        let compare = comparator(&all, &all)?;
        let compare = |a: &(usize, usize), b: &(usize, usize)| compare(place(*a), place(*b));
        let mut cells = Vec::new();
        let kept = Selection::new(rows, |row, out| {
            cells.clear();
            for (arg, array) in arrays.iter().enumerate() {
                cells.extend(array.range(row)?.map(|item| (arg, item)));
            }
            cells.sort_by(compare);
            let equals = cells.chunk_by(|a, b| compare(a, b).is_eq());
            out.extend(equals.filter(|it| keeps(it[it.len() - 1].0)).map(|it| it[0]));
            out.sort_unstable();
            Ok(())
        });
        kept?.lists(&items)
    })
}
