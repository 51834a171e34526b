//! The state of an instance at one moment. Its JSON is `status --json`.

use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use ratelimit_core::Verdict;
use ratelimit_core::counters::{Counters, slot};
use serde::{Deserialize, Serialize};

use super::{AlertStatus, Flood, Protection, Rates, RuleProtection};
use crate::config::Per;
use crate::instance::Instance;
use crate::kernel::{Attachment, Held, State};
use crate::policy::{LimitId, Policy, Region};

/// How much of the buckets one snapshot reads. Beyond this, counts of keys are estimates.
const SCANNED_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub instance: String,
    /// Every interface of the policy is filtered.
    pub healthy: bool,
    /// Without the daemon the filter goes on, but only what the kernel holds is known.
    pub daemon: bool,
    pub rule_file: Option<PathBuf>,
    pub trial_until: Option<Timestamp>,
    /// Why the files on disk are not in force.
    pub reload_error: Option<String>,
    pub warnings: Vec<String>,
    pub interfaces: Vec<Attachment>,
    pub totals: Totals,
    pub rules: Vec<RuleStatus>,
    /// There while the policy has a `max_delay`.
    pub held: Option<Held>,
    pub bans: usize,
    pub allowances: usize,
    pub list_entries: usize,
    pub memory_bytes: u64,
    #[serde(flatten)]
    pub protection: Protection,
    /// In the last second. Like all that follows, only the daemon knows it.
    pub rates: Rates,
    pub flood: Option<Flood>,
    pub alerts: Vec<AlertStatus>,
    pub cluster: Option<super::ClusterStatus>,
    pub webhook_failures: u64,
    /// The live page's address.
    pub page: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    pub packets: u64,
    pub passed: u64,
    pub dropped: u64,
    /// By shadow rules and in a dry run.
    pub would_drop: u64,
    pub marked: u64,
    pub passed_bytes: u64,
    pub dropped_bytes: u64,
    pub allowed: u64,
    pub denied: u64,
    pub banned: u64,
    pub malformed: u64,
    /// PPPoE and MPLS.
    pub unfiltered: u64,
    /// Frames that are not IP, and neighbour discovery.
    pub link: u64,
    pub unmatched: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RuleStatus {
    pub name: String,
    pub passed: u64,
    pub dropped: u64,
    pub would_drop: u64,
    pub passed_bytes: u64,
    pub dropped_bytes: u64,
    /// Of `passed`, those that only the built-in budget let through.
    pub spared: u64,
    /// Times that a full table let a key go unlimited, and that it evicted one.
    pub untracked: u64,
    pub evicted: u64,
    /// Of `passed`, those over a limit of a rule that marks.
    pub marked: u64,
    /// Automatic bans that it has made.
    pub bans: u64,
    #[serde(flatten)]
    pub protection: RuleProtection,
    /// In the last second.
    pub rates: Rates,
    pub limits: Vec<LimitStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LimitStatus {
    pub limit: String,
    /// How many keys owe something now.
    pub keys: u64,
    pub keys_estimated: bool,
    /// How many it is sized for. `keys` can reach four times this. 0 for a limit with one key.
    pub track: u64,
    #[serde(skip)]
    id: Option<LimitId>,
}

impl LimitStatus {
    /// Beyond 1, the table holds more keys than it is sized for.
    pub fn pressure(&self) -> Option<f64> {
        (self.track > 0).then(|| self.keys as f64 / self.track as f64)
    }
}

impl Snapshot {
    /// What the kernel holds.
    pub fn read(
        instance: &Instance,
        state: Option<&State>,
        interfaces: Vec<Attachment>,
    ) -> Result<Self> {
        let mut snapshot = Self {
            instance: instance.to_string(),
            healthy: !interfaces.is_empty()
                && interfaces.iter().all(|interface| interface.mode.is_some()),
            interfaces,
            ..Self::default()
        };
        let Some((state, generation)) = state.and_then(|state| Some((state, state.newest()?)))
        else {
            return Ok(snapshot);
        };
        let slots = state.counters.read_all()?;
        snapshot.totals = Totals::new(&slots);
        snapshot.protection.dry_run = generation.is_dry_run;
        snapshot.memory_bytes = generation.layout.bytes;

        let (layout, clocks) = (&generation.layout, state.clock.read()?);
        let with_keys = layout
            .regions
            .iter()
            .filter(|region| region.meter.id.key.per != Per::All)
            .count();
        let limit_status = |region: &Region| {
            let meter = &region.meter;
            let (keys, keys_estimated) = state
                .table(layout, region, clocks)
                .keys(SCANNED_BYTES / with_keys.max(1) as u64);
            let track = if meter.id.key.per == Per::All {
                0
            } else {
                meter.id.track.into()
            };
            LimitStatus {
                limit: meter.to_string(),
                keys,
                keys_estimated,
                track,
                id: Some(meter.id.clone()),
            }
        };
        for rule in &generation.rules {
            let regions = layout
                .regions
                .iter()
                .filter(|region| region.meter.id.rule == rule.name);
            let counters = rule.own(slots[rule.slot as usize]);
            snapshot.rules.push(RuleStatus::new(
                &rule.name,
                &counters,
                regions.map(limit_status).collect(),
            ));
        }
        Ok(snapshot)
    }

    /// Puts limits in the rule file's order, with those that keep no state.
    pub fn describe_rules(&mut self, policy: &Policy) {
        for (status, rule) in self.rules.iter_mut().zip(policy.rules()) {
            let describe = |(index, limit): (usize, &crate::config::Limit)| {
                let id = Some(LimitId::of(rule, index));
                let known = status.limits.iter().find(|limit| limit.id == id).cloned();
                known.unwrap_or(LimitStatus {
                    limit: limit.to_string(),
                    keys: 0,
                    keys_estimated: false,
                    track: 0,
                    id,
                })
            };
            status.limits = rule.limits.iter().enumerate().map(describe).collect();
        }
    }

    /// The names of the alerts that fire, if any do.
    pub fn firing(&self) -> Option<String> {
        let firing = self.alerts.iter().filter(|alert| alert.firing);
        let names = Vec::from_iter(firing.map(|alert| alert.name.as_str()));
        (!names.is_empty()).then(|| names.join(", "))
    }

    pub fn is_filtering(&self) -> bool {
        self.interfaces
            .iter()
            .any(|interface| interface.mode.is_some())
    }
}

impl Totals {
    pub fn new(slots: &[Counters]) -> Self {
        let packets = |slot: u32| {
            slots[slot as usize]
                .tallies
                .iter()
                .map(|tally| tally.packets)
                .sum()
        };
        let all = slots
            .iter()
            .copied()
            .fold(Counters::default(), Counters::plus);
        let (passed, dropped) = (
            all.tallies[Verdict::Pass as usize],
            all.tallies[Verdict::Drop as usize],
        );
        Self {
            packets: passed.packets + dropped.packets,
            passed: passed.packets,
            dropped: dropped.packets,
            passed_bytes: passed.bytes,
            dropped_bytes: dropped.bytes,
            would_drop: all.would_drop,
            marked: all.marked,
            allowed: packets(slot::ALLOWED),
            denied: packets(slot::DENIED),
            banned: packets(slot::BANNED),
            malformed: packets(slot::MALFORMED),
            unfiltered: packets(slot::UNFILTERED),
            link: packets(slot::LINK),
            unmatched: packets(slot::UNMATCHED),
        }
    }
}

impl RuleStatus {
    pub fn new(name: &str, counters: &Counters, limits: Vec<LimitStatus>) -> Self {
        let (passed, dropped) = (
            counters.tallies[Verdict::Pass as usize],
            counters.tallies[Verdict::Drop as usize],
        );
        Self {
            name: name.into(),
            passed: passed.packets + counters.shadowed,
            dropped: dropped.packets,
            would_drop: counters.would_drop,
            passed_bytes: passed.bytes,
            dropped_bytes: dropped.bytes,
            spared: counters.spared,
            untracked: counters.untracked,
            evicted: counters.evicted,
            marked: counters.marked,
            bans: counters.bans,
            protection: RuleProtection::default(),
            rates: Rates::default(),
            limits,
        }
    }
}
