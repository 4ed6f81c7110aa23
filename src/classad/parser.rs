//! Builds an expression from tokens.

use std::sync::Arc;

use super::expr::{Kind, Op, Unary};
use super::lexer::{Escapes, Lexer, Token};
use super::{Expr, Name, ParseError, Value, limits};

type Parsed<T = Expr> = Result<T, ParseError>;

impl Expr {
    /// Parses an expression in the new syntax.
    pub fn parse(text: &str) -> Result<Expr, ParseError> {
        parse(text, Escapes::New, limits::MAX_NESTING)
    }

    /// Parses the right-hand side of a long-form line.
    pub(super) fn parse_old(text: &str) -> Parsed {
        // Most values that change from one ad to the next are plain strings.
        let inner = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        if let Some(inner) =
            inner.filter(|it| memchr::memchr3(b'"', b'\\', 0, it.as_bytes()).is_none())
        {
            return Ok(inner.into());
        }
        // The old syntax is ambiguous about a backslash that ends a string, as in `{ "C:\", "D:\" }`.
        parse(text, Escapes::Old, limits::MAX_NESTING)
            .or_else(|error| parse(text, Escapes::None, limits::MAX_NESTING).map_err(|_| error))
    }
}

pub(super) fn parse(text: &str, escapes: Escapes, nesting: usize) -> Parsed {
    let mut parser = Parser { lexer: Lexer::new(text, escapes), token: Token::End, room: nesting };
    if text.len() > limits::MAX_EXPRESSION_BYTES {
        return Err(parser
            .lexer
            .error(format!("longer than the limit of {} MB", limits::MAX_EXPRESSION_BYTES >> 20)));
    }
    parser.advance()?;
    let expr = parser.expression()?;
    if parser.token == Token::End { Ok(expr) } else { Err(parser.expected("an operator")) }
}

pub(super) fn too_deep() -> String {
    format!("nested deeper than the limit of {} levels", limits::MAX_NESTING)
}

struct Parser<'a> {
    lexer: Lexer<'a>,
    token: Token,
    /// Levels of nesting left.
    room: usize,
}

/// A chain that still lacks the operand after `pending`.
struct OpenChain {
    first: Expr,
    rest: Vec<(Op, Expr)>,
    pending: Op,
}

