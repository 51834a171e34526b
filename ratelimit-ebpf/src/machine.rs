//! The kernel as the core's [`Machine`].

use core::arch::asm;

use aya_ebpf::helpers::{bpf_jiffies64, bpf_ktime_get_ns};
use aya_ebpf::programs::XdpContext;
use bytemuck::Pod;
use ratelimit_core::bans::{BanFilter, BanKey, Sentence};
use ratelimit_core::counters::Counters;
use ratelimit_core::features::{FEATURE_MARKER, RESTART_MARKER, SELDOM_MARKER, feature};
use ratelimit_core::machine::{Block, Code, Stage};
use ratelimit_core::packet::{Connection, Packet};
use ratelimit_core::plan::Plan;
use ratelimit_core::protect::breaker::{Docket, Offender, Record};
use ratelimit_core::protect::mark;
use ratelimit_core::table::{SET_BYTES, Set};
use ratelimit_core::{Decision, Features, Machine, Word};

use crate::frame::KernelFrame;
use crate::hook::Hook;
use crate::word::SharedWord;
use crate::{connection, maps, sample};

/// `SHAPE` holds the features that this build of the program can have. A `HURRIED` build
/// leaves rare cases to the complete one.
pub struct Kernel<'a, const SHAPE: u64, const HURRIED: bool, H = XdpContext>(pub &'a H);

impl<const SHAPE: u64, const HURRIED: bool, H: Hook> Machine for Kernel<'_, SHAPE, HURRIED, H> {
    type Word = SharedWord;

    const IS_LARGE: bool = Features(SHAPE).has(feature::STACKED);
    const STAGE: Stage = H::STAGE;

    #[inline(always)]
    fn uses<const FEATURE: u32>(&self) -> bool {
        if !Features(SHAPE).has(FEATURE) {
            return false;
        }
        let answer: u64;
        // SAFETY: this only sets a register. Once the loader has put the answer there, the
        // verifier removes the test of it and the branch that is not taken.
        unsafe {
            asm!("{} = {}", out(reg) answer, const FEATURE_MARKER + FEATURE as i32, options(nomem, nostack));
        }
        answer != 0
    }

    #[inline(always)]
    fn plan(&self) -> &Plan {
        // SAFETY: the block starts with a plan, and is frozen.
        unsafe { maps::plan().cast::<Plan>().as_ref_unchecked() }
    }

    #[inline(always)]
    fn read<T: Pod>(&self, block: Block, at: u64) -> Option<&T> {
        let plan = self.plan();
        // SAFETY: the plan holds each block's size, and any bytes make a `Pod`.
        unsafe {
            match block {
                Block::Plan => within(core::ptr::from_ref(plan).cast(), plan.plan_bytes, at),
                Block::Lists => within(maps::lists(), plan.list_bytes, at),
            }
        }
    }

    #[inline(always)]
    fn set(&self, at: u64) -> Option<&Set<SharedWord>> {
        if self.uses::<{ feature::HUGE }>() {
            let set = maps::SETS.get_ptr((at / SET_BYTES) as u32)?;
            // SAFETY: a `SharedWord` is a `u64`, and an array's values are never freed.
            return Some(unsafe { set.cast::<Set<SharedWord>>().as_ref_unchecked() });
        }
        // The verifier allows atomics only where it can see that they are aligned.
        let at = hide(at) & !(SET_BYTES - 1);
        // SAFETY: the plan holds the block's size, and any bytes make a set.
        unsafe { within(maps::buckets(), self.plan().bucket_bytes, at) }
    }

    #[inline(always)]
    fn ban_filter(&self) -> &BanFilter<SharedWord> {
        // SAFETY: the block is a ban filter.
        unsafe {
            maps::ban_filter()
                .cast::<BanFilter<SharedWord>>()
                .as_ref_unchecked()
        }
    }

    #[inline(always)]
    fn sentence(&self, key: &BanKey) -> Option<Sentence> {
        // SAFETY: the value is copied at once, and RCU keeps its memory until the program ends.
        unsafe { maps::SENTENCES.get(key).copied() }
    }

    #[inline(always)]
    fn count<R>(&self, slot: u32, update: impl FnOnce(&mut Counters) -> R) -> Option<R> {
        let counters = maps::COUNTERS.get_ptr_mut(slot)?;
        // SAFETY: the counters are this CPU's, and programs on the way in do not interrupt each other.
        Some(update(unsafe { counters.as_mut_unchecked() }))
    }

    #[inline(always)]
    fn ticks(&self) -> u64 {
        // SAFETY: the helper has no preconditions.
        unsafe { bpf_jiffies64() }
    }

    #[inline(always)]
    fn nanos(&self) -> u64 {
        // SAFETY: the helper has no preconditions.
        unsafe { bpf_ktime_get_ns() }
    }

    #[inline(always)]
    fn connection(&self, packet: &Packet) -> Connection {
        connection::of(self, self.0, packet)
    }

    #[inline(always)]
    fn record(&self, docket: Docket, offender: &Offender) -> Option<Record> {
        // SAFETY: as for a sentence.
        unsafe { maps::docket(docket).get(offender).copied() }
    }

    #[inline(always)]
    fn set_record(&self, docket: Docket, offender: &Offender, record: &Record) -> bool {
        maps::docket(docket).insert(offender, record, 0).is_ok()
    }

    #[inline(always)]
    fn set_dscp(&self, packet: &Packet, dscp: u8) {
        // A rule that holds packets never marks them.
        if H::STAGE == Stage::Stack {
            return;
        }
        let at = hide(packet.offset.into()) as usize & 0x3f;
        if let Some(header) = KernelFrame::new(self.0).bytes_mut(at) {
            mark::set_dscp(header, packet.is_v6(), dscp);
        }
    }

    #[inline(always)]
    fn hold(&self, until: u64) {
        self.0.hold(until);
    }

    #[inline(always)]
    fn segments(&self) -> u32 {
        self.0.segments()
    }

    #[inline(always)]
    fn stripped_vlan(&self) -> Option<u32> {
        self.0.stripped_vlan()
    }

    #[inline(always)]
    fn send_sample(&self, decision: Decision, weight: u32) -> bool {
        sample::send(self, self.0, decision, weight)
    }
}

