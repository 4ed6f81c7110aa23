//! Every bound on untrusted text. `docs/classads.md` states them.

/// Levels in an expression's tree. Parsing, printing and dropping recurse on them, and must fit a
/// 2 MB stack in a debug build. A run of like operators is one level, however long.
pub const NESTING: usize = 300;

/// Levels in one evaluation, summed over the attributes that it passes through. Also for the stack.
pub const EVAL_DEPTH: usize = 600;

/// Work in one evaluation: stops `a = b + b; b = c + c; ...` in milliseconds. A step is one
/// operand, one list item or [`BYTES_PER_STEP`] of a string.
pub const EVAL_STEPS: usize = 1_000_000;
pub const BYTES_PER_STEP: usize = 32;

/// Bytes in one attribute, which the reader must hold whole.
pub const ATTRIBUTE_BYTES: usize = 16 << 20;

/// Bytes in an attribute's name, and distinct names in a process. Names are never freed, so
/// together these bound what a year of polling can leak.
pub const NAME_BYTES: usize = 512;
pub const NAMES: usize = 500_000;
