//! Finds what each class matches, and remembers from poll to poll all that may hold for the next.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::families::{Evidence, Families, Setting, SettingKey};
use super::jobs::{JobSide, Tests};
use super::need::Need;
use super::pair::Pair;
use super::slots::SlotSides;
use super::table::{Answers, Question, Table};
use super::work::{self, Account, Allowance, Metered, Work};
use crate::classad::{Ad, Meter, Name, Premises, Reducer, Scope, Unknown, forget_unused_patterns};
use crate::policy::Policy;
use crate::pool::profile::{self, Attributes};
use crate::pool::{ClassKey, JobClass, Snapshot};
use crate::resources::{GpuSet, Offer};
use crate::units::{Size, Time};

/// So many classes that have left the queue are remembered, in case they come back: a few megabytes.
const MAX_SPARE_CLASSES: usize = 2500;

/// Slots have a few patterns, unless they take them from jobs.
const MAX_SLOT_PATTERNS: usize = 10_000;

#[derive(Default)]
pub struct Matcher {
    profiles: Option<Profiled>,
    type_sizes: Vec<Size>,
    classes: FxHashMap<ClassKey, Remembered>,
    slot_meter: Rc<Meter>,
}

/// What holds for as long as the profiles stay the same.
struct Profiled {
    slots: Rc<SlotSides>,
    table: Table,
    answers: FxHashMap<Question, Metered<Option<Answers>>>,
}

struct Remembered {
    side: Rc<Metered<JobSide>>,
    /// When that was made, if it depends on the time.
    at: Option<Time>,
    fits: Vec<Rc<Metered<Fit>>>,
}

/// One class in one setting.
pub struct Fit {
    key: Rc<SettingKey>,
    profile: Arc<Ad>,
    custom: Vec<Attributes>,
    pub need: Result<Option<Need>, Unknown>,
    /// Whether it starts in each offer that it was last asked about.
    pub tried: RefCell<Vec<(Offer, bool)>>,
}

/// What one snapshot's classes match.
pub struct Matches {
    pub slots: Rc<SlotSides>,
    pub families: Families,
    /// For each class: what it matches, or why that is not known.
    pub reaches: Vec<Result<Reach, Arc<str>>>,
    pub slot_meter: Rc<Meter>,
}

pub struct Reach {
    pub side: Rc<Metered<JobSide>>,
    /// Its place in [`Families::placings`].
    pub placing: usize,
    /// One for each of its audience's settings.
    pub fits: Vec<Rc<Metered<Fit>>>,
    /// What its side and its questions take, whoever paid for them.
    pub steps: usize,
}

impl Fit {
    pub fn pair<'a>(
        &'a self,
        (class, side): (&'a JobClass, &'a JobSide),
        (work, slot_meter): (&'a Work, &'a Meter),
        now: Time,
    ) -> Pair<'a> {
        let need = self.need.as_ref().ok().and_then(Option::as_ref);
        Pair {
            class,
            elastic: &side.elastic,
            profile: &self.profile,
            custom: &self.custom,
            own: &side.sized,
            theirs: &self.key.sizing.clauses,
            unfit: need.map_or(GpuSet::default(), |need| need.unfit),
            now,
            work,
            slot_meter,
        }
    }
}

fn owner(class: &JobClass) -> &str {
    if class.owner.is_empty() { class.user.as_str() } else { &class.owner }
}

impl Matcher {
    pub(super) fn matches(&mut self, snapshot: &Snapshot, policy: &Policy) -> Matches {
        forget_unused_patterns();
        let mut profiled = self.profiled(snapshot, policy);
        let slots = profiled.slots.clone();
        let mut reaches = self.take_apart(snapshot, &mut profiled);

        let (mut tests, mut places, mut owners) = (Vec::new(), FxHashMap::default(), Vec::new());
        for (class, reach) in snapshot.classes.iter().zip(&mut reaches) {
            let Ok(reach) = reach else { continue };
            reach.placing =
                *places.entry(reach.side.value.tests.clone()).or_insert_with_key(|it| {
                    tests.push(it.clone());
                    owners.push(owner(class));
                    tests.len() - 1
                });
        }
        let tests: Vec<&Tests> = tests.iter().map(|it| &**it).collect();
        let (rows, of_jobs) = self.ask_jobs(&slots, &tests, &owners);
        let of_profiles = &|question: &Question| {
            let answers = profiled.answers[question].value.as_ref();
            answers.expect("a class is judged only if all its questions have been answered")
        };
        let evidence = Evidence { slots: &slots, of_profiles, of_jobs: &of_jobs, rows: &rows };
        let families = Families::new(&evidence, &tests);

        let mut accounts = FxHashMap::<&str, Account>::default();
        for (class, found) in snapshot.classes.iter().zip(&mut reaches) {
            let Ok(reach) = found else { continue };
            let mut allowance =
                accounts.entry(owner(class)).or_default().allowance(slots.profiles.len());
            let settings = &families.audiences[families.placings[reach.placing].audience].settings;
            match self.fit(class, &reach.side.value, settings, snapshot, &mut allowance) {
                Ok(fits) => reach.fits = fits,
                Err(cause) => *found = Err(cause),
            }
        }
        profiled.forget_unasked(&tests);
        self.forget_departed(snapshot);
        self.profiles = Some(profiled);
        Matches { slots, families, reaches, slot_meter: self.slot_meter.clone() }
    }

