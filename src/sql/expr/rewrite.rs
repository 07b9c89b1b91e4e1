//! Turns the expressions of a syntax tree into calls, and refuses those that have no binder.
//!
//! DataFusion shows a planner the types of operands only for binary operators. So a call is
//! written as one, `$args(a, b) NAME 'site'`, for [`super::planner`] to take apart.

use std::mem::{replace, take};
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, CastKind, CeilFloorKind, DataType, DateTimeField, Expr, Function,
    FunctionArg, FunctionArgExpr, FunctionArguments, GroupByExpr, Ident, LimitClause,
    NamedWindowExpr, OrderByKind, Query, Select, Spanned, Subscript, TableFactor, TimezoneInfo,
    TypedString, UnaryOperator, Value, VisitMut, VisitorMut, WindowFrameBound, WindowSpec,
    WindowType,
};

use super::carrier::call;
use super::condition::{check_condition, check_joins, check_operands};
use super::function::{Functions, Kind};
use super::site::Site;
use super::{literal, relation};
use crate::error::{Error, Result};
use crate::sql::syntax::forms::{self, string};
use crate::sql::syntax::parse_type_text;
use crate::sql::syntax::visit::visit_mut;

/// Gives every expression in `node` Flink's meaning. A tree is rewritten once.
pub(crate) fn rewrite(node: &mut impl VisitMut, functions: &Functions) -> Result<()> {
    let mut rewriter = Rewriter { functions: functions.clone(), ..Rewriter::default() };
    let last = visit_mut(node, &mut rewriter).err();
    Error::first_of(rewriter.errors.into_iter().chain(last))
}

#[derive(Default)]
struct Rewriter {
    functions: Functions,
    /// Of the expressions that were refused. NULL stands in for each.
    errors: Vec<Error>,
    /// For each expression that the walk is inside: its site, if it is to become a call.
    sites: Vec<Option<Site>>,
    /// The next expression is the `f(…)` of `FROM TABLE(f(…))`, which is not ours.
    at_table_function: bool,
}

