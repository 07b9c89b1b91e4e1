//! The forms of expression that Flink has and sqlparser lacks.

use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CaseWhen, CastKind, DataType, DateTimeField, Expr, Function, FunctionArg,
    FunctionArgExpr, FunctionArgumentClause, FunctionArgumentList, FunctionArguments, Ident,
    Interval, JsonNullClause, NullTreatment, ObjectName, UnaryOperator, Value,
};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Span, Token};

type Parsed<T = Expr> = Result<T, ParserError>;

/// The operator of `text IS JSON 'kind'`.
pub(in crate::sql) const IS_JSON: &str = "IS JSON";

const UNITS: [&str; 6] = ["YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND"];

/// Parses an expression that begins at the next token, if it has one of Flink's own forms.
pub(super) fn parse_prefix(parser: &mut Parser) -> Option<Parsed> {
    let first = parser.peek_token_ref();
    let Token::Word(word) = &first.token else { return None };
    if word.quote_style.is_some() {
        return None;
    }
    if word.keyword == Keyword::CASE && !are_next(parser, &["CASE", "WHEN"]) {
        return Some(case_of(parser));
    }
    let name = Ident::with_span(first.span, word.value.to_uppercase());
    // These need no brackets, so a column of such a name needs backticks or its table's name.
    if matches!(name.value.as_str(), "PI" | "CURRENT_DATABASE")
        && !matches!(parser.peek_nth_token_ref(1).token, Token::LParen | Token::Period)
        && parser.get_current_token().token != Token::Period
    {
        parser.advance_token();
        return Some(Ok(function(name, [])));
    }
    let parse: fn(&mut Parser, Ident) -> Parsed =
        match (name.value.as_str(), &parser.peek_nth_token_ref(1).token) {
            ("CAST" | "TRY_CAST", Token::LParen) => cast,
            ("CEILING", Token::LParen) => ceiling,
            ("POSITION", Token::LParen) => position,
            ("TRIM", Token::LParen) => trim,
            ("JSON_VALUE" | "JSON_QUERY" | "JSON_EXISTS", Token::LParen) => json_search,
            ("JSON_OBJECT" | "JSON_OBJECTAGG", Token::LParen) => json_object,
            ("MAP" | "MULTISET", Token::LBracket) => map,
            _ => return None,
        };
    parser.advance_token();
    parser.advance_token();
    Some(parse(parser, name))
}

/// How tightly an operator binds. In Flink BETWEEN, IN and LIKE do so more than a comparison.
pub(super) fn binding(precedence: Precedence) -> u8 {
    match precedence {
        Precedence::Between | Precedence::Like => GenericDialect.prec_value(Precedence::Eq) + 1,
        other => GenericDialect.prec_value(other),
    }
}

/// The precedence of an operator that sqlparser would not take for one, or would take for another.
pub(super) fn infix_precedence(parser: &Parser) -> Option<Precedence> {
    if are_next(parser, &["IS", "DISTINCT"]) || are_next(parser, &["IS", "NOT", "DISTINCT"]) {
        return Some(Precedence::Eq);
    }
    is_at_units_of_difference(parser).then_some(Precedence::DoubleColon)
}

/// Whether a unit comes next, after brackets that hold a subtraction.
fn is_at_units_of_difference(parser: &Parser) -> bool {
    let is_after_bracket = parser.get_current_token().token == Token::RParen;
    if !is_after_bracket || !UNITS.iter().any(|unit| are_next(parser, &[unit])) {
        return false;
    }
    let mut depth = 0_usize;
    for at in (0..parser.get_current_index()).rev() {
        match parser.token_at(at).token {
            Token::Minus if depth == 0 => return true,
            Token::LParen if depth == 0 => break,
            Token::LParen => depth -= 1,
            Token::RParen => depth += 1,
            _ => {}
        }
    }
    false
}

