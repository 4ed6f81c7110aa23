//! The rule that verdicts are held to, and what a run has covered.

use std::fmt::Write;

use super::trial::Outcome;

const VERDICTS: [&str; 6] =
    ["runnable", "waiting", "blocked", "no_slot_type", "too_large", "unmatched"];

const FEATURES: [&str; 27] = [
    "partitionable",
    "static",
    "enrolled",
    "backfill slot",
    "backfill job",
    "cores",
    "memory",
    "disk",
    "custom resource",
    "any GPU",
    "require_gpus",
    "short form of require_gpus",
    "names a GPU",
    "resizable",
    "whole node",
    "at a quantum",
    "requests may be modified",
    "requests must be modified",
    "START reads leftovers",
    "START reads free GPUs",
    "START reads Owner",
    "START reads the clock",
    "wants more than it requests",
    "names a machine",
    "avoids machines",
    "names a slot",
    "avoids a slot",
];

/// A run of this many pairs must meet every verdict and every feature.
const FULL_RUN: usize = 300;

/// A difference that is known and kept.
struct Kept {
    reason: &'static str,
    covers: fn(&Pair) -> bool,
}

/// `docs/matching.md` lists them too.
const KEPT: [Kept; 3] = [
    Kept {
        reason: "before 25, a backfill slot may refuse room that primary jobs have left",
        covers: |pair| {
            pair.version < [25, 0, 0]
                && pair.has("backfill job")
                && (&*pair.verdict, pair.once_empty) == ("waiting", Some(Outcome::Refused))
        },
    },
    Kept {
        reason: "a startd cannot carve a slot for a GPU that is named by its Id",
        covers: |pair| {
            pair.has("partitionable")
                && pair.has("names a GPU")
                && pair.once_empty == Some(Outcome::Refused)
        },
    },
    Kept {
        reason: "a new static slot is taken to get a name and GPUs that the job accepts",
        covers: |pair| {
            let choosy =
                ["avoids a slot", "names a GPU", "require_gpus", "short form of require_gpus"];
            pair.has("static")
                && choosy.iter().any(|it| pair.has(it))
                && (&*pair.verdict, pair.once_empty) == ("blocked", Some(Outcome::Rejected))
        },
    },
];

/// A node and a job, with what Slotwright said and what the daemons did.
pub struct Pair {
    pub features: Vec<&'static str>,
    pub version: [u32; 3],
    pub verdict: String,
    pub as_it_is: Outcome,
    /// `None` if it had already started.
    pub once_empty: Option<Outcome>,
    /// All that it takes to set the pair up again.
    pub description: String,
}

pub fn starts_once_empty(verdict: &str) -> bool {
    matches!(verdict, "waiting" | "blocked")
}

impl Pair {
    fn agrees(&self) -> bool {
        let started = [Some(self.as_it_is), self.once_empty].map(|it| it == Some(Outcome::Starts));
        VERDICTS.contains(&&*self.verdict)
            && started == [self.verdict == "runnable", starts_once_empty(&self.verdict)]
    }

    fn has(&self, feature: &str) -> bool {
        self.features.contains(&feature)
    }
}

/// A row for each feature, and a column for each verdict.
fn table(pairs: &[Pair]) -> String {
    let row = |name: &str, cells: [String; 6]| {
        cells.iter().fold(format!("{name:28}"), |line, cell| format!("{line}{cell:>13}")) + "\n"
    };
    let counts = |wanted: &dyn Fn(&Pair) -> bool| {
        VERDICTS.map(|it| pairs.iter().filter(|p| p.verdict == it && wanted(p)).count().to_string())
    };
    let features = FEATURES.map(|feature| row(feature, counts(&|pair| pair.has(feature))));
    row("", VERDICTS.map(String::from)) + &features.concat() + &row("all", counts(&|_| true))
}

/// Prints the tally, and fails at a difference that is not kept.
pub fn judge(pairs: &[Pair]) {
    let mut report = table(pairs);
    let mut differing = Vec::from_iter(pairs.iter().filter(|pair| !pair.agrees()));
    let refused =
        |pair: &&Pair| [Some(pair.as_it_is), pair.once_empty].contains(&Some(Outcome::Refused));
    let (all, refused) = (pairs.len(), pairs.iter().filter(refused).count());
    writeln!(report, "{all} pairs, of which the startd refused {refused} after a match").unwrap();
    writeln!(report, "{} differ", differing.len()).unwrap();
    for Kept { reason, covers } in KEPT {
        let before = differing.len();
        differing.retain(|pair| !covers(pair));
        writeln!(report, "{} kept: {reason}", before - differing.len()).unwrap();
    }
    for Pair { verdict, as_it_is, once_empty, description, .. } in &differing {
        let found = format!("as it is, {as_it_is:?}; once empty, {once_empty:?}");
        writeln!(report, "\nDIFFERENT: {verdict}, but {found}\n{description}").unwrap();
    }
    // Written past the test's capture, so that a run that passes shows it too.
    std::io::Write::write_all(&mut std::io::stderr(), report.as_bytes()).unwrap();

    assert!(differing.is_empty(), "{} verdicts are not what the daemons did", differing.len());
    let mut features = pairs.iter().flat_map(|pair| &pair.features);
    assert_eq!(features.find(|it| !FEATURES.contains(it)), None, "the tally lacks a feature");
    if pairs.len() >= FULL_RUN {
        let verdicts = VERDICTS.iter().filter(|it| pairs.iter().all(|pair| pair.verdict != **it));
        let features = FEATURES.iter().filter(|it| !pairs.iter().any(|pair| pair.has(it)));
        assert_eq!(Vec::from_iter(verdicts.chain(features)), [&""; 0], "these were never met");
    }
}
