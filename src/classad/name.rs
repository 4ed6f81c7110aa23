//! Case-insensitive attribute names.
//!
//! There is no table of names for a job to fill. A name is freed with the last ad or expression
//! that has it, and two names are the same if the hashes of their folded texts are.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use super::limits;

/// An attribute's name. It keeps its spelling, but compares and sorts without regard to case.
#[derive(Clone)]
pub struct Name(Arc<Spelling>);

struct Spelling {
    key: Key,
    text: Box<str>,
}

/// What finds an attribute in an ad: 64 bits of SipHash, so that no name can be made to pass for
/// a given other one. Its order is the same in every thread and process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(pub(super) u64);

/// Many times the names in a pool's ads, so that few of them share a place.
const RECENT_NAMES: usize = 4096;
/// Longer names are rare. Leaving them out keeps a thread's cache under 600 KB.
const MAX_RECENT_BYTES: usize = 64;

thread_local! {
    /// Spares `ad.get("Memory")` the hash, and lets equal names share their text.
    static RECENT: RefCell<Vec<Option<Name>>> = RefCell::new(vec![None; RECENT_NAMES]);
}

impl Name {
    pub fn new(text: &str) -> Name {
        Name::with(text, Name::clone)
    }

    /// A name found in input, or the limit that it breaks.
    pub(super) fn bounded(text: &str) -> Result<Name, String> {
        if text.len() > limits::MAX_NAME_BYTES {
            let limit = limits::MAX_NAME_BYTES;
            return Err(format!("a name is longer than the limit of {limit} bytes"));
        }
        Ok(Name::new(text))
    }

    fn with<T>(text: &str, take: impl FnOnce(&Name) -> T) -> T {
        if text.len() > MAX_RECENT_BYTES {
            return take(&Name::spelled(text));
        }
        RECENT.with_borrow_mut(|recent| {
            match &mut recent[FxBuildHasher.hash_one(text) as usize % RECENT_NAMES] {
                Some(name) if name.as_str() == text => take(name),
                place => take(place.insert(Name::spelled(text))),
            }
        })
    }

    fn spelled(text: &str) -> Name {
        let mut hasher = DefaultHasher::new();
        hasher.write(text.to_ascii_lowercase().as_bytes());
        Name(Arc::new(Spelling { key: Key(hasher.finish()), text: text.into() }))
    }

    pub fn as_str(&self) -> &str {
        &self.0.text
    }

    pub fn key(&self) -> Key {
        self.0.key
    }

    pub fn is(&self, text: &str) -> bool {
        self.as_str().eq_ignore_ascii_case(text)
    }

    /// Tells whether anything still has this name.
    #[cfg(test)]
    pub fn watch(self) -> impl Fn() -> bool {
        let weak = Arc::downgrade(&self.0);
        move || weak.strong_count() > 0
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

impl From<&Name> for Name {
    fn from(name: &Name) -> Name {
        name.clone()
    }
}

impl From<&str> for Key {
    fn from(text: &str) -> Key {
        Name::with(text, Name::key)
    }
}

impl From<&String> for Key {
    fn from(text: &String) -> Key {
        text.as_str().into()
    }
}

impl From<&Name> for Key {
    fn from(name: &Name) -> Key {
        name.key()
    }
}

impl From<Name> for Key {
    fn from(name: Name) -> Key {
        name.key()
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
        self.key().hash(state);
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
