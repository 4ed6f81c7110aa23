//! An overlay fails closed, whatever it is sent.

use fastrand::Rng;

use super::rig::*;
use crate::classad::Ad;
use crate::policy::NodeGroup;
use crate::pool::{Format, Mode};
use crate::units::Size;

/// Sends a value that may be of any form, and has the node act on it.
fn meddle(rng: &mut Rng, node: &mut Installed) {
    let (gate, slots) = (node.gate(), node.sizes.len());
    let length = slots + [0, 0, 0, 0, 0, 1, 2][rng.usize(..7)] - usize::from(rng.u8(..12) == 0);
    let alphabet = [&b"00001"[..], b"00001", b"001", b"01", b"1", b"012"][rng.usize(..6)];
    // The last slot is the largest, and is closed at home.
    let mut digit = |at| *rng.choice(if at == slots { b"011" } else { alphabet }).unwrap();
    let digits: String = (1..=length).map(|at| char::from(digit(at))).collect();
    if gate.format == Format::One {
        let states = digits.replace("", ",");
        let (terms, until, aims) = (rng.u8(..3), rng.u16(..2000), ["0"; 12].join(","));
        node.config.read(&format!("{} = {terms},{until},1,1,0{states}{aims}", gate.knob));
        return node.reconfig();
    }
    // It shows each slot a set in which that slot alone is open.
    let zeros = "0".repeat(slots);
    let own = format!(r#"substr("{zeros}1{zeros}", {slots} + 1 - MY.SlotID, {slots})"#);
    let values = [
        digits.trim_start_matches('0').to_owned() + "0",
        format!("1{digits}.0"),
        format!("{{\"{digits}\"}}"),
        format!("[a = \"{digits}\"]"),
        format!("\" {digits}\""),
        format!("x{digits}x\nx{digits}x = {own}"),
        format!("'{digits}'\n'{digits}' = {own}"),
        "MY.SlotwrightOpen".to_owned(),
        "9223372036854775807".to_owned(),
        "time() + 1".to_owned(),
        own,
    ];
    let plain = ["true", "false", "undefined", "error", "-1", "1000", "\"\""].map(str::to_owned);
    let others = ["Until", "Admit", "EndClaims", "Record", "Submitter"];
    let name = if rng.u8(..4) > 0 { "Open" } else { others[rng.usize(..others.len())] };
    let value = match rng.u8(..5) {
        0 | 1 => format!("\"{digits}\""),
        2 => rng.choice(plain).unwrap(),
        _ => rng.choice(values).unwrap(),
    };
    node.publish(&format!("Slotwright{name} = {value}\n"));
}

/// Returns how often a claim was made away from home, and how often one was refused only for the
/// jobs that were running.
fn play(mut node: Installed, hardware: Size) -> [u32; 2] {
    let (rng, mut counts) = (&mut Rng::with_seed(3), [0; 2]);
    let job = Ad::parse("[JobUniverse = 5; RequestCpus = 1; RequestMemory = 1]").unwrap();
    let (home, sizes) = (node.gate().setting.open, node.sizes.clone());
    let fit = |chosen: &[bool]| {
        let chosen = sizes.iter().zip(chosen).filter(|(_, chosen)| **chosen);
        chosen.map(|(size, _)| *size).sum::<Size>().fits_in(hardware)
    };
    let mut claimed = vec![false; sizes.len()];
    for _ in 0..500 {
        if rng.u8(..20) == 0 {
            node.restart();
            claimed.fill(false);
        } else {
            meddle(rng, &mut node);
        }
        claimed.iter_mut().for_each(|it| *it &= rng.u8(..3) > 0);
        let (mut slots, now) = (node.slots(), rng.i64(0..2000));
        let open: Vec<_> = slots.iter().map(|slot| start(slot, &job, now).is_true()).collect();
        assert!(fit(&open), "{open:?} are open in {}", slots[0].to_json());

        // Jobs then arrive all at once, before any slot hears of another's.
        let busy: Vec<_> = (1..).zip(&claimed).filter(|it| *it.1).map(|it| it.0).collect();
        for (index, slot) in slots.iter_mut().enumerate() {
            busy.iter().for_each(|id: &u32| slot.set(&format!("slot{id}_State"), "Claimed"));
            let starts = start(slot, &job, now).is_true();
            counts[0] += u32::from(starts && !home.contains(&(index as u32 + 1)));
            counts[1] += u32::from(open[index] && !starts);
            claimed[index] |= starts && rng.u8(..4) > 0;
        }
        assert!(fit(&claimed), "{claimed:?} are claimed after {busy:?} in {}", slots[0].to_json());
    }
    counts
}

#[test]
fn no_value_lapse_or_restart_opens_or_fills_more_than_the_hardware() {
    let types = vec![kind("slim", 1, 2048, 0), kind("wide", 3, 1024, 0), kind("gpu", 1, 6144, 1)];
    let size = Size::new(3, 8192, 1);
    let mixed = (Installed::of(&NodeGroup::new("g", Mode::Overlay, types), size), size);
    let stock = FORMATS.map(|format| (Installed::stock(format, Mode::Overlay), NODE));
    for (node, hardware) in stock.into_iter().chain([mixed]) {
        let counts = play(node, hardware);
        assert!(counts.iter().all(|count| *count >= 10), "{counts:?}");
    }
}

#[test]
fn a_file_for_other_slots_takes_no_job_until_the_restart() {
    let job = Ad::parse("[JobUniverse = 5]").unwrap();
    let open =
        |node: &Installed| node.slots().iter().filter(|it| start(it, &job, 0).is_true()).count();
    let mut node = Installed::stock(Format::Two, Mode::Overlay);
    let halves = NodeGroup::new("g", Mode::Overlay, vec![kind("half", 2, 4096, 0)]);
    node.install(&crate::condor::gate::node_config(&halves, given(NODE)).unwrap(), NODE);
    node.reconfig();
    assert_eq!(open(&node), 0);
    node.restart();
    assert_eq!(open(&node), 2);
}
