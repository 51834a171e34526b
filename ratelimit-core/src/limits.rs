//! Charges a packet to all of its rule's limits, or to none.

use core::hint::cold_path;

use crate::bucket::{Clocks, Now};
use crate::features::feature;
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

/// The packet being charged, and to which rule's counters.
#[derive(Clone, Copy)]
pub struct Charge {
    pub clocks: Clocks,
    pub length: u32,
    pub slot: u32,
}

/// A limit has admitted the packet, but nothing is written yet.
struct Claim<'a, W> {
    entry: Entry<'a, W>,
    charged: u64,
}

#[inline(always)]
pub fn admit<M: Machine>(machine: &M, rule: &Rule, packet: &Packet) -> Result<(), Refused> {
    if machine.uses::<{ feature::CLOSED }>() && rule.flags & Rule::CLOSED != 0 {
        return Err(Refused);
    }
    if rule.limit_count == 0 {
        return Ok(());
    }
    let charge = Charge {
        clocks: Clocks::read(machine, rule.flags & Rule::FINE_CLOCK != 0),
        length: packet.length,
        slot: rule.slot,
    };
    if !machine.uses::<{ feature::STACKED }>() || rule.limit_count == 1 {
        let limit = &rule.limits[0];
        let claim = charge.check(machine, limit, limit.key.hash(machine, packet))?;
        return charge.commit::<true, M>(machine, limit, &claim);
    }

    // The widest limit is checked first, as it refuses a forged flood without a cache miss. It
    // is charged last, as it is the likeliest to be taken meanwhile.
    let [first, second, third, fourth] = &rule.limits;
    let is_high = machine.uses::<{ feature::STACKED_HIGH }>();
    let fourth_claim = charge.check_if(is_high && rule.limit_count > 3, machine, fourth, packet)?;
    let third_claim = charge.check_if(is_high && rule.limit_count > 2, machine, third, packet)?;
    let second_claim = charge.check_if(true, machine, second, packet)?;
    let first_claim = charge.check_if(true, machine, first, packet)?;

    charge.commit::<true, M>(machine, first, &first_claim)?;
    if charge
        .commit::<false, M>(machine, second, &second_claim)
        .is_ok()
    {
        if charge
            .commit::<false, M>(machine, third, &third_claim)
            .is_ok()
        {
            if charge
                .commit::<false, M>(machine, fourth, &fourth_claim)
                .is_ok()
            {
                return Ok(());
            }
            charge.refund(machine, third, &third_claim);
        }
        charge.refund(machine, second, &second_claim);
    }
    charge.refund(machine, first, &first_claim);
    Err(Refused)
}

type Claimed<'a, W> = Option<Claim<'a, W>>;

impl Charge {
    /// Charges a limit that has one key, and so needs no look-up.
    #[inline(always)]
    pub fn shared<M: Machine>(self, machine: &M, limit: &Limit) -> Result<(), Refused> {
        let bucket = &limit.bucket;
        let [word, ..] = machine.set(limit.region.start).ok_or(Refused)?;
        let entry = Entry {
            word,
            seen: word.get(),
        };
        let (now, cost) = (
            bucket.now(machine, self.clocks),
            bucket.cost(machine, self.length),
        );
        let charged = bucket
            .charge(machine, now, entry.seen, cost)
            .ok_or(Refused)?;
        self.commit::<true, M>(machine, limit, &Some(Claim { entry, charged }))
    }

    #[inline(always)]
    fn check_if<'a, M: Machine>(
        self,
        exists: bool,
        machine: &'a M,
        limit: &Limit,
        packet: &Packet,
    ) -> Result<Claimed<'a, M::Word>, Refused> {
        if !exists {
            return Ok(None);
        }
        self.check(machine, limit, limit.key.hash(machine, packet))
    }

    /// A key that gets no entry is admitted with no claim.
    #[inline(always)]
    fn check<'a, M: Machine>(
        self,
        machine: &'a M,
        limit: &Limit,
        hash: u64,
    ) -> Result<Claimed<'a, M::Word>, Refused> {
        let bucket = &limit.bucket;
        let Some(seat) = limit.region.seat(machine, hash) else {
            machine.rare();
            return Ok(None);
        };
        let now = bucket.now(machine, self.clocks);
        let entry = match seat.find_or_free(|word| bucket.is_free(now, word)) {
            Some(entry) => entry,
            None => match self.evict(machine, limit, &seat, now) {
                Some(entry) => entry,
                None => return Ok(None),
            },
        };
        let cost = bucket.cost(machine, self.length);
        if !same_key(entry.seen, seat.tag) {
            let charged = now.owing(cost, seat.tag);
            return Ok(Some(Claim { entry, charged }));
        }
        if let Some(charged) = bucket.charge(machine, now, entry.seen, cost) {
            return Ok(Some(Claim { entry, charged }));
        }
        // Only a key's first refusal writes, so CPUs that refuse one source share its cache line.
        if entry.seen & MARK == 0 {
            machine.rare();
            entry.word.swap_if(entry.seen, entry.seen | MARK);
        }
        Err(Refused)
    }

    #[inline(always)]
    fn evict<'a, M: Machine>(
        self,
        machine: &M,
        limit: &Limit,
        seat: &Seat<'a, M::Word>,
        now: Now,
    ) -> Option<Entry<'a, M::Word>> {
        machine.rare();
        let wins = machine.count(self.slot, |counters| {
            let draw = mix((counters.untracked + counters.evicted) ^ seat.tag << 40);
            let wins = draw < u64::MAX / EVICT_ONE_IN;
            counters.evicted += u64::from(wins);
            counters.untracked += u64::from(!wins);
            wins
        })?;
        wins.then(|| seat.weakest(machine, |word| limit.bucket.rank(now, word)))
    }

    /// `FIRST` says that no other limit has been charged.
    #[inline(always)]
    fn commit<const FIRST: bool, M: Machine>(
        self,
        machine: &M,
        limit: &Limit,
        claim: &Claimed<M::Word>,
    ) -> Result<(), Refused> {
        let Some(Claim { entry, charged }) = claim else {
            return Ok(());
        };
        let mut found = entry.word.swap_if(entry.seen, *charged);
        if found == entry.seen {
            return Ok(());
        }
        cold_path();
        if FIRST {
            machine.rare();
        }
        let bucket = &limit.bucket;
        let now = bucket.now(machine, self.clocks);
        let cost = bucket.cost(machine, self.length);
        for _ in 1..SWAP_ATTEMPTS {
            if !same_key(found, *charged) {
                machine.count(self.slot, |counters| counters.untracked += 1);
                return Ok(());
            }
            let seen = found;
            let charged = bucket.charge_fresh(now, seen, cost).ok_or(Refused)?;
            found = entry.word.swap_if(seen, charged);
            if found == seen {
                return Ok(());
            }
        }
        Err(Refused)
    }

    #[inline(always)]
    fn refund<M: Machine>(self, machine: &M, limit: &Limit, claim: &Claimed<M::Word>) {
        cold_path();
        if let Some(Claim { entry, charged }) = claim
            && same_key(entry.word.get(), *charged)
        {
            entry
                .word
                .add(limit.bucket.cost(machine, self.length).wrapping_neg());
        }
    }
}
