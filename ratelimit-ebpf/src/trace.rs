//! The log of `run --debug`.

use aya_ebpf::programs::XdpContext;
use aya_log_ebpf::debug;
use ratelimit_core::packet::Packet;
use ratelimit_core::{Decision, Verdict};

#[inline(always)]
pub fn log(context: &XdpContext, packet: Option<&Packet>, decision: Decision) {
    let passed = u32::from(decision.verdict == Verdict::Pass);
    let slot = decision.slot;
    let (family, high, low, protocol, port, length) = match packet {
        Some(p) => (
            p.family,
            p.source.high,
            p.source.low,
            p.protocol,
            p.port(),
            p.length,
        ),
        None => (0, 0, 0, 0, 0, 0),
    };
    // Numbers keep the program small. The daemon puts them into words.
    debug!(context, target: "xdp", "{} {} {} {} {} {} {} {}", passed, slot, family, high, low, protocol, port, length);
}
