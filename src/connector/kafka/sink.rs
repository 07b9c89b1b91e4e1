//! A Kafka table, for writing.

use crate::format::Formats;
use std::sync::Arc;

use arrow::array::{Int8Array, RecordBatch};
use async_trait::async_trait;
use rdkafka::Offset;
use windrow_udtf::ChangelogMode;

use super::cluster::Cluster;
use super::encode::{Encoder, KeyBytes, Outgoing};
use super::layout::Flavor;
use super::pending::{Pending, UNNUMBERED, Writer};
use super::sender::Sender;
use super::settings::KafkaSettings;
use super::transaction::Transactions;
use crate::connector::refusal::RefusedRows;
use crate::connector::{Journal, Owner, PendingCommit, RefusedRow, Sink, SinkMode, TableSpec};
use crate::error::{Error, Result};

/// The messages that are kept before the job is to take a checkpoint early, or, if they are sent
/// at once, before the sink waits for the brokers' answers.
const FULL_BYTES: usize = 32 << 20;

/// The most that a job may hold, which only one that commits at its end comes near.
const MAX_HELD_BYTES: usize = 1 << 30;

/// Checks the table's options, and opens no connection before its job starts.
pub(in crate::connector) fn sink(
    mut spec: TableSpec,
    flavor: Flavor,
    zone: &str,
    formats: &Formats,
) -> Result<Box<dyn Sink>> {
    let refused = RefusedRows::from_options(&mut spec.options)?;
    let settings = Arc::new(KafkaSettings::new(&spec, flavor, formats)?);
    settings.layout.value.format.check_writable()?;
    let mode = match settings.layout.changelog_mode() {
        ChangelogMode::InsertOnly => SinkMode::Append,
        ChangelogMode::Complete => SinkMode::Retract,
        ChangelogMode::Upsert => SinkMode::Upsert { key: spec.primary_key() },
    };
    Ok(Box::new(KafkaSink {
        mode,
        encoder: Encoder::new(&spec, Arc::clone(&settings), zone)?,
        place: settings.transactional_id.as_ref().map(|id| format!("the transactional id {id}")),
        holds_messages: settings.transactional_id.is_some(),
        messages: Vec::new(),
        messages_bytes: 0,
        sender: Sender::new(Arc::clone(&settings), None),
        transactions: None,
        refused,
        user: String::new(),
        journal: None,
        cluster_id: None,
        settings,
    }))
}

struct KafkaSink {
    settings: Arc<KafkaSettings>,
    mode: SinkMode,
    encoder: Encoder,
    /// Two tables with one transactional id would take each other's commits for their own.
    place: Option<String>,
    /// Whether messages wait for the next commit, rather than be sent at once.
    holds_messages: bool,
    /// The messages that wait for that commit, or else for the brokers' answers.
    messages: Vec<Outgoing>,
    messages_bytes: usize,
    /// Sends what is in no transaction.
    sender: Sender,
    /// Made for the first commit of a table that is written exactly once.
    transactions: Option<Transactions>,
    refused: RefusedRows,
    /// These three are set only in a job that takes checkpoints.
    user: String,
    journal: Option<Arc<dyn Journal>>,
    cluster_id: Option<String>,
}

impl KafkaSink {
    async fn take(&mut self, rows: &RecordBatch, changes: Option<&Int8Array>) -> Result<()> {
        let first = self.messages.len();
        self.messages.extend(self.encoder.encode(rows, changes, &mut self.refused).await?);
        self.messages_bytes +=
            self.messages[first..].iter().map(Outgoing::size_bytes).sum::<usize>();
        if self.holds_messages {
            return if self.messages_bytes > MAX_HELD_BYTES { Err(too_much()) } else { Ok(()) };
        }
        let producer = self.sender.producer().await?;
        for (at, message) in self.messages.iter().enumerate().skip(first) {
            producer.send(at, message).await?;
        }
        if producer.has_failures() || self.messages_bytes >= FULL_BYTES {
            self.await_answers().await?;
        }
        Ok(())
    }

    fn take_messages(&mut self) -> Vec<Outgoing> {
        self.messages_bytes = 0;
        std::mem::take(&mut self.messages)
    }

    /// Waits until the messages that were sent at once are delivered or refused.
    async fn await_answers(&mut self) -> Result<()> {
        let messages = self.take_messages();
        self.deliver(&messages, messages.len()).await
    }

    /// Delivers `messages` with no transaction. The first `sent` of them are on their way already.
    async fn deliver(&mut self, messages: &[Outgoing], sent: usize) -> Result<()> {
        if messages.is_empty() {
            return Ok(());
        }
        let failures = self.sender.send_all(messages, sent..messages.len()).await?;
        let refuse = &mut |at: usize, cause: String| messages[at].refuse(&cause, &mut self.refused);
        Ok(self.sender.sort_out(messages, failures, refuse).await?)
    }

    fn connect(&self, transactional_id: &str) -> Result<Transactions> {
        let (settings, id) = (Arc::clone(&self.settings), transactional_id.to_owned());
        Transactions::connect(settings, id, self.user.clone(), self.journal.clone())
    }

