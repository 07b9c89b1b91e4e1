//! The parts of Flink's syntax that DataFusion cannot plan as they are written.

use std::marker::PhantomData;
use std::ops::ControlFlow;

use arrow::compute::kernels::cast_utils::parse_interval_month_day_nano;
use datafusion::common::{DataFusionError, Result, ScalarValue, Span};
use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments,
    GroupByExpr, Ident, ObjectName, Query, Select, SetExpr, Spanned, TableFactor, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::markers::{GROUP_WINDOWS, Marker};
use crate::report::{refusal, unsupported};
use crate::time::{Bound, WindowKind, interval_millis};

/// `TABLE t PARTITION BY k` is parsed as a call of this, with the table and then the keys.
pub(super) const PARTITIONED: &str = "$partition_by";

/// Parses the `TABLE t` of Flink's window functions. Call it from a dialect's `parse_prefix`.
///
/// `TABLE t`, `TABLE db.t`, `TABLE 'path'` and `TABLE (query)` become subqueries, in which
/// DataFusion finds the tables before it plans. It gives `None` if no such form comes next.
pub fn parse_table_argument(parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
    let has_operand = matches!(
        parser.peek_nth_token_ref(1).token,
        Token::Word(_) | Token::SingleQuotedString(_) | Token::LParen
    );
    (has_operand && parser.parse_keyword(Keyword::TABLE)).then(|| {
        let table = Expr::Subquery(parse_table(parser)?);
        if !parser.parse_keywords(&[Keyword::PARTITION, Keyword::BY]) {
            return Ok(table);
        }
        let keys = if parser.consume_token(&Token::LParen) {
            let keys = parser.parse_comma_separated(Parser::parse_identifier)?;
            parser.expect_token(&Token::RParen)?;
            keys
        } else {
            vec![parser.parse_identifier()?]
        };
        let name = Ident::with_span(keys[0].span, PARTITIONED);
        Ok(call(name, [table].into_iter().chain(keys.into_iter().map(Expr::Identifier))))
    })
}

fn parse_table(parser: &mut Parser) -> Result<Box<Query>, ParserError> {
    if !parser.consume_token(&Token::LParen) {
        return select_all_from(parser.parse_object_name(false)?);
    }
    let is_query = [Keyword::SELECT, Keyword::WITH].iter().any(|word| parser.peek_keyword(*word));
    let query = match is_query {
        true => parser.parse_query()?,
        false => select_all_from(parser.parse_object_name(false)?)?,
    };
    parser.expect_token(&Token::RParen)?;
    Ok(query)
}

/// The name is put into the syntax tree, not into SQL text, so it keeps its place and its quotes.
fn select_all_from(table: ObjectName) -> Result<Box<Query>, ParserError> {
    let mut query = Parser::new(&GenericDialect)
        .with_tokens(vec![
            Token::make_keyword("SELECT"),
            Token::Mul,
            Token::make_keyword("FROM"),
            Token::make_word("t", None),
        ])
        .parse_query()?;
    if let SetExpr::Select(select) = query.body.as_mut()
        && let TableFactor::Table { name, .. } = &mut select.from[0].relation
    {
        *name = table;
    }
    Ok(query)
}

fn call(name: Ident, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let args = arguments.into_iter().map(|value| FunctionArg::Unnamed(value.into())).collect();
    let list = FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() };
    Expr::Function(Function {
        name: vec![name].into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(list),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

/// The name and the arguments of a plain call.
pub(super) fn call_in(expr: &Expr) -> Option<(&Ident, Vec<&Expr>)> {
    let Expr::Function(Function { name, args: FunctionArguments::List(list), over: None, .. }) =
        expr
    else {
        return None;
    };
    let [name] = name.0.as_slice() else { return None };
    let arguments = list.args.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value),
        _ => None,
    });
    Some((name.as_ident()?, arguments.collect::<Option<_>>()?))
}

pub(super) fn span_of(node: &impl Spanned) -> Option<Span> {
    Span::try_from_sqlparser_span(node.span())
}

struct GroupWindow {
    kind: WindowKind,
    name: Ident,
    arguments: Vec<Expr>,
}

/// A visitor that prepares Flink's group windows for planning: `GROUP BY TUMBLE(ts, …)`, `HOP` and
/// `SESSION`, with their `_START`, `_END`, `_ROWTIME` and `_PROCTIME`.
///
/// They become calls of functions whose names begin with `$`, which [`register`](crate::register)
/// adds to a session. The visitor breaks if a window has the wrong arguments, or a bound is not of
/// the window that is grouped by.
pub struct GroupWindowRewriter<E> {
    /// For each query that the walk is inside, the window of its latest SELECT.
    windows: Vec<Option<GroupWindow>>,
    /// The keys of the GROUP BYs that the walk has yet to leave, by their addresses.
    keys: Vec<*const Expr>,
    /// How many of those keys the walk is inside.
    key_depth: usize,
    error: PhantomData<E>,
}

impl<E> Default for GroupWindowRewriter<E> {
    fn default() -> Self {
        Self { windows: Vec::new(), keys: Vec::new(), key_depth: 0, error: PhantomData }
    }
}

