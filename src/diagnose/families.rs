//! Sorts slots into families that every class in the queue treats alike, and says which families
//! each class's fixed clauses, and the slots' own, leave it.
//!
//! A clause that avoids a few machines does not count for a *kin*, and only parts those machines
//! from theirs. So thousands of jobs that each avoid another machine make thousands of families of
//! one kin. The planner sees no more than [`MAX_POOLS`] of these: see [`Families::pool`].

use std::rc::Rc;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::jobs::Tests;
use super::partition::Partition;
use super::slots::{Sizing, SlotSides};
use super::table::{Answer, Answers, Question};
use crate::classad::Ad;
use crate::pool::ProfileId;

/// Each further one is another kind of node in the integer program.
const MAX_POOLS: usize = 8;

pub type Kin = u32;

#[derive(Default)]
pub struct Families {
    pub of_profile: Vec<u32>,
    pub all: Vec<Member>,
    /// For each kin, its pools.
    pub pools: Vec<Vec<usize>>,
    pub audiences: Vec<Audience>,
    /// For each of the tests that were given.
    pub placings: Vec<Placing>,
}

pub struct Member {
    pub kin: Kin,
    /// The family that stands for it in the planner, which is mostly itself. A class can use a pool
    /// only if it can use all its members.
    pub pool: usize,
    pub members: Vec<usize>,
}

pub struct Placing {
    pub audience: usize,
    /// The families that it avoids, and their pools, in order.
    pub shuns: Vec<usize>,
}

/// What is the same for classes that differ only in sized clauses and in the machines they avoid.
pub struct Audience {
    /// The kins whose fixed clauses and its own all hold, in order, each with its place in `settings`.
    pub accepted: Vec<(Kin, usize)>,
    pub settings: Vec<Rc<Setting>>,
    /// The kins for which its own hold, in order.
    pub wanted: Vec<Kin>,
    /// The kins for which no fixed clause fails and some cannot be evaluated, in order.
    pub doubted: Vec<Kin>,
    /// A profile that passes as many of its own clauses as any, taken in turn.
    pub nearest: Option<ProfileId>,
    /// Why it may match more, if it may.
    pub unknown: Option<Arc<str>>,
}

/// Slots on which one class's sized clauses, and their own, come out alike.
pub struct Setting {
    pub sample: ProfileId,
    pub key: Rc<SettingKey>,
}

#[derive(PartialEq, Eq, Hash)]
pub struct SettingKey {
    pub sizing: Rc<Sizing>,
    answers: Vec<Answer>,
}

/// The kinds of profile for which some clauses all hold.
#[derive(Clone)]
struct Holding {
    surely: FixedBitSet,
    /// These include those for which some cannot be evaluated.
    maybe: FixedBitSet,
    cause: Option<Arc<str>>,
}

impl Holding {
    fn new(kinds: usize, answer: &Answer) -> Self {
        let none = FixedBitSet::with_capacity(kinds);
        let mut holding = Self { surely: none.clone(), maybe: none, cause: None };
        holding.surely.set_range(.., *answer == Answer::Holds(true));
        holding.maybe.set_range(.., *answer != Answer::Holds(false));
        holding.note(answer);
        holding
    }

    fn set(&mut self, kind: usize, answer: &Answer) {
        self.surely.set(kind, *answer == Answer::Holds(true));
        self.maybe.set(kind, *answer != Answer::Holds(false));
        self.note(answer);
    }

    fn note(&mut self, answer: &Answer) {
        if let Answer::Unknown(cause) = answer {
            self.cause.get_or_insert_with(|| cause.to_string().into());
        }
    }

    fn and(&mut self, other: &Self) {
        self.surely.intersect_with(&other.surely);
        self.maybe.intersect_with(&other.maybe);
        self.cause = self.cause.take().or_else(|| other.cause.clone());
    }
}

/// The answers that the families follow from.
pub struct Evidence<'a> {
    pub slots: &'a SlotSides,
    /// What the profiles answer to the jobs' questions.
    pub of_profiles: &'a dyn Fn(&Question) -> &'a Answers,
    /// For each slot side and each of its fixed clauses, what the jobs answer.
    pub of_jobs: &'a [Vec<Rc<Answers>>],
    /// The row there of what each job shows.
    pub rows: &'a FxHashMap<&'a Ad, usize>,
}

/// One for each kind.
type Settings = Rc<[Rc<Setting>]>;

/// Profiles that give the same answers, but to clauses that avoid a few.
struct Kinds<'a> {
    evidence: &'a Evidence<'a>,
    kind_of: Vec<u32>,
    samples: Vec<ProfileId>,
    clauses: FxHashMap<&'a Question, Holding>,
    welcomes: FxHashMap<&'a Ad, Holding>,
    /// What their fixed clauses say of most jobs, and for each row of jobs the kinds that may say
    /// something else.
    usual_welcome: Holding,
    unusual: Vec<FixedBitSet>,
    views: FxHashMap<(&'a [Question], bool), Settings>,
}

