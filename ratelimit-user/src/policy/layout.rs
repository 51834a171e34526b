//! Which region of the buckets belongs to which limit. State outlives a policy through this.

use std::cmp::Reverse;

use ratelimit_core::bucket::Bucket;
use ratelimit_core::table::{self, SET_BYTES};
use serde::{Deserialize, Serialize};

use super::Scale;
use crate::config::{Key, Per, Rate, Unit, format_amount};

/// Limits with the same id share their debts across a reload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LimitId {
    /// `None` for a built-in budget.
    pub rule: Option<String>,
    pub key: Key,
    pub unit: Unit,
    pub track: u32,
    /// Its place among limits that are otherwise alike.
    pub order: usize,
}

/// A limit that keeps state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Meter {
    pub id: LimitId,
    pub rate: Rate,
    pub burst: u64,
    pub scale: Scale,
}

impl Meter {
    pub fn bucket(&self, tick_nanos: u64) -> Bucket {
        let shared = matches!(
            self.id.key.per,
            Per::All | Per::Destination | Per::SourcePort
        );
        self.scale
            .bucket(tick_nanos, shared && self.id.rule.is_some())
    }
}

/// A region's scale never changes, so a limit whose rate changes moves to another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Region {
    pub meter: Meter,
    /// In bytes.
    pub start: u64,
}

impl Region {
    pub fn end(&self) -> u64 {
        self.start + self.meter.bytes()
    }

    pub fn table(&self) -> table::Region {
        table::Region {
            start: self.start,
            set_mask: self.meter.bytes() - SET_BYTES,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// Which array of buckets.
    pub array: u64,
    pub bytes: u64,
    pub regions: Vec<Region>,
}

/// Spare room lets one limit change without a copy of all the others. A larger limit is not
/// worth the memory.
const MOST_SPARE: u64 = 8 << 20;

impl Layout {
    pub fn fresh(array: u64, meters: &[Meter]) -> Self {
        let sizes = || meters.iter().map(Meter::bytes);
        let spare = sizes().max().unwrap_or(0).min(MOST_SPARE);
        let bytes = sizes().sum::<u64>() + spare;
        let regions = place(meters.iter().collect(), Vec::new(), bytes);
        let regions = regions.expect("the array was sized for these limits");
        Self {
            array,
            bytes,
            regions,
        }
    }

    /// The layout for `meters` while the `live` layouts, oldest first, may still be in use.
    /// It is in the newest one's array where that has room, and unchanged limits then stay put.
    pub fn after(live: &[Self], meters: &[Meter]) -> Self {
        let next_array = live.iter().map(|layout| layout.array + 1).max();
        let fresh = Self::fresh(next_array.unwrap_or(0), meters);
        let Some(newest) = live.last().filter(|newest| newest.bytes <= 2 * fresh.bytes) else {
            return fresh;
        };
        let kept = newest
            .regions
            .iter()
            .filter(|region| meters.contains(&region.meter));
        let is_new = |meter: &&Meter| newest.regions.iter().all(|region| region.meter != **meter);
        let taken = (live.iter().filter(|layout| layout.array == newest.array))
            .flat_map(|layout| &layout.regions)
            .map(|region| (region.start, region.end()));
        match place(
            meters.iter().filter(is_new).collect(),
            taken.collect(),
            newest.bytes,
        ) {
            Some(placed) => Self {
                regions: kept.cloned().chain(placed).collect(),
                ..*newest
            },
            None => fresh,
        }
    }

    pub fn region(&self, id: &LimitId) -> Option<&Region> {
        self.regions.iter().find(|region| region.meter.id == *id)
    }
}

/// Puts each limit in the first gap between `taken` spans that holds it, largest first.
fn place(mut meters: Vec<&Meter>, mut taken: Vec<(u64, u64)>, bytes: u64) -> Option<Vec<Region>> {
    meters.sort_by_key(|meter| Reverse(meter.bytes()));
    taken.push((bytes, bytes));
    taken.sort_unstable();
    let mut gaps = Vec::new();
    let mut free_from = 0;
    for (start, end) in taken {
        if start > free_from {
            gaps.push(free_from..start);
        }
        free_from = end.max(free_from);
    }
    (meters.into_iter())
        .map(|meter| {
            let gap = gaps
                .iter_mut()
                .find(|gap| gap.end - gap.start >= meter.bytes())?;
            let region = Region {
                meter: meter.clone(),
                start: gap.start,
            };
            gap.start = region.end();
            Some(region)
        })
        .collect()
}

impl std::fmt::Display for Meter {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let burst = format_amount(self.burst, self.rate.unit);
        write!(f, "{} {}, burst {burst}", self.rate, self.id.key)
    }
}