/// Parses the rest of an expression that began with `left`, if it has one of Flink's own forms.
pub(super) fn parse_infix(parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Parsed> {
    let mut take = |words: &[&str]| {
        are_next(parser, words).then(|| words.iter().for_each(|_| parser.advance_token())).is_some()
    };
    let negated = if take(&["IS", "JSON"]) {
        return Some(Ok(is_json(parser, left)));
    } else if take(&["IS", "NOT", "JSON"]) {
        Ok(is_json(parser, left))
    } else if take(&["IS", "DISTINCT", "FROM"]) {
        return Some(compared(parser, left, Expr::IsDistinctFrom));
    } else if take(&["IS", "NOT", "DISTINCT", "FROM"]) {
        return Some(compared(parser, left, Expr::IsNotDistinctFrom));
    } else if take(&["BETWEEN", "ASYMMETRIC"]) {
        return Some(parser.parse_between(left.clone(), false));
    } else if take(&["NOT", "BETWEEN", "ASYMMETRIC"]) {
        return Some(parser.parse_between(left.clone(), true));
    } else if take(&["BETWEEN", "SYMMETRIC"]) {
        return Some(between_symmetric(parser, left));
    } else if take(&["NOT", "BETWEEN", "SYMMETRIC"]) {
        between_symmetric(parser, left)
    } else if is_at_list_in_brackets(parser) {
        return Some(in_list(parser, left));
    } else if is_at_units_of_difference(parser) {
        return Some(difference(parser, left));
    } else if are_next(parser, &["OVERLAPS"]) {
        return Some(overlaps(parser, left, precedence));
    } else {
        return None;
    };
    Some(negated.map(|expr| Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(expr) }))
}

/// Whether `[NOT] IN ((…) …)` is next, with a list. sqlparser takes a first `(SELECT …)` for all of it.
fn is_at_list_in_brackets(parser: &Parser) -> bool {
    const AFTER_A_QUERY: [&str; 7] =
        ["UNION", "INTERSECT", "EXCEPT", "ORDER", "LIMIT", "OFFSET", "FETCH"];

    let Some(words) = [&["IN"][..], &["NOT", "IN"]].into_iter().find(|it| are_next(parser, it))
    else {
        return false;
    };
    let tokens = (parser.index()..).map(|at| &parser.token_at(at).token);
    let tokens = tokens.take_while(|token| **token != Token::EOF);
    let mut tokens = tokens.filter(|it| !matches!(it, Token::Whitespace(_))).skip(words.len());
    if !tokens.by_ref().take(2).eq([&Token::LParen; 2]) {
        return false;
    }
    let mut depth = 1;
    tokens.find(|token| {
        depth += i32::from(**token == Token::LParen) - i32::from(**token == Token::RParen);
        depth == 0
    });
    match tokens.next() {
        Some(Token::Word(word)) => {
            !AFTER_A_QUERY.iter().any(|it| word.value.eq_ignore_ascii_case(it))
        }
        next => next != Some(&Token::RParen),
    }
}

fn in_list(parser: &mut Parser, value: &Expr) -> Parsed {
    let negated = parser.parse_keyword(Keyword::NOT);
    parser.expect_keyword_is(Keyword::IN)?;
    parser.expect_token(&Token::LParen)?;
    let list = parser.parse_comma_separated(Parser::parse_expr)?;
    parser.expect_token(&Token::RParen)?;
    Ok(Expr::InList { expr: Box::new(value.clone()), list, negated })
}

fn are_next(parser: &Parser, words: &[&str]) -> bool {
    words.iter().enumerate().all(|(ahead, wanted)| match &parser.peek_nth_token_ref(ahead).token {
        Token::Word(word) => word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted),
        _ => false,
    })
}

