//! The decision for one packet, written once for the kernel and the host.
//!
//! Start at [`decide`]. All memory and time come from a [`Machine`]. Nearly every function is
//! `#[inline(always)]`, because a BPF function call costs as much as a whole decision.

#![no_std]
#![forbid(unsafe_code)]

pub mod bans;
pub mod bucket;
pub mod charge;
pub mod classify;
pub mod counters;
pub mod decide;
pub mod features;
pub mod key;
pub mod lifeline;
pub mod limits;
pub mod machine;
pub mod packet;
pub mod parse;
pub mod plan;
pub mod ranges;
pub mod sample;
pub mod table;

pub use decide::{Decision, Verdict, decide, filter};
pub use features::{Features, Shape};
pub use machine::{Frame, Machine, Word};
