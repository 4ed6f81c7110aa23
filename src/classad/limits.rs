//! Every bound on untrusted text.

/// Levels in an expression's tree. Parsing, printing and dropping recurse on them, and must fit a
/// 2 MB stack in a debug build. A run of like operators is one level, however long.
pub const MAX_NESTING: usize = 300;

/// Levels in one evaluation, summed over the attributes that it passes through. Also for the stack.
pub const MAX_EVAL_DEPTH: usize = 600;

/// Work in one evaluation: stops `a = b + b; b = c + c; ...` in milliseconds. A step is one
/// operand, one list item or [`BYTES_PER_STEP`] of a string.
pub const MAX_EVAL_STEPS: usize = 1_000_000;
pub const BYTES_PER_STEP: usize = 32;

/// Bytes in an expression from anywhere, such as a policy or a snapshot. Its tree takes up to forty times as many.
pub const MAX_EXPRESSION_BYTES: usize = 16 << 20;

/// Bytes in an attribute's name. HTCondor's own are under 64.
pub const MAX_NAME_BYTES: usize = 512;

/// Bytes in one attribute of a dump: room for a `Requirements` that lists 5,000 machines.
pub const MAX_ATTRIBUTE_BYTES: usize = 256 << 10;

/// Attributes in one ad of a dump. A job has 200, and a slot that copies a dozen attributes from
/// each of 256 others has 3,500.
pub const MAX_ATTRIBUTES: usize = 10_000;

/// Terms that one ad of a dump may add to those of the ads before it. A term is an operand, a list
/// item or [`BYTES_PER_TERM`] of a string, and takes about 100 bytes to hold. A whole ad has 500.
pub const MAX_AD_TERMS: usize = 50_000;
pub const BYTES_PER_TERM: usize = 256;

/// Terms that one owner's ads may add to a dump, beyond [`FREE_TERMS`] for each ad: 20 MB or so.
/// The allowance covers a job's own id, arguments, files and `Requirements`, so that a queue is
/// never too deep.
pub const MAX_OWNER_TERMS: usize = 200_000;
pub const FREE_TERMS: usize = 128;

/// States of one pattern, with its counted repeats written out: room for a list of 2,000 hosts.
pub const MAX_PATTERN_STATES: usize = 30_000;

/// Backtracks in one search, which then takes a few milliseconds.
pub const MAX_BACKTRACKS: usize = 100_000;

/// Bytes of compiled patterns that are kept for the next use: several hundred usual ones.
pub const MAX_CACHED_PATTERN_BYTES: usize = 32 << 20;