impl VisitorMut for Rewriter {
    type Break = Error;

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        self.at_table_function = matches!(factor, TableFactor::TableFunction { .. });
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        if let TableFactor::NestedJoin { table_with_joins, .. } = factor {
            check_joins(table_with_joins);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        let stays = take(&mut self.at_table_function) || is_stock(expr);
        let site = (!stays).then(|| Site::of(expr));
        if let Some(site) = &site
            && let Err(error) = read_literal(expr)
        {
            return ControlFlow::Break(site.locate(error));
        }
        self.sites.push(site);
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        let Some(site) = self.sites.pop().flatten() else {
            check_operands(expr);
            return ControlFlow::Continue(());
        };
        match lower(replace(expr, Expr::value(Value::Null)), &site, &self.functions) {
            Ok(lowered) => *expr = lowered,
            Err(error) => self.errors.push(site.locate(error)),
        }
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        select.selection.iter_mut().for_each(|it| check_condition("WHERE", it));
        select.having.iter_mut().for_each(|it| check_condition("HAVING", it));
        select.from.iter_mut().for_each(check_joins);
        if let GroupByExpr::Expressions(keys, _) = &mut select.group_by {
            keys.iter_mut().for_each(restore_number);
        }
        for window in &mut select.named_window {
            if let NamedWindowExpr::WindowSpec(spec) = &mut window.1 {
                restore_frame(spec);
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        if let Some(OrderByKind::Expressions(keys)) = query.order_by.as_mut().map(|o| &mut o.kind) {
            keys.iter_mut().for_each(|key| restore_number(&mut key.expr));
        }
        match &mut query.limit_clause {
            Some(LimitClause::LimitOffset { limit, offset, .. }) => {
                let offset = offset.as_mut().map(|offset| &mut offset.value);
                limit.iter_mut().chain(offset).for_each(restore_number);
            }
            Some(LimitClause::OffsetCommaLimit { offset, limit }) => {
                [offset, limit].into_iter().for_each(restore_number);
            }
            None => {}
        }
        relation::claim_sets(&mut query.body);
        relation::separate_orders(query);
        ControlFlow::Continue(())
    }
}

/// Whether DataFusion gives this node Flink's meaning by itself.
fn is_stock(expr: &Expr) -> bool {
    match expr {
        Expr::Value(value) => matches!(
            value.value,
            Value::SingleQuotedString(_)
                | Value::HexStringLiteral(_)
                | Value::Boolean(_)
                | Value::Null
        ),
        Expr::Function(function) => {
            // The window planner's own: those with `$` are what it has made of Flink's syntax.
            let name = name_of(function);
            ["DESCRIPTOR", "PROCTIME", "CURRENT_WATERMARK"].contains(&name.as_str())
                || name.starts_with('$')
        }
        Expr::BinaryOp { op: BinaryOperator::And | BinaryOperator::Or, .. }
        | Expr::UnaryOp { op: UnaryOperator::Not, .. }
        | Expr::Identifier(_)
        | Expr::CompoundIdentifier(_)
        | Expr::Nested(_)
        | Expr::IsNull(_)
        | Expr::IsNotNull(_)
        | Expr::IsTrue(_)
        | Expr::IsNotTrue(_)
        | Expr::IsFalse(_)
        | Expr::IsNotFalse(_)
        | Expr::IsUnknown(_)
        | Expr::IsNotUnknown(_)
        | Expr::Subquery(_)
        | Expr::InSubquery { .. }
        | Expr::Exists { .. }
        | Expr::GroupingSets(_)
        | Expr::Cube(_)
        | Expr::Rollup(_) => true,
        _ => false,
    }
}

/// Settles the literals that span several nodes, before the walk takes their parts for operands.
fn read_literal(expr: &mut Expr) -> Result<()> {
    match expr {
        Expr::Interval(interval) => match (&interval.leading_field, &interval.last_field) {
            (Some(unit), None) if literal::signed_text(&interval.value).is_none() => {
                *expr = forms::times_unit((*interval.value).clone(), unit.clone());
            }
            _ => *interval = literal::normal_interval(interval)?,
        },
        Expr::UnaryOp { op: UnaryOperator::Minus, expr: operand } => {
            if let Expr::Value(value) = operand.as_ref()
                && let Value::Number(digits, long) = &value.value
            {
                let negative = Value::Number(format!("-{digits}"), *long);
                *expr = Expr::Value(negative.with_span(value.span));
            }
        }
        _ => {}
    }
    Ok(())
}

/// Counts and positions are not values, and DataFusion wants them as written.
fn restore_number(expr: &mut Expr) {
    if let Expr::BinaryOp { left, op: BinaryOperator::Custom(name), right } = expr
        && name == "number"
        && let Expr::Function(Function { args: FunctionArguments::List(list), .. }) = left.as_ref()
        && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(value)))] = &list.args[..]
        && let Value::SingleQuotedString(digits) = &value.value
    {
        *expr = Expr::Value(Value::Number(digits.clone(), false).with_span(right.span()));
    }
}

fn restore_frame(spec: &mut WindowSpec) {
    let Some(frame) = &mut spec.window_frame else { return };
    for bound in frame.end_bound.iter_mut().chain([&mut frame.start_bound]) {
        if let WindowFrameBound::Preceding(Some(count)) | WindowFrameBound::Following(Some(count)) =
            bound
        {
            restore_number(count);
        }
    }
}

