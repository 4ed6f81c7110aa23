//! Axes and frames for inline SVG charts.

use maud::{Markup, html};

use crate::text::span;
use crate::units::Time;

const DAY: i64 = 86_400;

pub const WIDTH: f64 = 880.0;
const LEFT: f64 = 64.0;
const RIGHT: f64 = 20.0;
const TOP: f64 = 28.0;
const BOTTOM: f64 = 46.0;

/// The marks of an axis of waits, in seconds.
const WAITS: [f64; 15] = [
    1.0,
    10.0,
    60.0,
    180.0,
    600.0,
    1800.0,
    3600.0,
    10_800.0,
    36_000.0,
    86_400.0,
    259_200.0,
    864_000.0,
    2_592_000.0,
    8_640_000.0,
    864_000_000.0,
];

pub struct Axis {
    title: String,
    /// Ascending. The first and the last are the axis's ends.
    ticks: Vec<(f64, String)>,
    logarithmic: bool,
}

impl Axis {
    /// Round marks that cover the range.
    pub fn linear(title: &str, low: f64, high: f64, suffix: &str) -> Self {
        let rough = (high - low).max(0.01) / 7.0;
        let power = 10f64.powf(rough.log10().floor());
        let step = [1.0, 2.0, 5.0].map(|it| it * power).into_iter().find(|step| *step >= rough);
        let step = step.unwrap_or(10.0 * power);
        let decimals = (-step.log10().floor()).max(0.0) as usize;
        let first = (low / step).floor() as i64;
        let last = ((high / step - 1e-9).ceil() as i64).max(first + 1);
        let tick =
            |index| (index as f64 * step, format!("{:.decimals$}{suffix}", index as f64 * step));
        Self {
            title: title.to_owned(),
            ticks: (first..=last).map(tick).collect(),
            logarithmic: false,
        }
    }

    /// A logarithmic axis of seconds.
    pub fn waits(title: &str, low: f64, high: f64) -> Self {
        let last = WAITS.iter().position(|tick| *tick >= high).unwrap_or(WAITS.len() - 1).max(1);
        let first = WAITS[..last].iter().rposition(|tick| *tick <= low).unwrap_or(0);
        let label = |tick: f64| match tick {
            60.0 => "1 min".to_owned(),
            3600.0 => "1 h".to_owned(),
            _ => span(tick).replace(".0", ""),
        };
        let ticks = WAITS[first..=last].iter().map(|tick| (*tick, label(*tick))).collect();
        Self { title: title.to_owned(), ticks, logarithmic: true }
    }

    /// Marks at round times, in UTC.
    pub fn times(from: Time, to: Time) -> Self {
        const STEPS_S: [i64; 9] =
            [600, 1800, 3600, 10_800, 21_600, DAY, 2 * DAY, 7 * DAY, 28 * DAY];
        let rough = to.0.saturating_sub(from.0) / 7;
        let step = STEPS_S.into_iter().find(|step| *step >= rough).unwrap_or(rough / DAY * DAY);
        let tick = |index: i64| {
            let at = index.saturating_mul(step);
            let form = if at % DAY == 0 { "%b %d" } else { "%H:%M" };
            (at as f64, Time(at).format(form))
        };
        let (first, last) = (from.0 / step, to.0.saturating_add(step - 1) / step);
        let ticks = (first..=last.max(first + 1)).map(tick).collect();
        Self { title: "Time (UTC)".to_owned(), ticks, logarithmic: false }
    }

    /// How far along the axis a value lies, from 0 to 1.
    fn fraction(&self, value: f64) -> f64 {
        let (low, high) = (self.ticks[0].0, self.ticks[self.ticks.len() - 1].0);
        let scale = |value: f64| if self.logarithmic { value.ln() } else { value };
        (scale(value.clamp(low, high)) - scale(low)) / (scale(high) - scale(low))
    }
}

pub struct Plot {
    pub x: Axis,
    pub y: Axis,
    pub height: f64,
}

fn tenths(pixels: f64) -> f64 {
    (pixels * 10.0).round() / 10.0
}

impl Plot {
    pub fn across(&self, x: f64) -> f64 {
        tenths(LEFT + self.x.fraction(x) * (WIDTH - LEFT - RIGHT))
    }

    pub fn down(&self, y: f64) -> f64 {
        tenths(self.height - BOTTOM - self.y.fraction(y) * (self.height - TOP - BOTTOM))
    }

    /// The `points` of a line or a polygon.
    pub fn points(&self, values: impl Iterator<Item = (f64, f64)>) -> String {
        let point = |(x, y)| format!("{},{}", self.across(x), self.down(y));
        values.map(point).collect::<Vec<_>>().join(" ")
    }

    /// The grid and the axes, with `marks` over them.
    pub fn draw(&self, marks: Markup) -> Markup {
        let floor = self.height - BOTTOM;
        html! {
            svg viewBox={ "0 0 " (WIDTH) " " (self.height) } role="img"
                aria-label={ (self.y.title) " against " (self.x.title) } {
                @for (value, label) in &self.y.ticks {
                    @let y = self.down(*value);
                    line.grid x1=(LEFT) x2=(WIDTH - RIGHT) y1=(y) y2=(y) {}
                    text x=(LEFT - 8.0) y=(y + 4.0) text-anchor="end" { (label) }
                }
                @for (value, label) in &self.x.ticks {
                    @let x = self.across(*value);
                    line.grid x1=(x) x2=(x) y1=(floor) y2=(floor + 5.0) {}
                    text x=(x) y=(floor + 19.0) text-anchor="middle" { (label) }
                }
                text.axis x="0" y="12" { (self.y.title) }
                text.axis x=((LEFT + WIDTH - RIGHT) / 2.0) y=(self.height - 5.0) text-anchor="middle" {
                    (self.x.title)
                }
                (marks)
            }
        }
    }
}

/// A key, from each entry's CSS class and its name.
pub fn legend(entries: impl Iterator<Item = (String, String)>) -> Markup {
    html! { ul.legend { @for (class, name) in entries { li { i class=(class) {} (name) } } } }
}
