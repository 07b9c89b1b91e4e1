//! What the sessions of some keys hold, and the rows that they emit.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, filter, filter_record_batch};
use arrow::datatypes::{DataType, Int64Type, SchemaRef, UInt32Type};
use datafusion::common::Result;

use super::open::{LATE, OpenSession, OpenSessions, SessionPiece};
use super::spec::{SessionContent, Sessions};
use crate::aggregate::{Accumulators, Call};
use crate::operator::keyed::{
    ColumnNames, KeyedOperator, OperatorTime, ROWS_TABLE, Shard, ShardInput, ShardOutput,
    ShardRows, StateReader, StateWriter, declare_keys, strs,
};
use crate::operator::output::Output;
use crate::state::{
    Deadline, RowAddress, RowStore, StateSchema, WatermarkHold, pack_all, ranked, unpack_at,
};
use crate::stream::batch;
use crate::time::{Bound, Timestamp, timestamps};

impl KeyedOperator for Sessions {
    fn name(&self) -> &'static str {
        "SessionExec"
    }

    fn new_shard(self: Arc<Self>, key_types: &[DataType]) -> Result<Box<dyn Shard>> {
        let open = OpenSessions::new(self.gap_ms, key_types)?;
        Ok(Box::new(SessionShard {
            spec: self,
            open,
            store: RowStore::default(),
            groups: Vec::new(),
        }))
    }

    fn declare_state(&self, names: &ColumnNames, schema: &mut StateSchema) {
        declare_keys(schema, &names.keys, ["sessions"]);
        schema.declare(
            ROWS_TABLE,
            strs(if self.keeps_rows() { &names.inputs[0] } else { &names.calls }),
        );
    }

    fn describe_wait(&self, due_ms: i64) -> String {
        format!("the session that ends at {}", Timestamp(due_ms))
    }

    fn holds(&self) -> Option<WatermarkHold> {
        Some(WatermarkHold::Sessions)
    }
}

struct SessionShard {
    spec: Arc<Sessions>,
    open: OpenSessions,
    /// The states of the calls, or else the input's rows with their numbers.
    store: RowStore,
    /// For each session, its group in the current step, or else `u32::MAX`.
    groups: Vec<u32>,
}

impl SessionShard {
    fn add(&mut self, input: ShardRows) -> Result<()> {
        let ShardRows { rows, keys, numbers } = input;
        let spec = Arc::clone(&self.spec);
        let (times_ms, arrivals_ms) = (spec.time.times(&rows)?, spec.time.arrivals_ms(&rows));
        let keys = self.open.keys.intern(&keys, rows.num_rows())?;
        let mut ids = self.open.add_all(&keys, &times_ms, &numbers, &arrivals_ms);
        let mut kept = BooleanBuffer::new_set(ids.len());
        if ids.contains(&LATE) {
            kept = BooleanBuffer::collect_bool(ids.len(), |row| ids[row] != LATE);
            ids.retain(|id| *id != LATE);
            let late_rows = spec.time.late_rows(&rows, &times_ms, (!&kept).set_indices());
            spec.monitor.drop_late("its session had closed", late_rows);
        }
        if ids.is_empty() {
            return Ok(());
        }
        self.open.resolve(&mut ids);
        let kept = BooleanArray::from(kept);
        let rows = filter_record_batch(&rows, &kept)?;
        if let SessionContent::Aggregate { calls, needs_order: false } = &spec.content {
            return self.add_states(calls, &rows, &ids);
        }
        let block = self.store.next_block();
        for (id, row) in ids.iter().zip(0..) {
            let piece = SessionPiece { address: RowAddress { block, row }, rows: 1 };
            self.open.sessions[*id as usize].pieces.push(piece);
        }
        let numbers = filter(&Int64Array::new(numbers, None), &kept)?;
        self.store.add([rows.columns(), &[numbers]].concat(), ids.len());
        Ok(())
    }