    /// The steps that matching has taken for all that it remembers.
    #[cfg(any(test, fuzzing))]
    pub fn steps(&self) -> usize {
        let answers = self.profiles.iter().flat_map(|it| it.answers.values());
        let fits = self.classes.values().flat_map(|it| &it.fits).map(|it| &it.work);
        let sides = self.classes.values().map(|it| &it.side.work);
        answers.map(|it| &it.work).chain(fits).chain(sides).map(Work::spent).sum()
    }

    /// Forgets what no longer holds.
    fn profiled(&mut self, snapshot: &Snapshot, policy: &Policy) -> Profiled {
        let sizes = || policy.groups.iter().flat_map(|group| &group.types).map(|kind| kind.size);
        if !sizes().eq(self.type_sizes.iter().copied())
            || self.slot_meter.patterns_paid_for() > MAX_SLOT_PATTERNS
        {
            *self = Self { type_sizes: sizes().collect(), ..Self::default() };
        }
        match self.profiles.take() {
            Some(old) if old.slots.hold_for(&snapshot.profiles, snapshot.now) => old,
            old => {
                let last = old.as_ref().map(|it| &*it.slots);
                let slots = Rc::new(SlotSides::new(&snapshot.profiles, snapshot.now, last));
                if old.is_some_and(|old| old.slots.vocabulary != slots.vocabulary) {
                    self.classes.clear();
                }
                let table = Table::new(snapshot.profiles.clone());
                Profiled { slots, table, answers: FxHashMap::default() }
            }
        }
    }

    /// Each class's side, once the profiles have answered its questions.
    fn take_apart(
        &mut self,
        snapshot: &Snapshot,
        profiled: &mut Profiled,
    ) -> Vec<Result<Reach, Arc<str>>> {
        let (slots, now) = (profiled.slots.clone(), snapshot.now);
        let other_has = &|name: &Name| slots.vocabulary.has(name);
        let mut reducer =
            Reducer::new(Premises { is_open: &|_| false, other_has, now: Some(now.0) });
        let mut accounts =
            FxHashMap::<&str, (Account, FxHashSet<Question>, FxHashSet<Vec<Name>>)>::default();
        let reaches = snapshot.classes.iter().map(|class| {
            if let Some(cause) = &class.unreadable {
                return Err(cause.as_str().into());
            }
            let (account, asked, columns) = accounts.entry(owner(class)).or_default();
            let mut allowance = account.allowance(slots.profiles.len());
            let holds =
                |it: &Remembered| it.at.is_none_or(|at| at == now) && it.side.holds(&allowance);
            if !self.classes.get(&class.key).is_some_and(holds) {
                let side = Metered::new(work::terms(&class.ad), &allowance, |work| {
                    work.job_side(|meter| {
                        JobSide::new(&class.ad, &slots.vocabulary, &mut reducer, meter)
                    })
                });
                let is_timely = side.value.reads_clock || side.value.reads_computed;
                let (side, at) = (Rc::new(side), is_timely.then_some(now));
                self.classes.insert(class.key, Remembered { side, at, fits: Vec::new() });
            }
            let side = self.classes[&class.key].side.clone();
            allowance.charge(&side)?;
            let (tests, mut steps) = (&side.value.tests, side.steps);
            for question in tests.fixed.iter().chain(&tests.view) {
                if !asked.contains(question) {
                    if columns.insert(question.names()) {
                        allowance.charge_column(slots.profiles.len())?;
                    }
                    let answers = profiled.answers(question, &allowance);
                    allowance.charge(answers)?;
                    asked.insert(question.clone());
                }
                steps += profiled.answers[question].steps;
            }
            Ok(Reach { side, placing: 0, fits: Vec::new(), steps })
        });
        reaches.collect()
    }

