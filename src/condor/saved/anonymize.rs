//! Replaces the names in a dump, so that it can be shared and still gives the same plan.
//!
//! A name can be in any string, so every word is replaced but those known to be HTCondor's own.
//! A word always gets the same replacement, and hosts and users keep their order, so equalities,
//! lists and ties come out as before. Patterns and comparisons by order are rewritten.

mod order;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use fancy_regex::{Captures, Regex};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::classad::{Ad, Expr, Name, Scope, Value, quote};
use crate::condor::gate::{FENCE_REASON, rename_submitters};
use crate::condor::read::{Accounting, Address, Dump, Fields, Flocking, Schedd};
use crate::pool::{Rule, SiteShares, Unheard, Unread};
use crate::units::UserName;

/// Reading depends on these, so they stay even where they are also someone's name.
const ESSENTIAL: &str = "machine slot job static partitionable dynamic unclaimed claimed owner \
                         matched preempting backfill drained idle busy redacted";

/// Their words stay, unless they are also someone's name.
const VOCABULARY: [&str; 6] =
    ["Arch", "OpSys", "OpSysAndVer", "OpSysName", "CondorVersion", "Activity"];
const PLATFORMS: &str = "linux windows osx macos x86_64 intel aarch64 ppc64le";

const HOSTS: [&str; 4] = ["Machine", "UidDomain", "FileSystemDomain", "GlobalJobId"];
const USERS: [&str; 5] = ["User", "Owner", "AccountingGroup", "RemoteUser", "RemoteOwner"];

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a constant pattern compiles")
}

/// An IPv4 address is one word.
static WORD: LazyLock<Regex> = LazyLock::new(|| regex(r"\d{1,3}(?:\.\d{1,3}){3}|\w+"));

/// In a printed expression: a `regexp` on an attribute, a string, or a quoted attribute name.
static PIECE: LazyLock<Regex> = LazyLock::new(|| {
    let string = r#""(?:[^"\\]|\\.)*""#;
    let subject = r"(?<subject>(?:(?:MY|TARGET)\.)?\w+)";
    let call = format!(r"regexp\((?<pattern>{string}), ?{subject}(?<options>, ?{string})?\)");
    regex(&format!(r"(?i){call}|(?<eval>eval\()?(?<string>{string})|'(?:[^'\\]|\\.)*'"))
});

fn words(text: &str) -> impl Iterator<Item = &str> {
    WORD.find_iter(text).flatten().map(|word| word.as_str())
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ' ']).filter(|item| !item.is_empty())
}

fn is_number(word: &str) -> bool {
    word.bytes().all(|byte| byte.is_ascii_digit())
}

struct Renamer<'a> {
    now: i64,
    /// By the word in lower case: its first spelling, and its replacement.
    replacements: FxHashMap<String, (String, String)>,
    kept: FxHashSet<String>,
    /// What comes before the node's name in a slot's.
    prefixes: FxHashSet<String>,
    /// The GPUs' ids. They stay, since attributes are named for them and reservations list them.
    devices: FxHashSet<String>,
    /// Each slot's and job's ad, and those nested in them, such as a GPU's properties.
    ads: Vec<&'a Ad>,
    values: FxHashMap<Expr, order::Values>,
    done: FxHashMap<Expr, Expr>,
}

/// The dump with its names replaced, and `extra` as it must be written to select the same nodes.
pub fn anonymize(dump: &Dump, extra: &[Expr]) -> (Dump, Vec<Expr>) {
    let mut renamer = Renamer::new(dump);
    let Accounting { priorities, limits, groups, ceilings, shares, preemption, unread } =
        &dump.accounting;
    let mut users = |of: &BTreeMap<UserName, f64>| {
        of.iter().map(|(user, n)| (renamer.text(user.as_str()).as_str().into(), *n)).collect()
    };
    let (priorities, ceilings) = (users(priorities), users(ceilings));
    let (floors, factors) = (users(&shares.floors), users(&shares.factors));
    let mut lower = |name: &String| renamer.text(name).to_lowercase();
    let limits = limits.iter().map(|(name, room)| (lower(name), *room)).collect();
    let groups = groups.iter().map(|(name, quota)| (lower(name), *quota)).collect();
    let quotas = shares.quotas.iter().map(|(name, quota)| (lower(name), *quota)).collect();
    let shares = SiteShares { quotas, floors, factors };
    let cause = "the cause is left out";
    let unread = unread.iter().map(|it| Unread { what: it.what, cause: cause.into() }).collect();
    let preemption = *preemption;
    let renamed = Dump {
        slots: dump.slots.iter().map(|ad| renamer.ad(ad)).collect(),
        jobs: dump.jobs.iter().map(|ad| renamer.ad(ad)).collect(),
        accounting: Accounting { priorities, limits, groups, ceilings, shares, preemption, unread },
        schedds: dump.schedds.iter().map(|schedd| renamer.schedd(schedd)).collect(),
        unheard: vec![Unheard::new("a schedd", "it did not answer"); dump.unheard.len()],
        rules: (dump.rules.iter())
            .map(|it| Arc::new(Rule { matches: renamer.expr(&it.matches), ..**it }))
            .collect(),
        instructions: Default::default(),
        ..*dump
    };
    (renamed, extra.iter().map(|expr| renamer.expr(expr)).collect())
}

