//! Running a query in Windrow, and reading its answer as the model's values.

use std::sync::LazyLock;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{
    DataType, Decimal128Type, Float64Type, Int32Type, Int64Type, TimeUnit, TimestampMillisecondType,
};
use proptest::test_runner::TestCaseError;
use rust_decimal::Decimal;
use tempfile::TempDir;
use tokio::runtime::Runtime;
use windrow::{Outcome, Script, Session, Style};

use super::input::Input;
use crate::model::{Answer, Value};

/// What must never change an answer.
#[derive(Debug, Clone, Copy, Default)]
pub struct Settings {
    pub batch_size: Option<usize>,
    pub parallelism: Option<usize>,
    pub memory_kb: Option<usize>,
}

#[derive(Clone, Copy)]
enum Form {
    FinalRows,
    Changelog,
}

/// An input in a temporary folder, beside an empty warehouse.
pub struct Files {
    folder: TempDir,
    ddl: String,
    #[cfg(feature = "ballista")]
    scheduler: Option<String>,
}

impl Files {
    pub fn new(input: &Input) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let events = folder.path().join("events");
        input.write(&events);
        Self {
            ddl: input.ddl(&events),
            folder,
            #[cfg(feature = "ballista")]
            scheduler: None,
        }
    }

    #[cfg(feature = "ballista")]
    pub fn on_cluster(self, scheduler: &str) -> Self {
        Self { scheduler: Some(scheduler.to_owned()), ..self }
    }

    /// Runs `sql` in a new session that has the table `events`. Gives the rows of its queries and
    /// the late rows of all its jobs.
    pub fn run(&self, sql: &str, settings: Settings) -> Result<Answer, TestCaseError> {
        self.answer(sql, settings, Form::FinalRows)
    }

    /// The same, with every change for a row, and its kind for the first value.
    pub fn changelog(&self, sql: &str, settings: Settings) -> Result<Answer, TestCaseError> {
        self.answer(sql, settings, Form::Changelog)
    }

    fn answer(&self, sql: &str, settings: Settings, form: Form) -> Result<Answer, TestCaseError> {
        let script = self.script(sql);
        finish(&script, self.execute(&script, settings, form))
    }

    pub fn script(&self, sql: &str) -> Script {
        Script::new("case.sql", &format!("{}{sql}", self.ddl))
    }

    pub fn session(&self, settings: Settings) -> windrow::Result<Session> {
        let warehouse = self.folder.path().join("warehouse");
        let mut session = Session::with_warehouse(warehouse.to_str().unwrap())?;
        // Random rows can be nearly all late.
        session.set("windrow.allow-unsorted-input", "true")?;
        if let Some(rows) = settings.batch_size {
            session.set("windrow.batch-size", &rows.to_string())?;
        }
        if let Some(threads) = settings.parallelism {
            session.set("parallelism.default", &threads.to_string())?;
        }
        if let Some(limit) = settings.memory_kb {
            session.set("windrow.memory-limit", &format!("{limit} kb"))?;
        }
        #[cfg(feature = "ballista")]
        if let Some(scheduler) = &self.scheduler {
            session.use_cluster(scheduler)?;
        }
        Ok(session)
    }

    async fn execute(
        &self,
        script: &Script,
        settings: Settings,
        form: Form,
    ) -> windrow::Result<Answer> {
        let mut session = self.session(settings)?;
        let mut answer = Answer::default();
        for statement in script.parse()? {
            let summary = match session.execute(&statement).await? {
                Outcome::Rows(result) => {
                    let mut result = match form {
                        Form::FinalRows => result,
                        Form::Changelog => result.into_changelog().await?,
                    };
                    while let Some(batch) = result.next_batch().await? {
                        answer.rows.extend(rows(&batch));
                    }
                    result.summary()
                }
                Outcome::Insert(insert) => Some(insert.run().await?),
                _ => None,
            };
            answer.late_rows += summary.map_or(0, |summary| summary.progress.rows_late);
        }
        Ok(answer)
    }
}

/// Runs `work`, and shows its error in `script`.
pub fn finish<T>(
    script: &Script,
    work: impl Future<Output = windrow::Result<T>>,
) -> Result<T, TestCaseError> {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    RUNTIME.block_on(work).map_err(|error| TestCaseError::fail(script.render(&error, Style::Plain)))
}

fn rows(batch: &RecordBatch) -> impl Iterator<Item = Vec<Value>> {
    (0..batch.num_rows()).map(|row| batch.columns().iter().map(|array| value(array, row)).collect())
}

fn value(array: &dyn Array, row: usize) -> Value {
    match array.data_type() {
        _ if array.is_null(row) => Value::Null,
        DataType::Boolean => Value::Bool(array.as_boolean().value(row)),
        DataType::Int32 => Value::Int(array.as_primitive::<Int32Type>().value(row).into()),
        DataType::Int64 => Value::Int(array.as_primitive::<Int64Type>().value(row)),
        DataType::Float64 => Value::double(array.as_primitive::<Float64Type>().value(row)),
        DataType::Decimal128(_, scale) => {
            let digits = array.as_primitive::<Decimal128Type>().value(row);
            // One too wide for the model is a wrong answer, to be shown like any other.
            Decimal::try_from_i128_with_scale(digits, u32::try_from(*scale).unwrap())
                .map_or_else(|_| Value::Text(format!("{digits}e-{scale}")), Value::Decimal)
        }
        DataType::Utf8 => Value::Text(array.as_string::<i32>().value(row).into()),
        DataType::Timestamp(TimeUnit::Millisecond, None) => {
            Value::Time(array.as_primitive::<TimestampMillisecondType>().value(row))
        }
        other => panic!("no column of these queries has the type {other}"),
    }
}
