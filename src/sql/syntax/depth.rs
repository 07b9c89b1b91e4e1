//! Limits on how deep a statement's syntax tree can get.
//!
//! Trees are cloned, planned and dropped by recursion. sqlparser limits its own recursion, but it
//! builds `a + b + c + …` in a loop, one level for each operator. So the depth is bounded from
//! the tokens, before any tree exists.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::text::span_of;
use crate::error::{Error, Result};

/// The most brackets and `CASE`s that may be open at once.
pub(super) const MAX_NESTING: usize = 64;

/// The most operators in one expression. DataFusion's planning time grows with their square.
const MAX_OPERATORS: usize = 500;

/// The most `SELECT`s, joins and set operations in one statement.
const MAX_RELATIONS: usize = 1000;

/// The most times that sqlparser may have to read a subquery. It tries each bracket before a
/// `SELECT` as that of a query and then as that of a join, and the tries of nested ones multiply.
const MAX_READINGS: usize = 1024;

/// What stands between a pair of brackets.
#[derive(Default)]
struct Level {
    /// Operators since the last comma.
    operators: usize,
    /// The deepest bracket since the last comma.
    inner: usize,
    /// The deepest item of the list so far.
    deepest: usize,
    /// How often it may be read.
    readings: usize,
}

/// Refuses tokens whose syntax tree would be too deep.
pub(in crate::sql) fn check_depth(tokens: &[TokenWithSpan]) -> Result<()> {
    let mut outer = Vec::new();
    let mut level = Level { readings: 1, ..Level::default() };
    let (mut relations, mut brackets_in_a_row) = (0, 0);
    for token in tokens.iter().filter(|token| !matches!(token.token, Token::Whitespace(_))) {
        match role(&token.token) {
            Role::Open => {
                level.operators += usize::from(token.token == Token::LBracket);
                let inside = Level { readings: level.readings, ..Level::default() };
                outer.push(std::mem::replace(&mut level, inside));
            }
            Role::Close => {
                if let Some(enclosing) = outer.pop() {
                    level = Level { inner: enclosing.inner.max(level.deepest), ..enclosing };
                }
            }
            Role::Separator => level = Level { operators: 0, inner: 0, ..level },
            Role::Operator => level.operators += 1,
            Role::Relation => {
                relations += 1;
                level.readings *= brackets_in_a_row.max(1);
            }
            Role::Operand => {}
        }
        brackets_in_a_row = if token.token == Token::LParen { brackets_in_a_row + 1 } else { 0 };
        level.deepest = level.deepest.max(level.operators + level.inner);
        let excess = if outer.len() > MAX_NESTING {
            format!("brackets are nested more than {MAX_NESTING} deep")
        } else if level.deepest > MAX_OPERATORS {
            format!("an expression has more than {MAX_OPERATORS} operators")
        } else if relations > MAX_RELATIONS {
            format!("a statement has more than {MAX_RELATIONS} SELECTs, joins and set operations")
        } else if level.readings > MAX_READINGS {
            "subqueries in doubled brackets are nested too deeply".to_owned()
        } else {
            continue;
        };
        return Err(Error::script(excess).at(span_of(token)));
    }
    Ok(())
}

enum Role {
    Open,
    Close,
    Separator,
    Operator,
    Relation,
    Operand,
}

fn role(token: &Token) -> Role {
    use Keyword as K;
    match token {
        Token::LParen | Token::LBracket => Role::Open,
        Token::RParen | Token::RBracket => Role::Close,
        Token::Comma => Role::Separator,
        Token::Word(word) => match word.keyword {
            K::CASE => Role::Open,
            K::END => Role::Close,
            K::WHEN => Role::Separator,
            K::WITH | K::SELECT | K::JOIN | K::UNION | K::EXCEPT | K::INTERSECT | K::MINUS => {
                Role::Relation
            }
            K::PIVOT | K::UNPIVOT => Role::Relation,
            K::AND | K::OR | K::XOR | K::IS | K::IN | K::BETWEEN | K::AT | K::OVERLAPS => {
                Role::Operator
            }
            K::LIKE | K::ILIKE | K::RLIKE | K::REGEXP | K::SIMILAR | K::MATCH | K::MEMBER => {
                Role::Operator
            }
            K::NOT | K::DIV | K::OPERATOR | K::COLLATE => Role::Operator,
            _ => Role::Operand,
        },
        Token::Number(..) | Token::SingleQuotedString(_) => Role::Operand,
        _ => Role::Operator,
    }
}
