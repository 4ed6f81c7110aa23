//! Someone else's `condor_drain`, under a retirement time that lets every job finish.

use std::time::Duration;

use super::{Engine, Event};
use crate::pool::Drain;
use crate::sim::inputs::Ask;
use crate::units::{Size, Time};

/// What a site's config adds to a plain drain.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DrainTerms {
    /// A job may still start if its declared limit ends within this long of the drain's beginning.
    pub short_jobs: Option<Duration>,
    /// After the drain, the node takes only jobs with these cores or this memory, for two cycles.
    pub keep_for: Option<Size>,
}

const KEPT_CYCLES: u32 = 2;

/// What those terms do to a node's `START`.
#[derive(Clone, Copy, Debug, Default)]
pub enum SiteRule {
    #[default]
    Open,
    Draining {
        since: Time,
        terms: DrainTerms,
    },
    Kept {
        least: Size,
        until: Time,
    },
}

impl SiteRule {
    pub fn fills_drain(self) -> bool {
        matches!(self, Self::Draining { terms, .. } if terms.short_jobs.is_some())
    }

    pub fn admits(self, ask: &Ask, now: Time) -> bool {
        match self {
            Self::Open => true,
            Self::Draining { since, terms } => {
                ask.limit.zip(terms.short_jobs).is_some_and(|(it, most)| now + it <= since + most)
            }
            Self::Kept { least, until } => {
                now > until || ask.request.cpus >= least.cpus || ask.request.memory >= least.memory
            }
        }
    }
}

impl Engine {
    /// The node resumes by itself once it is empty.
    pub fn drain(&mut self, node: usize, reason: &str, terms: DrainTerms) {
        let startd = &mut self.nodes[node];
        if !startd.is_idle() {
            startd.drain = Some(Drain::Theirs(reason.to_owned()));
            startd.site_rule = SiteRule::Draining { since: self.now, terms };
            self.counts.drains += 1;
            self.changes += 1;
            self.relist(node);
        }
    }

    /// Ends the node's drain, and keeps the room if the drain's terms say so.
    pub fn resume(&mut self, node: usize) {
        let rule = self.nodes[node].site_rule;
        self.cancel_drain(node);
        if let SiteRule::Draining { terms: DrainTerms { keep_for: Some(least), .. }, .. } = rule {
            let until = self.now + self.timings.negotiation * KEPT_CYCLES;
            self.nodes[node].site_rule = SiteRule::Kept { least, until };
            self.schedule(until + Duration::from_secs(1), node, Event::LeaseEnds);
        }
    }

    /// Opens the node to every job.
    pub fn cancel_drain(&mut self, node: usize) {
        (self.nodes[node].drain, self.nodes[node].site_rule) = (None, SiteRule::Open);
        self.changes += 1;
        self.relist(node);
    }
}