// The functions that recurse are kept small: in a debug build, every temporary takes stack.
impl Parser<'_> {
    fn advance(&mut self) -> Parsed<()> {
        self.token = self.lexer.next()?;
        Ok(())
    }

    fn at(&self, mark: u8) -> bool {
        matches!(self.token, Token::Mark(found) if found == mark)
    }

    fn eat(&mut self, mark: u8) -> Parsed<bool> {
        if self.at(mark) { self.advance().map(|()| true) } else { Ok(false) }
    }

    fn expect(&mut self, mark: u8) -> Parsed<()> {
        if self.at(mark) {
            self.advance()
        } else {
            Err(self.expected(&format!("`{}`", mark as char)))
        }
    }

    fn expected(&self, what: &str) -> ParseError {
        self.lexer.error(format!("expected {what}, found {}", self.lexer.found()))
    }

    fn name(&mut self) -> Parsed<Name> {
        let Token::Name(name) = self.token.clone() else { return Err(self.expected("a name")) };
        self.advance().map(|()| name)
    }

    fn node(&self, kind: Kind) -> Parsed {
        self.checked(Expr::new(kind))
    }

    fn checked(&self, expr: Expr) -> Parsed {
        if expr.height() > limits::MAX_NESTING {
            Err(self.lexer.error(too_deep()))
        } else {
            Ok(expr)
        }
    }

    fn expression(&mut self) -> Parsed {
        self.room = self.room.checked_sub(1).ok_or_else(|| self.lexer.error(too_deep()))?;
        let expr = self
            .binary()
            .and_then(|test| if self.at(b'?') { self.conditional(test) } else { Ok(test) });
        self.room += 1;
        expr
    }

    fn conditional(&mut self, test: Expr) -> Parsed {
        self.advance()?;
        let yes = self.closed_by(b':')?;
        self.expression().and_then(|no| self.node(Kind::Conditional(test, yes, no)))
    }

    fn closed_by(&mut self, mark: u8) -> Parsed {
        self.expression().and_then(|expr| self.expect(mark).map(|()| expr))
    }

    fn binary(&mut self) -> Parsed {
        let mut open = Vec::new();
        loop {
            let operand = self.unary()?;
            if let Some(whole) = self.attach(&mut open, operand)? {
                return Ok(whole);
            }
        }
    }

    /// Closes the chains that bind tighter than the next operator. Returns the whole if none follows.
    fn attach(&mut self, open: &mut Vec<OpenChain>, mut operand: Expr) -> Parsed<Option<Expr>> {
        let next = if let Token::Op(op) = self.token { Some(op) } else { None };
        let precedence = next.map_or(0, Op::precedence);
        while let Some(mut chain) = open.pop_if(|chain| chain.pending.precedence() > precedence) {
            chain.rest.push((chain.pending, operand));
            operand = self.node(Kind::Chain(chain.first, chain.rest.into()))?;
        }
        let Some(op) = next else { return Ok(Some(operand)) };
        match open.last_mut().filter(|chain| chain.pending.precedence() == precedence) {
            Some(chain) => chain.rest.push((std::mem::replace(&mut chain.pending, op), operand)),
            None => open.push(OpenChain { first: operand, rest: Vec::new(), pending: op }),
        }
        self.advance().map(|()| None)
    }

    fn unary(&mut self) -> Parsed {
        let prefixes = self.prefixes()?;
        self.primary()
            .and_then(|base| self.postfix(base))
            .and_then(|base| self.fallbacks(base))
            .and_then(|operand| self.prefixed(&prefixes, operand))
    }

    /// `?:` binds tighter than any prefix: `!a ?: b` is `!(a ?: b)`.
    fn fallbacks(&mut self, first: Expr) -> Parsed {
        let mut rest = Vec::new();
        while matches!(self.token, Token::Op(Op::Elvis)) {
            let prefixes = self.advance().and_then(|()| self.prefixes())?;
            let fallback = self.primary().and_then(|base| self.postfix(base));
            rest.push((Op::Elvis, fallback.and_then(|operand| self.prefixed(&prefixes, operand))?));
        }
        if rest.is_empty() { Ok(first) } else { self.node(Kind::Chain(first, rest.into())) }
    }

    fn prefixes(&mut self) -> Parsed<Vec<Unary>> {
        let mut prefixes = Vec::new();
        loop {
            prefixes.push(match self.token {
                Token::Op(Op::Add) => Unary::Plus,
                Token::Op(Op::Sub) => Unary::Minus,
                Token::Mark(b'!') => Unary::Not,
                Token::Mark(b'~') => Unary::Complement,
                _ => return Ok(prefixes),
            });
            self.advance()?;
        }
    }

    fn prefixed(&self, prefixes: &[Unary], operand: Expr) -> Parsed {
        prefixes.iter().rev().try_fold(operand, |operand, &op| match (op, operand.kind()) {
            (Unary::Minus, &Kind::Literal(Value::Int(i))) => Ok(i.wrapping_neg().into()),
            (Unary::Minus, &Kind::Literal(Value::Real(r))) => Ok((-r).into()),
            _ => self.node(Kind::Unary(op, operand)),
        })
    }

    fn postfix(&mut self, mut base: Expr) -> Parsed {
        loop {
            base = match self.token {
                Token::Mark(b'.') => self.select(base),
                Token::Mark(b'[') => self
                    .advance()
                    .and_then(|()| self.closed_by(b']'))
                    .and_then(|i| self.node(Kind::Index(base, i))),
                _ => return Ok(base),
            }?;
        }
    }

    fn select(&mut self, base: Expr) -> Parsed {
        self.advance()?;
        let name = self.name()?;
        self.node(match base.kind() {
            Kind::Attr(scope) if scope.is("my") => Kind::My(name),
            Kind::Attr(scope) if scope.is("target") => Kind::Target(name),
            _ => Kind::Select(base, name),
        })
    }

    fn primary(&mut self) -> Parsed {
        match self.token {
            Token::Name(ref name) => self.reference_or_call(name.clone()),
            Token::Mark(b'(') => self.parenthesised(),
            Token::Mark(b'{') => self.items(b'}').and_then(|items| self.checked(Expr::list(items))),
            Token::Mark(b'[') => self.ad(),
            _ => self.leaf(),
        }
    }

    fn leaf(&mut self) -> Parsed {
        if self.eat(b'.')? {
            return self.name().map(|name| Expr::new(Kind::Absolute(name)));
        }
        let Token::Literal(value) = &self.token else { return Err(self.expected("a value")) };
        let literal = value.clone().into();
        self.advance().map(|()| literal)
    }

    fn parenthesised(&mut self) -> Parsed {
        self.advance()?;
        self.closed_by(b')').and_then(|inner| self.node(Kind::Paren(inner)))
    }

    fn reference_or_call(&mut self, name: Name) -> Parsed {
        self.advance()?;
        if self.at(b'(') {
            self.items(b')').and_then(|args| self.call(name, args))
        } else {
            self.node(Kind::Attr(name))
        }
    }

    fn call(&self, name: Name, args: Vec<Expr>) -> Parsed {
        // The language has no other way to write these reals.
        if let [arg] = &args[..]
            && name.is("real")
            && let Kind::Literal(Value::Str(text)) = arg.kind()
            && let ("INF" | "-INF" | "NaN", Ok(real)) = (&**text, text.parse::<f64>())
        {
            return Ok(real.into());
        }
        self.node(Kind::Call(name, args.into()))
    }

    fn items(&mut self, close: u8) -> Parsed<Vec<Expr>> {
        let mut items = Vec::new();
        self.advance()?;
        while self.another_item(items.is_empty(), close)? {
            items.push(self.expression()?);
        }
        Ok(items)
    }

    fn another_item(&mut self, first: bool, close: u8) -> Parsed<bool> {
        if self.eat(close)? {
            return Ok(false);
        }
        if first || self.eat(b',')? {
            return Ok(true);
        }
        Err(self.expected(&format!("`,` or `{}`", close as char)))
    }

    fn ad(&mut self) -> Parsed {
        let mut attributes = Vec::new();
        self.advance()?;
        while let Some(name) = self.another_attribute(attributes.is_empty())? {
            attributes.push((name, self.expression()?));
        }
        self.node(Kind::Ad(Arc::new(attributes.into_iter().collect())))
    }

    fn another_attribute(&mut self, first: bool) -> Parsed<Option<Name>> {
        if !first && !self.at(b';') && !self.at(b']') {
            return Err(self.expected("`;` or `]`"));
        }
        while self.eat(b';')? {}
        if self.eat(b']')? {
            return Ok(None);
        }
        let name = self.name()?;
        self.expect(b'=').map(|()| Some(name))
    }
}
