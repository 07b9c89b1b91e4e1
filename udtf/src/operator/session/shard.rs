//! What the sessions of some keys hold, and the rows that they give.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, filter, filter_record_batch};
use arrow::datatypes::{Int64Type, SchemaRef, UInt32Type};
use datafusion::common::Result;

use super::open::{LATE, OpenSessions, Piece, Session};
use super::{Content, Sessions};
use crate::aggregate::{Accumulators, Call, States};
use crate::operator::Output;
use crate::operator::keyed::{
    Arrivals, Exchange, Moment, Restoring, Results, Saving, Shard, ranked,
};
use crate::state::{Place, Store, pack_all, unpack_at};
use crate::step::batch;
use crate::time::{Bound, timestamps};

pub(super) struct SessionShard {
    spec: Arc<Sessions>,
    open: OpenSessions,
    /// The states of all the calls, or else the input's rows with their numbers.
    store: Store,
    /// How many columns of `store` each call has.
    state_widths: Vec<usize>,
    /// For each session, its group in the current step, or else the highest number.
    groups: Vec<u32>,
}

impl SessionShard {
    pub(super) fn new(spec: Arc<Sessions>, exchange: &Exchange) -> Result<Self> {
        let open = OpenSessions::new(spec.gap_ms, &exchange.key_types)?;
        Ok(Self {
            spec,
            open,
            store: Store::default(),
            state_widths: Vec::new(),
            groups: Vec::new(),
        })
    }

    fn add(&mut self, arrivals: Arrivals) -> Result<()> {
        let Arrivals { rows, keys, numbers } = arrivals;
        let spec = Arc::clone(&self.spec);
        let (times_ms, marks_ms) = (spec.time.times(&rows)?, spec.time.marks_ms(&rows));
        let keys = self.open.keys.intern(&keys, rows.num_rows())?;
        let mut ids = self.open.add_all(&keys, &times_ms, &numbers, &marks_ms);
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
        if let Content::Aggregate { calls, needs_order: false } = &spec.content {
            return self.add_states(calls, &rows, &ids);
        }
        let block = self.store.next_block();
        for (id, row) in ids.iter().zip(0..) {
            let piece = Piece { place: Place { block, row }, rows: 1 };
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
                older.push(last.place);
                groups.push(group);
            }
            pieces.push(Piece { place: Place { block, row: group as u32 }, rows });
        }
        if !older.is_empty() {
            self.store.release(older.len());
            accumulators.merge(
                &self.states_in(self.store.gather(older)?),
                &groups,
                touched.len(),
            )?;
        }
        let states = accumulators.into_states()?;
        self.state_widths = states.iter().map(Vec::len).collect();
        self.store.add(states.concat(), touched.len());
        Ok(())
    }

    fn states_in(&self, columns: Vec<ArrayRef>) -> States {
        let mut columns = columns.into_iter();
        self.state_widths.iter().map(|width| columns.by_ref().take(*width).collect()).collect()
    }

    /// The rows of the sessions that have closed. `input` is the schema of the rows that came.
    fn fire(&mut self, input: &SchemaRef) -> Result<RecordBatch> {
        let (mut places, mut groups) = (Vec::new(), Vec::new());
        for (group, id) in self.open.closed.iter().enumerate() {
            let pieces = &mut self.open.sessions[*id as usize].pieces;
            pieces.sort_unstable_by_key(|piece| piece.place);
            places.extend(pieces.iter().map(|piece| piece.place));
            groups.extend(std::iter::repeat_n(group, pieces.len()));
        }
        let mut stored = self.store.gather(places)?;
        self.store.release(groups.len());
        let closed: Vec<_> =
            self.open.closed.iter().map(|id| &self.open.sessions[*id as usize]).collect();

        let Content::Aggregate { calls, needs_order } = &self.spec.content else {
            let sessions: Vec<_> = groups.into_iter().map(|group| closed[group]).collect();
            let numbers = stored[stored.len() - 1].as_primitive::<Int64Type>().values();
            return self.rows_of(&sessions, &stored, &[], numbers.iter().copied());
        };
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
            accumulators.merge(&self.states_in(stored), &groups, closed.len())?;
        }
        let keys = self.open.keys.keys(closed.iter().map(|session| session.slot))?;
        self.rows_of(&closed, &keys, &accumulators.into_results()?, std::iter::repeat(0))
    }

    /// A row for each of `sessions`. `numbers` order the rows of one session.
    fn rows_of(
        &self,
        sessions: &[&Session],
        keys: &[ArrayRef],
        results: &[ArrayRef],
        numbers: impl Iterator<Item = i64>,
    ) -> Result<RecordBatch> {
        let Sessions { outputs, schema, zone, .. } = self.spec.as_ref();
        let walls =
            |bound: fn(&&Session) -> i64| zone.walls(sessions.iter().map(bound).collect()).to_vec();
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
            |(session, number): (&&Session, _)| [session.end_ms - 1, session.first_row, number];
        let ranks: Vec<_> = sessions.iter().zip(numbers).map(rank).collect();
        ranked(columns.collect::<Result<_>>()?, &ranks)
    }
}

