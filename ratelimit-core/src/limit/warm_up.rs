//! Makes a cold key's packets cost up to three times as much, on the curve of Guava's limiter.
//!
//! Warmth grows by each packet's usual cost, up to the limit's warm-up time, and falls as time
//! passes with nothing owed. So it is kept as a second word: the time at which the key is cold.

use super::table::{TAG, TIME, TIME_UNIT, same_key};
use crate::machine::{Code, Word};

/// One packet's effect on a key's warmth.
#[derive(Clone, Copy)]
pub struct Warming {
    /// What the packet costs beyond its usual cost.
    pub surcharge: u64,
    seen: u64,
    cold_at: u64,
}

impl Warming {
    pub const NONE: Self = Self {
        surcharge: 0,
        seen: 0,
        cold_at: 0,
    };

    /// `charged` is the key's word after paying the usual `cost`, and `period` the warm-up time.
    #[inline(always)]
    pub fn new(warmth: &impl Word, charged: u64, cost: u64, period: u64) -> Self {
        let seen = warmth.get();
        let start = (charged & TIME).wrapping_sub(cost);
        let warm = (seen & TIME).wrapping_sub(start);
        let warm = if same_key(seen, charged) && warm <= 2 * period + cost {
            warm.min(period)
        } else {
            0
        };

        // Below half of the period, cost falls in a line from three times to once. This is the
        // area under that line and above the usual cost, in an order that cannot overflow.
        let half = period / 2 / TIME_UNIT;
        let from = half.saturating_sub(warm / TIME_UNIT);
        let to = from.saturating_sub(cost / TIME_UNIT);
        let height = ((from + to) << 16).checked_div(half).unwrap_or(0);
        let surcharge = (((from - to) * height) >> 16) * TIME_UNIT;
        let cold_at =
            start.wrapping_add(cost + surcharge + (warm + cost).min(period)) | charged & TAG;
        Self {
            surcharge,
            seen,
            cold_at,
        }
    }

    #[inline(always)]
    pub fn blurred(self, code: &impl Code) -> Self {
        Self {
            surcharge: code.blur(self.surcharge),
            seen: code.blur(self.seen),
            cold_at: code.blur(self.cold_at),
        }
    }

    /// Call this once the packet has paid.
    #[inline(always)]
    pub fn apply(&self, warmth: &impl Word, cost: u64) {
        if warmth.swap_if(self.seen, self.cold_at) != self.seen {
            warmth.add(2 * cost + self.surcharge);
        }
    }
}
