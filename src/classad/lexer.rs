//! Splits an expression's text into tokens.

use super::expr::Op;
use super::{Name, Value};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ParseError {
    /// Bytes from the start of the text.
    pub offset: usize,
    pub message: String,
}

impl ParseError {
    /// Whether the text broke a limit of ours, and so may be sound.
    pub(super) fn is_limit(&self) -> bool {
        self.message.contains("than the limit of")
    }

    /// Whether a whole expression was followed by more text.
    pub(super) fn is_run_on(&self) -> bool {
        self.message.starts_with("expected an operator")
    }
}

/// What a backslash means in a string.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Escapes {
    /// As in C.
    New,
    /// Itself, unless a quote follows that is not the last thing in the text.
    Old,
    /// Itself.
    None,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token {
    Literal(Value),
    Name(Name),
    Op(Op),
    Mark(u8),
    End,
}

pub(super) struct Lexer<'a> {
    text: &'a str,
    escapes: Escapes,
    at: usize,
    /// Where the latest token began.
    pub start: usize,
}

pub(super) fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

pub(super) fn keyword(word: &str) -> Option<Token> {
    let is = |keyword: &str| word.eq_ignore_ascii_case(keyword);
    Some(match word.len() {
        2 if is("is") => Token::Op(Op::Is),
        4 if is("isnt") => Token::Op(Op::Isnt),
        4 if is("true") => Token::Literal(Value::Bool(true)),
        5 if is("false") => Token::Literal(Value::Bool(false)),
        5 if is("error") => Token::Literal(Value::Error),
        9 if is("undefined") => Token::Literal(Value::Undefined),
        _ => return None,
    })
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str, escapes: Escapes) -> Lexer<'a> {
        Lexer { text, escapes, at: 0, start: 0 }
    }

    pub fn error(&self, message: impl Into<String>) -> ParseError {
        ParseError { offset: self.start, message: message.into() }
    }

    /// The latest token, for a message.
    pub fn found(&self) -> String {
        match &self.text[self.start..self.at] {
            "" => "the end".to_owned(),
            token => format!("`{}`", excerpt(token)),
        }
    }

    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    fn skip_while(&mut self, wanted: impl Fn(u8) -> bool) {
        self.at += self.rest().iter().take_while(|&&byte| wanted(byte)).count();
    }

    fn skip_blanks(&mut self) -> Result<(), ParseError> {
        loop {
            self.skip_while(|byte| byte.is_ascii_whitespace() || byte == 0x0b);
            self.start = self.at;
            match self.rest() {
                [b'/', b'/', ..] => self.skip_while(|byte| byte != b'\n'),
                [b'/', b'*', ..] => match self.text[self.at + 2..].find("*/") {
                    Some(length) => self.at += length + 4,
                    None => return Err(self.error("a comment is not closed")),
                },
                _ => return Ok(()),
            }
        }
    }

    pub fn next(&mut self) -> Result<Token, ParseError> {
        self.skip_blanks()?;
        let op = match self.rest() {
            [] => return Ok(Token::End),
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => {
                return self.number().map(Token::Literal);
            }
            [b'"', ..] => return self.string(),
            [b'\'', ..] => return self.quoted(b'\'').and_then(|text| self.name(&text)),
            &[first, ..] if is_name_byte(first) => {
                self.skip_while(is_name_byte);
                let word = &self.text[self.start..self.at];
                return keyword(word).map_or_else(|| self.name(word), Ok);
            }
            [b'|', b'|', ..] => Op::Or,
            [b'&', b'&', ..] => Op::And,
            [b'|', ..] => Op::BitOr,
            [b'^', ..] => Op::BitXor,
            [b'&', ..] => Op::BitAnd,
            [b'=', b'=', ..] => Op::Eq,
            [b'!', b'=', ..] => Op::Ne,
            [b'=', b'?', b'=', ..] => Op::Is,
            [b'=', b'!', b'=', ..] => Op::Isnt,
            [b'<', b'<', ..] => Op::Shl,
            [b'<', b'=', ..] => Op::Le,
            [b'<', ..] => Op::Lt,
            [b'>', b'>', b'>', ..] => Op::Ushr,
            [b'>', b'>', ..] => Op::Shr,
            [b'>', b'=', ..] => Op::Ge,
            [b'>', ..] => Op::Gt,
            [b'+', ..] => Op::Add,
            [b'-', ..] => Op::Sub,
            [b'*', ..] => Op::Mul,
            [b'/', ..] => Op::Div,
            [b'%', ..] => Op::Rem,
            [b'?', after @ ..] if after.trim_ascii_start().starts_with(b":") => {
                self.skip_while(|byte| byte != b':');
                self.at += 1;
                return Ok(Token::Op(Op::Elvis));
            }
            &[mark, ..] if b"()[]{}.,;:?=!~".contains(&mark) => {
                self.at += 1;
                return Ok(Token::Mark(mark));
            }
            _ => {
                let stray = self.text[self.at..].chars().next().unwrap_or_default();
                return Err(self.error(format!("unexpected character {stray:?}")));
            }
        };
        self.at += op.symbol().len();
        Ok(Token::Op(op))
    }

    fn name(&self, text: &str) -> Result<Token, ParseError> {
        Name::bounded(text).map(Token::Name).map_err(|limit| self.error(limit))
    }

    fn number(&mut self) -> Result<Value, ParseError> {
        let digit = |byte: u8| byte.is_ascii_digit();
        self.skip_while(digit);
        let whole = self.at;
        if let [b'.', b'0'..=b'9', ..] = self.rest() {
            self.at += 1;
            self.skip_while(digit);
        }
        if let [b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] =
            self.rest()
        {
            self.at += 2;
            self.skip_while(digit);
        }
        let text = &self.text[self.start..self.at];
        let value = if self.at > whole {
            text.parse().ok().map(Value::Real)
        } else if self.text[..self.start].ends_with('-')
            && text.parse() == Ok(i64::MIN.unsigned_abs())
        {
            Some(Value::Int(i64::MIN))
        } else {
            text.parse().ok().map(Value::Int)
        };
        value.ok_or_else(|| self.error(format!("{} is too large for an integer", self.found())))
    }

    /// Adjacent strings are one, as in C.
    fn string(&mut self) -> Result<Token, ParseError> {
        let mut text = self.quoted(b'"')?;
        while self.rest().trim_ascii_start().starts_with(b"\"") {
            self.skip_while(|byte| byte != b'"');
            text += &self.quoted(b'"')?;
        }
        Ok(Token::Literal(text.into()))
    }

    fn quoted(&mut self, quote: u8) -> Result<String, ParseError> {
        let mut bytes = Vec::new();
        self.at += 1;
        loop {
            let rest = self.rest();
            let plain = memchr::memchr2(quote, b'\\', rest)
                .ok_or_else(|| self.error("a quote is not closed"))?;
            bytes.extend_from_slice(&rest[..plain]);
            self.at += plain + 1;
            if rest[plain] == quote {
                if bytes.contains(&0) {
                    return Err(self.error("a string cannot hold the character \\0"));
                }
                return Ok(String::from_utf8(bytes)
                    .unwrap_or_else(|e| String::from_utf8_lossy(e.as_bytes()).into()));
            }
            let (byte, length) = match (self.escapes, self.rest()) {
                (Escapes::New, escape) => c_escape(escape),
                (Escapes::Old, [next, after @ ..])
                    if *next == quote && !after.trim_ascii_start().is_empty() =>
                {
                    (quote, 1)
                }
                _ => (b'\\', 0),
            };
            bytes.push(byte);
            self.at += length;
        }
    }
}

/// The byte that the text after a backslash stands for, and how much of the text that uses.
fn c_escape(text: &[u8]) -> (u8, usize) {
    let byte = match text.first() {
        Some(b'a') => 0x07,
        Some(b'b') => 0x08,
        Some(b'f') => 0x0c,
        Some(b'n') => b'\n',
        Some(b'r') => b'\r',
        Some(b't') => b'\t',
        Some(b'v') => 0x0b,

        Some(&first @ b'0'..=b'7') => {
            let digits = text
                .iter()
                .take(if first <= b'3' { 3 } else { 2 })
                .take_while(|d| matches!(d, b'0'..=b'7'));
            return digits
                .fold((0, 0), |(byte, length), digit| (byte * 8 + (digit - b'0'), length + 1));
        }
        // Before any other character the backslash is dropped, so `\.` is a bare dot.
        Some(&same) => same,
        None => return (b'\\', 0),
    };
    (byte, 1)
}

/// The start of `text`, safe to show on a terminal.
pub(super) fn excerpt(text: &str) -> String {
    const SHOWN: usize = 100;
    let start = text.chars().take(SHOWN + 1).map(|c| if c.is_control() { ' ' } else { c });
    let start: String = start.collect();
    crate::text::brief(&start, SHOWN)
}
