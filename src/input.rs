//! Opens a user's file as UTF-8 text, however it was compressed or encoded.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const BUFFER_BYTES: usize = 64 << 10;

/// The most text in a dump, which is read as a stream: several million whole ads.
pub const MAX_STREAMED_BYTES: u64 = 32 << 30;

/// The most text in a file or a reply that is held whole. A snapshot of 200,000 slots and a
/// million jobs has under half of it.
pub const MAX_HELD_BYTES: u64 = 2 << 30;

/// A reader that fails once it has given more than `limit` bytes, so that an endless stream or a
/// small archive of a vast file is refused.
pub fn limited<R: Read>(input: R, limit: u64) -> Limited<R> {
    Limited { input, limit, given: 0 }
}

pub struct Limited<R> {
    input: R,
    limit: u64,
    given: u64,
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        self.given += length as u64;
        if self.given > self.limit { Err(too_large(self.limit)) } else { Ok(length) }
    }
}

pub fn too_large(limit: u64) -> io::Error {
    let message = format!("it is larger than the limit of {} MB", limit >> 20);
    io::Error::new(io::ErrorKind::FileTooLarge, message)
}

/// All that is left of `input`.
pub fn read_whole(input: impl Read) -> io::Result<String> {
    io::read_to_string(limited(input, MAX_HELD_BYTES))
}

/// Opens `path`, or standard input for `-`.
///
/// Gzip and UTF-16 are recognised by their first bytes. A byte that is not UTF-8 becomes U+FFFD.
pub fn open(path: &Path) -> io::Result<Box<dyn BufRead + Send>> {
    if is_stdin(path) { decode(io::stdin()) } else { decode(File::open(path)?) }
}

/// What messages call `path`.
pub fn label(path: &Path) -> String {
    if is_stdin(path) { "standard input".to_owned() } else { path.display().to_string() }
}

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

fn decode(mut raw: impl Read + Send + 'static) -> io::Result<Box<dyn BufRead + Send>> {
    // A pipe may deliver the magic one byte at a time.
    let mut magic = Vec::new();
    raw.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut magic)?;
    let compressed = magic == GZIP_MAGIC;
    let raw = Cursor::new(magic).chain(raw);
    let bytes: Box<dyn Read + Send> =
        if compressed { Box::new(MultiGzDecoder::new(raw)) } else { Box::new(raw) };
    let text = DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding_rs::UTF_8))
        .bom_override(true)
        .strip_bom(true)
        .build_with_buffer(bytes, vec![0; BUFFER_BYTES])?;
    Ok(Box::new(BufReader::with_capacity(BUFFER_BYTES, text)))
}
