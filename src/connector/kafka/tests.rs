//! With librdkafka's mock cluster. `tests/services` has what needs a real broker.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BinaryArray, Int8Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Fields, Int8Type};
use async_trait::async_trait;
use rdkafka::mocking::MockCluster;

use super::partition::Note;
use super::pending::Pending;
use crate::connector::{self, ChangelogMode, DecodedBlock, Fault, MessageDecoder, PendingCommit};
use crate::{Format, Outcome, Result, RowEncoder, Script, Session, Style};

/// The rows of the script's queries as CSV with no header, or its error as it is shown.
async fn run(sql: &str) -> Result<String, String> {
    run_in(Session::new().unwrap(), sql).await
}

async fn run_in(mut session: Session, sql: &str) -> Result<String, String> {
    let (script, mut csv) = (Script::new("test", sql), Vec::new());
    let execute = async {
        for statement in script.parse()? {
            match session.execute(&statement).await? {
                Outcome::Insert(insert) => drop(insert.run().await?),
                Outcome::Rows(mut rows) => {
                    let mut encoder = RowEncoder::new(Format::Csv, rows.schema());
                    while let Some(batch) = rows.next_batch().await? {
                        encoder.encode(&batch, &mut csv)?;
                    }
                }
                _ => {}
            }
        }
        Result::<_>::Ok(())
    };
    execute.await.map_err(|error| script.render(&error, Style::Plain))?;
    Ok(String::from_utf8(csv).unwrap().split_once('\n').unwrap_or_default().1.to_owned())
}

/// Writes `values` to one table, and reads the same topic as another.
async fn pass(written: (&str, &str), values: &str, read: (&str, &str)) -> Result<String, String> {
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic("orders", 1, 1).unwrap();
    let table = |(columns, options): (&str, &str)| {
        format!(
            "({columns}) WITH ('connector' = 'kafka', 'topic' = 'orders', {options},
               'properties.bootstrap.servers' = '{}',
               'scan.startup.mode' = 'earliest-offset', 'scan.bounded.mode' = 'latest-offset')",
            cluster.bootstrap_servers()
        )
    };
    let tables = format!("CREATE TABLE w {}; CREATE TABLE r {}", table(written), table(read));
    run(&format!("{tables}; INSERT INTO w VALUES {values}; SELECT * FROM r")).await
}

const TEXT: (&str, &str) = ("s STRING", "'format' = 'raw'");

#[tokio::test]
async fn rows_come_back_as_they_were_written() {
    let columns = "s STRING, d DECIMAL(5, 2), ts TIMESTAMP(3)";
    let values = "('上,\"海\n', 1.5, TIMESTAMP '2026-01-01 00:00:00.120'), ('b', NULL, NULL)";
    for format in ["'format' = 'json'", "'value.format' = 'csv'"] {
        let rows = pass((columns, format), values, (columns, format)).await.unwrap();
        assert_eq!(rows, "\"上,\"\"海\n\",1.50,2026-01-01 00:00:00.120\nb,,\n", "{format}");
    }
}

#[tokio::test]
async fn a_raw_number_has_a_width_and_a_byte_order() {
    let little = ("n SMALLINT", "'format' = 'raw', 'raw.endianness' = 'little-endian'");
    assert_eq!(pass(TEXT, "('ab')", ("n SMALLINT", TEXT.1)).await.unwrap(), "24930\n");
    assert_eq!(pass(TEXT, "('ab')", little).await.unwrap(), "25185\n");
    let error = pass(TEXT, "('ab'), ('abc')", little).await.unwrap_err();
    assert!(error.contains("offset 1") && error.contains("has 3 bytes"), "{error}");
}

