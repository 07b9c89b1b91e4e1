//! The fast path: one [scan](crate::format::json::scan) of the envelopes notes where every wanted value
//! lies. The values of the chosen images are then parsed where they are, in the order of the changes.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};

use super::envelope::Image;
use super::plan::ReadPlan;
use crate::format::DecodedBlock;
use crate::format::json::pick::{Pick, pick};
use crate::format::json::scan::{Column, Parts, Scan, can_scan};

#[derive(Debug)]
pub(super) struct Scanner {
    /// The members of a message that are needed, as the columns of a table.
    members: Fields,
}

impl Scanner {
    /// `None` if the scan cannot read all that is wanted.
    pub(super) fn new(plan: &ReadPlan) -> Option<Self> {
        let envelope = plan.format.envelope;
        let mut images = DataType::Struct(plan.wanted.clone());
        if envelope.has_arrays() {
            images = DataType::new_list(images, true);
        }
        let texts = plan.format.includes.iter().map(|it| it.0).chain([envelope.operation]);
        // Half of a Debezium message. As a ROW, its keys are foreseen and need not be scanned.
        let source = (plan.path(&["source"]), DataType::Struct(Fields::empty()));
        let all = Vec::from_iter(
            std::iter::once(source)
                .chain(texts.map(|name| (plan.path(&[name]), DataType::Utf8)))
                .chain([envelope.old, envelope.new].map(|it| (plan.path(&[it]), images.clone())))
                .chain(
                    plan.metadata.iter().map(|it| (plan.metadata_path(it), it.kind.stored_type())),
                ),
        );
        let add = |members, (path, of): &(Vec<_>, _)| with_member(&members, path, of);
        let is_readable = all.iter().all(|(_, of)| can_scan(of));
        is_readable.then(|| Self { members: all.iter().fold(Fields::empty(), add) })
    }

    /// `None` if any message is unusual or wrong.
    pub(super) fn read(
        &self,
        plan: &ReadPlan,
        block: &[u8],
        messages: &[(usize, Range<usize>)],
    ) -> Option<DecodedBlock> {
        let mut scan = Scan::new(block, &self.members, true)?;
        scan.records(messages.iter().map(|(_, at)| at.clone()))?;
        let (text, members) = scan.into_parts();
        let (bytes, envelope) = (text.as_bytes(), plan.format.envelope);
        let member = |name| members.at(&plan.path(&[name]));
        let (operations, old, new) =
            (member(envelope.operation)?, member(envelope.old)?, member(envelope.new)?);
        let includes = plan.format.includes.iter().map(|(name, it)| Some((member(name)?, it)));
        let includes = includes.collect::<Option<Vec<_>>>()?;
        let (old_images, new_images) = (images(old), images(new));

        let capacity = 2 * messages.len();
        let (mut picks, mut changes) = (Vec::with_capacity(capacity), Vec::with_capacity(capacity));
        let mut of_row = Vec::with_capacity(capacity);
        'messages: for message in 0..messages.len() {
            for (names, pattern) in &includes {
                if !pattern.is_match(names.span(message).of(bytes)?) {
                    continue 'messages;
                }
            }
            let wanted = envelope.changes(operations.span(message).of(bytes)?)?;
            let (olds, news) = match envelope.has_arrays() {
                true if wanted.is_empty() => continue,
                true => (elements(old, message).unwrap_or(0..0), elements(new, message)?),
                false => (message..message + 1, message..message + 1),
            };
            for (at, in_new) in news.enumerate() {
                let in_old = olds.clone().nth(at).filter(|it| !old_images.span(*it).is_null());
                let in_new = Some(in_new).filter(|it| !new_images.span(*it).is_null());
                for (change, image) in wanted {
                    picks.push(match image {
                        Image::Old => Pick::first(in_old?),
                        Image::New => Pick::second(in_new?),
                        Image::Overlaid => Pick::either(in_old?, in_new?),
                    });
                    changes.push(*change as i8);
                    of_row.push(message);
                }
            }
        }

        let mut converter = plan.converter();
        let offsets = of_row.iter().map(|message| messages[*message].0).collect();
        let (mut rows, mut stored) = (DecodedBlock::new(Vec::new(), offsets), Vec::new());
        let mut finish = |columns, picks: &[Pick], of| {
            pick(columns, picks).finish(of, bytes, picks.len(), &mut converter)
        };
        for field in &plan.wanted {
            let columns = [old_images.field(field.name())?, new_images.field(field.name())?];
            rows.columns.push(finish(columns, &picks, field.data_type())?);
        }
        let types = plan.stored_metadata();
        for (metadata, field) in plan.metadata.iter().zip(&types) {
            let picks = Vec::from_iter(of_row.iter().copied().map(Pick::first));
            let column = members.at(&plan.metadata_path(metadata))?;
            stored.push(finish([column; 2], &picks, field.data_type())?);
        }
        plan.complete(&mut rows, stored, changes, converter).ok()?;
        Some(rows)
    }
}

/// The objects of a member that is an image, or an array of them.
fn images<'a, 'b>(member: &'b Column<'a>) -> &'b Column<'a> {
    if let Parts::Elements(elements, _) = &member.parts { elements } else { member }
}

/// Which of all the elements of `arrays` are those of one message.
fn elements(arrays: &Column, message: usize) -> Option<Range<usize>> {
    let span = Some(arrays.span(message)).filter(|it| !it.is_null())?;
    Some(span.start as usize..(span.start + span.len) as usize)
}

/// `fields` with a member at `path`, and with the objects that lead to it.
fn with_member(fields: &Fields, path: &[&str], of: &DataType) -> Fields {
    let Some((name, rest)) = path.split_first() else { return fields.clone() };
    let data_type = match fields.find(name).map(|(_, field)| field.data_type()) {
        _ if rest.is_empty() => of.clone(),
        Some(DataType::Struct(inner)) => DataType::Struct(with_member(inner, rest, of)),
        _ => DataType::Struct(with_member(&Fields::empty(), rest, of)),
    };
    let others = fields.iter().filter(|field| field.name() != name).cloned();
    others.chain([Arc::new(Field::new(*name, data_type, true))]).collect()
}
