//! A [`Setting`] on a node of format 2: the attributes that are published to its slots, and a static
//! node's knob.
//!
//! The node acts on [`UNTIL`], [`ADMIT`], [`END_CLAIMS`] and [`OPEN`]. It ignores [`RECORD`], from
//! which a controller reads back what they mean.

use percent_encoding::{
    AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode,
};
use serde::{Deserialize, Serialize};

use super::expression::{self, LIMIT, SUBMITTER};
use super::schema::Schema;
use crate::classad::Ad;
use crate::condor::read::{Fields, RUN_LIMITS};
use crate::pool::Submitter;
use crate::pool::{Gate, Jobs, Layout, Lease, Mode, Reservation, Restrictions, Setting, Terms};
use crate::units::{Time, UserName};

/// When the lease ends, or zero.
pub const UNTIL: &str = "SlotwrightUntil";
pub const ADMIT: &str = "SlotwrightAdmit";
pub const END_CLAIMS: &str = "SlotwrightEndClaims";
/// An overlay's open set, as a string with a 0 or a 1 for each slot.
pub const OPEN: &str = "SlotwrightOpen";
pub const RECORD: &str = "SlotwrightRecord";

/// What the file makes of [`OPEN`]: the same digits if those slots fit, and otherwise home's.
pub const SLOTS: &str = "SlotwrightSlots";
/// What the file makes of a static node's knob: the count of each type, with commas between.
pub const LAYOUT: &str = "SlotwrightLayout";

/// The knob's fields are the lease's end, the record, and then the count of each type.
pub const KNOB_COUNTS: usize = 2;

/// What would end a ClassAd string, and what [`Record::text`] gives a meaning to.
const IN_A_STRING: &AsciiSet = &CONTROLS.add(b'\\').add(b'\'').add(b'%');

/// JSON. Keys that a later release adds are passed over.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    reshaped: Option<Time>,
    lease: Option<Lease>,
}

impl Record {
    /// With single quotes for double, so that it can be read in `condor_status -long`.
    fn text(&self, escaped: &'static AsciiSet) -> String {
        let json = serde_json::to_string(self).expect("a record's maps have names as keys");
        utf8_percent_encode(&json, escaped).to_string().replace('"', "'")
    }

    fn of(ad: &Ad) -> Option<Self> {
        let json: Vec<u8> = percent_decode_str(&ad.text(RECORD)?.replace('\'', "\"")).collect();
        serde_json::from_slice(&json).ok()
    }
}

/// The ad for `condor_update_machine_ad`. The startd takes all its attributes in one step.
pub fn publication(schema: &Schema, gate: &Gate, setting: &Setting) -> String {
    let lease = setting.lease.as_ref();
    let restrictions = lease.map(|lease| Restrictions::of(gate, lease)).unwrap_or_default();
    let ranked_pass = lease.is_some_and(|lease| lease.ranked_pass);
    let record = Record { reshaped: setting.reshaped, lease: lease.cloned() };
    let mut attributes = vec![
        (UNTIL, lease.map_or(0, |lease| lease.until.0).to_string()),
        (ADMIT, expression::admits(&restrictions)),
        (END_CLAIMS, expression::ends_claim(&restrictions, ranked_pass)),
        (SUBMITTER.0, SUBMITTER.1.to_owned()),
        (RECORD, format!("\"{}\"", record.text(IN_A_STRING))),
    ];
    if let Some(Terms::ReservedRoom(it)) = lease.map(|lease| &lease.terms) {
        let own = it.guests.backfill.limit_attributes.iter().map(|it| it.as_str());
        attributes.push((LIMIT, expression::limit(RUN_LIMITS.into_iter().chain(own))));
    }
    if schema.mode == Mode::Overlay {
        let digit = |id| if setting.open.contains(&id) { '1' } else { '0' };
        let digits: String = (1..).take(schema.slot_count()).map(digit).collect();
        attributes.push((OPEN, format!("\"{digits}\"")));
    }
    attributes.iter().map(|(name, value)| format!("{name} = {value}\n")).collect()
}

