//! Interned, case-insensitive attribute names.

use std::cell::Cell;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::{LazyLock, Mutex, PoisonError};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::limits;

/// An attribute's name. It keeps its spelling, but compares and sorts without regard to case.
#[derive(Clone, Copy)]
pub struct Name(&'static Spelling);

struct Spelling {
    key: u32,
    text: Box<str>,
}

#[derive(Default)]
struct Table {
    spellings: std::collections::HashMap<&'static str, Name>,
    keys: FxHashMap<u32, Name>,
}

static TABLE: LazyLock<Mutex<Table>> = LazyLock::new(Mutex::default);

const RECENT_NAMES: usize = 2048;

thread_local! {
    /// Spares `ad.get("Memory")` the table's lock.
    static RECENT: [Cell<Option<Name>>; RECENT_NAMES] = const { [const { Cell::new(None) }; RECENT_NAMES] };
}

impl Table {
    /// The key is a hash of the folded text, so that the order of keys does not depend on which
    /// thread met a name first. A collision takes the next free key.
    fn key_for(&self, text: &str) -> u32 {
        let mut key = FxBuildHasher.hash_one(text.to_ascii_lowercase()) as u32;
        while self.keys.get(&key).is_some_and(|other| !other.as_str().eq_ignore_ascii_case(text)) {
            key = key.wrapping_add(1);
        }
        key
    }

    fn intern(&mut self, text: &str, capacity: usize) -> Option<Name> {
        if let Some(&name) = self.spellings.get(text) {
            return Some(name);
        }
        let key = self.key_for(text);
        if self.spellings.len() >= capacity {
            return self.keys.get(&key).copied();
        }
        let name = Name(Box::leak(Box::new(Spelling { key, text: text.into() })));
        self.spellings.insert(name.as_str(), name);
        self.keys.entry(key).or_insert(name);
        Some(name)
    }
}

impl Name {
    /// Interns a name that the program chose.
    pub fn new(text: &str) -> Name {
        Name::intern(text, usize::MAX).expect("an unbounded table has room")
    }

    /// Interns a name found in input, or says which limit it breaks.
    pub(super) fn bounded(text: &str) -> Result<Name, String> {
        if text.len() > limits::NAME_BYTES {
            return Err(format!("a name is longer than the limit of {} bytes", limits::NAME_BYTES));
        }
        Name::intern(text, limits::NAMES)
            .ok_or_else(|| format!("more distinct names than the limit of {}", limits::NAMES))
    }

    /// The name, if any ad could have it.
    pub(super) fn existing(text: &str) -> Option<Name> {
        Name::intern(text, 0)
    }

    fn intern(text: &str, capacity: usize) -> Option<Name> {
        RECENT.with(|recent| {
            let cached = &recent[FxBuildHasher.hash_one(text) as usize % RECENT_NAMES];
            if cached.get().is_none_or(|name| name.as_str() != text) {
                cached.set(
                    TABLE.lock().unwrap_or_else(PoisonError::into_inner).intern(text, capacity),
                );
            }
            cached.get()
        })
    }

    pub fn as_str(&self) -> &'static str {
        &self.0.text
    }

    /// Equal for equal names only. Cheaper to sort by than the text.
    pub(super) fn key(self) -> u32 {
        self.0.key
    }

    pub(super) fn is(self, text: &str) -> bool {
        self.as_str().eq_ignore_ascii_case(text)
    }
}

/// Orders as C's `strcasecmp` does.
pub(super) fn compare_folded(a: &str, b: &str) -> Ordering {
    a.bytes().map(|c| c.to_ascii_lowercase()).cmp(b.bytes().map(|c| c.to_ascii_lowercase()))
}

impl From<&str> for Name {
    fn from(text: &str) -> Name {
        Name::new(text)
    }
}

impl From<&String> for Name {
    fn from(text: &String) -> Name {
        Name::new(text)
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Name) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Name {}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u32(self.key());
    }
}

impl Ord for Name {
    fn cmp(&self, other: &Name) -> Ordering {
        if self == other { Ordering::Equal } else { compare_folded(self.as_str(), other.as_str()) }
    }
}

impl PartialOrd for Name {
    fn partial_cmp(&self, other: &Name) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.as_str())
    }
}