impl<const SHAPE: u64, const HURRIED: bool, H: Hook> Code for Kernel<'_, SHAPE, HURRIED, H> {
    #[inline(always)]
    fn seldom(&self) {
        core::hint::cold_path();
        // SAFETY: the loader takes this out.
        unsafe { asm!("goto +{}", const SELDOM_MARKER, options(nomem, nostack)) };
    }

    #[inline(always)]
    fn rare(&self) {
        self.seldom();
        if HURRIED {
            // SAFETY: the loader aims this at the start of a program, which needs only the context.
            unsafe {
                asm!("goto +{}", const RESTART_MARKER, in("r1") self.0.as_ptr(), options(noreturn, nostack))
            }
        }
    }

    #[inline(always)]
    fn hide(&self, value: u64) -> u64 {
        hide(value)
    }

    #[inline(always)]
    fn shelve<'a>(&'a self, packet: &'a Packet) -> Option<&'a Packet> {
        let shelf = maps::SHELF.get_ptr_mut(0)?;
        // SAFETY: the shelf is this CPU's, and programs on the way in do not interrupt each other.
        unsafe {
            shelf.write(*packet);
            // Otherwise the compiler would go on using its own copy.
            let mut address = shelf as u64;
            asm!("/* {} */", inout(reg) address, options(nostack));
            Some(reference(address))
        }
    }

    #[inline(always)]
    fn blur(&self, value: u64) -> u64 {
        if SHAPE == Features::ALL.0 {
            self.forget(value)
        } else {
            value
        }
    }

    #[inline(always)]
    fn forget(&self, value: u64) -> u64 {
        hide(hide(value) ^ self.ban_filter().zero.get())
    }
}

/// See [`Code::hide`].
#[inline(always)]
pub fn hide(mut value: u64) -> u64 {
    // SAFETY: there is no instruction here.
    unsafe { asm!("/* {} */", inout(reg) value, options(nomem, nostack)) };
    value
}

/// The `T` at byte `at` of a block, if it lies inside.
///
/// # Safety
/// The block is `size` bytes long, which is no less than a `T`, and holds a valid `T` there.
#[inline(always)]
unsafe fn within<'a, T>(block: *const u8, size: u64, at: u64) -> Option<&'a T> {
    let at = hide(at);
    if at > size - size_of::<T>() as u64 {
        core::hint::cold_path();
        return None;
    }
    // Hiding the sum pins it here, in the register whose bounds the verifier has just learned.
    let address = hide(block as u64 + at);
    // SAFETY: the caller's promise, and the check above.
    Some(unsafe { reference(address) })
}

/// # Safety
/// A valid `T` lies at `address`.
#[inline(always)]
pub unsafe fn reference<'a, T>(address: u64) -> &'a T {
    // SAFETY: the caller's promise. Without the hint, an `Option` of the result tests for null.
    unsafe {
        core::hint::assert_unchecked(address != 0);
        &*(address as *const T)
    }
}
