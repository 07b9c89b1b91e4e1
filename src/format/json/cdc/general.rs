//! The general reader of CDC messages. It takes one message at a time, and words every error.

use arrow::datatypes::DataType;

use super::envelope::{Image, Tool};
use super::options::{PAYLOAD, SCHEMA_INCLUDE};
use super::plan::ReadPlan;
use crate::error::{Error, Result};
use crate::format::convert::Misfit;
use crate::format::json::columns::{LineState, RowBuilder};
use crate::format::json::lines::LineReader;
use crate::format::json::strict::check_strictly;
use crate::format::json::tape::{JsonKind, JsonValue, Tape};
use crate::format::{DecodedBlock, Fault, excerpt};

pub(super) fn read<'a>(
    plan: &ReadPlan,
    messages: impl Iterator<Item = (usize, &'a [u8])>,
) -> Result<DecodedBlock, Fault> {
    let stored_metadata = plan.stored_metadata();
    let changes = Changes {
        plan,
        metadata_paths: plan.metadata.iter().map(|it| plan.metadata_path(it)).collect(),
        columns: RowBuilder::new(&plan.wanted),
        metadata: RowBuilder::new(&stored_metadata),
        kinds: Vec::new(),
    };
    let mut reader =
        MessageReader { tape: Tape::default(), changes, rows: DecodedBlock::default() };
    reader.add_lines(messages, plan.format.is_lenient())?;

    let MessageReader { changes, mut rows, .. } = reader;
    let finish = |texts: RowBuilder| texts.finish().map_err(|error| Fault { offset: 0, error });
    let (texts, metadata) = (finish(changes.columns)?, finish(changes.metadata)?);
    let mut converter = plan.converter();
    let columns = converter.columns(&texts, &plan.wanted);
    rows.columns = columns.map_err(|misfit| bad_value(plan, &rows, misfit))?;
    let metadata = converter.columns(&metadata, &stored_metadata);
    let completed = metadata.and_then(|it| plan.complete(&mut rows, it, changes.kinds, converter));
    completed.map_err(|misfit| rows.fault(misfit))?;
    Ok(rows)
}

/// By default Debezium writes decimals and times in forms of its own, which are not read.
fn bad_value(plan: &ReadPlan, rows: &DecodedBlock, misfit: Misfit) -> Fault {
    let column = misfit.column().and_then(|name| plan.wanted.find(name));
    let help = match column.map(|(_, field)| field.data_type()) {
        _ if plan.format.envelope.tool != Tool::Debezium => None,
        Some(DataType::Decimal128(..) | DataType::Float64 | DataType::Float32) => Some(
            "Debezium writes a decimal in Base64, unless its 'decimal.handling.mode' is 'string'",
        ),
        Some(DataType::Date32) => Some(
            "Debezium writes a date as days since 1970: declare the column as INT, and add \
             `d AS TIMESTAMPADD(DAY, column, DATE '1970-01-01')`",
        ),
        Some(DataType::Time32(_)) => {
            Some("Debezium writes a time as a count since midnight: declare the column as BIGINT")
        }
        Some(DataType::Timestamp(..)) => Some(
            "Debezium writes a timestamp with no zone as a count since 1970, in milliseconds for up \
             to 3 digits and else in microseconds: declare the column as BIGINT, and add \
             `ts AS TO_TIMESTAMP_LTZ(column, 3)`, with `column / 1000` for microseconds",
        ),
        _ => None,
    };
    let Fault { offset, error } = rows.fault(misfit);
    Fault {
        offset,
        error: help.into_iter().fold(error, |it, help| it.without_help().with_help(help)),
    }
}

struct MessageReader<'a> {
    tape: Tape,
    changes: Changes<'a>,
    rows: DecodedBlock,
}

impl LineReader for MessageReader<'_> {
    fn add_line(&mut self, offset: usize, line: &[u8]) -> Result<()> {
        let value = self.tape.parse(line)?;
        if value.kind() != JsonKind::Object {
            check_strictly(line)?;
        }
        let format = &self.changes.plan.format.json;
        let mut state = LineState { format, has_other_shape: false, nulled: 0 };
        let added = value.rows().try_for_each(|message| self.changes.add(message, &mut state));
        let syntax = if state.has_other_shape { check_strictly(line) } else { Ok(()) };
        if let Err(error) = syntax.and(added) {
            self.changes.truncate(self.rows.offsets.len());
            return Err(error);
        }
        self.rows.offsets.resize(self.changes.kinds.len(), offset);
        self.rows.nulled += state.nulled;
        Ok(())
    }

    fn rows(&mut self) -> &mut DecodedBlock {
        &mut self.rows
    }
}

