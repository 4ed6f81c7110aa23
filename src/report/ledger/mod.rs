//! What a controller did over a period. The table and the page have the same words and figures.

mod page;

pub use page::page;

use crate::ledger::{Costs, Forecasts, Outcome, Summary, Tally, Waits};
use crate::text::{self, fit, grouped, grouped_count, span};

/// Of each list. The JSON has them all.
const MAX_ROWS: usize = 15;

const NO_RECORD: &str = "No controller has recorded anything in this period.";

struct Section {
    topic: Topic,
    title: &'static str,
    sentences: Vec<String>,
    tables: Vec<Table>,
}

#[derive(Clone, Copy)]
enum Topic {
    Served,
    Reservations,
    Forecasts,
    Stranded,
}

struct Table {
    header: &'static [&'static str],
    rows: Vec<Vec<String>>,
    /// The rows that are left out.
    more: u64,
}

impl Table {
    fn new(header: &'static [&'static str], rows: impl Iterator<Item = Vec<String>>) -> Self {
        let mut rows: Vec<_> = rows.collect();
        let more = rows.drain(rows.len().min(MAX_ROWS)..).len() as u64;
        Self { header, rows, more }
    }

    fn rest(&self) -> Option<String> {
        (self.more > 0)
            .then(|| format!("And {} more; --format json lists all.", grouped(self.more)))
    }
}

pub fn table(summary: &Summary) -> String {
    let Some(period) = period(summary) else { return fit(NO_RECORD, 0) };
    let mut text = fit(&period, 0);
    for Section { title, sentences, tables, .. } in sections(summary) {
        text += &format!("\n{title}\n{}", fit(&sentences.join(" "), 0));
        for table in tables.iter().filter(|it| !it.rows.is_empty()) {
            let header: Vec<_> = table.header.iter().map(|it| it.to_uppercase()).collect();
            let header: Vec<_> = header.iter().map(String::as_str).collect();
            let rows = table.rows.iter().map(|cells| (cells.clone(), Vec::new()));
            text += &format!("\n{}", text::grid(&header, rows));
            text.extend(table.rest().map(|it| fit(&it, 0)));
        }
    }
    text
}

fn period(summary: &Summary) -> Option<String> {
    let [from, to] = [summary.from?, summary.to?].map(|it| it.format("%Y-%m-%d %H:%M"));
    let watched = span(summary.total.costs.watched_s as f64);
    Some(format!("From {from} to {to} UTC. The pool was watched for {watched}."))
}

fn sections(summary: &Summary) -> [Section; 4] {
    [served(summary), reservations(summary), forecasts(summary.forecasts), stranded(summary)]
}

fn hours(seconds: u64) -> String {
    match seconds {
        1..3600 => format!("{:.2}", seconds as f64 / 3600.0),
        3600..36_000 => format!("{:.1}", seconds as f64 / 3600.0),
        _ => grouped(seconds.saturating_add(1800) / 3600),
    }
}

fn time(seconds: Option<u64>) -> String {
    seconds.map_or("-".to_owned(), |it| span(it as f64))
}

/// `12 core-hours (0.3% of the pool's)`.
fn core_hours(seconds: u64, costs: Costs) -> String {
    let share = 100.0 * seconds as f64 / costs.pool_core_s.max(1) as f64;
    format!("{} core-hours ({share:.2}% of the pool's)", hours(seconds))
}

fn served(summary: &Summary) -> Section {
    let Waits { jobs, median_s, max_s } = summary.wait;
    let mut sentences =
        vec![format!("{} got the room that Slotwright made.", grouped_count(jobs, "job"))];
    sentences.extend(median_s.map(|_| {
        format!(
            "The median wait was {}, and the longest {}. How long they would have waited without \
             Slotwright is not measured; `slotwright simulate` estimates that.",
            time(median_s),
            time(max_s)
        )
    }));
    let row =
        |name: String, it: Waits| vec![name, grouped(it.jobs), time(it.median_s), time(it.max_s)];
    let users = summary.by_user.iter().map(|it| row(it.user.to_string(), it.wait));
    let sizes = summary.by_size.iter().map(|it| row(it.size.to_string(), it.wait));
    let tables = vec![
        Table::new(&["Submitter", "Jobs", "Median wait", "Longest"], users),
        Table::new(&["Size", "Jobs", "Median wait", "Longest"], sizes),
    ];
    Section { topic: Topic::Served, title: "Jobs that got room", sentences, tables }
}

