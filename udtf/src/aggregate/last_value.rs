//! LAST_VALUE, where several states of one group are merged at once.
//!
//! DataFusion's accumulator then takes the first of those states that has a value.

use arrow::array::{ArrayRef, AsArray};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Accumulator;

/// DataFusion's accumulator for a LAST_VALUE with no ORDER BY. Its state is the value, and whether
/// there is one.
#[derive(Debug)]
pub(super) struct LastValue(pub(super) Box<dyn Accumulator>);

impl Accumulator for LastValue {
    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        match states[1].as_boolean().iter().rposition(|is_set| is_set == Some(true)) {
            Some(last) => self.0.merge_batch(&[states[0].slice(last, 1), states[1].slice(last, 1)]),
            None => Ok(()),
        }
    }

    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(values)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.0.evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.0.state()
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}
