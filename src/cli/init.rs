//! `slotwright init`: writes a policy fitted to a pool and its jobs.

use std::collections::BTreeSet;
use std::fs::OpenOptions;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use clap::builder::Resettable;
use serde_json::json;

use super::Error;
use super::common::{Format, FormatArg, print, print_json};
use super::source::{SourceArgs, Wanted};
use crate::classad::read_ads;
use crate::condor::slot_types::{Hardware, SlotTypes};
use crate::input;
use crate::policy::demand::{self, Jobs};
use crate::policy::draft::{self, Draft, Suitability};
use crate::policy::{self, Policy};
use crate::pool::{Mode, Node, Observe, Snapshot};

/// Write a policy fitted to a pool and its jobs
///
/// It groups the nodes by hardware and mode, keeps today's layout as home, and adds the few slot
/// types that waste the least on the jobs. It only reads the pool.
#[derive(clap::Args)]
#[command(
    mut_arg("slots", |slots| slots.requires(Resettable::Reset)),
    after_help = "\
Examples:
  slotwright init -o policy.toml
  condor_history -json -limit 50000 | slotwright init --history -
  slotwright init --import /etc/condor/config.d/20-slots.conf
  slotwright init --slots slots.json --jobs jobs.json"
)]
pub struct Args {
    /// Fit the types to the jobs in a condor_history dump, as well as the queue
    #[arg(long, value_name = "FILE")]
    history: Option<PathBuf>,
    /// Take the SLOT_TYPE_n lines of HTCondor config files, read in order
    #[arg(long, value_name = "CONDOR_CONFIG", num_args = 1..)]
    import: Vec<PathBuf>,
    /// The most types to add to a group, beside those that it has
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u8).range(..=10))]
    max_types: u8,
    /// Write this file instead of stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace the file if it exists
    #[arg(long, requires = "output")]
    force: bool,
    #[command(flatten)]
    format: FormatArg,
    #[command(flatten)]
    source: SourceArgs,
}

impl Args {
    pub async fn run(mut self) -> Result<(), Error> {
        self.output.take_if(|path| path == Path::new("-"));
        let config = read_config(&self.import)?;
        let mut wanted = Wanted::from(&Policy::default());
        wanted.on_nodes.push(draft::attributes_read());
        let source = self.source.open(&wanted, None)?;
        let snapshot = source.observe().await.map_err(Error::failure)?;
        if snapshot.nodes.is_empty() {
            return Err(Error::failure("the pool has no nodes to fit a policy to"));
        }
        for schedd in &snapshot.unheard {
            tracing::warn!("the jobs of one schedd are left out: {schedd}");
        }
        let past = self.history.as_deref().map(|path| read_history(path, &snapshot)).transpose()?;
        let queued = demand::queued(&snapshot);

        let mut draft = Draft::of(&snapshot);
        if let Some(config) = &config {
            import(config, &mut draft)?;
        }
        // A queued job is taken to run as long as the average past one.
        let each = past.as_deref().map_or(1.0, demand::mean_seconds);
        let timed = queued.iter().map(|jobs| Jobs { seconds: jobs.count * each, ..*jobs });
        draft.fit(
            &timed.chain(past.iter().flatten().copied()).collect::<Vec<_>>(),
            self.max_types.into(),
        );

        let (queue, history) =
            (draft.suitability(&queued), past.map(|past| draft.suitability(&past)));
        let mut summary = vec![format!(
            "Fitted by `slotwright init` to {}.",
            counted(snapshot.nodes.len(), "node")
        )];
        summary.extend(described(queue, "idle job"));
        summary.extend(history.into_iter().flat_map(|history| described(history, "past job")));
        if queue.jobs == 0 && history.is_none() {
            summary
                .push("No idle job was found, so no type was added; try `--history`.".to_owned());
        }
        // The groups' names are known only once the text is written.
        let policy =
            policy::parse(&draft.text(&summary), "the new policy").map_err(Error::failure)?;
        for warning in policy::warnings(&policy, &snapshot) {
            tracing::warn!("{warning}");
        }
        summary.extend(next_steps(&self, &policy));
        let text = draft.text(&summary);

        if let Some(path) = &self.output {
            save(path, &text, self.force)?;
        }
        match (self.format.format, &self.output) {
            (Format::Json, _) => print_json(
                &json!({ "format": 1, "policy": text, "queue": queue, "history": history }),
            ),
            (Format::Table, Some(path)) => {
                print(&format!("Wrote {}.\n{}", path.display(), summary.join("\n")))
            }
            (Format::Table, None) => {
                // Stdout is probably going to a file, whose heading would otherwise go unseen.
                summary
                    .iter()
                    .filter(|line| !line.is_empty())
                    .for_each(|line| tracing::info!("{line}"));
                print(&text)
            }
        }
    }
}

fn read_config(paths: &[PathBuf]) -> Result<Option<SlotTypes>, Error> {
    let mut config = SlotTypes::default();
    for path in paths {
        config.add(&input::label(path), &policy::read_text(path, "config file")?)?;
    }
    if !paths.is_empty() && config.is_empty() {
        let names: Vec<_> = paths.iter().map(|path| input::label(path)).collect();
        return Err(Error::input(format!(
            "there is no SLOT_TYPE_n or NUM_SLOTS_TYPE_n line in {}\n\
             help: without --import, the slots that the nodes have today are kept",
            names.join(" or ")
        )));
    }
    Ok((!paths.is_empty()).then_some(config))
}