fn reservations(summary: &Summary) -> Section {
    let Tally { jobs_backfilled, jobs_passed, costs, .. } = summary.total;
    let gpus =
        (costs.idle_gpu_s > 0).then(|| format!(" and {} GPU-hours", hours(costs.idle_gpu_s)));
    let open = match summary.reservations_open {
        0 => String::new(),
        open => format!(", with {} more still open", grouped(open)),
    };
    let sentences = vec![
        format!(
            "{} ended{open}.",
            grouped_count(summary.reservations.values().sum(), "reservation")
        ),
        format!(
            "Reservations kept {}{} idle.",
            core_hours(costs.idle_core_s, costs),
            gpus.unwrap_or_default()
        ),
        format!(
            "{} backfilled reserved room, and {} took it by priority.",
            grouped_count(jobs_backfilled, "short job"),
            grouped_count(jobs_passed, "other job")
        ),
    ];
    let rows = Outcome::ALL.into_iter().filter_map(|(outcome, name, meaning)| {
        let count = summary.reservations.get(&outcome).filter(|it| **it > 0)?;
        Some(vec![format!("{}: {meaning}", name.replace('_', " ")), grouped(count)])
    });
    let tables = vec![Table::new(&["Outcome", "Reservations"], rows)];
    Section {
        topic: Topic::Reservations,
        title: "Reservations, and what they cost",
        sentences,
        tables,
    }
}

fn forecasts(it: Forecasts) -> Section {
    let sentence = match it.reservations {
        0 => "No room that had to be waited for became ready.".to_owned(),
        all => format!(
            "Over {} whose room had to be waited for, the median forecast was {}, and the median \
             time taken {}. Those that ended before their room was ready are not counted.",
            grouped_count(all as u64, "reservation"),
            time(it.median_forecast_s),
            time(it.median_took_s)
        ),
    };
    let rows = [
        ("in under half of the forecast time", it.early),
        ("in between half and twice that time", it.close),
        ("in more than twice that time", it.late),
    ];
    let rows = rows.into_iter().filter(|_| it.reservations > 0);
    let rows = rows.map(|(words, count)| vec![words.to_owned(), grouped(count)]);
    let tables = vec![Table::new(&["The room was ready", "Reservations"], rows)];
    Section { topic: Topic::Forecasts, title: "Forecasts", sentences: vec![sentence], tables }
}

fn stranded(summary: &Summary) -> Section {
    let costs = summary.total.costs;
    let mut sentences = vec![format!(
        "While jobs waited, {} stood idle on nodes with too little free memory for any of them.",
        core_hours(costs.stranded_core_s, costs)
    )];
    sentences.extend((costs.stranded_gpu_s > 0).then(|| {
        format!("{} GPU-hours stood idle for lack of cores or memory.", hours(costs.stranded_gpu_s))
    }));
    sentences.extend((!summary.overasking.is_empty()).then(|| {
        "These submitters' jobs would have started at once with a smaller request_memory. \"Used\" is \
         the most that was seen of their running jobs with the same request."
            .to_owned()
    }));
    let rows = summary.overasking.iter().map(|it| {
        let memory = [it.asked_mb, it.used_mb, it.enough_mb].map(|it| it.to_string());
        [[it.user.to_string(), it.job.clone(), grouped(it.jobs)], memory].concat()
    });
    let tables = vec![Table::new(&["Submitter", "Job", "Count", "Asked", "Used", "Enough"], rows)];
    Section { topic: Topic::Stranded, title: "What still strands capacity", sentences, tables }
}
