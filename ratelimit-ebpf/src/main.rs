//! The XDP entry points. Each hands the core the kernel's memory and clocks.

#![no_std]
#![no_main]
#![expect(
    internal_features,
    reason = "compare-and-swap has no stable form on BPF"
)]
#![feature(asm_experimental_arch, core_intrinsics)]

mod connection;
mod frame;
mod hook;
mod machine;
mod maps;
mod runtime;
mod sample;
mod stack;
mod trace;
mod word;

use aya_ebpf::bindings::xdp_action::{XDP_DROP, XDP_PASS};
use aya_ebpf::macros::xdp;
use aya_ebpf::programs::XdpContext;
use ratelimit_core::features::feature;
use ratelimit_core::packet::Packet;
use ratelimit_core::{Decision, Features, Machine, Shape, Verdict, filter};

use crate::frame::KernelFrame;
use crate::machine::Kernel;

macro_rules! hurried {
    ($($name:ident: $shape:expr),*) => {$(
        #[xdp(frags)]
        #[inline(always)]
        pub fn $name(context: XdpContext) -> u32 {
            run::<{ $shape.features.0 }, true>(&context, |_, _| ())
        }
    )*};
}

hurried!(single: Shape::SINGLE, timed: Shape::TIMED, simple: Shape::SIMPLE, usual: Shape::USUAL, full: Shape::FULL);

#[xdp(frags)]
#[inline(always)]
pub fn complete(context: XdpContext) -> u32 {
    let mut slot = 0;
    let action = run::<{ Features::ALL.0 }, false>(&context, |_, decision| slot = decision.slot);
    if Kernel::<{ Features::ALL.0 }, false>(&context).uses::<{ feature::TRACE }>() {
        trace::go_to_log(&context, action, slot);
    }
    action
}

/// Writes the coarse clock into the frame. The host runs it, as no system call reads that clock.
#[xdp]
#[inline(always)]
pub fn ticks(context: XdpContext) -> u32 {
    if context.data() + size_of::<u64>() <= context.data_end() {
        // SAFETY: the frame holds these bytes, and the helper has no preconditions.
        unsafe { (context.data() as *mut u64).write_unaligned(aya_ebpf::helpers::bpf_jiffies64()) };
    }
    XDP_PASS
}

#[inline(always)]
fn run<const SHAPE: u64, const HURRIED: bool>(
    context: &XdpContext,
    trace: impl FnOnce(Option<&Packet>, Decision),
) -> u32 {
    match filter(
        &Kernel::<SHAPE, HURRIED>(context),
        &KernelFrame::new(context),
        trace,
    ) {
        Verdict::Drop => XDP_DROP,
        Verdict::Pass => XDP_PASS,
    }
}
