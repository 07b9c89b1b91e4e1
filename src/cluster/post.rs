//! Packets as rows of Ballista's shuffle, each of which is taken exactly once.
//!
//! After it has gone back a stage, Ballista 54 may deliver a task's output twice, or that of two of
//! its attempts. So a row names its task and attempt and has a serial, and a last one with no
//! packet closes each output. The receiver follows one attempt of each task, and must see them all
//! closed.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray, LargeBinaryArray, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion::common::{Result, exec_err};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::PhysicalExpr;
use datafusion::physical_plan::repartition::BatchPartitioner;

/// The numeric columns of a shuffle row. `label` hashes to the output that the row is for. In the
/// last row of output zero, `sent_bytes` counts what the task and those before it have sent.
const NUMBERS: [&str; 5] = ["label", "task", "attempt", "serial", "sent_bytes"];

pub(super) static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    let numbers = NUMBERS.map(|name| Field::new(name, DataType::UInt64, false));
    let packet = Field::new("packet", DataType::LargeBinary, true);
    Arc::new(Schema::new([&numbers[..], &[packet]].concat()))
});

pub(super) fn label_column() -> Vec<Arc<dyn PhysicalExpr>> {
    vec![Arc::new(Column::new(NUMBERS[0], 0))]
}

/// For each of so many outputs, a label that DataFusion's hash sends there.
fn labels(outputs: usize) -> Result<Vec<u64>> {
    let mut hash =
        BatchPartitioner::new_hash_partitioner(label_column(), outputs, Default::default())?;
    // That hash sends consecutive numbers to only some of the outputs.
    let mut random = fastrand::Rng::with_seed(0);
    let candidates = (0..64 * outputs).map(|_| random.u64(..));
    let candidates = Arc::new(UInt64Array::from_iter_values(candidates)) as _;
    let mut labels = vec![None; outputs];
    hash.partition(RecordBatch::try_from_iter([(NUMBERS[0], candidates)])?, |output, rows| {
        labels[output] = rows.column(0).as_primitive::<UInt64Type>().values().first().copied();
        Ok(())
    })?;
    Option::from_iter(labels).map_or_else(|| exec_err!("an output has no label"), Ok)
}

/// Makes the rows of one attempt at a task.
pub(super) struct Sender {
    task: u64,
    attempt: u64,
    /// The label and the next serial of each output.
    outputs: Vec<(u64, u64)>,
}

impl Sender {
    pub(super) fn new(task: usize, outputs: usize) -> Result<Self> {
        let outputs = labels(outputs)?.into_iter().map(|label| (label, 0)).collect();
        Ok(Self { task: task as u64, attempt: fastrand::u64(..), outputs })
    }

    pub(super) fn send(&mut self, output: usize, packet: &[u8]) -> Result<RecordBatch> {
        self.row(output, Some(packet), 0)
    }

    pub(super) fn close(mut self, sent_bytes: u64) -> impl Iterator<Item = Result<RecordBatch>> {
        let bytes_of = move |output| if output == 0 { sent_bytes } else { 0 };
        (0..self.outputs.len()).map(move |output| self.row(output, None, bytes_of(output)))
    }

    fn row(
        &mut self,
        output: usize,
        packet: Option<&[u8]>,
        sent_bytes: u64,
    ) -> Result<RecordBatch> {
        let (label, serial) = self.outputs[output];
        self.outputs[output].1 += 1;
        let numbers = [label, self.task, self.attempt, serial, sent_bytes];
        let numbers = numbers.map(|it| Arc::new(UInt64Array::from(vec![it])) as ArrayRef);
        let packet: ArrayRef = Arc::new(LargeBinaryArray::from(vec![packet]));
        Ok(RecordBatch::try_new(Arc::clone(&SCHEMA), [&numbers[..], &[packet]].concat())?)
    }
}

/// Takes the rows that the tasks of a stage have sent to one output.
pub(super) struct Receiver {
    /// For each task, the attempt that is followed and its next serial.
    followed: Vec<Option<(u64, u64)>>,
    closed: usize,
    sent_bytes: u64,
}

impl Receiver {
    pub(super) fn new(tasks: usize) -> Self {
        Self { followed: vec![None; tasks], closed: 0, sent_bytes: 0 }
    }

    /// The packets that are new.
    pub(super) fn take<'a>(&mut self, rows: &'a RecordBatch) -> Vec<&'a [u8]> {
        let mut new = Vec::new();
        for (row, packet) in rows.column(NUMBERS.len()).as_binary::<i64>().iter().enumerate() {
            let [task, attempt, serial, sent_bytes] =
                [1, 2, 3, 4].map(|at| rows.column(at).as_primitive::<UInt64Type>().value(row));
            let next =
                self.followed.get_mut(task as usize).map(|it| it.get_or_insert((attempt, 0)));
            if let Some(next) = next.filter(|next| **next == (attempt, serial)) {
                next.1 += 1;
                self.closed += usize::from(packet.is_none());
                self.sent_bytes += sent_bytes;
                new.extend(packet);
            }
        }
        new
    }

    /// The bytes that have been sent up to here. It fails if a packet is missing.
    pub(super) fn finish(&self) -> Result<u64> {
        match self.followed.len() - self.closed {
            0 => Ok(self.sent_bytes),
            open => exec_err!("the output of {open} of a stage's tasks is lost"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn attempt(task: usize, packets: &[&str]) -> Vec<RecordBatch> {
        let mut sender = Sender::new(task, 1).unwrap();
        let rows = Vec::from_iter(packets.iter().map(|it| sender.send(0, it.as_bytes())));
        rows.into_iter().chain(sender.close(10)).map(Result::unwrap).collect()
    }

    fn received(rows: &[&[RecordBatch]]) -> (String, Option<u64>) {
        let (mut receiver, rows) = (Receiver::new(2), rows.concat());
        let packets: Vec<_> = rows.iter().flat_map(|rows| receiver.take(rows)).collect();
        (String::from_utf8(packets.concat()).unwrap(), receiver.finish().ok())
    }

    #[test]
    fn what_comes_twice_is_taken_once_and_what_is_missing_is_noticed() {
        let (first, again, other) = (attempt(0, &["a", "b"]), attempt(0, &["AB"]), attempt(1, &[]));
        let mixed = [&first[..1], &again, &first, &other, &first[1..], &other];
        assert_eq!(received(&mixed), ("ab".to_owned(), Some(20)));
        assert_eq!(received(&[&first, &first]).1, None);
        assert_eq!(received(&[&first[..1], &first[2..], &again, &other]).1, None);
    }

    #[test]
    fn every_number_of_outputs_has_its_labels() {
        for outputs in (1..70).chain([128, 256, 512, 1000, 1024]) {
            let labels = std::collections::BTreeSet::from_iter(labels(outputs).unwrap());
            assert_eq!(labels.len(), outputs);
        }
    }
}