/// An audience in terms of kinds.
struct Draft {
    wanted: FixedBitSet,
    accepted: FixedBitSet,
    doubted: FixedBitSet,
    settings: Settings,
    nearest: Option<ProfileId>,
    unknown: Option<Arc<str>>,
}

impl<'a> Kinds<'a> {
    fn new(evidence: &'a Evidence<'a>, questions: impl Iterator<Item = &'a Question>) -> Self {
        let mut kinds = Partition::new(evidence.slots.side_of.len());
        kinds.split(evidence.slots.side_of.iter().enumerate());
        let mut seen = FxHashSet::default();
        for question in questions.filter(|it| seen.insert(*it)) {
            kinds.split((evidence.of_profiles)(question).exceptions());
        }
        let ((kind_of, samples), (clauses, welcomes, views)) = (kinds.finish(), Default::default());
        let mut usual_welcome = Holding::new(samples.len(), &Answer::Holds(true));
        let mut unusual = vec![FixedBitSet::with_capacity(samples.len()); evidence.rows.len()];
        for (kind, profile) in samples.iter().enumerate() {
            for answers in &evidence.of_jobs[evidence.slots.side_of[*profile]] {
                answers.exceptions().for_each(|(row, _)| unusual[row].insert(kind));
                match answers.usual {
                    Answer::Holds(true) => {}
                    Answer::Holds(false) => usual_welcome.set(kind, &answers.usual),
                    _ => unusual.iter_mut().for_each(|it| it.insert(kind)),
                }
            }
        }
        Self { evidence, kind_of, samples, clauses, welcomes, usual_welcome, unusual, views }
    }