    /// Puts the slots' fixed clauses to what the jobs show. Each of `tests` has an owner, on whom an
    /// evaluation draws if it is costly.
    fn ask_jobs<'a>(
        &self,
        slots: &SlotSides,
        tests: &[&'a Tests],
        owners: &[&str],
    ) -> (FxHashMap<&'a Ad, usize>, Vec<Vec<Rc<Answers>>>) {
        let (mut rows, mut ads, mut payers) = (FxHashMap::default(), Vec::new(), Vec::new());
        let mut works = FxHashMap::<&str, Rc<Work>>::default();
        for (shown, owner) in
            tests.iter().zip(owners).filter_map(|(it, by)| Some((it.shown.as_ref()?, by)))
        {
            rows.entry(&**shown).or_insert_with(|| {
                ads.push(shown.clone());
                payers.push(
                    works.entry(owner).or_insert_with(|| Work::new(0, usize::MAX).into()).clone(),
                );
                ads.len() - 1
            });
        }
        let (mut table, mut known, none) =
            (Table::new(Arc::new(ads)), FxHashMap::default(), Ad::default());
        let mut ask = |clause: &crate::classad::Expr| {
            let answers = known.entry(clause.clone()).or_insert_with(|| {
                let answers = table.ask(&Question::Holds(clause.clone()), |expr, row, job| {
                    let scope = Scope { my: &none, target: Some(job), now: 0 };
                    let evaluate = |meter: &Meter| scope.eval_within(expr, meter);
                    Some(payers[row].slot_side(&self.slot_meter, expr.weight(), evaluate))
                });
                answers.map(Rc::new)
            });
            answers.clone()
        };
        let of_jobs =
            slots.sides.iter().map(|side| side.fixed.iter().filter_map(&mut ask).collect());
        (rows, of_jobs.collect())
    }

    fn fit(
        &mut self,
        class: &JobClass,
        side: &JobSide,
        settings: &[Rc<Setting>],
        snapshot: &Snapshot,
        allowance: &mut Allowance<'_>,
    ) -> Result<Vec<Rc<Metered<Fit>>>, Arc<str>> {
        let Some(Remembered { fits, .. }) = self.classes.get_mut(&class.key) else {
            return Ok(Vec::new());
        };
        let old = std::mem::take(fits);
        let mut by_key = None;
        for (place, setting) in settings.iter().enumerate() {
            // They mostly come in the same order as last time.
            let found = old.get(place).filter(|it| it.value.key == setting.key).or_else(|| {
                let keyed =
                    || old.iter().map(|it| (&it.value.key, it)).collect::<FxHashMap<_, _>>();
                by_key.get_or_insert_with(keyed).get(&setting.key).copied()
            });
            let fit = found.filter(|it| it.holds(allowance)).cloned().unwrap_or_else(|| {
                Rc::new(Metered::new(work::terms(&class.ad), allowance, |work| {
                    let profile = snapshot.profiles[setting.sample].clone();
                    let (key, custom) = (setting.key.clone(), profile::custom(&profile));
                    let fit =
                        Fit { key, profile, custom, need: Ok(None), tried: RefCell::default() };
                    let pair = fit.pair((class, side), (work, &self.slot_meter), snapshot.now);
                    let need = pair
                        .unfit_gpus()
                        .and_then(|unfit| Pair { unfit, ..pair }.need(&self.type_sizes));
                    Fit { need, ..fit }
                }))
            });
            fits.push(fit.clone());
            allowance.charge(&fit)?;
        }
        Ok(fits.clone())
    }

    fn forget_departed(&mut self, snapshot: &Snapshot) {
        if self.classes.len() > snapshot.classes.len() + MAX_SPARE_CLASSES {
            let present: FxHashSet<_> = snapshot.classes.iter().map(|class| class.key).collect();
            self.classes.retain(|key, _| present.contains(key));
            self.classes.shrink_to_fit();
        }
    }
}

impl Profiled {
    fn answers(
        &mut self,
        question: &Question,
        allowance: &Allowance<'_>,
    ) -> &Metered<Option<Answers>> {
        if !self.answers.get(question).is_some_and(|it| it.holds(allowance)) {
            let none = Ad::default();
            let answers = Metered::new(question.terms(), allowance, |work| {
                self.table.ask(question, |expr, _, slot| {
                    let scope = Scope { my: &none, target: Some(slot), now: 0 };
                    Some(work.job_side(|meter| scope.eval_within(expr, meter)))
                        .filter(|_| !work.gave_up())
                })
            });
            self.answers.insert(question.clone(), answers);
        }
        &self.answers[question]
    }

    fn forget_unasked(&mut self, tests: &[&Tests]) {
        let asked = || tests.iter().flat_map(|it| it.fixed.iter().chain(&it.view));
        if self.answers.len() > asked().count() + MAX_SPARE_CLASSES {
            let asked: FxHashSet<_> = asked().collect();
            self.answers.retain(|question, _| asked.contains(question));
            self.table.forget_unused();
        }
    }
}
