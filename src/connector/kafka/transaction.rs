//! Writing to Kafka exactly once.
//!
//! A transaction cannot be taken up by another process, so none is open across a checkpoint.
//! Instead the checkpoint holds the messages, and its commit sends them in one transaction. The
//! job's journal tells a later run how far that came:
//!
//! ```text
//! send the messages ─▶ journal: committing ─▶ commit ─▶ journal: committed
//! ```
//!
//! Only a crash between the two entries leaves a doubt. The next producer takes the transactional
//! id over, which ends the transaction one way or the other. The transaction's [note](super::notes)
//! then tells which, or else the producer's [epoch](Doubt::judge) does.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Instant;

use rdkafka::Offset;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::cluster::Cluster;
use super::connection::PartitionId;
use super::notes::{Note, Notes};
use super::pending::Pending;
use super::producer::JobFailure;
use super::progress::{Doubt, Progress, Stage};
use super::released;
use super::sender::Sender;
use super::settings::{KafkaSettings, ON_UNKNOWN_COMMIT, OnUnknownCommit};
use crate::connector::refusal::RefusedRows;
use crate::connector::{Journal, ONLY_COMMIT};
use crate::error::{Error, Result};
use crate::outage::Outage;

/// How many transactions in a row may outlast their timeout. The first may have met an outage.
const MAX_OVERDUE: u32 = 2;

pub(super) struct Transactions {
    settings: Arc<KafkaSettings>,
    id: String,
    cluster: Cluster,
    sender: Sender,
    progress: Progress,
    /// `None` if the job takes no checkpoints, or its user may leave no notes.
    notes: Option<Notes>,
    /// The table's partitions, when they were last listed.
    partitions: Vec<PartitionId>,
    /// When the open transaction began.
    began: Option<Instant>,
}

/// The attempts at one task.
struct Attempts {
    outage: Outage,
    overdue: u32,
}

impl Transactions {
    /// `user` tells the job's commits from all others. Only a job with checkpoints has a `journal`.
    pub(super) fn connect(
        settings: Arc<KafkaSettings>,
        id: String,
        user: String,
        journal: Option<Arc<dyn Journal>>,
    ) -> Result<Self> {
        let progress = Progress::new(id.clone(), user, journal);
        Ok(Self {
            cluster: Cluster::connect(Arc::clone(&settings), &settings.writing())?,
            sender: Sender::new(Arc::clone(&settings), Some(id.clone())),
            notes: progress.is_durable().then(|| Notes::open(&settings, &id, true)).transpose()?,
            settings,
            id,
            progress,
            partitions: Vec::new(),
            began: None,
        })
    }

    /// Whether a job with checkpoints has committed under the transactional id, as far as the
    /// brokers remember.
    pub(super) async fn were_made(mut self) -> Result<bool> {
        // A crashed job may have left a transaction open, and this must not wait for it.
        let notes = Notes::open(&self.settings, &self.id, false)?;
        let ids = self.cluster.list().await?.ids;
        let found = notes.read(&ids).await?;
        if let Some(found) = found.filter(|found| !found.is_empty()) {
            return Ok(found.iter().any(|note| note.number != ONLY_COMMIT));
        }
        if self.cluster.connection.edges(&ids, Offset::End).await?.iter().all(|end| *end == 0) {
            return Ok(false);
        }
        let mut attempts = self.attempts();
        loop {
            // For a user who may leave no notes, all that shows is that the id has had a producer.
            let probe = async {
                let producer = self.sender.producer().await?;
                let note = Note { user: String::new(), number: 0 };
                Ok(producer.epoch().await?.producer_epoch > 0
                    && !notes.leave(producer, &ids[0].topic, &note).await?)
            };
            match probe.await {
                Ok(was_used) => {
                    self.sender.close().await;
                    return Ok(was_used);
                }
                Err(setback) => self.recover(setback, &mut attempts).await?,
            }
        }
    }

