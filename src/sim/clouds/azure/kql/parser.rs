//! Reads a query's tokens, and checks its names against the columns that each step has.

use std::iter::Peekable;
use std::vec::IntoIter;

use super::expression::{self, Expression};
use super::tokens::Token;

const COLUMNS: &str = "id name type tenantId kind location resourceGroup subscriptionId managedBy
    sku plan properties tags identity zones";
const DEEPEST: usize = 32;

type Parsed<T> = Result<T, String>;

pub enum Step {
    Where(Expression),
    Project {
        columns: Vec<(String, Expression)>,
        keeps_rest: bool,
    },
}

pub struct Parser {
    tokens: Peekable<IntoIter<Token>>,
    columns: Vec<String>,
    depth: usize,
}

impl Parser {
    pub fn new(tokens: Vec<Token>) -> Self {
        Self {
            tokens: tokens.into_iter().peekable(),
            columns: COLUMNS.split_whitespace().map(String::from).collect(),
            depth: 0,
        }
    }

    pub fn query(mut self) -> Parsed<Vec<Step>> {
        if !self.word()?.eq_ignore_ascii_case("resources") {
            return Err("the table must be Resources".into());
        }
        let mut steps = Vec::new();
        while self.tokens.peek().is_some() {
            self.demand("|")?;
            match self.word()?.as_str() {
                "where" => steps.push(Step::Where(self.expression()?)),
                "project" => steps.push(self.projection(false)?),
                "extend" => steps.push(self.projection(true)?),
                // Rows are in that order anyway.
                "order" | "sort" => ["by", "id", "asc"]
                    .into_iter()
                    .try_for_each(|it| self.demand(it))?,
                other => return Err(format!("the operator {other} is not simulated")),
            }
        }
        Ok(steps)
    }

    fn projection(&mut self, keeps_rest: bool) -> Parsed<Step> {
        let columns = self.separated(",", |this| {
            let is_named = this.tokens.clone().nth(1) == Some(Token::Word("=".into()));
            let name = is_named.then(|| this.word()).transpose()?;
            this.take("=");
            let value = this.expression()?;
            Ok((name.or(value.name()).ok_or("a column has no name")?, value))
        })?;
        self.columns.retain(|_| keeps_rest);
        self.columns
            .extend(columns.iter().map(|(name, _)| name.clone()));
        Ok(Step::Project {
            columns,
            keeps_rest,
        })
    }

    fn expression(&mut self) -> Parsed<Expression> {
        self.depth += 1;
        if self.depth > DEEPEST {
            return Err("the query is too complex".into());
        }
        let all = |this: &mut Self| {
            Ok(joined(
                this.separated("and", Self::comparison)?,
                Expression::All,
            ))
        };
        let any = joined(self.separated("or", all)?, Expression::Any);
        self.depth -= 1;
        Ok(any)
    }

    fn comparison(&mut self) -> Parsed<Expression> {
        let left = self.operand()?;
        let Some(Token::Word(word)) = self.tokens.peek().cloned() else {
            return Ok(left);
        };
        let name = match word.as_str() {
            "!=" => "==",
            "!~" => "=~",
            other => other.trim_start_matches('!'),
        };
        let Some(operator) = expression::operator(name) else {
            return Ok(left);
        };
        self.tokens.next();
        let right = match name {
            "in" | "in~" => self.demand("(").and_then(|()| self.arguments())?,
            _ => vec![self.operand()?],
        };
        let test = Expression::Apply(operator, [left].into_iter().chain(right).collect());
        Ok(match word.starts_with('!') {
            true => Expression::Apply(expression::not, vec![test]),
            false => test,
        })
    }

    fn operand(&mut self) -> Parsed<Expression> {
        let mut value = match self.tokens.next().ok_or("the query ends too soon")? {
            Token::Literal(value) => Expression::Literal(value),
            Token::Word(word) if word == "(" => {
                let inner = self.expression()?;
                self.demand(")").map(|()| inner)?
            }
            Token::Word(name) if self.take("(") => {
                let arguments = self.arguments()?;
                let function = expression::function(&name, arguments.len());
                Expression::Apply(
                    function.ok_or(format!("{name} is not simulated"))?,
                    arguments,
                )
            }
            Token::Word(name) if self.columns.contains(&name) => Expression::Column(name),
            Token::Word(name) => return Err(format!("failed to resolve the column {name}")),
        };
        loop {
            let key = if self.take(".") {
                self.word()?.into()
            } else if !self.take("[") {
                return Ok(value);
            } else if let Some(Token::Literal(key)) = self.tokens.next() {
                self.demand("]").map(|()| key)?
            } else {
                return Err("an index must be a text or a number".into());
            };
            value = Expression::Member(value.into(), key);
        }
    }

    /// Up to and with the closing parenthesis.
    fn arguments(&mut self) -> Parsed<Vec<Expression>> {
        let arguments = self.separated(",", Self::expression)?;
        self.demand(")").map(|()| arguments)
    }

    fn separated<T>(&mut self, by: &str, item: impl Fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.take(by) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn word(&mut self) -> Parsed<String> {
        match self.tokens.next() {
            Some(Token::Word(word)) => Ok(word),
            other => Err(format!("expected a name, and found {other:?}")),
        }
    }

    fn take(&mut self, word: &str) -> bool {
        let is_it = |it: &Token| matches!(it, Token::Word(it) if it == word);
        self.tokens.next_if(is_it).is_some()
    }

    fn demand(&mut self, word: &str) -> Parsed<()> {
        let missing = || format!("expected {word}");
        self.take(word).then_some(()).ok_or_else(missing)
    }
}

fn joined(parts: Vec<Expression>, join: fn(Vec<Expression>) -> Expression) -> Expression {
    <[Expression; 1]>::try_from(parts).map_or_else(join, |[only]| only)
}
