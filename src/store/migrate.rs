//! Reads the state of release 0.1.0: an `id` file, and `memory` lines in the journal.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use serde::Deserialize;

use super::file::Stored;
use super::state::{State, random_id};
use super::{StoreError, journal};
use crate::plan::{Backoff, Backoffs};
use crate::pool::{ClassKey, ControllerId};
use crate::reconcile::Breaker;
use crate::units::NodeName;

const ID_FILE: &str = "id";

#[derive(Deserialize)]
struct Line {
    memory: Memory,
}

/// A change to the state. `None` takes a back-off away.
#[derive(Deserialize)]
struct Memory {
    /// It is a change from nothing, so no earlier line matters.
    whole: bool,
    nodes: BTreeMap<NodeName, Option<Backoff>>,
    classes: BTreeMap<ClassKey, Option<Backoff>>,
    breaker: Breaker,
}

/// `None` unless the folder is that release's.
pub(super) fn read(folder: &Path) -> Result<Option<State>, StoreError> {
    let path = folder.join(ID_FILE);
    let text = match fs::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.map_err(StoreError::at(&path))?,
    };
    let mut state = State::new(match text.trim().parse() {
        Ok(id) => ControllerId(id),
        // A crash or a full disk could leave the file empty.
        Err(_) if text.trim().is_empty() => random_id(),
        Err(_) => {
            return Err(StoreError::Damaged {
                without_it: State::WITHOUT_IT,
                path,
                cause: "expected a controller's number".into(),
            });
        }
    });
    // Each file began with a whole memory, unless a crash came just after its rotation.
    for age in [1, 0] {
        for line in journal::read_lines(&journal::path_of(folder, age))? {
            let Ok(Line { memory }) = serde_json::from_slice(&line) else { continue };
            if memory.whole {
                state.backoffs = Backoffs::default();
            }
            apply(memory.nodes, &mut state.backoffs.nodes);
            apply(memory.classes, &mut state.backoffs.classes);
            state.breaker = memory.breaker;
        }
    }
    Ok(Some(state))
}

/// Once the state file is written. Otherwise, deleting that would bring the old state back.
pub(super) fn finish(folder: &Path) {
    let _ = fs::remove_file(folder.join(ID_FILE));
}

fn apply<K: Ord>(changes: BTreeMap<K, Option<Backoff>>, to: &mut BTreeMap<K, Backoff>) {
    for (key, backoff) in changes {
        match backoff {
            Some(backoff) => to.insert(key, backoff),
            None => to.remove(&key),
        };
    }
}