    /// Gives each session one piece for its new rows. Older pieces join it only while they are not
    /// much larger, so a long session has few pieces and rewrites its large ones seldom.
    fn add_states(&mut self, calls: &[Call], rows: &RecordBatch, ids: &[u32]) -> Result<()> {
        self.groups.resize(self.open.sessions.len(), u32::MAX);
        let (known, mut touched, mut count) =
            (self.groups.as_mut_slice(), vec![(0, 0); ids.len()], 0);
        // With no branch, since whether a session is new to the step cannot be predicted.
        let group_of = |id: &u32| {
            let group = known[*id as usize].min(count);
            count += u32::from(group == count);
            known[*id as usize] = group;
            touched[group as usize] = (*id, touched[group as usize].1 + 1_u32);
            group as usize
        };
        let groups: Vec<_> = ids.iter().map(group_of).collect();
        touched.truncate(count as usize);
        let mut accumulators = Accumulators::new(calls)?;
        accumulators.update(calls, rows, &groups, touched.len())?;

        let (block, mut older, mut groups) = (self.store.next_block(), Vec::new(), Vec::new());
        for (group, (id, mut rows)) in touched.iter().copied().enumerate() {
            self.groups[id as usize] = u32::MAX;
            let pieces = &mut self.open.sessions[id as usize].pieces;
            while let Some(&last) = pieces.last().filter(|last| last.rows / 2 <= rows) {
                pieces.pop();
                rows = rows.saturating_add(last.rows);
                older.push(last.address);
                groups.push(group);
            }
            pieces.push(SessionPiece { address: RowAddress { block, row: group as u32 }, rows });
        }
        if !older.is_empty() {
            self.store.release(older.len());
            accumulators.merge(&self.store.gather(&older)?, &groups, touched.len())?;
        }
        self.store.add(accumulators.into_states(touched.len())?, touched.len());
        Ok(())
    }

    /// The rows of the sessions that have closed. `input` is the schema of the rows that came.
    fn fire(&mut self, input: &SchemaRef) -> Result<Vec<RecordBatch>> {
        let (mut addresses, mut sessions) = (Vec::new(), Vec::new());
        for (session, id) in self.open.closed.iter().enumerate() {
            let pieces = &mut self.open.sessions[*id as usize].pieces;
            pieces.sort_unstable_by_key(|piece| piece.address);
            addresses.extend(pieces.iter().map(|piece| piece.address));
            sessions.resize(addresses.len(), session);
        }
        self.store.release(addresses.len());
        let closed =
            Vec::from_iter(self.open.closed.iter().map(|id| &self.open.sessions[*id as usize]));
        let (mut batches, mut start) = (Vec::new(), 0);
        for Range { mut end, .. } in self.store.chunk_ranges(&addresses) {
            if matches!(self.spec.content, SessionContent::Aggregate { .. }) {
                // All the pieces of a session are aggregated together.
                end = sessions.partition_point(|session| *session <= sessions[end - 1]);
            }
            if start < end {
                let stored = self.store.gather(&addresses[start..end])?;
                batches.push(self.results(input, &closed, &sessions[start..end], stored)?);
            }
            start = end;
        }
        Ok(batches)
    }

    /// The results of some `stored` pieces, each of which belongs to its entry of `sessions`. Those
    /// ascend, and are positions in `closed`.
    fn results(
        &self,
        input: &SchemaRef,
        closed: &[&OpenSession],
        sessions: &[usize],
        mut stored: Vec<ArrayRef>,
    ) -> Result<RecordBatch> {
        let SessionContent::Aggregate { calls, needs_order } = &self.spec.content else {
            let sessions = Vec::from_iter(sessions.iter().map(|session| closed[*session]));
            let numbers = stored[stored.len() - 1].as_primitive::<Int64Type>().values();
            return self.rows_of(&sessions, &stored, &[], numbers.iter().copied());
        };
        let closed = &closed[sessions[0]..=sessions[sessions.len() - 1]];
        let groups = Vec::from_iter(sessions.iter().map(|session| session - sessions[0]));
        let mut accumulators = Accumulators::new(calls)?;
        if *needs_order {
            stored.pop();
            accumulators.update(
                calls,
                &batch(input, stored, groups.len())?,
                &groups,
                closed.len(),
            )?;
        } else {
            accumulators.merge(&stored, &groups, closed.len())?;
        }
        let keys = self.open.keys.keys(closed.iter().map(|session| session.slot))?;
        self.rows_of(closed, &keys, &accumulators.into_results()?, std::iter::repeat(0))
    }

    /// A row for each of `sessions`. `numbers` order the rows of one session.
    fn rows_of(
        &self,
        sessions: &[&OpenSession],
        keys: &[ArrayRef],
        results: &[ArrayRef],
        numbers: impl Iterator<Item = i64>,
    ) -> Result<RecordBatch> {
        let Sessions { outputs, schema, zone, .. } = self.spec.as_ref();
        let walls = |bound: fn(&&OpenSession) -> i64| {
            zone.walls(sessions.iter().map(bound).collect()).to_vec()
        };
        let columns = outputs.iter().zip(schema.fields()).map(|(output, field)| {
            let of = field.data_type();
            Ok(match output {
                Output::Bound(Bound::Start) => timestamps(walls(|session| session.start_ms), of),
                Output::Bound(Bound::End) => timestamps(walls(|session| session.end_ms), of),
                Output::Bound(Bound::Time) => {
                    timestamps(sessions.iter().map(|session| session.end_ms - 1).collect(), of)
                }
                Output::Key(key) => cast(&keys[*key], of)?,
                Output::Call(call) => Arc::clone(&results[*call]),
            })
        });
        let rank =
            |(session, number): (&&OpenSession, _)| [session.end_ms - 1, session.first_row, number];
        let ranks: Vec<_> = sessions.iter().zip(numbers).map(rank).collect();
        ranked(columns.collect::<Result<_>>()?, &ranks)
    }
}

