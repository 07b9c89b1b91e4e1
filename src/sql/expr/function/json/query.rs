//! Looking things up in JSON text: JSON_VALUE, JSON_QUERY and JSON_EXISTS.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{ListBuilder, StringBuilder};
use arrow::datatypes::DataType;
use serde_json::value::RawValue;

use super::path::{Key, Path};
use super::write::{reformat, write_scalar};
use crate::error::{Error, Result};
use crate::sql::expr::call::Param::Text;
use crate::sql::expr::call::{Call, Typed};
use crate::sql::expr::function::prepared::Prepared;
use crate::sql::expr::rows::{Cell, Miss, Row, append_text, settle};
use crate::sql::expr::site::shortened;
use crate::sql::syntax::parse_type_text;
use crate::types::SqlType;

/// What a function does when it has no result.
#[derive(Clone, Copy)]
enum Fallback {
    Null,
    Fail,
    /// Gives the argument at this position.
    Default(usize),
}

/// A path, and the clauses that follow it.
struct Search {
    path: Prepared<Path>,
    returns: SqlType,
    /// The word before WRAPPER, or nothing.
    wrapper: String,
    on_empty: Fallback,
    on_error: Fallback,
}

impl Search {
    /// Each clause is two arguments: its words, and its value. They stay in the call as strings.
    fn new(mut call: Call) -> Result<(Call, Self)> {
        let clauses = call.args.split_off(call.args.len().min(2));
        let mut call = call.takes(&[Text, Text])?;
        let mut search = Self {
            path: Prepared::new(&call, 1, Path::parse)?,
            returns: SqlType::STRING,
            wrapper: String::new(),
            on_empty: Fallback::Null,
            on_error: Fallback::Null,
        };
        for clause in clauses.chunks_exact(2) {
            let text = |arg: &Typed| arg.constant().map(ToString::to_string).unwrap_or_default();
            let words = text(&clause[0]);
            let fallback = match words.ends_with("EMPTY") {
                true => &mut search.on_empty,
                false => &mut search.on_error,
            };
            match words.split(' ').next() {
                Some("RETURNING") => search.returns = parse_type_text(&text(&clause[1]))?,
                Some("WRAPPER") => search.wrapper = text(&clause[1]),
                Some("DEFAULT") => *fallback = Fallback::Default(call.args.len() + 1),
                Some("ERROR") => *fallback = Fallback::Fail,
                _ => *fallback = Fallback::Null,
            }
            let value = clause[1].clone().cast(&DataType::Utf8, call.site)?;
            call.args.extend([clause[0].clone(), value]);
        }
        Ok((call, search))
    }

    /// The result for a row in which the path finds nothing that is `wanted`.
    fn fall_back<'a>(&self, path: &Path, row: Row<'a>, wanted: &str) -> Cell<&'a str> {
        match if path.is_lax { self.on_empty } else { self.on_error } {
            Fallback::Null => Err(Miss::Null),
            Fallback::Default(arg) => row.text(arg),
            Fallback::Fail => {
                let (document, path) = (shortened(row.text(0)?), row.text(1)?);
                Err(Error::data(format!("'{document}' has no {wanted} at {path}")).into())
            }
        }
    }
}

fn is_nested(json: &str) -> bool {
    json.starts_with(['{', '['])
}

/// Writes a string without its quotes, and any other value as JSON.
fn write_bare(json: &str, out: &mut String) -> Cell<()> {
    if json.starts_with('"') {
        return Ok(out.write_str(&serde_json::from_str::<Key>(json).map_err(|_| Miss::Null)?.0)?);
    }
    if is_nested(json) { reformat(json, 0, out) } else { write_scalar(json, out) }
}

/// Finds the value as text, and casts that to the type after RETURNING.
pub(super) fn value(call: Call) -> Result<Typed> {
    let (call, search) = Search::new(call)?;
    let (site, returns) = (call.site, search.returns.clone());
    if !matches!(returns, SqlType::Varchar(_) | SqlType::Boolean | SqlType::Int | SqlType::Double) {
        return Err(Error::script(format!("JSON_VALUE cannot return {returns}"))
            .with_help("it returns STRING, BOOLEAN, INTEGER or DOUBLE; CAST gives other types"));
    }
    let text = call.text(move |row, out| {
        let document = row.text(0)?;
        search.path.with(row, |path| match path.find(document).filter(|json| !is_nested(json)) {
            Some(scalar) => write_bare(&scalar, out),
            None => {
                Ok(out.write_str(search.fall_back(path, row, "string, number or boolean")?)?)
            }
        })
    });
    text?.cast(&returns.to_arrow(), site)
}

/// An object or an array as text, or an array as its items.
pub(super) fn query(call: Call) -> Result<Typed> {
    let (call, search) = Search::new(call)?;
    let (site, returns) = (call.site, search.returns.clone());
    let text = call.text(move |row, out| {
        let document = row.text(0)?;
        search.path.with(row, |path| match (path.find(document), search.wrapper.as_str()) {
            (Some(json), "") if is_nested(&json) => reformat(&json, 0, out),
            (Some(json), "CONDITIONAL") if json.starts_with('[') => reformat(&json, 0, out),
            (Some(json), "CONDITIONAL" | "UNCONDITIONAL") => reformat(&format!("[{json}]"), 0, out),
            _ => Ok(out.write_str(search.fall_back(path, row, "object or array")?)?),
        })
    })?;
    match returns {
        SqlType::Varchar(_) => Ok(text),
        SqlType::Array(of) if matches!(*of, SqlType::Varchar(_)) => {
            items(Call::new("json_items", vec![text], site))
        }
        _ => Err(Error::script(format!("JSON_QUERY cannot return {returns}"))
            .with_help("it returns STRING or ARRAY<STRING>")),
    }
}

fn items(call: Call) -> Result<Typed> {
    call.kernel(DataType::new_list(DataType::Utf8, true), |rows| {
        let (mut lists, mut text) = (ListBuilder::new(StringBuilder::new()), String::new());
        for row in rows.iter() {
            let items = row.text(0).ok().and_then(|json| serde_json::from_str(json).ok());
            let items: Option<Vec<&RawValue>> = items;
            for item in items.iter().flatten() {
                text.clear();
                let written = settle(write_bare(item.get(), &mut text))?;
                let is_known = written.is_some() && item.get() != "null";
                append_text(lists.values(), is_known.then_some(&text))?;
            }
            lists.append(items.is_some());
        }
        Ok(Arc::new(lists.finish()))
    })
}

/// In strict mode finding nothing is an error, which gives FALSE unless a clause says otherwise.
pub(super) fn exists(call: Call) -> Result<Typed> {
    let (call, search) = Search::new(call)?;
    call.predicate(move |row| {
        search.path.with(row, |path| match path.find(row.text(0)?) {
            None if !path.is_lax && row.arity() > 2 => {
                Ok(search.fall_back(path, row, "value")? == "TRUE")
            }
            found => Ok(found.is_some()),
        })
    })
}
