//! Rows as JSON lines.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, RecordBatch, StringArray, StructArray};
use arrow::datatypes::DataType;
use regex::{Captures, Regex};

use super::options::JsonFormat;
use crate::error::Result;
use crate::format::text::{self, Notation, Role, Style};

/// Appends one object a line, as a query prints them: keys in column order, a decimal with all
/// the digits of its scale, and an instant in the zone of its Arrow type.
pub(crate) fn write_lines(rows: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
    objects(rows, &JSON, Style { base64: true, ..Style::DISPLAY })
        .map(|all| append_lines(&all, out))
}

/// An object for each row, as a file with no options has them.
pub(crate) fn records(rows: &RecordBatch) -> Result<StringArray> {
    objects(rows, &JSON, Style::FILE)
}

impl JsonFormat {
    pub(in crate::format) fn encode(&self, rows: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        self.objects(rows).map(|all| append_lines(&all, out))
    }

    pub(in crate::format) fn objects(&self, rows: &RecordBatch) -> Result<StringArray> {
        objects(rows, &self.notation(), self.style)
    }

    /// An object for each row, byte for byte as Flink writes it.
    pub(in crate::format) fn objects_as_flink(&self, rows: &RecordBatch) -> Result<StringArray> {
        let objects = objects(rows, &self.notation(), self.flink_style)?;
        let may_differ = |found, byte: &u8| found | (*byte == b'\\') | (*byte >= 0xF0);
        if !objects.value_data().iter().fold(false, may_differ) {
            return Ok(objects);
        }
        text::each(&objects, |row, out| out.write_str(&as_jackson(objects.value(row))))
    }

    fn notation(&self) -> Notation<'static> {
        Notation { omit_null_fields: self.omit_null_fields, ..JSON }
    }
}

/// Flink's JSON library writes the digits of an escape in capitals, and escapes each character
/// that takes two units of UTF-16.
fn as_jackson(json: &str) -> Cow<'_, str> {
    static DIFFERENCES: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\\\\|\\u(.{4})|([\x{10000}-\x{10FFFF}])").expect("the pattern is valid")
    });
    DIFFERENCES.replace_all(json, |found: &Captures| match (found.get(1), found.get(2)) {
        (Some(digits), _) => format!(r"\u{}", digits.as_str().to_ascii_uppercase()),
        (_, Some(wide)) => wide.as_str().encode_utf16().map(|it| format!(r"\u{it:04X}")).collect(),
        // An escaped backslash begins no other escape.
        _ => found[0].to_owned(),
    })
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

pub(in crate::format) fn append_lines(lines: &StringArray, out: &mut Vec<u8>) {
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
        write_quoted(text, out)
    })
}

/// `text` as a JSON string.
fn quoted(text: &str) -> String {
    let mut quoted = String::new();
    write_string(text, &mut quoted);
    quoted
}

fn write_quoted(text: &str, out: &mut impl Write) -> fmt::Result {
    if text.bytes().any(|byte| byte < b' ' || byte == b'"' || byte == b'\\') {
        return write!(out, "{}", serde_json::Value::from(text));
    }
    ["\"", text, "\""].into_iter().try_for_each(|piece| out.write_str(piece))
}

pub(super) fn write_string(text: &str, out: &mut String) {
    // Writing to a `String` cannot fail.
    let _ = write_quoted(text, out);
}
