//! The host's work on the buckets while packets keep changing them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ratelimit_core::Word;
use ratelimit_core::bucket::{Bucket, Clocks, Now};
use ratelimit_core::table::{MARK, SET_BYTES, Seat, Set, TAG, WAYS, same_key};

use super::Clock;
use super::memory::Shared;
use crate::policy::Region;

/// One limit's table at one moment.
pub struct Table<'a> {
    region: &'a Region,
    sets: &'a [Set<AtomicU64>],
    bucket: Bucket,
    now: Now,
}

impl<'a> Table<'a> {
    pub fn new(buckets: &'a Shared, region: &'a Region, clocks: Clocks) -> Self {
        let bucket = region.meter.bucket(Clock::tick_nanos());
        let sets = (region.start / SET_BYTES) as usize..(region.end() / SET_BYTES) as usize;
        Self {
            region,
            sets: &buckets.view()[sets],
            bucket,
            now: bucket.now_by(clocks),
        }
    }

    pub fn clear(&self) {
        self.sets
            .iter()
            .flatten()
            .for_each(|word| word.store(0, Relaxed));
    }

    /// Gives each key the larger of its debts here and in `old`, a table with the same id.
    pub fn take_over(&self, old: &Table) {
        for (set, old_set) in self.sets.iter().zip(old.sets) {
            for (way, word) in old_set.iter().enumerate() {
                let word = word.load(Relaxed);
                let debt = old.debt(word);
                if debt != 0 {
                    let debt = self
                        .region
                        .meter
                        .scale
                        .convert(debt, &old.region.meter.scale);
                    self.raise(&Seat::new(set, way, word & TAG), debt, word & MARK);
                }
            }
        }
    }

    fn raise(&self, seat: &Seat<AtomicU64>, debt: u64, mark: u64) {
        while let Some(entry) = seat.find_or_free(|word| self.bucket.is_free(self.now, word)) {
            let is_enough = same_key(entry.seen, seat.tag) && self.debt(entry.seen) >= debt;
            let raised = self.now.owing(debt, seat.tag) | mark;
            if is_enough || entry.word.swap_if(entry.seen, raised) == entry.seen {
                return;
            }
        }
    }

    /// How many packets or bytes the key with this hash may send at once.
    pub fn budget(&self, hash: u64) -> u64 {
        let debt = self
            .seat(hash)
            .find()
            .map_or(0, |entry| self.debt(entry.seen));
        self.bucket.ceiling.saturating_sub(debt) / self.bucket.step
    }

    /// Cancels the debt of the key with this hash.
    pub fn forgive(&self, hash: u64) {
        while let Some(entry) = self.seat(hash).find().filter(|entry| entry.seen != 0) {
            entry.word.swap_if(entry.seen, 0);
        }
    }

    /// How many keys owe something. A table of more than `most_bytes` is estimated from its
    /// start, which the hash makes a fair sample, and then the second value is true.
    pub fn keys(&self, most_bytes: u64) -> (u64, bool) {
        let sample = &self.sets[..self.sets.len().min((most_bytes / SET_BYTES) as usize)];
        let owing = sample
            .iter()
            .flatten()
            .filter(|word| self.debt(word.load(Relaxed)) != 0)
            .count();
        (
            (owing * self.sets.len() / sample.len()) as u64,
            sample.len() < self.sets.len(),
        )
    }

    pub fn capacity(&self) -> u64 {
        (self.sets.len() * WAYS) as u64
    }

    fn seat(&self, hash: u64) -> Seat<'a, AtomicU64> {
        let set = self.region.table().set_offset(hash) / SET_BYTES;
        Seat::of(&self.sets[set as usize], hash)
    }

    fn debt(&self, word: u64) -> u64 {
        self.bucket.debt(self.now, word)
    }
}
