//! `UNNEST` in a FROM clause.
//!
//! DataFusion would plan it as a lateral join, which it cannot run. But each row needs only itself,
//! so the plan here is row-wise, and can run inside a step:
//!
//! ```text
//! t JOIN UNNEST(a) AS u (x, y) ──▶ t.*, elements(a) ──Unnest──▶ t.*, element ──▶ t.*, u.x, u.y
//! ```

mod elements;
mod plan;

use datafusion::sql::sqlparser::ast::TableFactor;

pub(super) use self::plan::UnnestPlanner;

pub(super) fn is_unnest(factor: &TableFactor) -> bool {
    match factor {
        TableFactor::Table { name, args: Some(_), .. } | TableFactor::Function { name, .. } => {
            name.to_string().eq_ignore_ascii_case("UNNEST")
        }
        _ => false,
    }
}
