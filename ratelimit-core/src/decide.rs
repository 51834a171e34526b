//! The steps that decide a packet, in order.

use crate::counters::slot;
use crate::machine::{Frame, Machine};
use crate::packet::Packet;
use crate::parse::{Unjudged, parse};
use crate::plan::Class;
use crate::{bans, classify, lifeline, limits, sample};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Drop,
    Pass,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decision {
    pub verdict: Verdict,
    /// The counter [`slot`] of what decided.
    pub slot: u32,
}

/// Decides a frame and counts it. `trace` sees the decision, and the packet if there is one.
#[inline(always)]
pub fn filter<M: Machine, F: Frame + ?Sized>(
    machine: &M,
    frame: &F,
    trace: impl FnOnce(Option<&Packet>, Decision),
) -> Verdict {
    let (decision, length) = match parse(machine, frame) {
        Ok(packet) => {
            let decision = decide(machine, &packet);
            trace(Some(&packet), decision);
            (decision, packet.length)
        }
        Err(unjudged) => {
            let decision = match unjudged {
                Unjudged::Link => pass(slot::LINK),
                Unjudged::Wrapped => pass(slot::UNFILTERED),
                Unjudged::Malformed => drop(slot::MALFORMED),
            };
            trace(None, decision);
            (decision, 0)
        }
    };
    let is_due = machine.count(
        decision.slot,
        #[inline(always)]
        |counters| {
            let tally = counters.tally(decision.verdict);
            tally.packets += 1;
            tally.bytes += u64::from(length);
            tally.is_due(machine.ticks())
        },
    );
    if is_due == Some(true) {
        core::hint::cold_path();
        sample::take(machine, decision);
    }
    decision.verdict
}

#[inline(always)]
pub fn decide<M: Machine>(machine: &M, packet: &Packet) -> Decision {
    let source = classify::source_class(machine, packet);
    if source.standing & Class::ALLOWED != 0 {
        return pass(slot::ALLOWED);
    }
    let run_time = bans::standing(machine, packet);
    if run_time == Class::ALLOWED {
        return pass(slot::ALLOWED);
    }
    if source.standing != 0 {
        return drop(slot::DENIED);
    }
    if run_time != 0 {
        return drop(slot::BANNED);
    }

    let Some(rule) = classify::first_match(machine, packet, &source) else {
        return pass(slot::UNMATCHED);
    };
    if limits::admit(machine, rule, packet).is_ok() || lifeline::spares(machine, rule, packet) {
        pass(rule.slot)
    } else {
        drop(rule.slot)
    }
}

#[inline(always)]
const fn pass(slot: u32) -> Decision {
    let verdict = Verdict::Pass;
    Decision { verdict, slot }
}

#[inline(always)]
const fn drop(slot: u32) -> Decision {
    let verdict = Verdict::Drop;
    Decision { verdict, slot }
}
