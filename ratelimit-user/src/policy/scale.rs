//! Chooses a limit's time scale, so that its rate is exact in the 39 bits that a word has for time.

use ratelimit_core::bucket::Bucket;
use ratelimit_core::parse::MAX_LENGTH;
use ratelimit_core::table::TIME_UNIT;
use serde::{Deserialize, Serialize};

use crate::config::{Invalid, Limit, Rate, RuleFile, Unit};

/// A packet is at least this many units of time, which bounds how early it can be admitted.
const MIN_PACKET_UNITS: u128 = 256;
/// The enforced rate is above the configured one by less than one part in this many.
const PRECISION: u128 = 10_000;
/// An eighth of the time before a word wraps.
const MAX_CEILING: u128 = 1 << 61;
const SECOND: u64 = 1_000_000_000;
const JUMBO_FRAME: u64 = 9216;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scale {
    /// Scaled time in a nanosecond.
    per_nano: u64,
    /// Scaled time for one packet or byte.
    pub step: u64,
    pub ceiling: u64,
    unit: Unit,
}

#[derive(Debug, PartialEq)]
pub enum OutOfRange {
    TooFast,
    TooSlow,
    Burst { most: u64 },
}

impl Scale {
    /// `rate` is not zero.
    pub fn new(rate: Rate, burst: u64) -> Result<Self, OutOfRange> {
        let (period, amount) = (rate.period.as_nanos(), u128::from(rate.amount));
        let unit = u128::from(TIME_UNIT);
        let (fewest_units, largest_cost) = match rate.unit {
            Unit::Packets => (MIN_PACKET_UNITS, 1),
            Unit::Bytes => (1, MAX_LENGTH as u128),
        };
        // The coarsest scale that is precise enough wraps least often. Rounding goes the sender's
        // way, so one at exactly the rate loses nothing.
        let (per_nano, step) = (fewest_units..)
            .find_map(|units| {
                let per_nano = (units * unit * amount).div_ceil(period);
                let exact = per_nano * period;
                let step = exact / amount / unit * unit;
                ((exact - step * amount) * PRECISION < exact).then_some((per_nano, step))
            })
            .expect("a step of PRECISION units is precise enough");

        if per_nano * u128::from(SECOND) > MAX_CEILING {
            return Err(OutOfRange::TooFast);
        }
        let most = MAX_CEILING / step;
        if most < largest_cost {
            return Err(OutOfRange::TooSlow);
        }
        if most < burst.into() {
            return Err(OutOfRange::Burst { most: most as u64 });
        }
        Ok(Self {
            per_nano: per_nano as u64,
            step: step as u64,
            ceiling: step as u64 * burst,
            unit: rate.unit,
        })
    }

    /// The bucket on a kernel whose coarse clock ticks every `tick_nanos`. A `shared` limit takes
    /// the fine clock, since refill in lumps starves clients that send periodically.
    pub fn bucket(&self, tick_nanos: u64, shared: bool) -> Bucket {
        let (usual_cost, largest_cost) = match self.unit {
            Unit::Packets => (self.step, self.step),
            Unit::Bytes => (self.step * JUMBO_FRAME, self.step * MAX_LENGTH as u64),
        };
        // The burst must absorb the coarse clock's jitter, or a sender within the rate would lose.
        let tick = self.per_nano * tick_nanos;
        let fine_clock = shared || self.ceiling.saturating_sub(usual_cost) < 2 * tick;
        let most_owed = self.ceiling.max(largest_cost);
        Bucket {
            pace: if fine_clock { self.per_nano } else { tick },
            step: self.step,
            ceiling: self.ceiling,
            most_owed,
            horizon: most_owed + self.per_nano * SECOND,
            counts_bytes: (self.unit == Unit::Bytes).into(),
            fine_clock: fine_clock.into(),
        }
    }

    /// A debt in `other`'s scale as the same packets or bytes in this one, at most a burst.
    pub fn convert(&self, debt: u64, other: &Self) -> u64 {
        if self == other {
            return debt;
        }
        let converted = u128::from(debt) * u128::from(self.step) / u128::from(other.step);
        converted.min(self.ceiling.into()) as u64 / TIME_UNIT * TIME_UNIT
    }
}

impl OutOfRange {
    pub(super) fn in_file(&self, file: &RuleFile, limit: &Limit) -> Invalid {
        let rate = limit.rate.span.clone();
        let unit = match limit.rate.value.unit {
            Unit::Packets => "packets",
            Unit::Bytes => "bytes",
        };
        match self {
            Self::TooFast => file.error(
                rate,
                "`rate` is too high to enforce",
                "the most is 250M/s in packets, or 500Gbit/s",
            ),
            Self::TooSlow => file.error(
                rate,
                "`rate` is too low to enforce",
                "give a higher rate, or \"0/s\" to refuse everything",
            ),
            Self::Burst { most } => file.error(
                limit.burst.span.clone(),
                "`burst` is too large for this rate",
                format!("set `burst` to at most {most} {unit}"),
            ),
        }
    }
}
