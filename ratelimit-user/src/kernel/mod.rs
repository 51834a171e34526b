//! The kernel boundary: the only code that names aya or uses `unsafe`.
//!
//! [`Filter`] is the way in. It turns a policy into programs on interfaces, and keeps the
//! [`State`] that outlives them.

mod bans;
mod buckets;
mod clock;
mod conntrack;
mod counters;
mod dockets;
mod filter;
mod fitness;
mod hold;
pub mod interface;
mod link;
mod links;
mod live;
mod loaded;
#[expect(unsafe_code, reason = "it maps kernel memory")]
mod memory;
pub mod namespace;
mod netlink;
mod object;
mod pins;
mod program;
mod samples;
pub mod sockets;
mod specialise;
mod state;
pub mod support;
#[expect(unsafe_code, reason = "it makes system calls")]
mod sys;
mod tracer;

pub use bans::BanMaps;
pub use buckets::Table;
pub use clock::Clock;
pub use conntrack::Conntrack;
pub use counters::CounterMap;
pub use dockets::Dockets;
pub use filter::Filter;
pub use hold::Held;
pub use links::{Attachment, detach_all, pinned_attachments};
pub use live::Live;
pub use loaded::Loaded;
pub use memory::{Atomic, Frozen, Shared, Unspent};
pub use object::OBJECT;
pub use pins::Pins;
pub use program::{Program, Surroundings};
pub use samples::SampleRing;
pub use state::{RuleSlot, State};
pub use sys::return_large_blocks;
pub use tracer::Tracer;