impl Shard for SessionShard {
    fn advance(&mut self, arrivals: Arrivals, moment: Moment) -> Result<Results> {
        let input = arrivals.rows.schema();
        self.add(arrivals)?;
        let emptied = self.open.close_all_due(moment.watermark);
        let rows = (!self.open.closed.is_empty()).then(|| self.fire(&input)).transpose()?;
        self.open.recycle(emptied);
        if self.open.keys.is_sweep_due() {
            self.open.keys.forget_keys()?;
            if self.store.is_mostly_dead() {
                let pieces = self.open.sessions.iter_mut().flat_map(|session| &mut session.pieces);
                self.store.keep(pieces.map(|piece| &mut piece.place).collect())?;
            }
        }
        Ok(Results { rows, settled: moment.watermark })
    }

    /// Each piece is a row, with its session's position and its count. A key's pieces stay in
    /// order of arrival, which matters if their sessions merge.
    fn save(&mut self, mut saving: Saving) -> Result<()> {
        saving.delta.summarize(&self.state_widths)?;
        let slots = saving.changed(&mut self.open.keys);
        let sessions = pack_all(slots.iter().map(|slot| self.open.saved(*slot)))?;
        saving.add_keys(&self.open.keys, &slots, vec![sessions])?;

        let mut pieces = Vec::new();
        for slot in slots {
            for (session, at) in self.open.of(slot).zip(0..) {
                pieces.extend(session.pieces.iter().map(|piece| (*piece, slot, at)));
            }
        }
        pieces.sort_unstable_by_key(|(piece, ..)| piece.place);
        let mut columns = self.store.gather(pieces.iter().map(|(piece, ..)| piece.place))?;
        columns.push(Arc::new(UInt32Array::from_iter_values(pieces.iter().map(|(.., at)| *at))));
        columns.push(Arc::new(UInt32Array::from_iter_values(pieces.iter().map(|p| p.0.rows))));
        saving.add_rows(&Vec::from_iter(pieces.iter().map(|(_, slot, _)| *slot)), columns)
    }

    fn restore(&mut self, mut restoring: Restoring) -> Result<()> {
        // A shard that has had no row knows none.
        let known = restoring.summaries()?.into_iter().chain([self.state_widths.clone()]);
        self.state_widths = known.max().unwrap_or_default();
        let keys = restoring.keys(&mut self.open.keys)?;
        // The sessions of one key after those of another, and for each slot where its own begin.
        let (mut ids, mut starts) = (Vec::new(), vec![0; self.open.keys.capacity()]);
        for (slots, values) in keys {
            for (slot, row) in slots.into_iter().zip(0..) {
                self.open.restore(slot, unpack_at(&values[0], row)?);
                starts[slot as usize] = ids.len();
                ids.extend(self.open.ids_of(slot));
            }
        }
        for rows in restoring.rows() {
            let (slots, mut stored) = rows?;
            let (numbers, block) = (stored.split_off(stored.len() - 2), self.store.next_block());
            let [ats, counts] = [0, 1].map(|at| numbers[at].as_primitive::<UInt32Type>().values());
            for (((slot, at), rows), row) in slots.iter().zip(ats).zip(counts).zip(0..) {
                let piece = Piece { place: Place { block, row }, rows: *rows };
                let id = ids[starts[*slot as usize] + *at as usize];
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
        self.open.size_bytes() + self.store.size_bytes()
    }
}