    /// Commits `pending` in the way that the script asks for now.
    async fn publish(&mut self, pending: &Pending) -> Result<()> {
        let Some(id) = &self.settings.transactional_id else {
            return self.deliver(&pending.messages, 0).await;
        };
        let transactions = match &mut self.transactions {
            Some(transactions) => transactions,
            None => {
                let transactions = self.connect(id)?;
                self.transactions.insert(transactions)
            }
        };
        transactions.commit(pending, &mut self.refused).await
    }

    async fn go_on(&mut self, owner: &Owner, last: Option<PendingCommit>) -> Result<()> {
        self.user.clone_from(&owner.user);
        let cluster = Cluster::connect(Arc::clone(&self.settings), &self.settings.writing())?;
        self.cluster_id = cluster.list().await?.cluster_id;
        let mut pending = match last {
            Some(last) => Pending::decode(&last)?,
            None => {
                let writer = (!owner.is_from_first_release).then(|| self.writer());
                Pending { number: UNNUMBERED, messages: Vec::new(), writer }
            }
        };
        pending.check_destination(&self.writer())?;
        self.encoder.key_bytes =
            pending.writer.as_ref().map_or(KeyBytes::LikeValues, |writer| writer.key_bytes);
        // Only the id under which the commit was begun can tell whether it was made.
        let earlier_id = pending.writer.as_ref().and_then(|it| it.transactional_id.as_ref());
        if let Some(id) = earlier_id
            && earlier_id != self.settings.transactional_id.as_ref()
            && !pending.messages.is_empty()
        {
            self.connect(id)?.commit(&pending, &mut self.refused).await?;
            pending.messages.clear();
        }
        self.publish(&pending).await
    }

    fn writer(&self) -> Writer {
        Writer {
            cluster_id: self.cluster_id.clone(),
            topic: self.settings.topics.only().map(str::to_owned),
            transactional_id: self.settings.transactional_id.clone(),
            key_bytes: self.encoder.key_bytes,
        }
    }

    /// Says what has failed, unless a request that was made for that has said it.
    fn failed(&self, error: Error) -> Error {
        let context = format!("cannot {}", self.settings.writing());
        if error.to_string().starts_with(&context) { error } else { error.context(context) }
    }
}

fn too_much() -> Error {
    Error::unsupported(format!("one transaction can have at most {} GiB", MAX_HELD_BYTES >> 30))
        .with_help("set 'sink.delivery-guarantee' = 'at-least-once', or write less at a time")
}

#[async_trait]
impl Sink for KafkaSink {
    fn mode(&self) -> SinkMode {
        self.mode.clone()
    }

    fn place(&self) -> Option<&str> {
        self.place.as_deref()
    }

    fn expect_deletes(&mut self) {
        self.holds_messages = true;
    }

    fn waits_for_commit(&self) -> bool {
        self.holds_messages
    }

    fn is_full(&self) -> bool {
        self.holds_messages && self.messages_bytes >= FULL_BYTES
    }

    async fn server_has_rows(&mut self) -> Result<bool> {
        let cluster = Cluster::connect(Arc::clone(&self.settings), &self.settings.writing())?;
        let ids = cluster.list().await?.ids;
        let edges = |edge| cluster.connection.edges(&ids, edge);
        Ok(edges(Offset::Beginning).await? != edges(Offset::End).await?)
    }

    async fn has_earlier_commits(&mut self, _: Option<&str>) -> Result<bool> {
        let Some(id) = &self.settings.transactional_id else { return Ok(false) };
        self.connect(id)?.were_made().await.map_err(|error| self.failed(error))
    }

    fn keep_journal(&mut self, journal: Arc<dyn Journal>) {
        self.journal = Some(journal);
    }

    async fn resume(&mut self, owner: &Owner, last: Option<PendingCommit>) -> Result<()> {
        self.go_on(owner, last).await.map_err(|error| self.failed(error))
    }

    async fn write(&mut self, rows: RecordBatch) -> Result<()> {
        self.take(&rows, None).await.map_err(|error| self.failed(error))
    }

    async fn write_changes(&mut self, rows: RecordBatch, changes: Int8Array) -> Result<()> {
        self.take(&rows, Some(&changes)).await.map_err(|error| self.failed(error))
    }

    async fn prepare(&mut self, number: u64) -> Result<PendingCommit> {
        if !self.holds_messages {
            self.await_answers().await.map_err(|error| self.failed(error))?;
        }
        Pending { number, messages: self.take_messages(), writer: Some(self.writer()) }.encode()
    }

    async fn commit(&mut self, pending: PendingCommit) -> Result<()> {
        let pending = Pending::decode(&pending)?;
        if pending.messages.is_empty() {
            return Ok(());
        }
        self.publish(&pending).await.map_err(|error| self.failed(error))
    }

    fn take_refused_rows(&mut self) -> Vec<RefusedRow> {
        self.refused.take()
    }

    async fn abort(&mut self) {
        if let Some(transactions) = &mut self.transactions {
            transactions.close().await;
        }
    }
}
