//! Charges a packet to all of its rule's limits, or to none.
//!
//! A limit is a [`table`] of words, one for each [`key`]. Every algorithm is arithmetic on that
//! word, in [`bucket`], and [`charge`] makes it atomic. [`sliding`] windows and [`warm_up`] keep
//! more words for a key, beside the table.

pub mod bucket;
pub mod charge;
pub mod key;
pub mod sliding;
pub mod table;
pub mod warm_up;

use self::charge::{Charge, Refused};
use crate::features::feature;
use crate::machine::Machine;
use crate::plan::{MAX_LIMITS, Rule};

/// Whether every limit from number `first` on would admit the packet. The widest is asked first,
/// as it refuses a forged flood without a cache miss.
#[inline(always)]
pub fn ask<M: Machine>(
    machine: &M,
    charge: &Charge<M, true>,
    rule: &Rule,
    first: u64,
) -> Result<(), Refused> {
    let mut left = u64::from(rule.limit_count);
    for _ in 0..MAX_LIMITS {
        if left <= first {
            break;
        }
        left = machine.forget(left - 1);
        charge.ask(machine.at(&rule.limits, left))?;
    }
    Ok(())
}

/// The rule has a limit. The widest is paid last, as it is the likeliest to be taken meanwhile.
#[inline(always)]
pub fn pay<M: Machine>(machine: &M, charge: &Charge<M, true>, rule: &Rule) -> Result<(), Refused> {
    charge.pay(&rule.limits[0])?;
    if !machine.uses::<{ feature::STACKED }>() {
        return Ok(());
    }
    let charge = charge.after_paying();
    let mut paid = 1;
    while paid < MAX_LIMITS && paid < rule.limit_count as usize {
        if let Err(refused) = charge.pay(&rule.limits[paid]) {
            machine.seldom();
            let paid = machine.forget(paid as u64) as usize;
            for (index, limit) in rule.limits[..MAX_LIMITS - 1].iter().enumerate() {
                if index < paid {
                    charge.refund(limit);
                }
            }
            return Err(refused);
        }
        paid += 1;
    }
    Ok(())
}
