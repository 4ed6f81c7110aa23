//! `explain`: why a job waits, or why a node is or is not changing.

use std::sync::Arc;

use super::Error;
use super::common::{Format, FormatArg, print, print_json};
use super::plan::{AsController, Input};
use super::standpoint::Standpoint;
use crate::apply::{Authority, rehearse};
use crate::condor::act::command_line;
use crate::condor::job::{JobRef, Standing, standing};
use crate::condor::read;
use crate::control::Decision;
use crate::diagnose::{Matcher, diagnose};
use crate::policy::Policy;
use crate::pool::{Command, JobClass, Node, Snapshot};
use crate::report::explain::{JobAnswer, NodeAnswer};
use crate::report::pair::PairAnswer;

const EXAMPLES: &str = "\
Examples:
  slotwright explain 1234.0
  slotwright explain 1234.0 --state-dir /var/lib/slotwright
  slotwright explain 1234.0 --node node7
  slotwright explain node7.example.org --policy policy.toml";

/// Say why a job waits, or why a node is or is not changing
///
/// For a node it prints the commands that `run` would send. It sends none.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A job's id, as 1234.0, or the name of a node or of one of its slots
    #[arg(value_name = "JOB_OR_NODE")]
    subject: String,
    /// Judge the job on this node alone
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    #[command(flatten)]
    controller: AsController,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    format: FormatArg,
}

impl Args {
    pub async fn run(self) -> Result<(), Error> {
        let standpoint = Standpoint::new(&self.input, self.controller.folder()?.as_ref())?;
        let (source, wanted) = (&standpoint.source, standpoint.wanted());
        let dump = source.dump(&wanted, standpoint.instructions.clone()).await?;
        let job = JobRef::parse(&self.subject);
        let mut ad = job.and_then(|job| job.among(&dump.jobs));
        if let Some(job) = job.filter(|_| ad.is_none() && source.groups_jobs()) {
            ad =
                job.among(&job.fetch(&source.tools(wanted.timeout)).await.map_err(Error::failure)?);
        }
        let standing =
            ad.map(|ad| standing(ad, &dump)).transpose().map_err(|it| source.blame(it))?;
        let snapshot = read::snapshot(dump).map_err(|error| source.blame(error))?;
        let (decision, policy) = standpoint.decide(snapshot);

        let mut classes = decision.snapshot.classes.iter().zip(&decision.plan.demand);
        let demand = match &standing {
            // A job that is past one of its owner's limits is counted among their youngest.
            Some(Standing::Idle(key, owner)) => {
                let past = |class: &JobClass| class.owner == *owner && class.unreadable.is_some();
                let own = classes.clone().find(|(class, _)| class.key == *key);
                own.or_else(|| classes.rfind(|(class, _)| past(class)))
            }
            Some(Standing::Other(_)) => None,
            None => classes.find(|(class, _)| class.example == self.subject),
        };
        let answer = match (demand, standing) {
            (Some((class, demand)), _) => match &self.node {
                Some(node) => {
                    return self.explain_pair(
                        class,
                        find(&decision.snapshot, node)?,
                        &decision,
                        &policy,
                    );
                }
                None => JobAnswer::idle(
                    &self.subject,
                    demand,
                    &decision.plan,
                    standpoint.id().is_some(),
                ),
            },
            (None, Some(Standing::Other(state))) => JobAnswer::not_idle(&self.subject, state),
            _ if self.node.is_some() => {
                return Err(Error::input(format!("no job {} is in the queue", self.subject)));
            }
            _ => return self.explain_node(&decision, &policy).await,
        };
        self.show(&answer, || answer.text())
    }

    fn explain_pair(
        &self,
        class: &Arc<JobClass>,
        node: &Arc<Node>,
        decision: &Decision,
        policy: &Policy,
    ) -> Result<(), Error> {
        let (nodes, classes) = (vec![node.clone()], vec![class.clone()]);
        let alone = Snapshot { nodes, classes, ..decision.snapshot.clone() };
        let finding = diagnose(&alone, policy, &mut Matcher::default()).findings.remove(0);
        let answer = PairAnswer::new((&self.subject, class), node, finding, &decision.plan);
        self.show(&answer, || answer.text())
    }

    async fn explain_node(&self, decision: &Decision, policy: &Policy) -> Result<(), Error> {
        let node = find(&decision.snapshot, &self.subject)?;
        let group = policy.group_of(node).map(|index| &policy.groups[index]);
        let mut answer = NodeAnswer::new(node, group, &decision.plan);
        let goal = decision.plan.orders().find(|(name, _)| **name == node.name);
        if let Some((_, goal)) = goal.filter(|_| node.gate().is_some()) {
            let id = node.lease().map(|lease| lease.owner).unwrap_or_default();
            let authority = Authority::new(id, policy.control.lease);
            let rehearsal = rehearse(node, goal, authority).await;
            let line = |command: &Command| {
                let line = command_line(node, command).map_err(Error::input)?;
                Ok::<_, Error>(([vec![line.program.to_owned()], line.args].concat(), line.input))
            };
            (answer.commands, answer.inputs) =
                rehearsal.now.iter().map(line).collect::<Result<_, _>>()?;
            (answer.later_commands, answer.later_inputs) =
                rehearsal.later.iter().map(line).collect::<Result<_, _>>()?;
        }
        self.show(&answer, || answer.text())
    }

    fn show(&self, answer: &impl serde::Serialize, text: impl Fn() -> String) -> Result<(), Error> {
        match self.format.format {
            Format::Table => print(&text()),
            Format::Json => print_json(answer),
        }
    }
}

/// By its name, a slot's name, or its name without the domain.
pub fn find<'d>(snapshot: &'d Snapshot, subject: &str) -> Result<&'d Arc<Node>, Error> {
    let (nodes, wanted) = (&snapshot.nodes, subject.to_lowercase());
    let name = |node: &Node| node.name.as_str().to_lowercase();
    let tests: [&dyn Fn(&str) -> bool; 3] = [
        &|name| name == wanted,
        &|name| wanted.split_once('@').is_some_and(|(_, host)| host == name),
        &|name| name.split('.').next() == Some(&wanted),
    ];
    for test in tests {
        if let [node] = nodes.iter().filter(|node| test(&name(node))).collect::<Vec<_>>()[..] {
            return Ok(node);
        }
    }
    let nearest = nodes.iter().min_by_key(|node| strsim::levenshtein(&name(node), &wanted));
    Err(Error::input(match nearest.filter(|_| JobRef::parse(subject).is_none()) {
        Some(node) => format!("no node is named {subject}; the nearest is {}", node.name),
        None => format!("no job {subject} is in the queue"),
    }))
}
