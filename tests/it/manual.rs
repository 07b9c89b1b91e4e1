//! The SQL in the README and the manual. Each block that is marked `sql` runs.
//!
//! A block runs by itself, after `manual.sql` if it declares no `orders` of its own. Its mark may
//! have further words:
//!
//! | Word | Meaning |
//! | --- | --- |
//! | `continued` | It follows the last block of its page that ran. |
//! | `checked` | It needs a server or never ends, and so only passes `windrow check`. |

use std::fs;
use std::path::Path;

use crate::sandbox::Sandbox;

const PRELUDE: &str = include_str!("manual.sql");

/// Each with the words of its mark.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("\n```sql").skip(1).map(|rest| {
        let (mark, rest) = rest.split_once('\n').unwrap();
        (mark, rest.split_once("```").unwrap().0)
    })
}

fn try_block(root: &Path, mark: &str, sql: &str) -> Result<(), String> {
    let sandbox = Sandbox::new();
    sandbox.copy_in(&root.join("data"), "data");
    sandbox.copy_in(&root.join("tests/conformance/data"), "tests/conformance/data");
    sandbox.write("prelude.sql", if sql.contains("CREATE TABLE orders ") { "" } else { PRELUDE });
    sandbox.write("block.sql", sql);
    let command = if mark.contains("checked") { "check" } else { "run" };
    let run = sandbox.call(&[command, "-i", "prelude.sql", "block.sql"]);
    if run.status == Some(0) { Ok(()) } else { Err(run.err) }
}

#[test]
fn every_example_runs() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let (mut count, mut failures) = (0, Vec::new());
    for path in pages.chain([root.join("README.md")]) {
        let (page, mut earlier) = (fs::read_to_string(&path).unwrap(), String::new());
        for (mark, block) in blocks(&page) {
            let sql = if mark.contains("continued") {
                format!("{earlier};\n{block}")
            } else {
                block.into()
            };
            failures.extend(
                try_block(root, mark, &sql).err().map(|it| format!("{}: {it}", path.display())),
            );
            if !mark.contains("checked") {
                earlier = sql;
            }
            count += 1;
        }
    }
    assert!(count > 25 && failures.is_empty(), "{count} blocks\n{}", failures.join("\n"));
}

#[test]
fn every_link_leads_somewhere() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    for path in pages.chain([root.join("README.md")]) {
        let page = fs::read_to_string(&path).unwrap();
        let links = page.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_section =
                |text: String| text.lines().any(|it| it.starts_with('#') && anchor(it) == section);
            let is_there = target.exists()
                && (section.is_empty() || fs::read_to_string(target).is_ok_and(has_section));
            assert!(is_there, "{}: {link}", path.display());
        }
    }
}