impl<'a> Renamer<'a> {
    fn new(dump: &'a Dump) -> Self {
        let mut hosts = strings(dump, &HOSTS);
        let mut prefixes = FxHashSet::default();
        for ad in &dump.slots {
            let Some(address) = Address::of(ad) else { continue };
            hosts.insert(address.node().into());
            let children =
                if let Value::List(list) = ad.value("ChildName") { list.to_vec() } else { vec![] };
            for name in children.iter().chain([&ad.value("Name")]).filter_map(Value::as_str) {
                let prefix = name.strip_suffix(address.node()).and_then(|p| p.strip_suffix('@'));
                prefixes.extend(prefix.map(str::to_owned));
            }
        }
        let mut users = strings(dump, &USERS);
        users.extend(dump.accounting.priorities.keys().map(|user| user.as_str().into()));

        let mut kept: FxHashSet<String> = words(ESSENTIAL).map(str::to_owned).collect();
        let mut replacements = FxHashMap::default();
        // Among hosts a number is left to keep `node-12` in order, and a job's id readable.
        let hosts = hosts.iter().flat_map(|host| words(host)).filter(|word| !is_number(word));
        let users = users.iter().flat_map(|user| words(user));
        for (kind, names) in [("host", hosts.collect::<BTreeSet<_>>()), ("user", users.collect())] {
            let width = names.len().to_string().len();
            for (number, name) in (1..).zip(names) {
                let replacement = (name.to_owned(), format!("{kind}_{number:0width$}"));
                if !kept.contains(&name.to_lowercase()) {
                    replacements.entry(name.to_lowercase()).or_insert(replacement);
                }
            }
        }
        let vocabulary = strings(dump, &VOCABULARY);
        let vocabulary = vocabulary.iter().flat_map(|text| words(text)).chain(words(PLATFORMS));
        kept.extend(vocabulary.map(str::to_lowercase).filter(|w| !replacements.contains_key(w)));
        let devices = strings(dump, &["AssignedGPUs"]);
        let devices = devices.iter().flat_map(|list| items(list));
        let devices = devices.filter(|id| !replacements.contains_key(&id.to_lowercase()));
        let devices = devices.map(str::to_lowercase).collect();

        let outer = || dump.slots.iter().chain(&dump.jobs);
        let nested = outer().flat_map(|ad| ad.iter().filter_map(|(_, expr)| expr.nested_ad()));
        let (ads, (values, done)) = (outer().chain(nested).collect(), Default::default());
        Self { now: dump.now().0, replacements, kept, prefixes, devices, ads, values, done }
    }

    fn schedd(&mut self, schedd: &Schedd) -> Schedd {
        let flocking = schedd.flocking.as_ref().map(|it| Flocking {
            pool: self.text(&it.pool),
            submitters: it.submitters.iter().map(|name| self.text(name).to_lowercase()).collect(),
            ..*it
        });
        let users = schedd.full_users.iter();
        let full_users =
            users.map(|(user, most)| (self.text(user.as_str()).as_str().into(), *most));
        Schedd { flocking, full_users: full_users.collect(), ..*schedd }
    }

    fn ad(&mut self, ad: &Ad) -> Ad {
        let is_fence = ad.text("DrainReason").is_some_and(|reason| reason.contains(FENCE_REASON));
        let rename = |(name, expr): (Name, &Expr)| {
            let expr = match name.as_str().to_ascii_lowercase().as_str() {
                "myaddress" | "slotwrightadmit" => return None,
                "drainreason" if is_fence => FENCE_REASON.into(),
                "slotwrightsetaside" => "the cause is left out".into(),
                // The resources are the names of attributes, which stay.
                "jobids" | "assignedgpus" | "machineresources" => expr.clone(),
                ours if ours.starts_with("slotwright") && ours != "slotwrightoptout" => {
                    expr.clone()
                }
                _ => self.expr(expr),
            };
            Some((name, expr))
        };
        let mut renamed: Ad = ad.iter().filter_map(rename).collect();
        rename_submitters(&mut renamed, |user| self.text(user.as_str()).as_str().into());
        renamed
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        if let Some(done) = self.done.get(expr) {
            return done.clone();
        }
        let renamed = match expr.as_literal() {
            Some(Value::Str(text)) => self.text(&text).as_str().into(),
            Some(Value::List(_)) | None => {
                let text = self.with_ranks(expr).to_string();
                let text = PIECE.replace_all(&text, |piece: &Captures<str>| self.piece(piece));
                // Text that does not parse may hold names anywhere. This too cannot be evaluated.
                let unreadable = || Expr::parse("unreadable()").expect("a call parses");
                Expr::parse(&text).unwrap_or_else(|_| unreadable())
            }
            Some(_) => return expr.clone(),
        };
        self.done.insert(expr.clone(), renamed.clone());
        renamed
    }

