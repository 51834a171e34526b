//! A compiled policy, as it lies in read-only memory.

use bytemuck::{Pod, Zeroable};

use crate::bucket::Bucket;
use crate::classify::RuleSet;
use crate::features::Features;
use crate::key::KeyPlan;
use crate::lifeline::LIFELINES;
use crate::ranges::Node;
use crate::sample::Sampling;
use crate::table::Region;

pub const MAX_RULES: usize = 256;
pub const MAX_LIMITS: usize = 4;

/// The start of [`Block::Plan`](crate::machine::Block). Tables whose size varies follow it, and
/// the fields that name them hold byte offsets.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Plan {
    pub features: Features,
    /// Keys the hash of IPv4 and of IPv6 keys.
    pub seeds: [u64; 2],
    pub plan_bytes: u64,
    pub list_bytes: u64,
    pub bucket_bytes: u64,
    pub sampling: Sampling,

    pub sources: AddressTable,
    pub destinations: AddressTable,
    /// Its ranges are in [`Block::Lists`](crate::machine::Block).
    pub lists: AddressTable,

    pub ports: NumberTable,
    pub source_ports: NumberTable,
    pub lengths: NumberTable,
    pub vlans: NumberTable,

    /// Rules that name no source.
    pub any_source: RuleSet,
    /// By [`Connection`](crate::packet::Connection).
    pub by_connection: [RuleSet; 4],
    /// By [`Lifeline`](crate::lifeline::Lifeline).
    pub lifelines: [Limit; LIFELINES.next_power_of_two()],
    /// By [`RuleSet::position`].
    pub rules: [Rule; MAX_RULES],
    /// By `fragment << 8 | protocol`, for this interface.
    pub by_protocol: [RuleSet; 1024],
    /// By `family << 8 | TCP flags or ICMP type`.
    pub by_detail: [RuleSet; 512],
}

/// Maps an address to a byte offset into `classes`, where its [`Class`] is.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct AddressTable {
    /// For IPv4 and IPv6.
    pub roots: [Node; 2],
    pub classes: u64,
}

/// Maps a 16-bit field to a `u16` in `indexes`, and that to a [`RuleSet`] in `sets`.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct NumberTable {
    pub indexes: u64,
    pub sets: u64,
}

/// What the policy says about a range of addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Class {
    /// [`Class::ALLOWED`] and [`Class::DENIED`].
    pub standing: u64,
    pub rules: RuleSet,
}

impl Class {
    pub const ALLOWED: u64 = 1;
    pub const DENIED: u64 = 2;
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Rule {
    /// Where its counters are.
    pub slot: u32,
    pub limit_count: u32,
    pub flags: u32,
    /// A bit for each [`Lifeline`](crate::lifeline::Lifeline) whose port or type the rule names.
    pub named_lifelines: u32,
    /// The narrowest key comes first.
    pub limits: [Limit; MAX_LIMITS],
}

impl Rule {
    /// It has a rate of zero.
    pub const CLOSED: u32 = 1;
    /// Whether it matches depends on the packet's connection.
    pub const ASKS_CONNECTION: u32 = 2;
    /// One of its limits needs the fine clock.
    pub const FINE_CLOCK: u32 = 4;
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Limit {
    pub region: Region,
    pub bucket: Bucket,
    pub key: KeyPlan,
}
