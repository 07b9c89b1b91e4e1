//! What an aggregate function is to do with the values of a column, key by key.

/// What is done with one value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    Add,
    /// Adds a value that its sequence group puts before those so far.
    AddOlder,
    Retract,
    /// Makes the value the result so far.
    Reset,
    /// Joins the value to one retraction that stands for several.
    Collect,
    /// As `Collect`, but a sum leaves it out, because another record subtracts it.
    CollectUnlessSummed,
}

/// The steps of one key after another, each with the position of its value.
#[derive(Debug, Default)]
pub(super) struct Steps {
    steps: Vec<(u32, Step)>,
    ends: Vec<usize>,
}

impl Steps {
    pub(super) fn push(&mut self, row: usize, step: Step) {
        self.steps.push((row as u32, step));
    }

    pub(super) fn end_key(&mut self) {
        self.ends.push(self.steps.len());
    }

    pub(super) fn has_retraction(&self) -> bool {
        self.steps.iter().any(|(_, step)| *step == Step::Retract)
    }

    pub(super) fn by_key(&self) -> impl Iterator<Item = &[(u32, Step)]> {
        let starts = std::iter::once(&0).chain(&self.ends);
        starts.zip(&self.ends).map(|(start, end)| &self.steps[*start..*end])
    }
}