    /// Sends the messages, unless that is done. It tries until the brokers take them, or have
    /// refused them for good.
    pub(super) async fn commit(&mut self, pending: &Pending, rows: &mut RefusedRows) -> Result<()> {
        let (mut attempts, mut refused) = (self.attempts(), BTreeMap::new());
        loop {
            match self.attempt(pending, &mut refused, rows).await {
                Ok(true) => break,
                Ok(false) => self.began = None,
                Err(setback) => self.recover(setback, &mut attempts).await?,
            }
        }
        attempts.outage.end();
        // An earlier run may have refused messages, and died before its job had kept them.
        let recorded = self.progress.of(pending.number).into_iter().flat_map(|it| &it.refused);
        let mut unreported = recorded.filter(|(at, _)| !refused.contains_key(at));
        unreported.try_for_each(|(at, cause)| pending.messages[*at].refuse(cause, rows))
    }

    pub(super) async fn close(&mut self) {
        self.sender.close().await;
    }

    /// False if it has learnt something that calls for another transaction.
    async fn attempt(
        &mut self,
        pending: &Pending,
        refused: &mut BTreeMap<usize, String>,
        rows: &mut RefusedRows,
    ) -> Result<bool, JobFailure> {
        let Pending { number, messages, .. } = pending;
        if self.sender.open_producer().is_none() {
            self.take_over(pending).await?;
        }
        if messages.is_empty() || self.stage(pending) == Some(Stage::Committed) {
            return Ok(true);
        }
        let mut refuse = |refused: &mut BTreeMap<_, String>, at: usize, cause: String| {
            if let Entry::Vacant(entry) = refused.entry(at) {
                messages[at].refuse(entry.insert(cause).as_str(), rows)?;
            }
            Ok(())
        };
        self.sender.refuse_oversized(messages, &mut |at, cause| refuse(refused, at, cause))?;
        if self.notes.is_some() && self.partitions.is_empty() {
            // A topic that the first message creates can take a note only afterwards.
            self.partitions = self.cluster.list().await?.ids;
        }
        let producer = self.sender.producer().await?;
        self.began = Some(Instant::now());
        let place = self.notes.as_ref().zip(self.partitions.first());
        let (has_note, note) =
            (place.is_some(), Note { user: self.progress.user.clone(), number: *number });
        if let Some((notes, first)) = place
            && !notes.leave(producer, &first.topic, &note).await?
        {
            self.notes = None;
            self.sender.close().await;
            return Ok(false);
        }
        let accepted = (0..messages.len()).filter(|at| !refused.contains_key(at));
        let failures = self.sender.send_all(messages, accepted).await?;
        if !failures.is_empty() {
            let refuse = &mut |at, cause| refuse(refused, at, cause);
            return self.sender.sort_out(messages, failures, refuse).await.map(|()| false);
        }
        let producer = self.sender.producer().await?;
        let doubt = Doubt { has_note, epoch: producer.epoch().await?, takeovers: 0 };
        let stage = Stage::Committing(doubt);
        producer.commit(self.progress.record(*number, stage, refused.clone())).await?;
        self.began = None;
        self.progress.advance(*number, Stage::Committed).await?;
        Ok(true)
    }

    fn stage(&self, pending: &Pending) -> Option<Stage> {
        self.progress.of(pending.number).map(|entry| entry.stage)
    }