fn read_history(path: &Path, snapshot: &Snapshot) -> Result<Vec<Jobs>, Error> {
    let name = input::label(path);
    let file = input::open(path).map_err(|error| Error::input(format!("{name}: {error}")))?;
    let (jobs, skipped) = demand::past(&read_ads(file, &name).map_err(Error::input)?, snapshot);
    if jobs.is_empty() {
        return Err(Error::input(format!(
            "{name}: no job in it has a RequestMemory; it should be what `condor_history -json` prints"
        )));
    }
    if skipped > 0 {
        tracing::warn!(
            "{name}: left out {} with no slot or no stated memory",
            counted(skipped, "ad")
        );
    }
    Ok(jobs)
}

/// Gives the config's types to the groups that run its layout, or else to all that it fits.
fn import(config: &SlotTypes, draft: &mut Draft) -> Result<(), Error> {
    let hardware = |node: &Node| Hardware::of(node.total, &node.ad);
    let fixed = draft.groups.iter().map(|group| hardware(group.smallest()));
    let carved: BTreeSet<_> = draft.partitionable.iter().map(|node| hardware(node)).collect();
    let results: Vec<_> = fixed.chain(carved).map(|node| config.on(node)).collect();
    if let Some(Err(error)) = results.first().filter(|_| results.iter().all(Result::is_err)) {
        return Err(error.clone().into());
    }
    let mut fitting = Vec::new();
    for (group, result) in draft.groups.iter_mut().zip(results) {
        match result {
            Ok(types) if types.iter().all(|kind| !kind.partitionable || kind.count == 0) => {
                let fixed = types.iter().filter(|kind| !kind.partitionable);
                fitting.push((group, Vec::from_iter(fixed.map(|kind| (kind.size, kind.count)))));
            }
            Ok(_) => {}
            Err(error) => tracing::debug!("not imported for nodes of {}: {error}", group.total),
        }
    }
    if fitting.iter().any(|(group, layout)| group.runs(layout)) {
        fitting.retain(|(group, layout)| group.runs(layout));
    }
    if fitting.is_empty() {
        tracing::warn!(
            "nothing was imported: the config is for partitionable nodes, which need no types"
        );
    }
    for (group, layout) in fitting {
        for size in group.adopt(&layout) {
            tracing::warn!("the imported type of {size} is left out for nodes of {}", group.total);
        }
    }
    Ok(())
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn described(found: Suitability, noun: &str) -> Vec<String> {
    let Suitability { jobs, covered, too_large, waste } = found;
    // Rounded down, so that 100% means every job.
    let Some(percent) = (100 * covered).checked_div(jobs) else { return Vec::new() };
    let mut lines =
        vec![format!("By size, it covers {covered} of {} ({percent}%).", counted(jobs, noun))];
    if waste > 0.0 {
        lines.push(format!("  They leave {:.0}% of their slots' room unused.", 100.0 * waste));
    }
    if too_large > 0 {
        lines.push(format!("  {too_large} would fit on no node."));
    }
    if covered + too_large < jobs {
        lines.push(format!(
            "  {} would need another type; see --max-types.",
            jobs - covered - too_large
        ));
    }
    lines
}

fn next_steps(args: &Args, policy: &Policy) -> Vec<String> {
    let word = |text: &str| {
        let plain = text.chars().all(|c| c.is_alphanumeric() || "/._-:@=+,".contains(c));
        if plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
    };
    let path = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
    let source = &args.source;
    let flags = [
        ("pool", source.pool.clone()),
        // Its URL may hold a password, and these lines go into the file.
        ("restd", source.restd.as_ref().map(|_| "URL".to_owned())),
        ("slots", path(&source.slots)),
        ("jobs", path(&source.jobs)),
        ("snapshot", path(&source.snapshot)),
    ];
    let flags = flags
        .iter()
        .filter_map(|(flag, value)| Some(format!(" --{flag} {}", word(value.as_ref()?))));
    let file = word(&path(&args.output).unwrap_or_else(|| "policy.toml".to_owned()));
    let mut lines = vec![
        String::new(),
        "Next, see what it would do:".to_owned(),
        format!("  slotwright plan --policy {file}{}", flags.collect::<String>()),
    ];
    if let Some(group) = policy.groups.iter().find(|group| group.mode != Mode::Overlay) {
        lines.push("Then print the file that enrols a node:".to_owned());
        lines.push(format!("  slotwright node-config --policy {file} --group {}", group.name));
    }
    lines
}

fn save(path: &Path, text: &str, replace: bool) -> Result<(), Error> {
    let mut options = OpenOptions::new();
    options.write(true).create_new(!replace).create(replace).truncate(replace);
    let name = path.display();
    let cannot = |error| format!("cannot write {name}: {error}");
    let mut file = options.open(path).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => {
            Error::input(format!("{name} exists; add --force to replace it"))
        }
        _ => Error::input(cannot(error)),
    })?;
    file.write_all(text.as_bytes()).map_err(|error| Error::failure(cannot(error)))
}
