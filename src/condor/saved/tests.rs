use super::*;
use crate::condor::gate::tests::rig::{self, Installed};
use crate::condor::read::Quota;
use crate::condor::read::tests::{dump, essence, job, sample, slot};
use crate::diagnose::{Matcher, diagnose};
use crate::pool::{Format, Jobs, Mode, Portion, Reservation, Setting, Terms};
use crate::units::UserName;

fn text(saved: &Saved) -> String {
    let mut bytes = Vec::new();
    saved.write(&mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

fn replay(text: &str) -> Snapshot {
    read::snapshot(load(text, &[], &[]).unwrap()).unwrap()
}

/// Names in every place that one can be, and secrets.
fn secretive() -> Dump {
    let start = r#"Start = stringListMember(TARGET.Owner, Friends) || TARGET.User == "carol@away.org";
        Friends = "ann,dave"; ClaimId = "hush"; PublicClaimId = "hush"; MyAddress = "<10.1.2.3:9>""#;
    let busy = r#"State = "Claimed"; RemoteUser = "erin@uni.edu"; Start = Gateway != "10.1.2.4""#;
    let slots = [
        slot("slot1@oak-12.uni.edu", start),
        slot("slot1@oak-3.uni.edu", busy),
        slot("glidein_7@Pine.uni.edu", r#"Draining = true; DrainReason = "by frank""#),
    ];
    let jobs = [
        job(1, r#"Requirements = regexp("^OAK-1", TARGET.Machine, "i"); Environment = "K=hush""#),
        job(
            2,
            r#"Requirements = Machine != "gone.uni.edu" && eval("Machine != \"oak-3.uni.edu\"")"#,
        ),
        job(3, r#"Requirements = Arguments == "x"; Arguments = "hush"; Token = "hush""#),
        job(4, r#"AccountingGroup = "Botany.ann"; ConcurrencyLimits = "Herbarium:2""#),
        job(5, r#"User = "40417@uni.edu"; Owner = "40417"; GlobalJobId = "submit.uni.edu#5.0#9""#),
    ];
    let accounting = Accounting {
        priorities: [("Botany.ann@lab".into(), 7.5), ("grace@lab".into(), 9.0)].into(),
        limits: [("herbarium".into(), 3.0)].into(),
        groups: [("botany".into(), Quota::Room(4.0))].into(),
        ..Accounting::default()
    };
    Dump {
        accounting,
        unheard: vec![crate::pool::Unheard::new("west.uni.edu", "down")],
        ..dump(slots, jobs)
    }
}

#[test]
fn a_snapshot_replays_to_what_was_seen() {
    for dump in [sample("xml"), secretive()] {
        let saved = Saved::of(dump.clone(), &[]).unwrap();
        assert_eq!(essence(replay(&text(&saved))), essence(read::snapshot(dump).unwrap()));
    }
}

#[test]
fn a_snapshot_holds_no_secret_even_one_that_an_expression_reads() {
    let mut dump = secretive();
    assert!(!text(&Saved::of(dump.clone(), &[]).unwrap()).contains("hush"));
    dump.slots.push(slot("whole", r#"Start = eval(strcat("a")); Capability = "hush""#));
    assert!(!text(&Saved::of(dump, &[]).unwrap()).contains("hush"));
}

#[test]
fn anonymizing_leaves_no_name_and_changes_no_match_or_charge() {
    let mut saved = Saved::of(secretive(), &[]).unwrap();
    let renaming = saved.anonymize(&[Expr::parse(r#"regexp("^oak", Machine)"#).unwrap()]);
    assert_eq!(renaming.difference, None);
    let text = text(&saved);
    let names = "oak pine uni edu ann carol away dave erin frank grace gone botany herbarium \
                 glidein submit west 40417 10.1.2";
    let words = fancy_regex::Regex::new(&format!(r"(?i)\b({})", names.replace(' ', "|"))).unwrap();
    assert_eq!(words.find(&text).unwrap().map(|found| found.as_str()), None, "{text}");

    let pool = replay(&text);
    assert_eq!(pool.caps.iter().map(|cap| cap.room).collect::<Vec<_>>(), [3.0, 4.0]);
    assert_eq!(pool.priorities[&pool.classes[3].user], 7.5);
    assert_eq!(pool.unheard.len(), 1);
    let selects =
        |ad: &Ad| Scope { my: ad, target: None, now: 0 }.eval(&renaming.extra[0]).unwrap();
    let selected: Vec<_> = pool.nodes.iter().map(|node| selects(&node.ad).is_true()).collect();
    assert_eq!(selected, [false, true, true]);
}

#[test]
fn an_expression_that_takes_a_name_apart_is_reported() {
    let picky = job(7, r#"Requirements = substr(TARGET.Machine, 0, 2) == "oa""#);
    let mut saved = Saved::of(dump([slot("oak", "")], [picky]), &[]).unwrap();
    assert_eq!(saved.anonymize(&[]).difference.unwrap(), "job 7.0 matches other nodes");
}

#[test]
fn strings_that_are_compared_by_order_compare_as_before_and_leave_no_name() {
    let slots = [("oak9", "v2", "Zeta"), ("oak10", "v10", "alpha"), ("Pine", "v3", "linux")].map(
        |(host, level, zone)| {
            let more = format!(r#"Level = "x86_64-{level}"; Zone = "{zone}"; Os = "el {level}""#);
            slot(&format!("slot1@{host}"), &more)
        },
    );
    let slots = [&slots[..], &[slot("slot1@yew", "Level = 3")]].concat();
    let tests = [
        r#"Level >= "x86_64-v3""#,
        r#""X86_64-V2" < TARGET.Level"#,
        r#"TARGET.Level <= MY.Least; Least = "x86_64-v2""#,
        r#"(Level > "x86_64-v2") =?= error"#,
        r#"(Zone > "beta") =?= undefined"#,
        r#"Zone < "kappa" || Zone > "mu""#,
        r#"Machine < "oak5""#,
        r#"Machine > Owner"#,
        r#"strcmp(Machine, "elm") < 0"#,
        r#"stricmp(Zone, "LINUX") >= 0"#,
        r#"versionGE(Machine, "oak10")"#,
        r#"versioncmp(split(Os)[1], "v3") > 0"#,
        r#"version_in_range(Level, "x86_64-v3", "x86_64-v11")"#,
        r#"eval("Zone > \"beta\"")"#,
    ];
    let answers = |saved: &Saved| -> Vec<_> {
        let Dump { slots, jobs, .. } = load(&text(saved), &[], &[]).unwrap();
        let answer = |it| Scope { my: &jobs[0], target: Some(it), now: 0 }.attr("Requirements");
        slots.iter().map(|slot| answer(slot).unwrap()).collect()
    };
    for test in tests {
        let job = job(1, &format!(r#"Owner = "olga"; Requirements = {test}"#));
        let mut saved = Saved::of(dump(slots.clone(), [job]), &[]).unwrap();
        let before = answers(&saved);
        assert!(
            before.iter().any(|it| it.is_true()) && before.iter().any(|it| !it.is_true()),
            "{test}"
        );
        assert_eq!(saved.anonymize(&[]).difference, None, "{test}");
        assert_eq!(answers(&saved), before, "{test}");
        let text = text(&saved).to_lowercase();
        let names = ["oak", "pine", "yew", "elm", "olga", "zeta", "alpha", "beta", "kappa"];
        assert_eq!(names.iter().find(|it| text.contains(**it)), None, "{text}");
    }
}

#[test]
fn a_comparison_of_plain_versions_is_left_as_it_is() {
    let test = r#"versionGE(split(TARGET.CondorVersion)[1],"25.12.0")"#;
    let slot = slot("a", r#"CondorVersion = "$CondorVersion: 25.9.1 $""#);
    let mut saved =
        Saved::of(dump([slot], [job(1, &format!("Requirements = {test}"))]), &[]).unwrap();
    saved.anonymize(&[]);
    assert_eq!(saved.dump.jobs[0].get("Requirements"), Some(&Expr::parse(test).unwrap()));
}

#[test]
fn a_policy_that_reads_what_was_not_saved_is_refused() {
    let rack = [Expr::parse("Rack == 4").unwrap()];
    let saved = |extra| text(&Saved::of(dump([slot("a", "Rack = 4")], []), extra).unwrap());
    assert!(load(&saved(&[]), &rack, &[]).unwrap_err().starts_with("the policy reads Rack"));
    assert!(load(&saved(&rack), &rack, &[]).unwrap().slots[0].get("Rack").is_some());
}

#[test]
fn a_newer_cut_off_or_foreign_file_is_refused() {
    let error = |text: &str| load(text, &[], &[]).unwrap_err();
    assert!(error(r#"{"format": 2, "novel": []}"#).contains("has format 2"));
    let whole = text(&Saved::of(sample("json"), &[]).unwrap());
    assert!(error(&whole[..whole.len() / 2]).starts_with("the snapshot is cut off"));
    assert!(error(r#"[{"Name": "slot1@a"}]"#).contains("--slots and --jobs"));
    assert!(error(r#"{"format": 1, "changes": []}"#).contains("not a file that"));
}

/// An idle node of format 2 that is all reserved for `owner`, who is outranked by a group's user and
/// by someone with no job. Those first two have a job each, and so has a third.
fn reserved(mode: Mode, owner: &str) -> Dump {
    let least = crate::units::Size::new(1, 1000, 0);
    let of = |name: &str| Jobs {
        submitter: UserName::from(name).try_into().ok(),
        ..Jobs::at_least(least)
    };
    let outranked_by = vec![of("Botany.bob@lab"), of("zoë@lab")];
    let room = Portion {
        slot: 1,
        each: rig::NODE.into(),
        count: 1,
        counted_until: Time(0),
        ..Portion::default()
    };
    let terms = match mode {
        Mode::Partitionable => {
            let favoured = Vec::from_iter(of("zoë@lab").submitter);
            let guests = crate::pool::Guests { favoured, ..Default::default() }.into();
            Terms::ReservedRoom(Reservation {
                outranked_by,
                guests,
                ..Reservation::new(room, of(owner))
            })
        }
        _ => Terms::ReservedSlots(vec![Reservation {
            outranked_by,
            ..Reservation::of_type("slim".into(), of(owner))
        }]),
    };
    let mut node = Installed::stock(Format::Two, mode);
    node.set(&Setting { lease: Some(rig::lease(terms, Time(2000))), ..node.gate().setting });
    let jobs = [
        job(1, &format!("User = \"{owner}\"")),
        job(2, r#"User = "bob@lab"; Owner = "bob"; AccountingGroup = "Botany.bob""#),
        job(3, r#"User = "carol@lab"; Owner = "carol""#),
    ];
    dump(node.slots(), jobs)
}

#[test]
fn a_reservation_keeps_out_the_same_jobs_in_a_replay_and_is_renamed_with_them() {
    let verdicts = |pool: &Snapshot| -> Vec<_> {
        let policy = crate::policy::derive(pool);
        let findings = diagnose(pool, &policy, &mut Matcher::default()).findings;
        findings.iter().map(|it| it.why.verdict().to_string()).collect()
    };
    // A slot that computes names is saved whole, with the expression that was published.
    for (mode, whole) in rig::MODES.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let mut dump = reserved(mode, "o'hara@lab");
        for slot in dump.slots.iter_mut().filter(|_| whole) {
            slot.set("Requirements", Expr::parse(r#"START && eval(strcat("tr", "ue"))"#).unwrap());
        }
        let mut saved = Saved::of(dump, &[]).unwrap();
        assert_eq!(text(&saved).contains("SlotwrightAdmit\""), whole);
        let plain = replay(&text(&saved));
        assert_eq!(plain.nodes[0].gate(), saved.pool.nodes[0].gate());
        assert_eq!(verdicts(&plain), ["runnable", "runnable", "kept_out"], "{mode}");

        let difference = saved.anonymize(&[]).difference;
        let text = text(&saved).to_lowercase();
        assert!(
            !["hara", "botany", "bob", "zo", "@lab"].iter().any(|it| text.contains(it)),
            "{text}"
        );
        // The words that it puts together are renamed, so that slot's match changes.
        if !whole {
            assert_eq!(difference, None);
            assert_eq!(verdicts(&replay(&self::text(&saved))), verdicts(&plain), "{mode}");
        }
    }
}

#[test]
fn a_submitter_whose_new_name_is_too_long_for_a_reservation_is_reported() {
    let dump = reserved(Mode::Partitionable, &format!("{}@lab", "x.".repeat(40)));
    let difference = Saved::of(dump, &[]).unwrap().anonymize(&[]).difference;
    assert_eq!(difference.unwrap(), "a reservation is for other jobs");
}
