//! Checks the `[control]` table and fills in its defaults.

use std::time::Duration;

use super::error::{Mistake, quoted};
use super::file::{ControlTable, Field};
use super::quantity::{parse_budget, parse_ceiling, parse_duration};
use super::{Budget, Ceiling, Control};
use crate::pool::{LimitAttribute, MAX_LIMIT_ATTRIBUTES};
use crate::units::roughly;

/// A lease is renewed at a poll. With fewer polls than this in it, one slow poll would let small
/// jobs into room that took hours to clear.
const POLLS_IN_A_LEASE: u32 = 3;

/// A lease's end is told in whole seconds, so a shorter one could be over as it is written.
const SHORTEST_LEASE: Duration = Duration::from_secs(2);

/// Guards against a zero, which would poll without pause or fail every call.
const SHORTEST_SPAN: Duration = Duration::from_millis(10);

pub fn read(table: &ControlTable) -> Result<Control, Mistake> {
    let default = Control::default();
    let any = |field| duration(field, Duration::ZERO);
    let (interval, lease) = pace(table, &default)?;
    Ok(Control {
        interval,
        lease,
        min_wait: any(&table.min_wait)?.unwrap_or(default.min_wait),
        cooldown: any(&table.cooldown)?.unwrap_or(default.cooldown),
        restore_after: any(&table.restore_after)?.unwrap_or(default.restore_after),
        keep_spares: table.keep_spares.as_ref().map_or(Ok(default.keep_spares), truth)?,
        claim_within: duration(&table.claim_within, SHORTEST_SPAN)?.unwrap_or(default.claim_within),
        timeout: duration(&table.timeout, SHORTEST_SPAN)?.unwrap_or(default.timeout),
        max_changing: budget(&table.max_changing)?.unwrap_or(default.max_changing),
        urgency: table.urgency.as_ref().map(urgency).transpose()?.unwrap_or(default.urgency),
        max_idle_cores: ceiling(&table.max_idle_cores)?,
        max_idle_gpus: ceiling(&table.max_idle_gpus)?,
        limit_attributes: limit_attributes(table)?,
        greedy: default.greedy,
        with_preemption: table
            .with_preemption
            .as_ref()
            .map_or(Ok(default.with_preemption), truth)?,
    })
}

/// The interval and the lease. Where only one is stated, the other's default gives way to it.
fn pace(table: &ControlTable, default: &Control) -> Result<(Duration, Duration), Mistake> {
    let stated_interval = duration(&table.interval, SHORTEST_SPAN)?;
    let stated_lease = duration(&table.lease, SHORTEST_LEASE)?;
    let interval = stated_interval.unwrap_or_else(|| {
        default.interval.min(stated_lease.unwrap_or(default.lease) / POLLS_IN_A_LEASE)
    });
    let least = interval * POLLS_IN_A_LEASE;
    let lease = stated_lease.unwrap_or(default.lease.max(least));
    match &table.lease {
        Some(field) if lease < least => Err(field.mistake(
            format!(
                "a lease of {} could run out between polls that are {} apart",
                roughly(lease),
                humantime::format_duration(interval)
            ),
            format!(
                "make `lease` at least \"{}\", or shorten `interval`",
                humantime::format_duration(least)
            ),
        )),
        _ => Ok((interval, lease)),
    }
}

fn duration(field: &Option<Field>, least: Duration) -> Result<Option<Duration>, Mistake> {
    let Some(field) = field else { return Ok(None) };
    let span = field.read(parse_duration, "write it as in \"90s\", \"10m\" or \"1h 30m\"")?;
    if span < least {
        let help = format!("make it at least \"{}\"", humantime::format_duration(least));
        return Err(field.mistake("this is too short", help));
    }
    Ok(Some(span))
}

pub fn budget(field: &Option<Field>) -> Result<Option<Budget>, Mistake> {
    let help = "write a percentage, as in \"10%\", or a count, as in 3";
    field.as_ref().map(|field| field.read(parse_budget, help)).transpose()
}

fn ceiling(field: &Option<Field>) -> Result<Option<Ceiling>, Mistake> {
    let help = "write a percentage of the pool's, as in \"5%\", or a count, as in 64";
    field.as_ref().map(|field| field.read(parse_ceiling, help)).transpose()
}

fn limit_attributes(table: &ControlTable) -> Result<Vec<LimitAttribute>, Mistake> {
    let fields = table.limit_attributes.as_ref().map_or(&[][..], |it| it.get_ref());
    if let Some(field) = fields.get(MAX_LIMIT_ATTRIBUTES) {
        let help = format!("name at most {MAX_LIMIT_ATTRIBUTES}");
        return Err(field.mistake("there are too many `limit_attributes`", help));
    }
    let parse = |text: &str| {
        LimitAttribute::try_from(text.to_owned())
            .map_err(|cause| format!("{} {cause}", quoted(text)))
    };
    let help = "write a job attribute's name alone, as in \"JobTimeLimit\"";
    fields.iter().map(|field| field.read(parse, help)).collect()
}

fn truth(field: &Field) -> Result<bool, Mistake> {
    let parse =
        |text: &str| text.parse().map_err(|_| format!("{} is not a yes or no", quoted(text)));
    field.read(parse, "write true or false")
}

fn urgency(field: &Field) -> Result<f64, Mistake> {
    /// Beyond this the solver's costs vanish in rounding beside its rewards.
    const MOST: f64 = 1e6;
    let parse = |text: &str| match text.trim().parse() {
        Ok(urgency) if urgency > 0.0 && urgency <= MOST => Ok(urgency),
        _ => Err(format!("`urgency` cannot be {}", quoted(text))),
    };
    field.read(parse, &format!("write a number above 0 and up to {MOST}"))
}
