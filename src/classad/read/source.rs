//! A window that slides over the input.

use std::io::{ErrorKind, Read};

use crate::classad::lexer::excerpt;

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
    /// The most that is held of one attribute.
    attribute_bytes: usize,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    lines_dropped: usize,
    ended: bool,
}

enum Search<T> {
    Found(T),
    TooLong,
    Ended,
}

fn count_lines(bytes: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', bytes).count()
}

impl<'a> Source<'a> {
    pub fn new(input: &'a mut dyn Read, attribute_bytes: usize) -> Source<'a> {
        Source {
            input,
            attribute_bytes,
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

    /// Reads until `find` succeeds on what is unconsumed, of which it sees no more than an
    /// attribute may have.
    fn search<T>(&mut self, find: impl Fn(&[u8]) -> Option<T>) -> Result<Search<T>, Fault> {
        loop {
            if let Some(found) = find(self.head()) {
                return Ok(Search::Found(found));
            }
            if self.rest().len() >= self.attribute_bytes {
                return Ok(Search::TooLong);
            }
            if !self.extend()? {
                return Ok(Search::Ended);
            }
        }
    }

    /// As much of what is unconsumed as one attribute may have.
    pub fn head(&self) -> &[u8] {
        &self.buffer[self.start..self.end.min(self.start + self.attribute_bytes)]
    }

    /// Finds the end of something that must end. `None` means that it is too long to hold.
    pub fn measure<T>(&mut self, find: impl Fn(&[u8]) -> Option<T>) -> Result<Option<T>, Fault> {
        match self.search(find)? {
            Search::Found(found) => Ok(Some(found)),
            Search::TooLong => Ok(None),
            Search::Ended => Err(Fault::cut_off()),
        }
    }

    /// As `measure`, for something that no user can make long.
    pub fn require<T>(&mut self, find: impl Fn(&[u8]) -> Option<T>) -> Result<T, Fault> {
        self.measure(find)?.ok_or_else(|| self.expected("something shorter"))
    }

    /// Consumes, without holding it, all before the place that `scan` finds. It sees each byte once.
    pub fn skip(&mut self, mut scan: impl FnMut(&[u8]) -> Option<usize>) -> Result<(), Fault> {
        loop {
            if let Some(length) = scan(self.rest()) {
                self.consume(length);
                return Ok(());
            }
            self.start = self.end;
            if !self.extend()? {
                return Err(Fault::cut_off());
            }
        }
    }

    /// The length of the rest of the line, with its line break if it has one. Of a line that is
    /// too long to hold, it is that of [`Source::head`].
    pub fn line_length(&mut self) -> Result<usize, Fault> {
        Ok(match self.search(|rest| memchr::memchr(b'\n', rest))? {
            Search::Found(end) => end + 1,
            Search::TooLong | Search::Ended => self.head().len(),
        })
    }

    /// Whether `length`, from [`Source::line_length`], is only the start of the line.
    pub fn is_clipped(&self, length: usize) -> bool {
        length == self.attribute_bytes && !self.head().ends_with(b"\n")
    }

    /// Consumes a line of this `length`, and whatever was clipped from it.
    pub fn consume_line(&mut self, length: usize) -> Result<(), Fault> {
        if self.is_clipped(length) {
            return self.skip(|rest| memchr::memchr(b'\n', rest).map(|end| end + 1));
        }
        self.consume(length);
        Ok(())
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
        let mark = self.search(|rest| rest.get(1..)?.trim_ascii_start().first().copied())?;
        Ok(if let Search::Found(mark) = mark { Some(mark) } else { None })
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

/// As [`value_end`], for [`Source::skip`]. The tools print no comments, so it knows none.
pub fn value_skipper(separator: u8) -> impl FnMut(&[u8]) -> Option<usize> {
    let (mut depth, mut quote, mut escaped) = (0usize, None, false);
    move |text| {
        let mut at = 0;
        loop {
            if let Some(quote) = quote.filter(|_| !escaped) {
                // Most strings are names, which end before a vector search has got going.
                let near = text[at..].iter().take(16).position(|&it| it == quote || it == b'\\');
                at += near.or_else(|| memchr::memchr2(quote, b'\\', &text[at..]))?;
            }
            match (*text.get(at)?, quote) {
                _ if escaped => escaped = false,
                (b'\\', Some(_)) => escaped = true,
                (_, Some(_)) => quote = None,
                (byte @ (b'"' | b'\''), _) => quote = Some(byte),
                (b'[' | b'{' | b'(', _) => depth += 1,
                (b']' | b'}', _) if depth == 0 => return Some(at),
                (b']' | b'}' | b')', _) => depth = depth.saturating_sub(1),
                (byte, _) if byte == separator && depth == 0 => return Some(at),
                _ => {}
            }
            at += 1;
        }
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