/// The changes so far, with their values as text.
struct Changes<'a> {
    plan: &'a ReadPlan,
    metadata_paths: Vec<Vec<&'static str>>,
    columns: RowBuilder,
    metadata: RowBuilder,
    kinds: Vec<i8>,
}

impl Changes<'_> {
    fn add(&mut self, message: JsonValue, state: &mut LineState) -> Result<()> {
        let (format, envelope) = (&self.plan.format, self.plan.format.envelope);
        let payload = match message.member(PAYLOAD) {
            _ if !format.has_schema => message,
            // A tombstone, as older versions of Kafka Connect write it.
            Some(payload) if payload.kind() == JsonKind::Null => return Ok(()),
            Some(payload) => payload,
            None => {
                let help = format!("for messages with no schema, remove '{SCHEMA_INCLUDE}'");
                return Err(lacks(message, PAYLOAD).with_help(help));
            }
        };
        let member = |name| payload.member(name).filter(|it| it.kind() != JsonKind::Null);
        for (name, pattern) in &format.includes {
            let value = member(name).ok_or_else(|| lacks(message, name))?;
            if !pattern.is_match(value.text().as_bytes()) {
                return Ok(());
            }
        }
        let operation =
            member(envelope.operation).ok_or_else(|| self.no_operation(message))?.text();
        let wanted = envelope.changes(operation.as_bytes()).ok_or_else(|| {
            let (name, operation) = (envelope.operation, excerpt(operation.as_bytes()));
            Error::data(format!("its \"{name}\" is {operation}, which is no change of a row"))
                .with_help(envelope.other_operations)
        })?;

        let (old, new) = (member(envelope.old), member(envelope.new));
        let missing = |name| self.no_image(&operation, name);
        let pairs = match envelope.has_arrays() {
            true if wanted.is_empty() => return Ok(()),
            true => {
                let is_array = |it: &JsonValue| it.kind() == JsonKind::Array;
                let mut olds = old.filter(is_array).into_iter().flat_map(JsonValue::elements);
                let news = new.filter(is_array).ok_or_else(|| missing(envelope.new))?.elements();
                news.map(|new| (olds.next(), Some(new))).collect()
            }
            false => vec![(old, new)],
        };
        for (old, new) in pairs {
            for (change, image) in wanted {
                let is_object = |it: &JsonValue| it.kind() == JsonKind::Object;
                let old =
                    || old.filter(is_object).ok_or_else(|| self.no_image(&operation, envelope.old));
                let new =
                    || new.filter(is_object).ok_or_else(|| self.no_image(&operation, envelope.new));
                let (image, overlay) = match image {
                    Image::Old => (old()?, None),
                    Image::New => (new()?, None),
                    Image::Overlaid => (new()?, Some(old()?)),
                };
                let members =
                    image.members().chain(overlay.into_iter().flat_map(JsonValue::members));
                let metadata = self
                    .metadata_paths
                    .iter()
                    .map(|path| path.iter().try_fold(message, |object, name| object.member(name)));
                (self.columns.append_members(message, members, state))
                    .and_then(|()| self.metadata.append_values(metadata, state))
                    .map_err(Misfit::into_error)?;
                self.kinds.push(*change as i8);
            }
        }
        Ok(())
    }

    fn truncate(&mut self, rows: usize) {
        self.columns.truncate(rows);
        self.metadata.truncate(rows);
        self.kinds.truncate(rows);
    }

    fn no_operation(&self, message: JsonValue) -> Error {
        let format = &self.plan.format;
        let error = lacks(message, format.envelope.operation);
        match format.envelope.tool {
            Tool::Debezium if !format.has_schema && message.member(PAYLOAD).is_some() => error
                .with_help(format!("for messages with a schema, set '{SCHEMA_INCLUDE}' = 'true'")),
            _ => error.with_help(format!("check that the messages are '{}'", format.name())),
        }
    }

    fn no_image(&self, operation: &str, image: &str) -> Error {
        let envelope = self.plan.format.envelope;
        let name = envelope.operation;
        let message = format!("its \"{name}\" is '{operation}', but \"{image}\" lacks a row");
        if envelope.tool != Tool::Debezium || image != envelope.old {
            return Error::data(message);
        }
        Error::data(format!("{message}, as when a PostgreSQL table's REPLICA IDENTITY is not FULL"))
            .with_help("run ALTER TABLE … REPLICA IDENTITY FULL there, and take a new snapshot")
    }
}

fn lacks(message: JsonValue, member: &str) -> Error {
    Error::data(format!("{} has no \"{member}\"", excerpt(message.json().as_bytes())))
}
