//! The open sessions of some keys: which one a row joins, and which are due.

use arrow::datatypes::DataType;
use datafusion::common::Result;
use smallvec::SmallVec;

use super::timers::SessionTimers;
use crate::state::{Position, RowAddress, Slots, SortedList, prefetch, prefetch_all};
use crate::time::Watermark;

/// The session number of a late row, which has no session.
pub(super) const LATE: u32 = u32::MAX;

/// Part of what a session holds: a stored row, or the stored aggregate states of `rows` rows.
#[derive(Clone, Copy)]
pub(super) struct SessionPiece {
    pub(super) address: RowAddress,
    pub(super) rows: u32,
}

#[derive(Default)]
pub(super) struct OpenSession {
    /// The slot of its key.
    pub(super) slot: u32,
    pub(super) start_ms: i64,
    pub(super) end_ms: i64,
    /// The sequence number of the session's first row.
    pub(super) first_row: i64,
    pub(super) pieces: SmallVec<[SessionPiece; 2]>,
    /// The session that it has become part of in this step.
    merged_into: Option<u32>,
}

#[derive(Default)]
pub(super) struct SessionKey {
    /// The numbers of its sessions, in time order. No two sessions touch.
    sessions: SortedList<[u32; 2]>,
    /// The last of them, which is all that most rows look at.
    newest: Option<u32>,
    /// When the key is next looked at. It is never after the end of its first session.
    pub(super) alarm_ms: Option<i64>,
}

/// A key in a checkpoint: its alarm, and the start, end and first row of each session.
pub(super) type SavedSessions = (Option<i64>, Vec<[i64; 3]>);

pub(super) struct OpenSessions {
    gap_ms: i64,
    pub(super) keys: Slots<SessionKey>,
    /// All sessions, indexed by number. Those that are free hold nothing.
    pub(super) sessions: Vec<OpenSession>,
    free: Vec<u32>,
    alarms: SessionTimers,
    /// The sessions that have closed since the last [`Self::recycle`].
    pub(super) closed: Vec<u32>,
    merged: Vec<u32>,
}

impl OpenSessions {
    pub(super) fn new(gap_ms: i64, key_types: &[DataType]) -> Result<Self> {
        Ok(Self {
            gap_ms,
            keys: Slots::new(key_types)?,
            sessions: Vec::new(),
            free: Vec::new(),
            alarms: SessionTimers::new(gap_ms),
            closed: Vec::new(),
            merged: Vec::new(),
        })
    }

    /// The session of each row, or [`LATE`]. `arrivals_ms` are the watermarks at which they arrive.
    pub(super) fn add_all(
        &mut self,
        keys: &[usize],
        times_ms: &[i64],
        numbers: &[i64],
        arrivals_ms: &[i64],
    ) -> Vec<u32> {
        if self.sessions.len() <= keys.len() {
            prefetch_all(&self.sessions);
        }
        let rows = keys.iter().zip(times_ms).zip(numbers.iter().zip(arrivals_ms));
        let add = |((key, time_ms), (number, arrival_ms)): ((&usize, &i64), (&i64, &i64))| {
            self.add(*key, *time_ms, *number, Watermark(*arrival_ms))
        };
        rows.map(add).collect()
    }

    #[inline(always)]
    fn add(&mut self, key: usize, time_ms: i64, number: i64, watermark: Watermark) -> u32 {
        if let Some(slot) = self.keys.slot_of(key)
            && let Some(id) = self.keys[slot].newest
            && let session = &mut self.sessions[id as usize]
            && (session.start_ms..=session.end_ms).contains(&time_ms)
            && session.end_ms - 1 > watermark.0
        {
            session.end_ms = session.end_ms.max(time_ms + self.gap_ms);
            self.keys.touch(slot);
            return id;
        }
        self.add_otherwise(key, time_ms, number, watermark)
    }

    #[inline(never)]
    fn add_otherwise(
        &mut self,
        key: usize,
        time_ms: i64,
        number: i64,
        watermark: Watermark,
    ) -> u32 {
        let slot = self.keys.slot_of(key).unwrap_or_else(|| self.keys.open(key));
        let id = self.search(slot, time_ms, number, watermark);
        self.keys[slot].newest = self.keys[slot].sessions.last().copied();
        id.unwrap_or(LATE)
    }

    /// [`Self::add`], for a row that may begin a session, join an older one, or bridge two.
    fn search(
        &mut self,
        slot: u32,
        time_ms: i64,
        number: i64,
        watermark: Watermark,
    ) -> Option<u32> {
        self.close_due(slot, watermark);
        let end_ms = time_ms + self.gap_ms;
        let (list, all) = (&self.keys[slot].sessions, &self.sessions);
        let at = list.partition_point(|id| all[*id as usize].end_ms < time_ms);
        let touched =
            |at: Position| list.get(at).filter(|id| all[**id as usize].start_ms <= end_ms);
        let Some(&id) = touched(at) else {
            let session = OpenSession {
                slot,
                start_ms: time_ms,
                end_ms,
                first_row: number,
                ..OpenSession::default()
            };
            return self.begin(session, at, watermark);
        };
        // A session is at least a gap long, so a row touches no more than two.
        let next = list.after(at);
        let later = touched(next).copied();
        let session = &mut self.sessions[id as usize];
        session.start_ms = session.start_ms.min(time_ms);
        session.end_ms = session.end_ms.max(end_ms);
        if let Some(later) = later {
            self.keys[slot].sessions.remove(next);
            let moved = OpenSession { merged_into: Some(id), ..OpenSession::default() };
            let OpenSession { end_ms, mut pieces, .. } =
                std::mem::replace(&mut self.sessions[later as usize], moved);
            let session = &mut self.sessions[id as usize];
            session.end_ms = end_ms;
            // Rows that come in reverse would otherwise copy a long session at each merge.
            if pieces.len() > session.pieces.len() {
                std::mem::swap(&mut pieces, &mut session.pieces);
            }
            session.pieces.extend(pieces);
            self.merged.push(later);
        }
        Some(id)
    }