fn lower(expr: Expr, site: &Site, functions: &Functions) -> Result<Expr> {
    let negate = |negated: bool, expr: Expr| match negated {
        true => Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(expr) },
        false => expr,
    };
    Ok(match expr {
        Expr::Interval(_) => expr,
        Expr::Value(value) => match value.value {
            Value::Number(digits, false) => call("number", [string(digits)], site),
            Value::UnicodeStringLiteral(text) | Value::NationalStringLiteral(text) => string(text),
            other => return Err(Error::script(format!("{other} is not a literal of Flink SQL"))),
        },
        Expr::TypedString(typed) => typed_literal(typed, site)?,
        Expr::BinaryOp { left, op, right } => call(operator(&op)?, [*left, *right], site),
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => call("negate", [*expr], site),
        Expr::UnaryOp { op: UnaryOperator::Plus, expr } => call("affirm", [*expr], site),
        Expr::IsDistinctFrom(left, right) => call("distinct", [*left, *right], site),
        Expr::IsNotDistinctFrom(left, right) => call("not_distinct", [*left, *right], site),
        Expr::Between { expr, negated, low, high } => {
            negate(negated, call("between", [*expr, *low, *high], site))
        }
        Expr::InList { expr, list, negated } => {
            negate(negated, call("in", [*expr].into_iter().chain(list), site))
        }
        Expr::Like { negated, any: false, expr, pattern, escape_char } => {
            let is_given = |escape: &Expr| *escape != string("");
            let escape = escape_char.map(Expr::Value).filter(is_given);
            let args = [*expr, *pattern].into_iter().chain(escape);
            negate(negated, call("like", args, site))
        }
        Expr::SimilarTo { negated, expr, pattern, escape_char } => {
            let args = [*expr, *pattern].into_iter().chain(escape_char.map(Expr::Value));
            negate(negated, call("similar", args, site))
        }
        Expr::Case { operand, conditions, else_result, .. } => {
            let name = if operand.is_some() { "case_of" } else { "case" };
            let branches = conditions.into_iter().flat_map(|when| [when.condition, when.result]);
            let otherwise = else_result.map_or(Expr::value(Value::Null), |result| *result);
            call(name, operand.map(|o| *o).into_iter().chain(branches).chain([otherwise]), site)
        }
        Expr::Cast { kind, expr, data_type: DataType::Custom(name, _), .. }
            if matches!(kind, CastKind::Cast | CastKind::TryCast) =>
        {
            let text = name.to_string();
            parse_type_text(&text).map_err(|error| Site::new(&text, name.span()).locate(error))?;
            let name = if kind == CastKind::Cast { "cast" } else { "try_cast" };
            call(name, [*expr, string(text)], site)
        }
        Expr::Extract { field, expr, .. } => call("extract", [unit(&field), *expr], site),
        Expr::Floor { expr, field } => rounded("FLOOR", "floor_to", *expr, &field, site)?,
        Expr::Ceil { expr, field } => rounded("CEIL", "ceil_to", *expr, &field, site)?,
        Expr::Substring { expr, substring_from, substring_for, .. } => {
            let from = substring_from.ok_or_else(|| Error::script("SUBSTRING needs a position"))?;
            call("SUBSTRING", [*expr, *from].into_iter().chain(substring_for.map(|n| *n)), site)
        }
        Expr::Overlay { expr, overlay_what, overlay_from, overlay_for } => {
            let args = [*expr, *overlay_what, *overlay_from];
            call("OVERLAY", args.into_iter().chain(overlay_for.map(|n| *n)), site)
        }
        Expr::Array(array) if array.named => call("array", array.elem, site),
        Expr::Tuple(fields) => call("ROW", fields, site),
        Expr::CompoundFieldAccess { root, access_chain } => access(*root, access_chain, site)?,
        Expr::Function(function) => function_call(function, site, functions)?,
        other => return Err(refusal(&other)),
    })
}

fn refusal(expr: &Expr) -> Error {
    let (feature, help) = match expr {
        Expr::RLike { .. } => ("REGEXP as an operator", Some("use REGEXP(text, pattern)")),
        Expr::ILike { .. } => ("ILIKE", Some("use LOWER(text) LIKE pattern")),
        Expr::Cast { .. } => ("this form of cast", Some("write CAST(value AS type)")),
        Expr::AtTimeZone { .. } => ("AT TIME ZONE", Some("use CONVERT_TZ")),
        Expr::AnyOp { .. } | Expr::AllOp { .. } => ("ANY, SOME or ALL", None),
        _ => ("this kind of expression", None),
    };
    let error = Error::unsupported(format!("{feature} is not supported"));
    help.into_iter().fold(error, Error::with_help)
}

fn operator(op: &BinaryOperator) -> Result<&'static str> {
    Ok(match op {
        BinaryOperator::Plus => "add",
        BinaryOperator::Minus => "subtract",
        BinaryOperator::Multiply => "multiply",
        BinaryOperator::Divide => "divide",
        BinaryOperator::Modulo => "MOD",
        BinaryOperator::StringConcat => "CONCAT",
        BinaryOperator::Eq => "=",
        BinaryOperator::NotEq => "<>",
        BinaryOperator::Lt => "<",
        BinaryOperator::LtEq => "<=",
        BinaryOperator::Gt => ">",
        BinaryOperator::GtEq => ">=",
        BinaryOperator::Custom(name) if name == forms::IS_JSON => "is_json",
        _ => return Err(Error::unsupported(format!("the operator {op} is not supported"))),
    })
}

fn typed_literal(typed: TypedString, site: &Site) -> Result<Expr> {
    let name = match typed.data_type {
        DataType::Date => "date_literal",
        DataType::Time(None, TimezoneInfo::None) => "time_literal",
        DataType::Timestamp(None, TimezoneInfo::None) => "timestamp_literal",
        other => {
            return Err(Error::script(format!("there are no literals of type {other}"))
                .with_help(format!("write CAST({} AS {other})", typed.value)));
        }
    };
    Ok(call(name, [Expr::Value(typed.value)], site))
}

