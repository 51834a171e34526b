//! `check` and `schema`. Neither needs privileges or a daemon.

use std::fmt::{self, Display, Formatter};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use bytesize::ByteSize;
use clap::Args;
use serde::Serialize;

use super::{Context, DEFAULT_RULE_FILE};
use crate::config::list::Role;
use crate::config::{self, Mode, RuleFile, lint, printable};
use crate::observe::text::count;
use crate::policy::{Lists, Policy};

#[derive(Args)]
pub struct Check {
    /// The rule file
    #[arg(default_value = DEFAULT_RULE_FILE)]
    file: PathBuf,
    /// Look for list files in this folder, and not beside the rule file
    #[arg(long, value_name = "FOLDER")]
    base_dir: Option<PathBuf>,
}

/// What a valid rule file would do.
#[derive(Serialize)]
struct Summary {
    file: String,
    interfaces: Vec<String>,
    /// Whether the whole file is in shadow mode.
    shadow: bool,
    /// What `[overload]` does.
    overload: Option<String>,
    /// The name and the Redis of `[cluster]`.
    cluster: Option<String>,
    /// How many entries the keys `allow` and `deny` have.
    allow: usize,
    deny: usize,
    lists: Vec<ListSummary>,
    rules: Vec<RuleSummary>,
    memory_bytes: u64,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct ListSummary {
    path: String,
    role: Role,
    entries: usize,
}

#[derive(Serialize)]
struct RuleSummary {
    name: String,
    line: usize,
    description: String,
}

/// Takes the same steps as a reload, up to the kernel.
pub fn check(context: &Context, arguments: Check) -> Result<()> {
    let file = RuleFile::read(&arguments.file, arguments.base_dir.as_deref())?;
    let (lists, _) = Lists::read(&file)?;
    let summary = Summary::of(&Policy::new(file, Arc::new(lists))?);
    if !context.json {
        for warning in &summary.warnings {
            writeln!(io::stderr(), "{warning}\n")?;
        }
    }
    context.print(&summary, Summary::to_string)
}

pub fn schema() -> Result<()> {
    Ok(io::stdout().write_all(config::schema().as_bytes())?)
}

impl Summary {
    fn of(policy: &Policy) -> Self {
        let (file, lists) = (&policy.file, &policy.lists.files);
        let mut warnings = lint::warnings(file);
        warnings.extend(lists.iter().flat_map(|list| list.warnings.clone()));
        let lists = lists.iter().map(|list| ListSummary {
            path: list.path.display().to_string(),
            role: list.role,
            entries: list.entries,
        });
        let rules = policy.rules().iter().map(|rule| RuleSummary {
            name: rule.name.value.clone(),
            line: file.line(&rule.name.span),
            description: rule.to_string(),
        });
        Self {
            file: file.path.display().to_string(),
            interfaces: policy.interfaces().map(String::from).collect(),
            shadow: file.config.mode == Mode::Shadow,
            overload: file.config.overload.as_ref().map(|it| it.value.to_string()),
            cluster: file.config.cluster.as_ref().map(ToString::to_string),
            allow: file.config.allow.len(),
            deny: file.config.deny.len(),
            lists: lists.collect(),
            rules: rules.collect(),
            memory_bytes: policy.memory_bytes(),
            warnings,
        }
    }

    /// Where the sources of one role are listed, and how many entries each place has.
    fn places(&self, role: Role, inline: usize) -> Vec<String> {
        let inline = (inline > 0).then_some((inline, "the rule file"));
        let lists = self.lists.iter().filter(|list| list.role == role);
        (inline.into_iter())
            .chain(lists.map(|list| (list.entries, list.path.as_str())))
            .map(|(entries, place)| {
                format!(
                    "{} in {}",
                    counted(entries, "entry", "entries"),
                    printable(place)
                )
            })
            .collect()
    }
}

impl Display for Summary {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(f, "Interfaces: {}", self.interfaces.join(", "))?;
        if self.shadow {
            writeln!(f, "Mode: shadow, so nothing is dropped")?;
        }
        for (label, places) in [
            ("Allowed", self.places(Role::Allow, self.allow)),
            ("Denied", self.places(Role::Deny, self.deny)),
            ("Sources of rules", self.places(Role::Source, 0)),
        ] {
            if !places.is_empty() {
                writeln!(f, "{label}: {}", places.join("; "))?;
            }
        }
        if self.rules.is_empty() {
            writeln!(f, "Rules: none, so nothing is limited")?;
        } else {
            writeln!(f, "Rules, of which the first match applies:")?;
        }
        for rule in &self.rules {
            writeln!(
                f,
                "  {} (line {}) {}",
                rule.name, rule.line, rule.description
            )?;
        }
        if let Some(overload) = &self.overload {
            writeln!(f, "Overload: {overload}")?;
        }
        if let Some(cluster) = &self.cluster {
            writeln!(f, "Cluster: {cluster}")?;
        }
        writeln!(f, "Memory: {}", ByteSize(self.memory_bytes))?;
        write!(f, "{} is valid", printable(&self.file))?;
        match self.warnings.len() {
            0 => write!(f, "."),
            warnings => write!(f, ", with {}.", counted(warnings, "warning", "warnings")),
        }
    }
}

fn counted(number: usize, one: &str, many: &str) -> String {
    format!(
        "{} {}",
        count(number as u64),
        if number == 1 { one } else { many }
    )
}