impl Shard for SessionShard {
    fn advance(&mut self, mut inputs: Vec<ShardInput>, now: OperatorTime) -> Result<ShardOutput> {
        let input = inputs.swap_remove(0);
        let schema = Arc::clone(input.schema());
        if !input.is_empty() {
            self.add(input.gather()?)?;
        }
        let emptied = self.open.close_all_due(now.watermark);
        let rows = self.fire(&schema)?;
        self.open.recycle(emptied);
        if self.open.keys.is_sweep_due() {
            self.open.keys.forget_keys()?;
            if self.store.is_wasteful() {
                let pieces = self.open.sessions.iter_mut().flat_map(|session| &mut session.pieces);
                self.store.compact(pieces.map(|piece| &mut piece.address).collect())?;
            }
        }
        Ok(ShardOutput::new(rows, now.watermark))
    }

    /// Each piece is a row, with the position of its session and its count of rows. A key's pieces
    /// stay in order of arrival, which matters if their sessions merge.
    fn save(&mut self, state: &mut StateWriter) -> Result<()> {
        for chunk in state.changed_keys(&mut self.open.keys)? {
            let open = &self.open;
            state.add_keys(
                &chunk,
                vec![pack_all(chunk.slots.iter().map(|slot| open.saved(*slot)))?],
            )?;
            state.add_deadlines(Deadline::Watermark, &chunk, |slot| open.keys[slot].alarm_ms)?;
            state.add_deadlines(Deadline::Held, &chunk, |slot| {
                Some(open.of(slot).next()?.start_ms)
            })?;
            let mut pieces = Vec::new();
            for (at, slot) in chunk.slots.iter().enumerate() {
                for (session, position) in open.of(*slot).zip(0..) {
                    pieces.extend(
                        session.pieces.iter().map(|it| (at, it.address, [position, it.rows])),
                    );
                }
            }
            pieces.sort_unstable_by_key(|(_, address, _)| *address);
            state.add_rows(ROWS_TABLE, (&chunk, &self.store), &pieces, |facts| {
                let column =
                    |at: usize| UInt32Array::from_iter_values(facts.iter().map(|it| it[at]));
                Ok(vec![Arc::new(column(0)), Arc::new(column(1))])
            })?;
        }
        Ok(())
    }

    fn restore(&mut self, state: &mut StateReader) -> Result<()> {
        // The sessions of one key after those of another, and for each slot where its own begin.
        let (mut ids, mut starts) = (Vec::new(), hashbrown::HashMap::new());
        for (slots, values) in state.keys(&mut self.open.keys)? {
            starts.reserve(slots.len());
            for (slot, row) in slots.into_iter().zip(0..) {
                self.open.restore(slot, unpack_at(&values[0], row)?);
                starts.insert(slot, ids.len());
                ids.extend(self.open.ids_of(slot));
            }
        }
        for (slots, mut stored) in state.slot_rows(ROWS_TABLE)? {
            let (facts, block) = (stored.split_off(stored.len() - 2), self.store.next_block());
            let [positions, counts] =
                [0, 1].map(|at| facts[at].as_primitive::<UInt32Type>().values());
            for (((slot, position), rows), row) in slots.iter().zip(positions).zip(counts).zip(0..)
            {
                let piece = SessionPiece { address: RowAddress { block, row }, rows: *rows };
                let id = ids[starts[slot] + *position as usize];
                self.open.sessions[id as usize].pieces.push(piece);
            }
            self.store.add(stored, slots.len());
        }
        Ok(())
    }

    fn next_due_ms(&self) -> Option<i64> {
        let firsts = self.open.keys.iter().filter_map(|(slot, _)| self.open.of(slot).next());
        firsts.map(|session| session.end_ms).min()
    }

    fn earliest_held_ms(&self) -> Option<i64> {
        let open = self.open.sessions.iter().filter(|session| !session.pieces.is_empty());
        open.map(|session| session.start_ms).min()
    }

    fn size_bytes(&self) -> usize {
        let pieces_bytes = self.store.live_rows() * size_of::<SessionPiece>();
        self.open.size_bytes() + self.store.size_bytes() + pieces_bytes
    }
}