fn unit(field: &DateTimeField) -> Expr {
    string(field.to_string().to_uppercase())
}

fn rounded(plain: &str, to: &str, expr: Expr, field: &CeilFloorKind, site: &Site) -> Result<Expr> {
    match field {
        CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) => Ok(call(plain, [expr], site)),
        CeilFloorKind::DateTimeField(field) => Ok(call(to, [unit(field), expr], site)),
        CeilFloorKind::Scale(_) => Err(Error::script(format!("{plain} takes one argument"))),
    }
}

/// `t.column[1].field`. Names before the first subscript are DataFusion's to resolve.
fn access(root: Expr, chain: Vec<AccessExpr>, site: &Site) -> Result<Expr> {
    chain.into_iter().try_fold(root, |base, step| match (base, step) {
        (Expr::Identifier(first), AccessExpr::Dot(Expr::Identifier(name))) => {
            Ok(Expr::CompoundIdentifier(vec![first, name]))
        }
        (Expr::CompoundIdentifier(mut names), AccessExpr::Dot(Expr::Identifier(name))) => {
            names.push(name);
            Ok(Expr::CompoundIdentifier(names))
        }
        (base, AccessExpr::Dot(Expr::Identifier(name))) => {
            Ok(call("field", [base, string(name.value)], site))
        }
        (base, AccessExpr::Subscript(Subscript::Index { index })) => {
            Ok(call("item", [base, index], site))
        }
        _ => Err(Error::script("expected a field's name after `.`, or one value in `[…]`")),
    })
}

fn name_of(function: &Function) -> String {
    let parts = function.name.0.iter().filter_map(|part| part.as_ident());
    parts.map(|part| part.value.to_uppercase()).collect::<Vec<_>>().join(".")
}

fn function_call(mut function: Function, site: &Site, functions: &Functions) -> Result<Expr> {
    let name = name_of(&function);
    let name_site = Site::new(&name, function.name.span());
    let (called, kind) = functions.kind_of(&name).map_err(|error| name_site.locate(error))?;
    forms::pass_null_rule(&called, &mut function);
    let (distinct, has_clauses) = match &function.args {
        FunctionArguments::List(list) => {
            (list.duplicate_treatment.is_some(), !list.clauses.is_empty())
        }
        FunctionArguments::None => (false, false),
        FunctionArguments::Subquery(_) => (false, true),
    };
    if has_clauses || function.null_treatment.is_some() || !function.within_group.is_empty() {
        return Err(Error::unsupported(format!(
            "{name} with ORDER BY, WITHIN GROUP, a rule for NULLs or a like clause is not supported"
        )));
    }
    match kind {
        Kind::Scalar if distinct || function.filter.is_some() || function.over.is_some() => Err(
            Error::script(format!("{name} is no aggregate: it takes no DISTINCT, FILTER or OVER")),
        ),
        Kind::Scalar => Ok(call(&called, arguments(&name, function.args)?, site)),
        Kind::Over if function.over.is_none() => {
            Err(Error::script(format!("{name} needs an OVER clause")))
        }
        Kind::Over | Kind::Aggregate => {
            if let Some(WindowType::WindowSpec(spec)) = &mut function.over {
                restore_frame(spec);
            }
            function.filter.iter_mut().for_each(|it| check_condition("FILTER", it));
            // COUNT takes any arguments, so under its name DataFusion plans the clauses of every
            // aggregate. The binder then puts the right function in its place.
            function.name = vec![Ident::with_span(function.name.span(), "count")].into();
            Ok(call(&called, [Expr::Function(function)], site))
        }
    }
}

fn arguments(name: &str, args: FunctionArguments) -> Result<Vec<Expr>> {
    let FunctionArguments::List(list) = args else { return Ok(Vec::new()) };
    let begins_with_unit = matches!(name, "TIMESTAMPADD" | "TIMESTAMPDIFF");
    let argument = |(position, arg)| match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Identifier(unit)))
            if begins_with_unit && position == 0 =>
        {
            Ok(string(unit.value.to_uppercase()))
        }
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Ok(expr),
        FunctionArg::Unnamed(_) => Err(Error::script(format!("{name} does not take `*`"))),
        _ => Err(Error::unsupported(format!("named arguments of {name} are not supported"))),
    };
    list.args.into_iter().enumerate().map(argument).collect()
}
