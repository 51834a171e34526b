//! The commands that change the rules: `reload`, `try`, `confirm` and `rule`.

use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use reqwest::Method;
use serde::Serialize;

use super::{Context, Force};
use crate::api::{self, Applied, EditRule, Plain, RuleSummary};
use crate::config::{RuleFile, printable};
use crate::observe::text::{columns, until};

#[derive(Args)]
pub struct Try {
    file: PathBuf,
    /// How long to wait for `confirm`
    #[arg(long = "for", value_name = "TIME", default_value = "60s")]
    duration: String,
}

#[derive(Subcommand)]
pub enum RuleCommand {
    /// List the rules in force, in order
    List,
    /// Add a rule, as in: rule add dns protocol=udp port=53 rate=100/s
    Add {
        #[command(flatten)]
        rule: Settings,
        /// Put it before this rule [default: before the first that matches everything]
        #[arg(long, value_name = "NAME")]
        before: Option<String>,
    },
    /// Change keys of a rule. An empty value removes the key
    Set {
        #[command(flatten)]
        rule: Settings,
        /// Which of its limits gets the limit keys, from 1
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
    },
    /// Remove a rule
    Remove {
        name: String,
        #[command(flatten)]
        force: Force,
    },
}

#[derive(Args)]
pub struct Settings {
    name: String,
    #[arg(value_name = "KEY=VALUE", required = true)]
    settings: Vec<String>,
    #[command(flatten)]
    force: Force,
}

pub fn reload(context: &Context, force: Force) -> Result<()> {
    apply(
        context,
        Method::POST,
        "reload",
        &Plain {
            caller: force.caller(),
        },
    )
}

pub fn begin_trial(context: &Context, arguments: Try) -> Result<()> {
    let text = RuleFile::read(&arguments.file, None)?.text;
    apply(
        context,
        Method::POST,
        "try",
        &api::Try {
            text,
            duration: Some(arguments.duration),
        },
    )
}

pub fn confirm(context: &Context) -> Result<()> {
    apply(context, Method::POST, "confirm", &Plain::default())
}

pub fn rule(context: &Context, command: RuleCommand) -> Result<()> {
    let (
        method,
        Settings {
            name,
            settings,
            force,
        },
        before,
        limit,
    ) = match command {
        RuleCommand::List => return list(context),
        RuleCommand::Add { rule, before } => (Method::POST, rule, before, None),
        RuleCommand::Set { rule, limit } => (Method::PATCH, rule, None, limit),
        RuleCommand::Remove { name, force } => (
            Method::DELETE,
            Settings {
                name,
                settings: Vec::new(),
                force,
            },
            None,
            None,
        ),
    };
    apply(
        context,
        method,
        "rules",
        &EditRule {
            name,
            settings,
            before,
            limit,
            caller: force.caller(),
        },
    )
}

fn list(context: &Context) -> Result<()> {
    let rules: Vec<RuleSummary> = context.client()?.get("rules", &())?;
    context.print(&rules, |rules| {
        let row = |rule: &RuleSummary| {
            let limits = if rule.limits.is_empty() {
                "none".into()
            } else {
                rule.limits.join("; ")
            };
            [rule.name.clone(), rule.matches.clone(), limits]
        };
        columns(["RULE", "MATCHES", "LIMITS"], &[], rules.iter().map(row))
    })
}

fn apply(context: &Context, method: Method, path: &str, request: &impl Serialize) -> Result<()> {
    context.print(
        &context.client()?.change(method, path, request)?,
        Applied::to_string,
    )
}

impl Display for Applied {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let mut lines = [self.warnings.as_slice(), &self.changes].concat();
        let shown = |path: &PathBuf| printable(&path.to_string_lossy());
        lines.extend(
            self.backup
                .iter()
                .map(|path| format!("The earlier rule file is kept as {}.", shown(path))),
        );
        lines.push(match (&self.saved, self.until) {
            (Some(path), _) => format!("In force, and saved to {}.", shown(path)),
            (None, Some(end)) => format!(
                "On trial. Run `ratelimit confirm` within {}, or the earlier policy comes back.",
                until(end)
            ),
            (None, None) if self.changes.is_empty() => "Reloaded: nothing has changed.".into(),
            (None, None) => "Reloaded.".into(),
        });
        f.write_str(&lines.join("\n"))
    }
}
