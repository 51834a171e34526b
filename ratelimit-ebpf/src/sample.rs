//! Sends the start of a frame to the daemon.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use ratelimit_core::features::feature;
use ratelimit_core::sample::{SAMPLE_BYTES, Sample};
use ratelimit_core::{Decision, Machine};

use crate::hook::Hook;
use crate::machine::hide;
use crate::maps::SAMPLES;

/// Returns whether the ring had room.
#[inline(always)]
pub fn send<M: Machine>(machine: &M, context: &impl Hook, decision: Decision, weight: u32) -> bool {
    let Some(mut entry) = SAMPLES.reserve::<Sample>(0) else {
        return false;
    };
    let sample = entry.as_mut_ptr();
    // SAFETY: the entry is as large as a sample, and no more than its `bytes` hold is copied.
    unsafe {
        (*sample).weight = weight;
        (*sample).slot = decision.slot as u16;
        (*sample).verdict = decision.verdict as u8;
        (*sample).has_link_header = (!machine.uses::<{ feature::RAW_IP }>()).into();
        (*sample).interface = context.interface();
        (*sample).nanos = machine.nanos();
        let length = context.length();
        (*sample).length = length as u32;
        // The verifier must see that this is from 1 to the size of `bytes`.
        let copied = (hide(length.min(SAMPLE_BYTES as u64) - 1) & (SAMPLE_BYTES as u64 - 1)) + 1;
        context.copy_start((&raw mut (*sample).bytes).cast(), copied as u32);
    }
    // The daemon looks by itself, which spares a flood the cost of waking it.
    entry.submit(BPF_RB_NO_WAKEUP.into());
    true
}