    fn with_ranks(&mut self, expr: &Expr) -> Expr {
        expr.with_ordered_operands(&mut |collation, operands| {
            // Most compare numbers, which a literal shows at once.
            if operands.iter().filter_map(Expr::as_literal).any(|it| it.as_str().is_none()) {
                return;
            }
            let values =
                operands.iter().map(|it| Some(self.values(it)).filter(|it| !it.is_empty()));
            if let Some(values) = values.collect::<Option<Vec<_>>>() {
                order::keep(collation, operands, &values, |text| self.text(text));
            }
        })
    }

    /// Every string that `expr` comes to in some ad, whichever side of a match that is on.
    fn values(&mut self, expr: &Expr) -> order::Values {
        let now = self.now;
        let ads = if expr.is_literal() { &self.ads[..self.ads.len().min(1)] } else { &self.ads };
        let string = |ad: &&Ad| match (Scope { my: ad, target: Some(ad), now }).eval(expr) {
            Ok(Value::Str(text)) => Some(text),
            _ => None,
        };
        let values = || Arc::new(ads.iter().filter_map(string).collect());
        self.values.entry(expr.clone()).or_insert_with(values).clone()
    }

    fn piece(&mut self, piece: &Captures<str>) -> String {
        let part = |name| piece.name(name).map_or("", |part| part.as_str());
        if !part("pattern").is_empty() {
            let (subject, options) = (part("subject"), part("options"));
            let pattern = self.pattern(part("pattern"), subject, options);
            return format!("regexp({}, {subject}{options})", quote(&pattern));
        }
        let string = Expr::parse(part("string")).ok().and_then(|string| string.as_literal());
        let Some(text) = string.as_ref().and_then(Value::as_str) else {
            return piece[0].to_owned();
        };
        let renamed = match Expr::parse(text) {
            Ok(inner) if !part("eval").is_empty() => self.expr(&inner).to_string(),
            _ => self.text(text),
        };
        format!("{}{}", part("eval"), quote(&renamed))
    }

    /// A pattern cannot be translated, so it becomes the list of the values that it matched.
    fn pattern(&mut self, pattern: &str, subject: &str, options: &str) -> String {
        let matches = |text: &str| {
            let test = Expr::parse(&format!("regexp({pattern}, {}{options})", quote(text))).ok()?;
            Scope { my: &Ad::default(), target: None, now: 0 }.eval(&test).ok()
        };
        let values = Expr::parse(subject).map(|it| self.values(&it)).unwrap_or_default();
        let values = values.iter().filter(|value| matches(value).is_some_and(|it| it.is_true()));
        let escaped = values.map(|value| fancy_regex::escape(&self.text(value)).into_owned());
        format!("^({})$", escaped.collect::<Vec<_>>().join("|"))
    }

    fn text(&mut self, text: &str) -> String {
        if items(text).all(|item| self.devices.contains(&item.to_lowercase())) {
            return text.to_owned();
        }
        let rename = |found: &Captures<str>| {
            let (word, end) = found.get(0).map_or(("", 0), |word| (word.as_str(), word.end()));
            let (lower, before_at) = (word.to_lowercase(), text[end..].starts_with('@'));
            let numeric_user = (before_at || word == text) && self.replacements.contains_key(word);
            if self.kept.contains(&lower)
                || (before_at && self.prefixes.contains(word))
                || (is_number(word) && !numeric_user)
            {
                return word.to_owned();
            }
            let fresh = (word.to_owned(), format!("word_{}", self.replacements.len()));
            let (first, replacement) = self.replacements.entry(lower).or_insert(fresh);
            // `==` ignores case and `=?=` does not.
            if first == word { replacement.clone() } else { replacement.to_uppercase() }
        };
        WORD.replace_all(text, rename).into_owned()
    }
}

/// Every string that one of `attributes` has in some ad.
fn strings(dump: &Dump, attributes: &[&str]) -> BTreeSet<Arc<str>> {
    let ads = dump.slots.iter().chain(&dump.jobs);
    ads.flat_map(|ad| attributes.iter().filter_map(|name| ad.text(name))).collect()
}
