//! What the protections are doing, as `status` and `explain` tell it. A field is absent from the
//! JSON when the policy does not use its feature.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::text::{count, until};
use super::{RuleStatus, Snapshot};
use crate::config::printable;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Protection {
    /// Nothing is dropped or marked.
    pub dry_run: bool,
    pub automatic_bans: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub regulars: Option<u64>,
    /// How much of their rates the shared limits keep, from 0 to 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overload_share: Option<f64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RuleProtection {
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shadow: bool,
    /// The share of sources that match, from 0 to 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<f64>,
    /// A shared limit has refused a packet in the last second, so regulars come first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flooded: Option<bool>,
    /// The rule that it yields to is busy, so its limits apply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub yielding: Option<bool>,
    /// Held by all sources together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connections: Option<u64>,
}

/// What bears on one packet.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Findings {
    pub dry_run: bool,
    /// The shadow rule, or the policy of a dry run, would drop it if it were enforced.
    pub would_drop: bool,
    pub starts_ban: bool,
    pub shadow_rule: Option<String>,
    /// It is over a limit, and gets this DSCP.
    pub dscp: Option<u8>,
    pub regular: Option<bool>,
    pub flooded: Option<bool>,
    pub overload_share: Option<f64>,
    pub yielding: Option<bool>,
    pub connections: Option<u64>,
    pub strikes: Option<u64>,
    pub probation_until: Option<Timestamp>,
    /// For each rule with a `rollout`, whether the source is in it.
    pub rollouts: BTreeMap<String, bool>,
}

impl Snapshot {
    /// A line for the whole policy's protections, and one for each rule's.
    pub fn protection_lines(&self) -> Vec<String> {
        let protection = &self.protection;
        let mut lines = Vec::from_iter(protection.dry_run.then(|| {
            let packets = count(self.totals.would_drop);
            format!("DRY RUN: nothing is dropped. Enforcing would have dropped {packets} packets.")
        }));
        lines.extend(
            protection
                .regulars
                .map(|regulars| format!("Regulars: {}.", count(regulars))),
        );
        lines.extend(
            (protection.automatic_bans > 0)
                .then(|| format!("Automatic bans: {}.", count(protection.automatic_bans))),
        );
        lines.extend(protection.overload_share.map(|share| match share {
            ..1.0 => format!("OVERLOAD: {}.", tightened(share)),
            _ => "The CPU is not overloaded.".into(),
        }));
        lines.extend(self.rules.iter().filter_map(RuleStatus::protection_line));
        lines
    }
}

impl RuleStatus {
    pub fn protection_line(&self) -> Option<String> {
        let state = &self.protection;
        let counted =
            |number, what: &str| (number > 0).then(|| format!("{what} {}", count(number)));
        let phrases = [
            state.shadow.then(|| "in shadow mode".into()),
            state
                .rollout
                .map(|share| format!("rolled out to {} of sources", percent(share))),
            state
                .flooded
                .and_then(|is| is.then(|| "FLOODED, so regulars come first".into())),
            state.yielding.map(|is| yielding(is).into()),
            state
                .connections
                .map(|held| format!("connections held {}", count(held))),
            counted(self.would_drop, "would drop"),
            counted(self.marked, "marked"),
            counted(self.bans, "bans made"),
        ];
        let phrases = Vec::from_iter(phrases.into_iter().flatten());
        (!phrases.is_empty())
            .then(|| format!("Rule {}: {}.", printable(&self.name), phrases.join("; ")))
    }
}

impl Findings {
    pub fn lines(&self) -> Vec<String> {
        let would = if self.would_drop { "DROP" } else { "pass" };
        let watcher = match (self.dry_run, &self.shadow_rule) {
            (false, None) => None,
            (true, None) => Some("this is a dry run: enforcing".into()),
            (false, Some(rule)) => Some(format!("enforcing shadow rule {rule}")),
            (true, Some(rule)) => Some(format!(
                "this is a dry run: enforcing, with shadow rule {rule},"
            )),
        };
        let lines = [
            watcher.map(|watcher: String| format!("{watcher} would {would} it")),
            self.dscp
                .map(|dscp| format!("it is over a limit, so the rule marks it with DSCP {dscp}")),
            self.regular
                .map(|is| format!("the source is {}a regular", if is { "" } else { "not " })),
            self.flooded
                .and_then(|is| is.then(|| "the rule is flooded, so regulars come first".into())),
            self.overload_share
                .filter(|share| *share < 1.0)
                .map(tightened),
            self.yielding
                .map(|is| format!("the rule is {}", yielding(is))),
            self.connections
                .map(|held| format!("connections that the source holds: {held}")),
            self.strikes
                .map(|strikes| format!("refusals towards a ban so far: {strikes}")),
            self.starts_ban
                .then(|| "this refusal would start a ban".into()),
            self.probation_until
                .map(|end| format!("the source is on probation for {} more", until(end))),
        ];
        let rollouts = self.rollouts.iter().map(|(rule, is_in)| {
            format!(
                "the source is {} the rollout of rule {rule}",
                if *is_in { "in" } else { "outside" }
            )
        });
        lines
            .into_iter()
            .flatten()
            .chain(rollouts)
            .map(|line| printable(&line))
            .collect()
    }
}

fn yielding(is_yielding: bool) -> &'static str {
    match is_yielding {
        true => "yielding, so its limits apply",
        false => "not yielding, so its limits are off",
    }
}

fn tightened(share: f64) -> String {
    format!(
        "the CPU is saturated, so shared limits keep {:.0}% of their rates",
        share * 100.0
    )
}

fn percent(share: f64) -> String {
    format!("{}%", (share * 1e4).round() / 100.0)
}
