//! One packet against one limit: find the key's word, do the bucket's arithmetic, and swap.

use core::hint::cold_path;

use crate::bucket::{Bucket, Clocks, Now};
use crate::key::mix;
use crate::machine::{Machine, Word};
use crate::packet::Packet;
use crate::plan::{Limit, Rule};
use crate::table::{Entry, MARK, Seat, same_key};

/// When a set is full, one newcomer in this many evicts an entry. A flood of forged sources then
/// churns the table slowly, while a real offender soon draws the lot.
const EVICT_ONE_IN: u64 = 16;
/// A swap fails only when another CPU's succeeds. A packet that loses this often is refused.
const SWAP_ATTEMPTS: usize = 16;

/// The packet is over a limit.
pub struct Refused;

/// `UNPAID` says that the packet has paid no limit yet, so that its decision can still start again.
pub struct Charge<'a, M, const UNPAID: bool> {
    machine: &'a M,
    rule: &'a Rule,
    packet: &'a Packet,
    clocks: Clocks,
}

impl<'a, M: Machine> Charge<'a, M, true> {
    #[inline(always)]
    pub fn new(machine: &'a M, rule: &'a Rule, packet: &'a Packet, clocks: Clocks) -> Self {
        Self {
            machine,
            rule,
            packet,
            clocks,
        }
    }

    #[inline(always)]
    pub fn after_paying(self) -> Charge<'a, M, false> {
        let Self {
            machine,
            rule,
            packet,
            clocks,
        } = self;
        Charge {
            machine,
            rule,
            packet,
            clocks,
        }
    }
}

impl<'a, M: Machine, const UNPAID: bool> Charge<'a, M, UNPAID> {
    /// Whether the limit would admit the packet.
    #[inline(always)]
    pub fn ask(&self, limit: &Limit) -> Result<(), Refused> {
        if let Some(own) = self.seat(limit).and_then(|seat| seat.find()) {
            self.charged(&limit.bucket, &own)?;
        }
        Ok(())
    }

    /// A key that gets no entry is admitted.
    #[inline(always)]
    pub fn pay(&self, limit: &Limit) -> Result<(), Refused> {
        let (machine, bucket) = (self.machine, &limit.bucket);
        let Some(seat) = self.seat(limit) else {
            return Ok(());
        };
        let now = bucket.now(machine, self.clocks);
        let Some(entry) = seat.find_or_free(|word| bucket.is_free(now, word)).or_else(
            #[inline(always)]
            || self.evict(bucket, &seat, now),
        ) else {
            return Ok(());
        };
        let charged = if same_key(entry.seen, seat.tag) {
            self.charged(bucket, &entry)?
        } else {
            now.owing(self.cost(bucket), seat.tag)
        };
        self.swap(bucket, &entry, charged)
    }

    /// Pays a limit that has one key, and so needs no look-up.
    #[inline(always)]
    pub fn pay_shared(&self, limit: &Limit) -> Result<(), Refused> {
        let [word, ..] = self.machine.set(limit.region.start).ok_or(Refused)?;
        let entry = Entry {
            word,
            seen: word.get(),
        };
        self.swap(&limit.bucket, &entry, self.charged(&limit.bucket, &entry)?)
    }

    #[inline(always)]
    pub fn refund(&self, limit: &Limit) {
        if let Some(own) = self.seat(limit).and_then(|seat| seat.find()) {
            own.word.add(self.cost(&limit.bucket).wrapping_neg());
        }
    }

    #[inline(always)]
    fn seat(&self, limit: &Limit) -> Option<Seat<'a, M::Word>> {
        limit
            .region
            .seat(self.machine, limit.key.hash(self.machine, self.packet))
    }

    #[inline(always)]
    fn cost(&self, bucket: &Bucket) -> u64 {
        bucket.cost(self.machine, self.packet.length)
    }

    /// What the key's own word becomes if it pays.
    #[inline(always)]
    fn charged(&self, bucket: &Bucket, own: &Entry<M::Word>) -> Result<u64, Refused> {
        let (now, cost) = (bucket.now(self.machine, self.clocks), self.cost(bucket));
        if let Some(charged) = bucket.charge(now, own.seen, cost) {
            return Ok(charged);
        }
        if bucket.is_beyond_debt(now, own.seen) {
            // Either the clock has lapped an old word, or another CPU wrote this one after we
            // read the clock. Mistaking the second for the first would grant a new burst.
            self.rare();
            let now = bucket.now_afresh(self.machine);
            let word = if bucket.is_beyond_debt(now, own.seen) {
                now.owing(0, own.seen)
            } else {
                own.seen
            };
            return bucket.charge(now, word, cost).ok_or(Refused);
        }
        // Only a key's first refusal writes, so CPUs that refuse one source share its cache line.
        if own.seen & MARK == 0 {
            cold_path();
            own.word.swap_if(own.seen, own.seen | MARK);
        }
        Err(Refused)
    }

    #[inline(always)]
    fn swap(&self, bucket: &Bucket, entry: &Entry<M::Word>, charged: u64) -> Result<(), Refused> {
        let mut found = entry.word.swap_if(entry.seen, charged);
        if found == entry.seen {
            return Ok(());
        }
        self.rare();
        let (now, cost) = (bucket.now_afresh(self.machine), self.cost(bucket));
        for _ in 1..SWAP_ATTEMPTS {
            if !same_key(found, charged) {
                self.machine
                    .count(self.rule.slot, |counters| counters.untracked += 1);
                return Ok(());
            }
            let seen = self.machine.forget(found);
            found = entry
                .word
                .swap_if(seen, bucket.charge(now, seen, cost).ok_or(Refused)?);
            if found == seen {
                return Ok(());
            }
        }
        Err(Refused)
    }

    #[inline(always)]
    fn evict(
        &self,
        bucket: &Bucket,
        seat: &Seat<'a, M::Word>,
        now: Now,
    ) -> Option<Entry<'a, M::Word>> {
        let tag = seat.tag;
        self.machine.count(
            self.rule.slot,
            #[inline(always)]
            |counters| {
                let draw = mix((counters.untracked + counters.evicted) ^ tag << 40);
                if draw >= u64::MAX / EVICT_ONE_IN {
                    counters.untracked += 1;
                    return None;
                }
                self.rare();
                counters.evicted += 1;
                Some(())
            },
        )??;
        Some(seat.weakest(self.machine, |word| bucket.rank(now, word)))
    }

    #[inline(always)]
    fn rare(&self) {
        cold_path();
        if UNPAID {
            self.machine.rare();
        }
    }
}
