//! Functions of maps.

use std::sync::Arc;

use arrow::array::{Array, AsArray, StructArray};
use arrow::datatypes::{DataType, Field, Fields};

use super::items::{Collections, Selection, list_of, map_of, map_type, parts, row_major};
use crate::error::{Error, Result};
use crate::sql::expr::call::{Call, Param, Typed};
use crate::sql::expr::common_type::unify;
use crate::sql::expr::function::table::FunctionTable;

pub(in crate::sql::expr::function) const FUNCTIONS: FunctionTable = &[
    ("MAP", map),
    ("MAP_KEYS", |call| half(call, 0)),
    ("MAP_VALUES", |call| half(call, 1)),
    ("MAP_ENTRIES", entries),
    ("MAP_FROM_ARRAYS", from_arrays),
    ("MAP_UNION", union),
];

fn map(mut call: Call) -> Result<Typed> {
    if call.args.is_empty() || call.args.len() % 2 == 1 {
        return Err(Error::script("MAP takes keys and values in turn"));
    }
    let half = |first| unify(call.args.iter().skip(first).step_by(2).cloned().collect(), call.site);
    let (keys, values) = (half(0)?, half(1)?);
    let (of, count) = (map_type(&keys[0].of, &values[0].of), keys.len());
    call.args = [keys, values].concat();
    call.kernel(of, move |rows| {
        let columns = rows.columns()?;
        let (keys, offsets) = row_major(&columns[..count], rows.len())?;
        map_of([keys, row_major(&columns[count..], rows.len())?.0], &offsets, None)
    })
}

fn half(call: Call, half: usize) -> Result<Typed> {
    let call = call.takes(&[Param::Map])?;
    let of = DataType::new_list(parts(&call.type_of(0)).remove(half), true);
    call.kernel(of, move |rows| {
        let column = rows.column(0)?;
        let maps = column.as_map();
        list_of(
            Arc::clone(maps.entries().column(half)),
            maps.offsets().clone(),
            maps.nulls().cloned(),
        )
    })
}

fn entries(call: Call) -> Result<Typed> {
    let call = call.takes(&[Param::Map])?;
    let fields = ["key", "value"].into_iter().zip(parts(&call.type_of(0)));
    let fields: Fields = fields.map(|(name, of)| Field::new(name, of, true)).collect();
    call.kernel(DataType::new_list(DataType::Struct(fields.clone()), true), move |rows| {
        let column = rows.column(0)?;
        let maps = column.as_map();
        let entries = StructArray::try_new(fields.clone(), maps.entries().columns().into(), None)?;
        list_of(Arc::new(entries), maps.offsets().clone(), maps.nulls().cloned())
    })
}

fn from_arrays(call: Call) -> Result<Typed> {
    let call = call.takes(&[Param::Array; 2])?;
    let of = map_type(&parts(&call.type_of(0))[0], &parts(&call.type_of(1))[0]);
    call.kernel(of, |rows| {
        let halves = [0, 1].map(|arg| Collections::at(rows, arg));
        let select = |half: usize| {
            Selection::new(rows, |row, out| {
                let (keys, values) = (halves[0].range(row)?.len(), halves[1].range(row)?.len());
                if keys != values {
                    let message = format!("there are {keys} keys and {values} values");
                    return Err(Error::data(message).into());
                }
                out.extend(halves[half].range(row)?.map(|item| (0, item)));
                Ok(())
            })
        };
        let (keys, values) = (select(0)?, select(1)?);
        let columns = [keys.values(&[halves[0].items])?, values.values(&[halves[1].items])?];
        map_of(columns, &keys.offsets, keys.nulls)
    })
}

fn union(call: Call) -> Result<Typed> {
    let mut call = call.takes_many(Param::Map, 1)?;
    call.args = unify(call.args, call.site)?;
    let (types, count) = (parts(&call.type_of(0)), call.args.len());
    call.kernel(map_type(&types[0], &types[1]), move |rows| {
        let args: Vec<_> = (0..count).map(|arg| Collections::at(rows, arg)).collect();
        let entries = Selection::new(rows, |row, out| {
            for (arg, maps) in args.iter().enumerate() {
                out.extend(maps.range(row)?.map(|entry| (arg, entry)));
            }
            Ok(())
        })?;
        let half = |half| {
            let columns = (0..count).map(|arg| rows.array(arg).as_map().entries().column(half));
            entries.values(&columns.collect::<Vec<_>>())
        };
        map_of([half(0)?, half(1)?], &entries.offsets, entries.nulls)
    })
}
