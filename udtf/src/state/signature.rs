//! State signatures: text that describes saved state, so that a restore can check compatibility.

use serde::{Deserialize, Serialize};

/// One thing that state depends on, such as the subject `keys` with the item `city STRING`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SignaturePart {
    pub(crate) subject: String,
    pub(crate) items: Vec<String>,
    pub(crate) role: PartRole,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum PartRole {
    /// It says which operator this is, and so is part of the operator's id.
    Identity,
    /// It says what the operator keeps.
    Contents,
    /// As `Contents`, but each item names a state column, so the items may be reordered.
    NamedColumns,
}

impl SignaturePart {
    /// The items as messages show them.
    pub(crate) fn text(&self) -> String {
        self.items.join(", ")
    }

    /// Whether state that was saved with this aspect means the same with `other`.
    pub(crate) fn is_compatible_with(&self, other: &Self) -> bool {
        let items = |aspect: &Self| {
            let mut items = aspect.items.clone();
            if aspect.role == PartRole::NamedColumns {
                items.sort();
            }
            items
        };
        self.subject == other.subject && items(self) == items(other)
    }
}

/// All the aspects of one operator's state. Checkpoints hold this text, so its wording is part of
/// their format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StateSignature(pub(crate) Vec<SignaturePart>);

impl StateSignature {
    pub(crate) fn identity(self, subject: &str, items: impl IntoIterator<Item = String>) -> Self {
        self.with(subject, items, PartRole::Identity)
    }

    pub(crate) fn contents(self, subject: &str, items: impl IntoIterator<Item = String>) -> Self {
        self.with(subject, items, PartRole::Contents)
    }

    pub(crate) fn named_columns(self, subject: &str, items: Vec<String>) -> Self {
        self.with(subject, items, PartRole::NamedColumns)
    }

    fn with(
        mut self,
        subject: &str,
        items: impl IntoIterator<Item = String>,
        role: PartRole,
    ) -> Self {
        self.0.push(SignaturePart {
            subject: subject.into(),
            items: items.into_iter().collect(),
            role,
        });
        self
    }
}
