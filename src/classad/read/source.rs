//! A window that slides over the input.

use std::io::{ErrorKind, Read};

use crate::classad::lexer::excerpt;
use crate::classad::limits;

/// Why reading stopped. The source knows where.
pub struct Fault(pub String);

impl Fault {
    pub fn cut_off() -> Fault {
        Fault("the dump is cut off: it ends before its last ad or list does".to_owned())
    }
}

impl From<String> for Fault {
    fn from(cause: String) -> Fault {
        Fault(cause)
    }
}

/// Small enough to stay in the processor's cache. It grows for an attribute that needs more.
const WINDOW_BYTES: usize = 128 << 10;

pub struct Source<'a> {
    input: &'a mut dyn Read,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    lines_dropped: usize,
    ended: bool,
}

fn count_lines(bytes: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', bytes).count()
}

impl<'a> Source<'a> {
    pub fn new(input: &'a mut dyn Read) -> Source<'a> {
        Source {
            input,
            buffer: vec![0; WINDOW_BYTES],
            start: 0,
            end: 0,
            lines_dropped: 0,
            ended: false,
        }
    }

    /// What has been read and not consumed.
    pub fn rest(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    pub fn consume(&mut self, length: usize) {
        self.start += length;
    }

    pub fn line(&self) -> usize {
        1 + self.lines_dropped + count_lines(&self.buffer[..self.start])
    }

    /// Reads more, and says whether there was any. It fills the window, so that a pipe's small
    /// reads do not make `measure` start over for each one.
    fn extend(&mut self) -> Result<bool, Fault> {
        self.lines_dropped += count_lines(&self.buffer[..self.start]);
        self.buffer.copy_within(self.start..self.end, 0);
        let kept = self.end - self.start;
        (self.start, self.end) = (0, kept);
        if kept >= limits::ATTRIBUTE_BYTES {
            return Err(Fault(format!(
                "an attribute is longer than the limit of {} MB",
                limits::ATTRIBUTE_BYTES >> 20
            )));
        }
        if kept == self.buffer.len() {
            self.buffer.resize(kept * 2, 0);
        }
        while !self.ended && self.end < self.buffer.len() {
            match self.input.read(&mut self.buffer[self.end..]) {
                Ok(0) => self.ended = true,
                Ok(length) => self.end += length,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => {
                    self.start = self.end;
                    let cut = error.kind() == ErrorKind::UnexpectedEof;
                    return Err(if cut { Fault::cut_off() } else { Fault(error.to_string()) });
                }
            }
        }
        Ok(self.end > kept)
    }

    /// Reads until `find` succeeds on what is unconsumed. `None` means that the input ended first.
    pub fn measure<T>(&mut self, find: impl Fn(&[u8]) -> Option<T>) -> Result<Option<T>, Fault> {
        loop {
            let found = find(self.rest());
            if found.is_some() || !self.extend()? {
                return Ok(found);
            }
        }
    }

    /// As `measure`, for something that must be there.
    pub fn require<T>(&mut self, find: impl Fn(&[u8]) -> Option<T>) -> Result<T, Fault> {
        self.measure(find)?.ok_or_else(Fault::cut_off)
    }

    /// The length of the rest of the line, with its line break if it has one.
    pub fn line_length(&mut self) -> Result<usize, Fault> {
        let end = self.measure(|rest| memchr::memchr(b'\n', rest))?;
        Ok(end.map_or(self.rest().len(), |end| end + 1))
    }

    /// Consumes white space, and returns the byte after it.
    pub fn skip_blanks(&mut self) -> Result<Option<u8>, Fault> {
        // Files that were joined have a byte-order mark at each seam.
        const BOM: &[u8] = "\u{feff}".as_bytes();
        loop {
            self.start = self.end - self.rest().trim_ascii_start().len();
            if self.rest().len() < BOM.len() && self.extend()? {
                continue;
            }
            if !self.rest().starts_with(BOM) {
                return Ok(self.rest().first().copied());
            }
            self.consume(BOM.len());
        }
    }

    /// As `skip_blanks`, where the input must go on.
    pub fn next_mark(&mut self) -> Result<u8, Fault> {
        self.skip_blanks()?.ok_or_else(Fault::cut_off)
    }

    /// The first byte after the next one that is not white space.
    pub fn second_mark(&mut self) -> Result<Option<u8>, Fault> {
        self.measure(|rest| rest.get(1..)?.trim_ascii_start().first().copied())
    }

    pub fn expected(&self, what: &str) -> Fault {
        let line = self.rest().split(|&byte| byte == b'\n').next().unwrap_or_default();
        Fault(format!("expected {what}, but found `{}`", excerpt(&String::from_utf8_lossy(line))))
    }

    /// Reads a bracketed list whose items start with `open` and are separated by commas.
    pub fn list(
        &mut self,
        open: u8,
        close: u8,
        mut item: impl FnMut(&mut Source) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.consume(1);
        loop {
            match self.next_mark()? {
                b',' => self.consume(1),
                mark if mark == open => item(self)?,
                mark if mark == close => {
                    self.consume(1);
                    return Ok(());
                }
                _ => return Err(self.expected("an ad")),
            }
        }
    }
}

/// The position after the quote that closes the one at `open`.
pub fn after_quoted(text: &[u8], open: usize) -> Option<usize> {
    let mut at = open + 1;
    loop {
        at += memchr::memchr2(text[open], b'\\', text.get(at..)?)?;
        if text[at] != b'\\' {
            return Some(at + 1);
        }
        at += 2;
    }
}

/// The position of the first `separator` or closing bracket outside any quotes, comments or brackets.
pub fn value_end(text: &[u8], mut at: usize, separator: u8) -> Option<usize> {
    let mut depth = 0usize;
    loop {
        match *text.get(at)? {
            b'"' | b'\'' => at = after_quoted(text, at)? - 1,
            b'/' => at += comment_length(&text[at..])?.saturating_sub(1),
            b'[' | b'{' | b'(' => depth += 1,
            b']' | b'}' if depth == 0 => return Some(at),
            b']' | b'}' | b')' => depth = depth.saturating_sub(1),
            byte if byte == separator && depth == 0 => return Some(at),
            _ => {}
        }
        at += 1;
    }
}

/// The length of the comment that starts at a slash, which is 0 if none does.
pub fn comment_length(text: &[u8]) -> Option<usize> {
    match text.get(1)? {
        b'/' => memchr::memchr(b'\n', text),
        b'*' => memchr::memmem::find(&text[2..], b"*/").map(|length| length + 4),
        _ => Some(0),
    }
}
