//! The oldest idle job of each of one user's classes, in the order in which a schedd offers them.

use crate::sim::workload::{ClassId, JobId};
use crate::units::Size;

/// A run is split in two at this length. A search skips whole runs, so a queue in which every job
/// is a class of its own costs little more to search than one of a few classes.
const MAX_RUN: usize = 64;

pub type Head = (JobId, ClassId);

#[derive(Clone, Debug, Default)]
pub struct Heads {
    /// In order, and none is empty.
    runs: Vec<Run>,
}

#[derive(Clone, Debug)]
struct Run {
    /// In order, each with its request.
    heads: Vec<(Head, Size)>,
    /// The least that any asks for, of each resource.
    least: Size,
}

impl Run {
    fn new(heads: Vec<(Head, Size)>) -> Self {
        Self { least: least(&heads), heads }
    }
}

fn least(heads: &[(Head, Size)]) -> Size {
    heads.iter().map(|(_, request)| *request).reduce(Size::min_each).unwrap_or(Size::ZERO)
}

impl Heads {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = Head> {
        self.runs.iter().flat_map(|run| &run.heads).map(|(head, _)| *head)
    }

    /// The run that has this head, or would.
    fn run_of(&self, head: Head) -> usize {
        self.runs.partition_point(|run| run.heads[0].0 <= head).saturating_sub(1)
    }

    pub fn insert(&mut self, head: Head, request: Size) {
        let at = self.run_of(head);
        let Some(run) = self.runs.get_mut(at) else {
            return self.runs.push(Run::new(vec![(head, request)]));
        };
        run.heads.insert(run.heads.partition_point(|(other, _)| *other < head), (head, request));
        run.least = run.least.min_each(request);
        if run.heads.len() > MAX_RUN {
            let later = Run::new(run.heads.split_off(MAX_RUN / 2));
            run.least = least(&run.heads);
            self.runs.insert(at + 1, later);
        }
    }

    pub fn remove(&mut self, head: Head) {
        let at = self.run_of(head);
        let Some(run) = self.runs.get_mut(at) else { return };
        run.heads.retain(|(other, _)| *other != head);
        run.least = least(&run.heads);
        if run.heads.is_empty() {
            self.runs.remove(at);
        }
    }

    /// Those past `after` whose requests fit in `room`.
    pub fn fitting(&self, room: Size, after: Option<Head>) -> impl Iterator<Item = Head> {
        let runs = self.runs[after.map_or(0, |head| self.run_of(head))..].iter();
        let heads = runs.filter(move |run| run.least.fits_in(room)).flat_map(|run| &run.heads);
        heads.filter(move |(head, size)| Some(*head) > after && size.fits_in(room)).map(|it| it.0)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_search_finds_what_a_plain_list_would() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut heads, mut plain) = (Heads::default(), BTreeMap::new());
        for _ in 0..3000 {
            let head = (random.usize(..500), 0);
            let size = Size::new(random.u32(1..9), random.u64(1..999), 0);
            if plain.remove(&head).is_some() {
                heads.remove(head);
            } else {
                heads.insert(head, size);
                plain.insert(head, size);
            }
            let after = random.bool().then(|| (random.usize(..500), 0));
            let fitting = plain.iter().filter(|(at, it)| Some(**at) > after && it.fits_in(size));
            assert!(heads.fitting(size, after).eq(fitting.map(|(head, _)| *head)));
        }
        assert!(heads.runs.len() > 3);
    }
}
