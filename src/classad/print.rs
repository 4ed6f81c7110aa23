//! Prints expressions, values and ads.

use std::fmt::{self, Write};

use super::expr::{Kind, Op, Unary};
use super::lexer::{is_name_byte, keyword};
use super::{Ad, Expr, Name, Value};

/// `text` as a string literal in the new syntax.
pub fn quote(text: &str) -> String {
    Value::from(text).to_string()
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
    /// The new syntax, with reals in the fewest digits that read back the same.
    New,
    /// The long form's syntax, which escapes only quotes.
    Old,
    /// What HTCondor's `string()` and `unparse()` give.
    Unparse,
}

pub(super) struct Printer<'a> {
    out: &'a mut dyn Write,
    style: Style,
}

/// What `print` writes in HTCondor's own spelling.
pub(super) fn unparsed(print: impl FnOnce(&mut Printer) -> fmt::Result) -> String {
    let mut text = String::new();
    print(&mut Printer { out: &mut text, style: Style::Unparse }).expect("a string takes any text");
    text
}

impl Printer<'_> {
    fn text(&mut self, text: &str) -> fmt::Result {
        self.out.write_str(text)
    }

    fn then(&mut self, text: &str, expr: &Expr) -> fmt::Result {
        self.text(text).and_then(|()| self.expr(expr))
    }

    pub fn expr(&mut self, expr: &Expr) -> fmt::Result {
        match expr.kind() {
            Kind::Literal(value) => self.value(value),
            Kind::Attr(name) => self.name("", name),
            Kind::My(name) => self.name("MY.", name),
            Kind::Target(name) => self.name("TARGET.", name),
            Kind::Absolute(name) => self.name(".", name),
            Kind::Select(base, name) => self.expr(base).and_then(|()| self.name(".", name)),
            Kind::Index(base, index) => {
                self.expr(base).and_then(|()| self.then("[", index)).and_then(|()| self.text("]"))
            }
            Kind::Paren(inner) => self.then("(", inner).and_then(|()| self.text(")")),
            Kind::Unary(op, operand) => self.prefix(*op).and_then(|()| self.expr(operand)),
            Kind::Chain(first, rest) => {
                self.expr(first)?;
                rest.iter()
                    .try_for_each(|(op, e)| self.operator(*op).and_then(|()| self.then(" ", e)))
            }
            Kind::Conditional(test, yes, no) => self
                .expr(test)
                .and_then(|()| self.then(" ? ", yes))
                .and_then(|()| self.then(" : ", no)),
            Kind::Call(name, args) => {
                self.name("", name).and_then(|()| self.items("(", args, Self::expr, ")"))
            }
            Kind::List(items) => self.items("{ ", items, Self::expr, " }"),
            Kind::Ad(ad) => self.ad(ad),
            Kind::Unreadable(text) => self.text(text),
        }
    }

    pub fn value(&mut self, value: &Value) -> fmt::Result {
        match value {
            Value::List(list) => match list.source() {
                Some(source) if self.style == Style::Unparse => self.expr(source),
                _ => self.items("{ ", list, Self::value, " }"),
            },
            Value::Ad(record) => self.ad(&record.ad),
            Value::Undefined => self.text("undefined"),
            Value::Error => self.text("error"),
            Value::Bool(b) => write!(self.out, "{b}"),
            Value::Int(i) => write!(self.out, "{i}"),
            Value::Real(r) => self.real(*r),
            Value::Str(text) => self.quoted(text, '"'),
            Value::AbsTime(seconds, offset) => write!(self.out, "absTime({seconds},{offset})"),
            Value::RelTime(seconds) => write!(self.out, "relTime({seconds:?})"),
        }
    }

    fn prefix(&mut self, op: Unary) -> fmt::Result {
        self.text(if self.style == Style::Unparse { " " } else { "" })?;
        self.text(match op {
            Unary::Plus => "+",
            Unary::Minus => "-",
            Unary::Not => "!",
            Unary::Complement => "~",
        })
    }

    fn operator(&mut self, op: Op) -> fmt::Result {
        match (op, self.style) {
            (Op::Is, Style::Unparse) => self.text(" is"),
            (Op::Isnt, Style::Unparse) => self.text(" isnt"),
            _ => write!(self.out, " {}", op.symbol()),
        }
    }

    fn items<T>(
        &mut self,
        open: &str,
        items: &[T],
        print: fn(&mut Self, &T) -> fmt::Result,
        close: &str,
    ) -> fmt::Result {
        self.text(open)?;
        for (index, item) in items.iter().enumerate() {
            self.text(if index == 0 { "" } else { "," })?;
            print(self, item)?;
        }
        self.text(close)
    }

    fn ad(&mut self, ad: &Ad) -> fmt::Result {
        self.text("[ ")?;
        for (index, (name, expr)) in ad.sorted().into_iter().enumerate() {
            self.name(if index == 0 { "" } else { "; " }, name)?;
            self.then(" = ", expr)?;
        }
        self.text(" ]")
    }

    fn name(&mut self, prefix: &str, name: &Name) -> fmt::Result {
        let name = name.as_str();
        let plain =
            name.starts_with(|c: char| !c.is_ascii_digit()) && name.bytes().all(is_name_byte);
        self.text(prefix)?;
        if plain && keyword(name).is_none() { self.text(name) } else { self.quoted(name, '\'') }
    }

    fn real(&mut self, real: f64) -> fmt::Result {
        if real.is_nan() {
            self.text("real(\"NaN\")")
        } else if real.is_infinite() {
            self.text(if real < 0.0 { "real(\"-INF\")" } else { "real(\"INF\")" })
        } else if self.style == Style::Unparse && real != 0.0 {
            let text = format!("{real:.15E}");
            let (digits, exponent) = text.split_once('E').ok_or(fmt::Error)?;
            write!(self.out, "{digits}E{:+03}", exponent.parse::<i32>().map_err(|_| fmt::Error)?)
        } else {
            write!(self.out, "{real:?}")
        }
    }

    fn quoted(&mut self, text: &str, quote: char) -> fmt::Result {
        self.out.write_char(quote)?;
        for c in text.chars() {
            match c {
                _ if c == quote => write!(self.out, "\\{c}"),
                // The old syntax cannot hold a line break, but a line must not end here.
                '\n' => self.text("\\n"),
                '\r' => self.text("\\r"),
                _ if self.style == Style::Old => self.out.write_char(c),
                '\\' => self.text("\\\\"),
                '\t' => self.text("\\t"),
                _ if c.is_control() => {
                    c.to_string().bytes().try_for_each(|byte| write!(self.out, "\\{byte:03o}"))
                }
                _ => self.out.write_char(c),
            }?;
        }
        self.out.write_char(quote)
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Printer { out: f, style: Style::New }.expr(self)
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Printer { out: f, style: Style::New }.value(self)
    }
}

/// The long form: one line for each attribute, sorted by name.
impl fmt::Display for Ad {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut printer = Printer { out: f, style: Style::Old };
        self.sorted().into_iter().try_for_each(|(name, expr)| {
            printer.name("", name)?;
            printer.then(" = ", expr)?;
            printer.text("\n")
        })
    }
}

impl fmt::Debug for Ad {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Printer { out: f, style: Style::New }.ad(self)
    }
}
