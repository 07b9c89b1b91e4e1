//! Rows as JSON lines.

use std::fmt::{self, Display, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, StructArray};
use arrow::datatypes::DataType;

use super::JsonFormat;
use crate::error::Result;
use crate::format::text::{self, Notation, Role, Style};

/// Appends one object a line, as a query prints them: keys in column order, a decimal with all
/// the digits of its scale, and an instant in the zone of its Arrow type.
pub(crate) fn write_lines(rows: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
    objects(rows, &JSON, Style { base64: true, ..Style::DISPLAY }).map(|all| append(&all, out))
}

/// An object for each row, as a file with no options has them.
pub(crate) fn records(rows: &RecordBatch) -> Result<StringArray> {
    objects(rows, &JSON, Style::FILE)
}

impl JsonFormat {
    pub(in crate::format) fn encode(&self, rows: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        self.objects(rows).map(|all| append(&all, out))
    }

    pub(in crate::format) fn objects(&self, rows: &RecordBatch) -> Result<StringArray> {
        objects(rows, &Notation { omit_null_fields: self.omit_null_fields, ..JSON }, self.style)
    }
}

const JSON: Notation = Notation {
    list: ["[", "]"],
    map: ["{", "}"],
    row: ["{", "}"],
    separator: ",",
    assign: ":",
    null: "null",
    label: |name| format!("{}:", quoted(name)),
    omit_null_fields: false,
};

fn objects(rows: &RecordBatch, notation: &Notation, style: Style) -> Result<StringArray> {
    let rows: ArrayRef = Arc::new(StructArray::from(rows.clone()));
    notation.write(&rows, Role::Value, &|array, role| scalars(array, role, style))
}

fn append(lines: &StringArray, out: &mut Vec<u8>) {
    for line in lines.iter().flatten() {
        out.extend_from_slice(line.as_bytes());
        out.push(b'\n');
    }
}

fn scalars(array: &ArrayRef, role: Role, style: Style) -> Result<StringArray> {
    let texts = text::scalars(array, style)?;
    let of = array.data_type();
    let is_bare = role == Role::Value && (of.is_numeric() || *of == DataType::Boolean);
    if is_bare && !of.is_floating() {
        return Ok(texts);
    }
    text::each(&texts, |row, out| {
        let text = texts.value(row);
        // JSON has no number for NaN or infinity.
        if is_bare && text.ends_with(|c: char| c.is_ascii_digit()) {
            return out.write_str(text);
        }
        write!(out, "{}", quoted(text))
    })
}

/// `text` as a JSON string.
fn quoted(text: &str) -> impl Display {
    fmt::from_fn(move |f| {
        if text.bytes().any(|byte| byte < b' ' || byte == b'"' || byte == b'\\') {
            return serde_json::Value::from(text).fmt(f);
        }
        ["\"", text, "\""].into_iter().try_for_each(|piece| f.write_str(piece))
    })
}

pub(super) fn write_string(text: &str, out: &mut String) {
    // Writing to a `String` cannot fail.
    let _ = write!(out, "{}", quoted(text));
}