    /// Makes a producer, which ends what an earlier one left open, and settles whether the pending
    /// is committed.
    async fn take_over(&mut self, pending: &Pending) -> Result<(), JobFailure> {
        // This waits for the brokers, so that few takeovers are counted which never reach them.
        self.partitions = self.cluster.list().await?.ids;
        self.progress.load().await?;
        self.check_not_ahead(self.progress.last().map(|entry| entry.number), pending)?;
        if let Some(Stage::Committing(doubt)) = self.stage(pending) {
            let doubt = Doubt { takeovers: doubt.takeovers + 1, ..doubt };
            self.progress.advance(pending.number, Stage::Committing(doubt)).await?;
        }
        self.sender.producer().await?;
        // Another copy of the job may have gone on until just now.
        self.progress.load().await?;
        let found = match &self.notes {
            Some(notes) => notes.read(&self.partitions).await?,
            None => None,
        };
        self.notes.take_if(|_| found.is_none());
        let own = found.iter().flatten().filter(|note| note.user == self.progress.user);
        let noted = own.map(|note| note.number).max();
        self.check_not_ahead(noted, pending)?;
        let is_committed = match self.stage(pending) {
            Some(Stage::Committed) => return Ok(()),
            _ if pending.messages.is_empty() => return Ok(()),
            _ if noted == Some(pending.number) => Some(true),
            Some(Stage::Committing(doubt)) if doubt.has_note && noted.is_some() => Some(false),
            Some(Stage::Committing(doubt)) => {
                doubt.judge(self.sender.producer().await?.epoch().await?)
            }
            None if pending.writer.is_none() && found.iter().flatten().next().is_none() => {
                released::find(&self.cluster, &self.partitions, &pending.messages).await?
            }
            Some(Stage::Aborted) | None => return Ok(()),
        };
        let skips = self.settings.on_unknown_commit.map(|choice| choice == OnUnknownCommit::Skip);
        let is_done = is_committed.or(skips).ok_or_else(|| unknown(pending))?;
        let stage = if is_done { Stage::Committed } else { Stage::Aborted };
        Ok(self.progress.advance(pending.number, stage).await?)
    }

    /// `reached` is the number of a commit that this job has made or begun.
    fn check_not_ahead(&self, reached: Option<u64>, pending: &Pending) -> Result<()> {
        let Some(reached) = reached.filter(|reached| *reached > pending.number) else {
            return Ok(());
        };
        Err(Error::io(format!(
            "this job has come to its commit {reached}, which is past its checkpoint"
        ))
        .with_help("another copy of the job has taken over, or an old checkpoint was put back")
        .with_start_over())
    }

    fn attempts(&self) -> Attempts {
        Attempts { outage: Outage::new(self.settings.writing()), overdue: 0 }
    }

    /// Drops the producer, and waits for the next attempt. It fails if that could not go better.
    async fn recover(&mut self, setback: JobFailure, attempts: &mut Attempts) -> Result<()> {
        let lasted = self.began.take().map(|began| began.elapsed());
        let overdue = self.sender.transaction_timeout().filter(|timeout| lasted >= Some(*timeout));
        if lasted.is_some() {
            attempts.overdue = if overdue.is_some() { attempts.overdue + 1 } else { 0 };
        }
        let is_fenced = matches!(
            setback.code(),
            Some(Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch)
        );
        let cause = match (setback, overdue, self.sender.open_producer()) {
            (JobFailure::Final(error), ..) => Err(error),
            (_, Some(timeout), _) => {
                let cause = format!("a transaction took longer than its timeout of {timeout:?}");
                (attempts.overdue < MAX_OVERDUE).then(|| cause.clone()).ok_or_else(|| {
                    Error::io(cause).with_help(
                        "raise 'properties.transaction.timeout.ms', and if need be the brokers' \
                         transaction.max.timeout.ms",
                    )
                })
            }
            _ if is_fenced => {
                Err(Error::io(format!("another producer has taken the id '{}' over", self.id))
                    .with_help("give each job and table its own 'sink.transactional-id-prefix'"))
            }
            (JobFailure::Kafka(error), _, Some(producer)) => producer.listener().explain(&error),
            (JobFailure::Kafka(error), _, None) => {
                self.cluster.connection.listener().explain(&error)
            }
        };
        self.sender.close().await;
        attempts.outage.wait(cause?).await;
        Ok(())
    }
}

fn unknown(pending: &Pending) -> Error {
    let count = pending.messages.len();
    Error::io(format!(
        "the job died while it committed {count} messages, and the brokers no longer tell whether \
         they took them"
    ))
    .with_help(format!(
        "look for them in the topic, and give the table '{ON_UNKNOWN_COMMIT}' = 'skip' or 'send' \
         for one run"
    ))
}
