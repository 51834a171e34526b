//! The token bucket, as arithmetic on one word: the time at which the key's debt is paid (GCRA).
//!
//! Each limit has a time scale of its own, and all times here are in that scale. They wrap.

use bytemuck::{Pod, Zeroable};

use crate::features::feature;
use crate::machine::Machine;
use crate::table::{MARK, TAG, TIME};

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Bucket {
    /// Scaled time for each step of the clock.
    pub pace: u64,
    /// The cost of one packet, or of one byte.
    pub step: u64,
    /// The debt of a whole burst.
    pub ceiling: u64,
    /// The most that a key can owe. A word further ahead is an old one that the clock has lapped.
    pub most_owed: u64,
    /// `most_owed`, plus room for a clock reading that is a second old.
    pub horizon: u64,
    pub counts_bytes: u32,
    pub fine_clock: u32,
}

/// Both clocks, read once for a packet.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clocks {
    pub ticks: u64,
    pub nanos: u64,
}

impl Clocks {
    #[inline(always)]
    pub fn read<M: Machine>(machine: &M, fine: bool) -> Self {
        let fine = machine.uses::<{ feature::FINE_CLOCK }>() && fine;
        Self {
            nanos: if fine { machine.nanos() } else { 0 },
            ticks: machine.ticks(),
        }
    }
}

/// A moment in a limit's scale. The bits below the time are all set, so that a word is ahead of
/// it exactly when the word's time is later, whatever its tag.
#[derive(Clone, Copy)]
pub struct Now(u64);

impl Now {
    #[inline(always)]
    pub const fn ahead(self, word: u64) -> i64 {
        word.wrapping_sub(self.0) as i64
    }

    /// The word of a key that owes `debt`.
    #[inline(always)]
    pub const fn owing(self, debt: u64, tagged: u64) -> u64 {
        (self.0 & TIME).wrapping_add(debt) | tagged & TAG
    }
}

impl Bucket {
    #[inline(always)]
    pub fn now<M: Machine>(&self, machine: &M, clocks: Clocks) -> Now {
        let fine = machine.uses::<{ feature::FINE_CLOCK }>() && self.fine_clock != 0;
        self.at(if fine { clocks.nanos } else { clocks.ticks })
    }

    #[inline(always)]
    pub fn now_afresh<M: Machine>(&self, machine: &M) -> Now {
        self.now(machine, Clocks::read(machine, self.fine_clock != 0))
    }

    /// [`Self::now`] for the host, which has no features to ask about.
    pub fn now_by(&self, clocks: Clocks) -> Now {
        self.at(if self.fine_clock != 0 {
            clocks.nanos
        } else {
            clocks.ticks
        })
    }

    /// The moment at which the limit's clock shows `reading`.
    #[inline(always)]
    const fn at(&self, reading: u64) -> Now {
        Now(reading.wrapping_mul(self.pace) | !TIME)
    }

    #[inline(always)]
    pub fn cost<M: Machine>(&self, machine: &M, length: u32) -> u64 {
        if machine.uses::<{ feature::BYTES }>() && self.counts_bytes != 0 {
            self.step * u64::from(length)
        } else {
            self.step
        }
    }

    /// What the key's own `word` becomes when it pays `cost`, or `None` if it cannot. A key that
    /// owes nothing can pay anything.
    #[inline(always)]
    pub fn charge(&self, now: Now, word: u64, cost: u64) -> Option<u64> {
        let ahead = now.ahead(word);
        if ahead <= 0 {
            Some(now.owing(cost, word))
        } else if ahead as u64 + cost <= self.ceiling {
            Some(word.wrapping_add(cost))
        } else {
            None
        }
    }

    /// Whether `word` is further ahead than any debt could put it.
    #[inline(always)]
    pub const fn is_beyond_debt(&self, now: Now, word: u64) -> bool {
        now.ahead(word) > self.most_owed as i64
    }

    /// Whether another key may take `word` without anyone gaining by it.
    #[inline(always)]
    pub const fn is_free(&self, now: Now, word: u64) -> bool {
        now.ahead(word) as u64 > self.horizon || word == 0
    }

    /// How much a word that is not free deserves to stay.
    #[inline(always)]
    pub const fn rank(&self, now: Now, word: u64) -> u64 {
        (now.ahead(word) as u64).wrapping_add((word & MARK) / MARK * self.ceiling)
    }

    /// The debt of `word`, in whole steps of time.
    pub fn debt(&self, now: Now, word: u64) -> u64 {
        let debt = (word & TIME).wrapping_sub(now.0 & TIME);
        if word != 0 && debt <= self.horizon {
            debt
        } else {
            0
        }
    }
}