    fn draft(&mut self, fixed: &[&'a Question], tests: &'a Tests) -> Draft {
        let mut all = Holding::new(self.samples.len(), &Answer::Holds(true));
        let mut nearest = all.surely.clone();
        for question in fixed {
            let clause = self.clause(question);
            all.and(clause);
            if !nearest.is_disjoint(&clause.surely) {
                nearest.intersect_with(&clause.surely);
            }
        }
        let wanted = all.surely.clone();
        if let Some(shown) = &tests.shown {
            all.and(self.welcome(shown));
        }
        Draft {
            wanted,
            settings: self.view(&tests.view, tests.shown.is_none()),
            nearest: nearest.minimum().map(|kind| self.samples[kind]),
            unknown: all.cause.filter(|_| all.maybe != all.surely),
            doubted: &all.maybe ^ &all.surely,
            accepted: all.surely,
        }
    }

    fn clause(&mut self, question: &'a Question) -> &Holding {
        self.clauses.entry(question).or_insert_with(|| {
            let answers = (self.evidence.of_profiles)(question);
            let mut holding = Holding::new(self.samples.len(), &answers.usual);
            answers.exceptions().for_each(|(row, it)| holding.set(self.kind_of[row] as usize, it));
            holding
        })
    }

    /// The kinds whose fixed clauses take a job that shows this.
    fn welcome(&mut self, shown: &'a Ad) -> &Holding {
        self.welcomes.entry(shown).or_insert_with(|| {
            let (Evidence { slots, of_jobs, rows, .. }, yes) = (self.evidence, Answer::Holds(true));
            let (row, mut holding) = (rows[shown], self.usual_welcome.clone());
            for kind in self.unusual[row].ones() {
                let answers =
                    of_jobs[slots.side_of[self.samples[kind]]].iter().map(|it| it.of(row));
                let worst =
                    answers.filter(|it| **it != yes).max_by_key(|it| **it == Answer::Holds(false));
                holding.set(kind, worst.unwrap_or(&yes));
            }
            holding
        })
    }

    fn view(&mut self, questions: &'a [Question], whole: bool) -> Settings {
        let settings = self.views.entry((questions, whole)).or_insert_with(|| {
            let Evidence { slots, of_profiles, .. } = self.evidence;
            let (answers, mut known) =
                (Vec::from_iter(questions.iter().map(of_profiles)), FxHashMap::default());
            let setting = |&sample: &ProfileId| {
                let side = &slots.sides[slots.side_of[sample]];
                let sizing = if whole { &side.whole } else { &side.sized };
                let own = Vec::from_iter(answers.iter().map(|it| it.of(sample)));
                let found =
                    known.entry((Rc::as_ptr(sizing), own)).or_insert_with_key(|(_, own)| {
                        let answers = own.iter().copied().cloned().collect();
                        let key = Rc::new(SettingKey { sizing: sizing.clone(), answers });
                        Rc::new(Setting { sample, key })
                    });
                found.clone()
            };
            self.samples.iter().map(setting).collect()
        });
        settings.clone()
    }
}

impl Families {
    pub fn new<'a>(evidence: &'a Evidence<'a>, all: &[&'a Tests]) -> Self {
        let shuns_few = |it: &&Question| (evidence.of_profiles)(it).shuns_few();
        let parted: Vec<(Vec<_>, Vec<_>)> =
            all.iter().map(|tests| tests.fixed.iter().partition(shuns_few)).collect();
        let broad = parted.iter().flat_map(|(_, broad)| broad.iter().copied());
        let mut kinds = Kinds::new(evidence, broad.chain(all.iter().flat_map(|it| &it.view)));

        let (mut drafts, mut known) = (Vec::new(), FxHashMap::default());
        let mut kins = Partition::new(kinds.samples.len());
        let audience_of = all.iter().zip(&parted).map(|(tests, (_, broad))| {
            *known.entry((broad, &tests.view, &tests.shown)).or_insert_with(|| {
                let it = kinds.draft(broad, tests);
                let setting =
                    |kind| it.accepted.contains(kind).then(|| Rc::as_ptr(&it.settings[kind]));
                kins.split(it.wanted.ones().map(|kind| (kind, setting(kind))));
                kins.split(it.doubted.ones().map(|kind| (kind, ())));
                drafts.push(it);
                drafts.len() - 1
            })
        });
        let audience_of: Vec<_> = audience_of.collect();
        let (kin_of, firsts) = kins.finish();
        let audiences = drafts.into_iter().map(|it| it.finish(&kin_of, &firsts)).collect();

        let kin = |profile: ProfileId| kin_of[kinds.kind_of[profile] as usize];
        let mut families = Partition::new(kinds.kind_of.len());
        families.split((0..kinds.kind_of.len()).map(|profile| (profile, kin(profile))));
        let mut seen = FxHashSet::default();
        for question in parted.iter().flat_map(|(narrow, _)| narrow).filter(|it| seen.insert(*it)) {
            families.split((evidence.of_profiles)(question).exceptions());
        }
        let (of_profile, samples) = families.finish();
        let shunned = |narrow: &[&Question]| {
            let profiles = narrow.iter().flat_map(|it| (evidence.of_profiles)(it).exceptions());
            Vec::from_iter(profiles.map(|(profile, _)| of_profile[profile] as usize))
        };
        let shuns: Vec<_> = parted.iter().map(|(narrow, _)| shunned(narrow)).collect();
        let member =
            |(pool, it): (usize, &ProfileId)| Member { kin: kin(*it), pool, members: Vec::new() };
        let all = samples.iter().enumerate().map(member).collect();
        let mut families = Self { of_profile, all, audiences, ..Self::default() };
        families.pool(firsts.len(), &shuns.iter().flatten().copied().collect());
        families.placings = (audience_of.into_iter().zip(shuns))
            .map(|(audience, shuns)| families.placing(audience, shuns))
            .collect();
        families
    }

    /// Where a kin has too many `shunned` families, they are dealt out among a few pools. A job that
    /// avoids one machine then has no room made for it on an eighth of those that some job avoids.
    fn pool(&mut self, kins: usize, shunned: &FxHashSet<usize>) {
        let mut by_kin = vec![Vec::new(); kins];
        self.all.iter().enumerate().for_each(|(at, it)| by_kin[it.kin as usize].push(at));
        for (kin, families) in (0..).zip(by_kin) {
            let (parted, mut pools): (Vec<_>, Vec<_>) =
                families.into_iter().partition(|it| shunned.contains(it));
            if parted.len() <= MAX_POOLS {
                pools.extend(&parted);
            }
            for first in (0..MAX_POOLS).filter(|_| parted.len() > MAX_POOLS) {
                let pool = self.all.len();
                let members: Vec<_> = parted[first..].iter().step_by(MAX_POOLS).copied().collect();
                members.iter().for_each(|it| self.all[*it].pool = pool);
                self.all.push(Member { kin, pool, members });
                pools.push(pool);
            }
            self.pools.push(pools);
        }
    }

    fn placing(&self, audience: usize, mut shuns: Vec<usize>) -> Placing {
        shuns.extend(Vec::from_iter(shuns.iter().map(|it| self.all[*it].pool)));
        shuns.sort_unstable();
        shuns.dedup();
        Placing { audience, shuns }
    }
}

impl Draft {
    fn finish(self, kin_of: &[Kin], firsts: &[usize]) -> Audience {
        let stands_for_kin = |kind: &usize| firsts[kin_of[*kind] as usize] == *kind;
        let (mut settings, mut places) = (Vec::new(), FxHashMap::default());
        let accepted = self.accepted.ones().filter(stands_for_kin).map(|kind| {
            let setting = &self.settings[kind];
            let place = places.entry(Rc::as_ptr(setting)).or_insert_with(|| {
                settings.push(setting.clone());
                settings.len() - 1
            });
            (kin_of[kind], *place)
        });
        let accepted = accepted.collect();
        let [wanted, doubted] = [self.wanted, self.doubted]
            .map(|kinds| kinds.ones().filter(stands_for_kin).map(|kind| kin_of[kind]).collect());
        Audience {
            accepted,
            settings,
            wanted,
            doubted,
            nearest: self.nearest,
            unknown: self.unknown,
        }
    }
}