/// A static node's knob. Of the leases it holds only a closure, which must outlast the restart.
pub fn knob(schema: &Schema, setting: &Setting) -> String {
    let lease = setting.lease.clone().filter(|_| setting.is_closed());
    let until = lease.as_ref().map_or(0, |lease| lease.until.0.max(0));
    let record = Record { reshaped: setting.reshaped, lease }.text(NON_ALPHANUMERIC);
    let counts = setting.layout.counts(&schema.types).into_iter().map(|it| format!(",{it}"));
    format!("{until},{record}{}", counts.collect::<String>())
}

/// The knobs that the node accepts, as a regular expression. Counts are short, so that the node's
/// sums of them cannot overflow into a size that seems to fit.
pub fn knob_pattern(schema: &Schema) -> String {
    let types = schema.types.len();
    format!("^(0|[1-9][0-9]{{0,17}}),[A-Za-z0-9%]+(,(0|[1-9][0-9]{{0,3}})){{{types}}}$")
}

/// `None` if the ad lacks what the file itself gives. Whatever was published can be read, so that a
/// controller can always overwrite it.
pub fn read(schema: &Schema, ad: &Ad) -> Option<Setting> {
    let Record { reshaped, lease } = Record::of(ad).unwrap_or_default();
    let suits = |lease: &Lease| match lease.terms {
        Terms::ReservedRoom(_) => schema.mode == Mode::Partitionable,
        Terms::Closed { .. } | Terms::ReservedSlots(_) => schema.mode != Mode::Partitionable,
    };
    let lease = ad.time(UNTIL).map(|until| match lease.filter(suits) {
        Some(lease) => Lease { until, ..lease },
        // No controller owns it, and it is for no job.
        None => {
            let (owner, since, ranked_pass) = Default::default();
            Lease { owner, since, until, terms: Terms::ReservedSlots(Vec::new()), ranked_pass }
        }
    });
    let mut setting = Setting { reshaped, lease, ..Setting::default() };
    match schema.mode {
        Mode::Static => {
            let counts: Result<Vec<_>, _> = ad.text(LAYOUT)?.split(',').map(str::parse).collect();
            setting.layout = Layout::of_counts(&counts.ok()?, &schema.types);
        }
        Mode::Overlay => {
            let digits = ad.text(SLOTS)?;
            let open = (1..).zip(digits.bytes()).filter(|(_, digit)| *digit == b'1');
            setting.open = open.map(|(id, _)| id).collect();
        }
        Mode::Partitionable => {}
    }
    Some(setting)
}

/// Rewrites the names in a slot's record, where a search for words would miss the encoded ones.
pub fn rename_submitters(ad: &mut Ad, mut rename: impl FnMut(&UserName) -> UserName) {
    fn all<R>(it: &mut Reservation<R>) -> impl Iterator<Item = &mut Jobs> {
        std::iter::once(&mut it.for_whom).chain(&mut it.outranked_by)
    }
    if ad.get(RECORD).is_none() {
        return;
    }
    let mut record = Record::of(ad).unwrap_or_default();
    let jobs: Vec<_> = match record.lease.as_mut().map(|lease| &mut lease.terms) {
        Some(Terms::ReservedRoom(it)) => {
            for name in it.guests.submitters_mut() {
                // No submitter has this name, so the entry then does nothing.
                let renamed = rename(name.name()).try_into();
                *name = renamed.unwrap_or_else(|_| Submitter::nobody());
            }
            all(it).collect()
        }
        Some(Terms::ReservedSlots(keep) | Terms::Closed { keep, .. }) => {
            keep.iter_mut().flat_map(all).collect()
        }
        None => Vec::new(),
    };
    for jobs in jobs {
        jobs.submitter = jobs.submitter.take().and_then(|it| rename(it.name()).try_into().ok());
    }
    ad.set(RECORD, record.text(IN_A_STRING).as_str());
}