#[tokio::test]
async fn a_bad_message_does_not_run_into_the_next() {
    for (format, messages) in
        [("json", r#"('{"n": 1}'), ('{"n":'), ('{"n": 3}')"#), ("csv", "('1'), ('\"2'), ('3')")]
    {
        let strict = format!("'format' = '{format}'");
        let error = pass(TEXT, messages, ("n INT", &strict)).await.unwrap_err();
        assert!(error.contains("topic orders, partition 0, offset 1"), "{error}");

        let lenient = format!("{strict}, '{format}.ignore-parse-errors' = 'true'");
        assert_eq!(pass(TEXT, messages, ("n INT", &lenient)).await.unwrap(), "1\n3\n");
    }
}

#[tokio::test]
async fn the_key_and_the_formats_must_suit_the_connector() {
    let (keyed, upsert) = ("n INT PRIMARY KEY NOT ENFORCED", "'connector' = 'upsert-kafka'");
    for (columns, options, words) in [
        (keyed, "'connector' = 'kafka', 'format' = 'json'".to_owned(), "cannot have a PRIMARY KEY"),
        (
            "n INT",
            format!("{upsert}, 'key.format' = 'json', 'value.format' = 'json'"),
            "needs a PRIMARY KEY",
        ),
        (
            keyed,
            format!("{upsert}, 'key.format' = 'json', 'value.format' = 'canal-json'"),
            "table needs a format of plain rows",
        ),
        (
            keyed,
            format!("{upsert}, 'key.format' = 'canal-json', 'value.format' = 'json'"),
            "key needs a format of plain rows",
        ),
    ] {
        let sql = format!(
            "CREATE TABLE t ({columns}) WITH ('topic' = 'orders', 'properties.bootstrap.servers' = '127.0.0.1:1', {options});
             EXPLAIN SELECT * FROM t"
        );
        let error = run(&sql).await.unwrap_err();
        assert!(error.contains(words), "{error}");
    }
}

/// A program's format of changes. A message is a kind of change and a number, a byte each.
#[derive(Debug)]
struct TwoBytes {
    /// The number is the one column, and is the one key of metadata too.
    columns: usize,
}

#[async_trait]
impl connector::Format for TwoBytes {
    fn changelog_mode(&self) -> ChangelogMode {
        ChangelogMode::Complete
    }

    fn metadata(&self) -> Fields {
        vec![Field::new("byte", DataType::Int8, true)].into()
    }

    fn decoder(&self, declared: &Fields, wanted: &Fields) -> Box<dyn MessageDecoder> {
        self.decoder_with_metadata(declared, wanted, &[])
    }

    fn decoder_with_metadata(
        &self,
        _: &Fields,
        wanted: &Fields,
        metadata: &[usize],
    ) -> Box<dyn MessageDecoder> {
        Box::new(Self { columns: wanted.len() + metadata.len() })
    }

    async fn encode(&self, rows: &RecordBatch) -> Result<BinaryArray> {
        self.encode_changes(rows, &Int8Array::from_value(0, rows.num_rows())).await
    }

    async fn encode_changes(&self, rows: &RecordBatch, changes: &Int8Array) -> Result<BinaryArray> {
        let pairs = changes.values().iter().zip(rows.column(0).as_primitive::<Int8Type>().values());
        Ok(BinaryArray::from_iter_values(pairs.map(|(change, n)| [*change as u8, *n as u8])))
    }
}

#[async_trait]
impl MessageDecoder for TwoBytes {
    async fn decode(&self, messages: &BinaryArray) -> Result<DecodedBlock, Fault> {
        let byte = |at: usize| {
            Int8Array::from_iter_values(messages.iter().flatten().map(|it| it[at] as i8))
        };
        let columns = vec![Arc::new(byte(1)) as _; self.columns];
        let mut rows = DecodedBlock::new(columns, (0..messages.len()).collect());
        rows.changes = Some(byte(0));
        Ok(rows)
    }
}

#[tokio::test]
async fn a_format_of_the_program_takes_and_gives_changes() {
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic("counts", 1, 1).unwrap();
    let mut session = Session::new().unwrap();
    session.register_format("two-bytes", |_| Ok(TwoBytes { columns: 0 })).unwrap();
    let sql = format!(
        "CREATE TEMPORARY TABLE t (n TINYINT, b TINYINT METADATA FROM 'value.byte' VIRTUAL)
         WITH ('connector' = 'kafka', 'topic' = 'counts', 'format' = 'two-bytes', 'properties.bootstrap.servers' = '{}',
           'scan.startup.mode' = 'earliest-offset', 'scan.bounded.mode' = 'latest-offset');
         INSERT INTO t VALUES (1), (2);
         INSERT INTO t SELECT CAST(COUNT(*) + 10 AS TINYINT) FROM t;
         SELECT * FROM t ORDER BY n",
        cluster.bootstrap_servers()
    );
    assert_eq!(run_in(session, &sql).await.unwrap(), "1,1\n2,2\n12,12\n");
}

#[tokio::test]
async fn wrong_options_are_refused_before_any_connection() {
    let sasl = "'properties.sasl.mechanism' = 'PLAIN', 'properties.sasl.jaas.config'";
    for (options, words) in [
        ("'scan.startup.mode' = 'group-offsets'", "needs the option 'properties.group.id'"),
        ("'scan.startup.mode' = 'timestamp'", "scan.startup.timestamp-millis"),
        ("'scan.startup.mode' = 'earliest'", "earliest-offset"),
        ("'scan.bounded.specific-offsets' = '0:42'", "partition:0,offset:42"),
        ("'topic-pattern' = 'o.*'", "cannot both be set"),
        ("'value.format' = 'csv'", "cannot both be set"),
        ("'key.format' = 'raw'", "key.fields"),
        ("'key.format' = 'avro', 'key.fields' = 'n'", "'json', 'maxwell-json', 'raw'"),
        ("'key.format' = 'raw', 'key.fields' = 'm'", "`m` is not a stored column"),
        ("'sink.delivery-guarantee' = 'exactly-once'", "sink.transactional-id-prefix"),
        ("'properties.linger.mss' = '5'", "is not a Kafka property"),
        ("'properties.acks' = 'most'", "cannot be 'most'"),
        ("'properties.security.protocol' = 'SASL_SSL'", "needs 'properties.sasl.mechanism'"),
        ("'properties.ssl.truststore.location' = 'trust.jks'", "keytool -list -rfc"),
        (&format!("{sasl} = 'Krb5LoginModule required password=\"hunter2\";'"), "PlainLoginModule"),
        (
            "'properties.ssl.key.pasword' = 'x', 'properties.ssl.key.password' = 'hunter2'",
            "pasword",
        ),
    ] {
        let sql = format!(
            "CREATE TABLE t (n INT) WITH ('connector' = 'kafka', 'topic' = 'orders',
               'format' = 'json', 'properties.bootstrap.servers' = '127.0.0.1:1', {options});
             EXPLAIN SELECT * FROM t"
        );
        let error = run(&sql).await.unwrap_err();
        assert!(error.contains(words) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn what_released_checkpoints_hold_is_still_read() {
    let note: Note = serde_json::from_str(r#"{"witness":[41,7],"end":90}"#).unwrap();
    assert_eq!((note.witness.unwrap().0, note.end), (41, Some(90)));

    let bytes = b"\x01\x05\x01\x00\x01\x01k\x01\x02{}\x01\x04\x01\x01h\x00";
    let pending = Pending::decode(&PendingCommit(bytes.to_vec())).unwrap();
    let [message] = &pending.messages[..] else { panic!("{:?}", pending.messages) };
    assert_eq!((pending.number, &message.topic, message.timestamp_ms), (5, &None, Some(2)));
    assert_eq!(
        (&message.key, &message.value),
        (&Some(b"k".to_vec().into()), &Some(b"{}".to_vec().into()))
    );
    assert_eq!(message.headers, [("h".to_owned(), None)]);
}
