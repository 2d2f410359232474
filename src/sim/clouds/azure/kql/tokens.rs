//! A query's words, texts and signs.

use itertools::Itertools;
use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    /// A name, an operator or a sign.
    Word(String),
    Literal(Value),
}

pub fn split(query: &str) -> Result<Vec<Token>, String> {
    let (mut rest, mut tokens) = (query.chars().peekable(), Vec::new());
    while let Some(first) = rest.next() {
        tokens.push(match first {
            _ if first.is_whitespace() => continue,
            '\'' | '"' => Token::Literal(text(&mut rest, first)?.into()),
            '|' | '(' | ')' | '[' | ']' | ',' | '.' => Token::Word(first.into()),
            '=' => Token::Word(
                [first]
                    .into_iter()
                    .chain(rest.next_if(|it| "=~".contains(*it)))
                    .collect(),
            ),
            _ if first.is_ascii_alphanumeric() || "!_".contains(first) => {
                let mut word = String::from(first);
                word.extend(rest.peeking_take_while(|it| it.is_ascii_alphanumeric() || *it == '_'));
                word.extend(rest.next_if(|it| *it == '~' || (*it == '=' && word == "!")));
                serde_json::from_str(&word)
                    .ok()
                    .filter(|it: &Value| !it.is_null())
                    .map_or(Token::Word(word), Token::Literal)
            }
            _ => return Err(format!("unexpected {first:?}")),
        });
    }
    Ok(tokens)
}

fn text(rest: &mut impl Iterator<Item = char>, quote: char) -> Result<String, String> {
    let mut text = String::new();
    loop {
        text.push(match rest.next() {
            Some('\\') => match rest.next() {
                Some('n') => '\n',
                Some('r') => '\r',
                Some('t') => '\t',
                Some(same @ ('\\' | '\'' | '"')) => same,
                _ => return Err("a text has an unknown escape".into()),
            },
            Some('\n') | None => return Err("a text has no end".into()),
            Some(last) if last == quote => return Ok(text),
            Some(other) => other,
        });
    }
}
