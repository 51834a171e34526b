//! From a [`Config`](crate::config::Config) to the tables that the program reads, and to the
//! layout of its state. Nothing here touches the kernel.

mod image;
mod layout;
mod lists;
mod matching;
mod plan;
mod ranges;
mod scale;

pub use layout::{Layout, LimitId, Meter, Region};
pub use lists::{ListFile, ListTable, Lists};
pub use plan::{Compiled, MOST_DIRECT_BYTES, Target};
pub use scale::Scale;

use std::sync::Arc;
use std::time::Duration;

use ratelimit_core::bans::{BanFilter, MAX_SENTENCES};
use ratelimit_core::lifeline::LIFELINES;
use ratelimit_core::plan::Plan;
use ratelimit_core::table::SET_BYTES;

use crate::config::{Invalid, Key, Per, Rate, Rule, RuleFile, Unit};

/// The most memory that all limits may take together.
pub const MAX_BUCKET_BYTES: u64 = 8 << 30;

/// The built-in budget for each kind of packet that a host cannot do without.
pub const LIFELINE_RATE: Rate = Rate {
    amount: 100,
    unit: Unit::Packets,
    period: Duration::from_secs(1),
};

/// A rule file with its lists, known to be enforceable.
pub struct Policy {
    pub file: RuleFile,
    pub lists: Arc<Lists>,
    /// Every limit that keeps state.
    pub meters: Vec<Meter>,
}

impl Policy {
    pub fn new(file: RuleFile, lists: Arc<Lists>) -> Result<Self, Invalid> {
        let mut meters: Vec<Meter> = (0..LIFELINES).map(lifeline_meter).collect();
        for rule in &file.config.rules {
            for (index, limit) in rule.limits.iter().enumerate() {
                if limit.rate.value.amount == 0 {
                    continue;
                }
                let (rate, burst) = (limit.rate.value, limit.burst.value);
                let scale =
                    Scale::new(rate, burst).map_err(|problem| problem.in_file(&file, limit))?;
                let id = LimitId::of(rule, index);
                meters.push(Meter {
                    id,
                    rate,
                    burst,
                    scale,
                });
            }
            if meters.iter().map(Meter::bytes).sum::<u64>() > MAX_BUCKET_BYTES {
                return Err(file.error(
                    rule.name.span.clone(),
                    "with this rule, the limits need more than 8 GiB",
                    "lower `track`: each key takes 32 to 64 bytes",
                ));
            }
        }
        Ok(Self {
            file,
            lists,
            meters,
        })
    }

    pub fn rules(&self) -> &[Rule] {
        &self.file.config.rules
    }

    pub fn rule(&self, name: &str) -> Option<&Rule> {
        self.rules().iter().find(|rule| rule.name.value == name)
    }

    pub fn interfaces(&self) -> impl Iterator<Item = &str> {
        self.file
            .config
            .interfaces
            .iter()
            .map(|name| name.value.as_str())
    }

    pub fn asks_connections(&self) -> bool {
        self.rules()
            .iter()
            .any(|rule| rule.matches.established.is_some())
    }

    /// The kernel memory for the limits, the lists, and the empty maps of bans.
    pub fn memory_bytes(&self) -> u64 {
        // A hash map has 16 bytes for each entry that it could hold.
        let bans = size_of::<BanFilter<u64>>() as u64 + u64::from(MAX_SENTENCES) * 16;
        Layout::fresh(0, &self.meters).bytes
            + self.lists.table_bytes
            + size_of::<Plan>() as u64
            + bans
    }
}

impl LimitId {
    /// The id of a rule's limit number `index`.
    pub fn of(rule: &Rule, index: usize) -> Self {
        let kind = |index: usize| {
            let limit = &rule.limits[index];
            (limit.key, limit.rate.value.unit, limit.track)
        };
        let (key, unit, track) = kind(index);
        let order = (0..index)
            .filter(|&other| kind(other) == kind(index))
            .count();
        let rule = Some(rule.name.value.clone());
        Self {
            rule,
            key,
            unit,
            track,
            order,
        }
    }

    pub fn of_lifeline(order: usize) -> Self {
        let key = Key {
            per: Per::All,
            prefix4: 0,
            prefix6: 0,
        };
        Self {
            rule: None,
            key,
            unit: Unit::Packets,
            track: 1,
            order,
        }
    }
}

impl Meter {
    /// Four words for each key, so that nearly every key finds room in its set.
    pub fn bytes(&self) -> u64 {
        let keys = match self.id.key.per {
            Per::All => 1,
            _ => u64::from(self.id.track),
        };
        (keys.next_power_of_two() * 32).max(SET_BYTES)
    }
}

fn lifeline_meter(order: usize) -> Meter {
    let (rate, burst) = (LIFELINE_RATE, LIFELINE_RATE.amount);
    let scale = Scale::new(rate, burst).expect("the built-in budget is a modest one");
    Meter {
        id: LimitId::of_lifeline(order),
        rate,
        burst,
        scale,
    }
}
