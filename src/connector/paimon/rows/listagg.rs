//! The merge engines' function `listagg`, which joins the texts that are not blank.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringBuilder};

use super::steps::{Step, Steps};
use crate::error::{Error, Result};

/// One list for each key of `steps`.
pub(super) fn listagg(
    values: &ArrayRef,
    steps: &Steps,
    delimiter: &str,
    is_distinct: bool,
) -> Result<ArrayRef> {
    let values = values.as_string_opt::<i32>();
    let values = values.ok_or_else(|| Error::data("listagg needs a STRING column"))?;
    let (mut lists, empty) =
        (StringBuilder::new(), List { delimiter, is_distinct, ..List::default() });
    for steps in steps.by_key() {
        let mut list = empty.clone();
        for (row, step) in steps {
            let value = values.is_valid(*row as usize).then(|| values.value(*row as usize));
            match step {
                Step::Add => list.add(value),
                Step::AddOlder => {
                    let newer = std::mem::replace(&mut list, empty.beginning_with(value));
                    list.add(newer.text.as_deref());
                }
                Step::Retract => {}
                Step::Reset | Step::Collect | Step::CollectUnlessSummed => {
                    list = empty.beginning_with(value);
                }
            }
        }
        lists.append_option(list.text);
    }
    Ok(Arc::new(lists.finish()))
}

#[derive(Clone, Default)]
struct List<'a> {
    delimiter: &'a str,
    is_distinct: bool,
    text: Option<String>,
    /// If they must be distinct: the items of `text`, from the first time that they are needed.
    items: HashSet<String>,
}

impl List<'_> {
    fn beginning_with(&self, text: Option<&str>) -> Self {
        Self { text: text.map(str::to_owned), items: HashSet::new(), ..*self }
    }

    fn add(&mut self, more: Option<&str>) {
        let Some(more) = more.filter(|it| !is_blank(it)) else { return };
        let Some(text) = self.text.as_mut().filter(|it| !is_blank(it)) else {
            *self = self.beginning_with(Some(more));
            return;
        };
        if !self.is_distinct {
            return text.extend([self.delimiter, more]);
        }
        let separator = if self.delimiter.is_empty() { " " } else { self.delimiter };
        if self.items.is_empty() {
            self.items.extend(text.split(separator).map(str::to_owned));
        }
        for item in more.split(separator) {
            if !is_blank(item) && self.items.insert(item.to_owned()) {
                text.extend([self.delimiter, item]);
            }
        }
    }
}

/// By Java's idea of white space, which has the separators of ASCII and no space that does not break.
fn is_blank(text: &str) -> bool {
    text.chars().all(|it| match it {
        '\u{1c}'..='\u{1f}' => true,
        '\u{85}' | '\u{a0}' | '\u{2007}' | '\u{202f}' => false,
        _ => it.is_whitespace(),
    })
}
