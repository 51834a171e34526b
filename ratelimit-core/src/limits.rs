//! Charges a packet to all of its rule's limits, or to none.

use crate::bucket::Clocks;
use crate::charge::{Charge, Refused};
use crate::features::feature;
use crate::machine::Machine;
use crate::packet::Packet;
use crate::plan::{MAX_LIMITS, Rule};

#[inline(always)]
pub fn admit<M: Machine>(machine: &M, rule: &Rule, packet: &Packet) -> Result<(), Refused> {
    if machine.uses::<{ feature::CLOSED }>() && rule.flags & Rule::CLOSED != 0 {
        return Err(Refused);
    }
    if rule.limit_count == 0 {
        return Ok(());
    }
    let clocks = Clocks::read(machine, rule.flags & Rule::FINE_CLOCK != 0);
    let charge = Charge::new(machine, rule, packet, clocks);
    let is_stacked = || machine.uses::<{ feature::STACKED }>();
    let has = |index: usize| index < rule.limit_count as usize;

    // The widest limit is asked first, as it refuses a forged flood without a cache miss. It is
    // charged last, as it is the likeliest to be taken meanwhile.
    if is_stacked() {
        for index in (1..MAX_LIMITS).rev() {
            if has(index) {
                charge.ask(&rule.limits[index])?;
            }
        }
    }
    charge.pay(&rule.limits[0])?;
    if !is_stacked() {
        return Ok(());
    }
    let charge = charge.after_paying();
    let mut paid = 1;
    while paid < MAX_LIMITS && has(paid) {
        if charge.pay(&rule.limits[paid]).is_err() {
            core::hint::cold_path();
            let paid = machine.forget(paid as u64) as usize;
            for (index, limit) in rule.limits[..MAX_LIMITS - 1].iter().enumerate() {
                if index < paid {
                    charge.refund(limit);
                }
            }
            return Err(Refused);
        }
        paid += 1;
    }
    Ok(())
}