    fn begin(&mut self, session: OpenSession, at: Position, watermark: Watermark) -> Option<u32> {
        let (slot, last_ms) = (session.slot, session.end_ms - 1);
        // A late row sets an alarm too, or its key would never be freed.
        self.set_alarm(slot, last_ms);
        if last_ms <= watermark.0 {
            return None;
        }
        let id = self.free.pop().unwrap_or_else(|| {
            self.sessions.push(OpenSession::default());
            self.sessions.len() as u32 - 1
        });
        if let Some(later) = self.free.iter().nth_back(4) {
            prefetch(&self.sessions, *later as usize);
        }
        self.sessions[id as usize] = session;
        self.keys[slot].sessions.insert(at, id);
        Some(id)
    }

    fn set_alarm(&mut self, slot: u32, time_ms: i64) {
        let alarm_ms = &mut self.keys[slot].alarm_ms;
        if alarm_ms.is_none_or(|alarm_ms| time_ms < alarm_ms) {
            *alarm_ms = Some(time_ms);
            self.alarms.set(time_ms, slot);
        }
    }

    #[inline]
    fn close_due(&mut self, slot: u32, watermark: Watermark) {
        let is_due = |id: &u32| self.sessions[*id as usize].end_ms - 1 <= watermark.0;
        let key = &mut self.keys[slot];
        while key.sessions.first().is_some_and(is_due) {
            self.closed.extend(key.sessions.pop_first());
            key.newest = key.sessions.last().copied();
        }
    }

    /// Closes all that `watermark` has reached, and gives the slots that are left with none.
    pub(super) fn close_all_due(&mut self, watermark: Watermark) -> Vec<u32> {
        let (mut emptied, alarms) = (Vec::new(), self.alarms.take_due(watermark.0));
        for (at, &(alarm_ms, slot)) in alarms.iter().enumerate() {
            if let Some([(_, near), .., (_, far)]) = alarms.get(at + 6..at + 13) {
                self.keys.prefetch(*far);
                self.keys[*near]
                    .newest
                    .into_iter()
                    .for_each(|id| prefetch(&self.sessions, id as usize));
            }
            if self.keys[slot].alarm_ms.take_if(|set_ms| *set_ms == alarm_ms).is_some() {
                self.close_due(slot, watermark);
                match self.keys[slot].sessions.first() {
                    Some(first) => self.set_alarm(slot, self.sessions[*first as usize].end_ms - 1),
                    None => emptied.push(slot),
                }
            }
        }
        emptied
    }

    /// Replaces each session that [`Self::add`] gave in this step with what has become of it.
    pub(super) fn resolve(&mut self, ids: &mut [u32]) {
        if !self.merged.is_empty() {
            ids.iter_mut().for_each(|id| *id = self.root_of(*id));
        }
    }

    fn root_of(&mut self, id: u32) -> u32 {
        let mut root = id;
        while let Some(next) = self.sessions[root as usize].merged_into {
            root = next;
        }
        let mut link = id;
        while link != root {
            link = self.sessions[link as usize].merged_into.replace(root).unwrap_or(root);
        }
        root
    }

    /// Frees the sessions that have closed or merged, and the slots that are `emptied`.
    pub(super) fn recycle(&mut self, emptied: Vec<u32>) {
        for id in self.closed.drain(..).chain(self.merged.drain(..)) {
            self.sessions[id as usize] = OpenSession::default();
            self.free.push(id);
        }
        emptied.into_iter().for_each(|slot| drop(self.keys.close(slot)));
    }

    /// The sessions of a key, in time order.
    pub(super) fn of(&self, slot: u32) -> impl Iterator<Item = &OpenSession> {
        self.ids_of(slot).map(|id| &self.sessions[id as usize])
    }

    /// The numbers of a key's sessions, in time order.
    pub(super) fn ids_of(&self, slot: u32) -> impl Iterator<Item = u32> {
        self.keys[slot].sessions.iter().copied()
    }

    pub(super) fn saved(&self, slot: u32) -> SavedSessions {
        let sessions = self.of(slot).map(|open| [open.start_ms, open.end_ms, open.first_row]);
        (self.keys[slot].alarm_ms, sessions.collect())
    }

    /// Restores the sessions of a key. The caller then adds their pieces.
    pub(super) fn restore(&mut self, slot: u32, (alarm_ms, sessions): SavedSessions) {
        alarm_ms.into_iter().for_each(|alarm_ms| self.set_alarm(slot, alarm_ms));
        for [start_ms, end_ms, first_row] in sessions {
            let session =
                OpenSession { slot, start_ms, end_ms, first_row, ..OpenSession::default() };
            let at = self.keys[slot].sessions.end();
            self.keys[slot].newest = self.begin(session, at, Watermark::START);
        }
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.keys.size_bytes() + size_of_val(self.sessions.as_slice()) + self.alarms.size_bytes()
    }
}