/// Takes the next word if it is one of `words`, which need not be sqlparser's keywords.
fn take_word(parser: &mut Parser, words: &[&'static str]) -> Option<&'static str> {
    let word = words.iter().find(|word| are_next(parser, &[word]))?;
    parser.advance_token();
    Some(word)
}

fn is_json(parser: &mut Parser, text: &Expr) -> Expr {
    let kind = take_word(parser, &["VALUE", "OBJECT", "ARRAY", "SCALAR"]).unwrap_or("VALUE");
    let op = BinaryOperator::Custom(IS_JSON.to_owned());
    Expr::BinaryOp { left: Box::new(text.clone()), op, right: Box::new(string(kind)) }
}

/// sqlparser would take all that follows for the right side, an AND included.
fn compared(parser: &mut Parser, left: &Expr, by: fn(Box<Expr>, Box<Expr>) -> Expr) -> Parsed {
    let right = parser.parse_subexpr(binding(Precedence::Eq))?;
    Ok(by(Box::new(left.clone()), Box::new(right)))
}

fn between_symmetric(parser: &mut Parser, value: &Expr) -> Parsed {
    let forward = parser.parse_between(value.clone(), false)?;
    check_copies(&forward, 2)?;
    let mut backward = forward.clone();
    if let Expr::Between { low, high, .. } = &mut backward {
        std::mem::swap(low, high);
    }
    let (left, right) = (Box::new(forward), Box::new(backward));
    Ok(Expr::Nested(Box::new(Expr::BinaryOp { left, op: BinaryOperator::Or, right })))
}

fn check_copies(expr: &Expr, copies: usize) -> Result<(), ParserError> {
    super::terms::check_copies(expr, copies)
        .map_err(|error| ParserError::ParserError(error.to_string()))
}

/// `(a - b) DAY TO SECOND` and the like. The units only choose between months and exact time.
fn difference(parser: &mut Parser, bracket: &Expr) -> Parsed {
    let inner = if let Expr::Nested(inner) = bracket { Some(&**inner) } else { None };
    let Some(Expr::BinaryOp { left, op: BinaryOperator::Minus, right }) = inner else {
        return parser.expected("backticks around a name that is a unit", parser.peek_token());
    };
    let span = parser.peek_token_ref().span;
    let unit = |parser: &mut Parser| match take_word(parser, &UNITS) {
        Some(unit) => parser.parse_optional_precision().map(|_| unit),
        None => parser.expected("a unit, such as SECOND", parser.peek_token()),
    };
    let first = unit(parser)?;
    if parser.parse_keyword(Keyword::TO) {
        unit(parser)?;
    }
    if !matches!(first, "YEAR" | "MONTH") {
        return Ok(bracket.clone());
    }
    let (later, earlier) = ((**left).clone(), (**right).clone());
    let months =
        function(Ident::with_span(span, "TIMESTAMPDIFF"), [string("MONTH"), earlier, later]);
    Ok(times_unit(months, DateTimeField::Month))
}

/// `count * INTERVAL '1' unit`
pub(in crate::sql) fn times_unit(count: Expr, unit: DateTimeField) -> Expr {
    let one = Expr::Interval(Interval {
        value: Box::new(string("1")),
        leading_field: Some(unit),
        leading_precision: None,
        last_field: None,
        fractional_seconds_precision: None,
    });
    Expr::BinaryOp { left: Box::new(count), op: BinaryOperator::Multiply, right: Box::new(one) }
}

/// `CASE value WHEN a, b THEN …`. If a branch lists several values, each becomes a test by IN.
fn case_of(parser: &mut Parser) -> Parsed {
    let case_token = AttachedToken(parser.next_token());
    let value = Box::new(parser.parse_expr()?);
    parser.expect_keyword_is(Keyword::WHEN)?;
    let mut branches = Vec::new();
    while branches.is_empty() || parser.parse_keyword(Keyword::WHEN) {
        let list = parser.parse_comma_separated(Parser::parse_expr)?;
        parser.expect_keyword_is(Keyword::THEN)?;
        branches.push((list, parser.parse_expr()?));
    }
    let otherwise = parser.parse_keyword(Keyword::ELSE).then(|| parser.parse_expr().map(Box::new));
    let else_result = otherwise.transpose()?;
    let end_token = AttachedToken(parser.expect_keyword(Keyword::END)?);
    let has_lists = branches.iter().any(|(list, _)| list.len() > 1);
    check_copies(&value, branches.len())?;
    let branch = |(mut list, result): (Vec<Expr>, Expr)| {
        let condition = match has_lists {
            true => Expr::InList { expr: value.clone(), list, negated: false },
            false => list.remove(0),
        };
        CaseWhen { condition, result }
    };
    let conditions = branches.into_iter().map(branch).collect();
    let operand = (!has_lists).then_some(value);
    Ok(Expr::Case { case_token, end_token, operand, conditions, else_result })
}

/// `(a, b) OVERLAPS (c, d)` becomes `OVERLAPS(a, b, c, d)`.
fn overlaps(parser: &mut Parser, left: &Expr, precedence: u8) -> Parsed {
    let word = parser.next_token();
    match (left, parser.parse_subexpr(precedence)?) {
        (Expr::Tuple(first), Expr::Tuple(second)) if first.len() == 2 && second.len() == 2 => {
            Ok(function(Ident::with_span(word.span, "OVERLAPS"), [first.clone(), second].concat()))
        }
        _ => parser.expected("(start, end) on both sides of OVERLAPS", word),
    }
}

/// Turns `IGNORE NULLS`, `NULL ON NULL` and the like, for the functions that take them, into a
/// first argument that says whether to keep NULLs.
pub(in crate::sql) fn pass_null_rule(name: &str, function: &mut Function) {
    use FunctionArgumentClause as Clause;
    let FunctionArguments::List(list) = &mut function.args else { return };
    let keeps_nulls = match (name, &list.clauses[..]) {
        ("ARRAY_AGG", []) => function.null_treatment.take() != Some(NullTreatment::IgnoreNulls),
        ("ARRAY_AGG", [Clause::IgnoreOrRespectNulls(rule)]) => *rule == NullTreatment::RespectNulls,
        ("JSON_ARRAY" | "JSON_ARRAYAGG", []) => false,
        ("JSON_ARRAY" | "JSON_ARRAYAGG", [Clause::JsonNullClause(rule)]) => {
            *rule == JsonNullClause::NullOnNull
        }
        _ => return,
    };
    list.clauses.clear();
    let keeps_nulls = FunctionArgExpr::Expr(Expr::value(Value::Boolean(keeps_nulls)));
    list.args.insert(0, FunctionArg::Unnamed(keeps_nulls));
}

/// A plain call of a function.
pub(in crate::sql) fn function(name: Ident, args: impl IntoIterator<Item = Expr>) -> Expr {
    let args = args.into_iter().map(|arg| FunctionArg::Unnamed(FunctionArgExpr::Expr(arg)));
    Expr::Function(Function {
        name: ObjectName::from(vec![name]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args: args.collect(),
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

pub(in crate::sql) fn string(text: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(text.into()))
}

/// Keeps the type as text, for the parser that reads the types of columns.
fn cast(parser: &mut Parser, name: Ident) -> Parsed {
    let expr = Box::new(parser.parse_expr()?);
    parser.expect_keyword_is(Keyword::AS)?;
    let (mut text, mut span, mut depth) = (String::new(), Span::empty(), 0_usize);
    loop {
        let next = parser.next_token();
        match next.token {
            Token::RParen if depth == 0 => break,
            Token::RParen => depth -= 1,
            Token::LParen => depth += 1,
            Token::EOF | Token::SemiColon => return parser.expected(")", next),
            _ => {}
        }
        let is_word = matches!(next.token, Token::Word(_) | Token::Number(..));
        if is_word && !text.is_empty() && !text.ends_with(['(', '<']) {
            text.push(' ');
        }
        text.push_str(&next.token.to_string());
        span = span.union(&next.span);
    }
    let kind = if name.value == "CAST" { CastKind::Cast } else { CastKind::TryCast };
    let data_type = DataType::Custom(vec![Ident::with_span(span, text)].into(), Vec::new());
    Ok(Expr::Cast { kind, expr, data_type, array: false, format: None })
}

fn ceiling(parser: &mut Parser, _: Ident) -> Parsed {
    parser.prev_token();
    parser.parse_ceil_floor_expr(true)
}

/// `POSITION(part IN text [FROM start])`
fn position(parser: &mut Parser, name: Ident) -> Parsed {
    let mut args = vec![parser.parse_subexpr(binding(Precedence::Between))?];
    parser.expect_keyword_is(Keyword::IN)?;
    args.push(parser.parse_expr()?);
    if parser.parse_keyword(Keyword::FROM) {
        args.push(parser.parse_expr()?);
    }
    parser.expect_token(&Token::RParen)?;
    Ok(function(name, args))
}

/// `TRIM([BOTH | LEADING | TRAILING] [characters] [FROM] text)`
fn trim(parser: &mut Parser, name: Ident) -> Parsed {
    let side = parser.parse_one_of_keywords(&[Keyword::BOTH, Keyword::LEADING, Keyword::TRAILING]);
    let only_text = parser.parse_keyword(Keyword::FROM);
    let mut args = vec![parser.parse_expr()?];
    if !only_text && parser.parse_keyword(Keyword::FROM) {
        args.insert(0, parser.parse_expr()?);
    }
    parser.expect_token(&Token::RParen)?;
    let trim = match side {
        Some(Keyword::LEADING) => "LTRIM",
        Some(Keyword::TRAILING) => "RTRIM",
        _ => "TRIM",
    };
    Ok(function(Ident::with_span(name.span, trim), args))
}

/// `MAP[key, value, …]`
fn map(parser: &mut Parser, name: Ident) -> Parsed {
    let args = parser.parse_comma_separated(Parser::parse_expr)?;
    parser.expect_token(&Token::RBracket)?;
    Ok(function(name, args))
}

/// JSON_VALUE, JSON_QUERY and JSON_EXISTS. The clauses become arguments, each after words that say
/// what it is: `JSON_VALUE(doc, path, 'RETURNING', 'INT', 'DEFAULT ON EMPTY', 0)`.
fn json_search(parser: &mut Parser, name: Ident) -> Parsed {
    let mut args = vec![parser.parse_expr()?];
    parser.expect_token(&Token::Comma)?;
    args.push(parser.parse_expr()?);
    if name.value != "JSON_EXISTS" && parser.parse_keyword(Keyword::RETURNING) {
        args.extend([string("RETURNING"), string(parser.parse_data_type()?.to_string())]);
    }
    if name.value == "JSON_QUERY"
        && let Some(with) = take_word(parser, &["WITH", "WITHOUT"])
    {
        if with == "WITH" {
            let when = take_word(parser, &["CONDITIONAL", "UNCONDITIONAL"]);
            args.extend([string("WRAPPER"), string(when.unwrap_or("UNCONDITIONAL"))]);
        }
        let _ = parser.parse_keyword(Keyword::ARRAY);
        parser.expect_keyword_is(Keyword::WRAPPER)?;
    }
    let (behaviours, events): (&[_], &[_]) = match name.value.as_str() {
        "JSON_VALUE" => (&["NULL", "ERROR", "DEFAULT"], &[Keyword::EMPTY, Keyword::ERROR]),
        "JSON_QUERY" => (&["NULL", "ERROR", "EMPTY"], &[Keyword::EMPTY, Keyword::ERROR]),
        _ => (&["UNKNOWN", "ERROR", "TRUE", "FALSE"], &[Keyword::ERROR]),
    };
    while let Some(behaviour) = take_word(parser, behaviours) {
        let (behaviour, value) = match behaviour {
            "DEFAULT" => (behaviour, parser.parse_expr()?),
            "TRUE" | "FALSE" => ("DEFAULT", string(behaviour)),
            "EMPTY" => match parser.expect_one_of_keywords(&[Keyword::ARRAY, Keyword::OBJECT])? {
                Keyword::ARRAY => ("DEFAULT", string("[]")),
                _ => ("DEFAULT", string("{}")),
            },
            _ => (behaviour, Expr::value(Value::Null)),
        };
        parser.expect_keyword_is(Keyword::ON)?;
        let event = parser.expect_one_of_keywords(events)?;
        args.extend([string(format!("{behaviour} ON {event:?}")), value]);
    }
    parser.expect_token(&Token::RParen)?;
    Ok(function(name, args))
}

/// `JSON_OBJECT([KEY] key VALUE value, … [NULL | ABSENT ON NULL])`. The last clause becomes a
/// first argument, which says whether to keep NULLs.
fn json_object(parser: &mut Parser, name: Ident) -> Parsed {
    let entry = |parser: &mut Parser| {
        let _ = parser.parse_keyword(Keyword::KEY);
        let key = parser.parse_expr()?;
        if !parser.consume_token(&Token::Comma) && !parser.consume_token(&Token::Colon) {
            parser.expect_keyword_is(Keyword::VALUE)?;
        }
        Ok([key, parser.parse_expr()?])
    };
    let entries = parser.parse_comma_separated0(entry, Token::RParen)?;
    let keep_nulls = parser.parse_keywords(&[Keyword::NULL, Keyword::ON, Keyword::NULL])
        || !parser.parse_keywords(&[Keyword::ABSENT, Keyword::ON, Keyword::NULL]);
    parser.expect_token(&Token::RParen)?;
    let keep_nulls = Expr::value(Value::Boolean(keep_nulls));
    Ok(function(name, [keep_nulls].into_iter().chain(entries.into_iter().flatten())))
}