impl<E: From<DataFusionError>> VisitorMut for GroupWindowRewriter<E> {
    type Break = E;

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<E> {
        self.windows.push(None);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<E> {
        self.windows.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<E> {
        if let GroupByExpr::Expressions(keys, _) = &mut select.group_by {
            self.windows.pop();
            self.windows.push(or_break(expand_keys(keys))?);
            self.keys.extend(keys.iter().rev().map(std::ptr::from_ref));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<E> {
        self.key_depth += usize::from(self.keys.last() == Some(&std::ptr::from_ref(expr)));
        or_break(if self.key_depth > 0 { check_key(expr) } else { Ok(()) })
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<E> {
        self.key_depth -= usize::from(self.keys.pop_if(|key| std::ptr::eq(*key, expr)).is_some());
        let window = self.windows.last().and_then(Option::as_ref);
        if let Some(bound) = or_break(bound_of(expr, window))? {
            *expr = bound;
        }
        ControlFlow::Continue(())
    }
}

fn or_break<T, E: From<DataFusionError>>(result: Result<T>) -> ControlFlow<E, T> {
    result.map_or_else(|error| ControlFlow::Break(error.into()), ControlFlow::Continue)
}

fn kind_named(name: &str) -> Option<WindowKind> {
    GROUP_WINDOWS.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name))
}

/// The kind of window and the rest of the name, for TUMBLE_START and its like.
fn auxiliary(name: &Ident) -> Option<(WindowKind, String)> {
    let (kind, part) = name.value.split_once('_')?;
    let part = part.to_uppercase();
    ["START", "END", "ROWTIME", "PROCTIME"].contains(&part.as_str()).then_some(())?;
    Some((kind_named(kind)?, part))
}

fn usage(kind: WindowKind) -> String {
    format!("{}(ts, {})", kind.name(), kind.lengths().join(", ").to_lowercase())
}

/// Puts a window's three bounds in its place among the keys of a GROUP BY.
fn expand_keys(keys: &mut Vec<Expr>) -> Result<Option<GroupWindow>> {
    let window_in = |key: &Expr| {
        let (name, arguments) = call_in(key)?;
        let arguments = arguments.into_iter().cloned().collect();
        Some(GroupWindow { kind: kind_named(&name.value)?, name: name.clone(), arguments })
    };
    let found = keys.iter().enumerate().find_map(|(at, key)| Some((at, window_in(key)?)));
    if let Some((at, window)) = &found {
        if window.arguments.len() != 1 + window.kind.lengths().len() {
            let (function, span) = (window.kind.name(), span_of(&keys[*at]));
            let message = format!("{function} in GROUP BY takes a time column and its intervals");
            let help =
                format!("write {}; only the table function has an offset", usage(window.kind));
            return Err(refusal(message, span, help));
        }
        keys.splice(*at..=*at, Bound::ALL.map(|bound| window.bound(bound, &window.name)));
    }
    Ok(found.map(|(_, window)| window))
}

/// Refuses a window or a bound in a part of a key, once the keys are expanded.
fn check_key(part: &Expr) -> Result<()> {
    match call_in(part) {
        Some((name, _)) if kind_named(&name.value).is_some() => {
            let message = "a GROUP BY takes one window, as a key of its own";
            Err(unsupported(message, span_of(part), "aggregate in two SELECTs"))
        }
        Some((name, _)) if let Some((kind, _)) = auxiliary(name) => {
            let message = format!("GROUP BY takes the window itself, not its {name}");
            Err(refusal(message, span_of(part), format!("GROUP BY {}", usage(kind))))
        }
        _ => Ok(()),
    }
}

impl GroupWindow {
    fn bound(&self, bound: Bound, at: &Ident) -> Expr {
        let name = Ident::with_span(at.span, Marker::Bound(self.kind, bound).name());
        call(name, self.arguments.iter().cloned())
    }

    /// Whether `arguments` are this window's, however they are spelled.
    fn has(&self, arguments: &[&Expr]) -> bool {
        let column = |expr: &Expr| match expr {
            Expr::Identifier(name) => Some(name.value.clone()),
            Expr::CompoundIdentifier(parts) => parts.last().map(|name| name.value.clone()),
            _ => None,
        };
        let length_ms = |expr: &Expr| {
            let Expr::Interval(interval) = expr else { return None };
            let Expr::Value(count) = interval.value.as_ref() else { return None };
            let text =
                format!("{} {}", count.clone().into_string()?, interval.leading_field.as_ref()?);
            interval_millis(&ScalarValue::IntervalMonthDayNano(
                parse_interval_month_day_nano(&text).ok(),
            ))
        };
        let is_same = |(ours, theirs): (&Expr, &&Expr)| {
            ours == *theirs
                || column(ours).is_some_and(|name| column(theirs) == Some(name))
                || length_ms(ours).is_some_and(|length| length_ms(theirs) == Some(length))
        };
        self.arguments.len() == arguments.len() && self.arguments.iter().zip(arguments).all(is_same)
    }
}

/// What stands for `expr`, if it is TUMBLE_START or its like.
fn bound_of(expr: &Expr, window: Option<&GroupWindow>) -> Result<Option<Expr>> {
    let Some((name, arguments)) = call_in(expr) else { return Ok(None) };
    let Some((kind, part)) = auxiliary(name) else { return Ok(None) };
    let function = kind.name();
    let list =
        |exprs: Vec<&Expr>| exprs.iter().map(|e| e.to_string()).collect::<Vec<_>>().join(", ");
    let Some(window) = window.filter(|window| window.kind == kind) else {
        let message = format!("{function}_{part} needs a {function} in its GROUP BY");
        let help = format!("add {function}({}) to GROUP BY", list(arguments));
        return Err(refusal(message, span_of(expr), help));
    };
    if !window.has(&arguments) {
        let message =
            format!("{function}_{part} must have the arguments of the {function} in GROUP BY");
        let help = format!("write {function}_{part}({})", list(window.arguments.iter().collect()));
        return Err(refusal(message, span_of(expr), help));
    }
    Ok(Some(match part.as_str() {
        "START" => window.bound(Bound::Start, name),
        "END" => window.bound(Bound::End, name),
        "ROWTIME" => window.bound(Bound::Time, name),
        _ => call(Ident::with_span(name.span, Marker::ProcessingTime.name()), []),
    }))
}
