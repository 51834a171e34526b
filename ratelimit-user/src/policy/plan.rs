//! A policy as the [`Plan`] for one interface of one kernel.

use std::ops::RangeInclusive;

use bytemuck::Zeroable;
use ratelimit_core::Features;
use ratelimit_core::classify::RuleSet;
use ratelimit_core::features::feature;
use ratelimit_core::key::{KeyPlan, kind};
use ratelimit_core::lifeline::{self, LIFELINES, Lifeline};
use ratelimit_core::packet::Address;
use ratelimit_core::plan::{self, Plan};
use ratelimit_core::sample::Sampling;

use super::image::Image;
use super::{Layout, LimitId, Policy, Region, matching};
use crate::config::{Key, Matches, Per, Rule};

/// Buckets up to this size are addressed with no map look-up. The verifier allows no more.
pub const MOST_DIRECT_BYTES: u64 = (1 << 29) - 4096;

/// Where a policy will run.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub interface: &'a str,
    pub has_link_header: bool,
    pub has_conntrack: bool,
    pub tick_nanos: u64,
    pub seeds: [u64; 2],
    pub layout: &'a Layout,
    /// Each rule's counter slot.
    pub slots: &'a [u32],
}

/// The bytes of [`Block::Plan`](ratelimit_core::machine::Block).
#[derive(Clone)]
pub struct Compiled(Image);

impl Compiled {
    pub fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }

    pub fn plan(&self) -> &Plan {
        &self.0.slice(0, 1)[0]
    }
}

impl Policy {
    pub fn compile(&self, target: &Target) -> Compiled {
        let mut plan: Box<Plan> = bytemuck::zeroed_box();
        let mut image = Image::zeroed(size_of::<Plan>());
        matching::compile(self, target.interface, &mut plan, &mut image);

        let mut features = plan.features;
        for (index, rule) in self.rules().iter().enumerate() {
            let compiled = compile_rule(rule, target.slots[index], target, &mut features);
            plan.rules[RuleSet::position(index)] = compiled;
        }
        for (order, limit) in plan.lifelines[..LIFELINES].iter_mut().enumerate() {
            let region = target.layout.region(&LimitId::of_lifeline(order));
            *limit = compile_limit(region.expect("every layout has the lifelines"), target);
        }
        features.add_if(feature::RAW_IP, !target.has_link_header);
        features.add_if(
            feature::CONNTRACK,
            features.has(feature::CONNECTION) && target.has_conntrack,
        );
        features.add_if(feature::HUGE, target.layout.bytes > MOST_DIRECT_BYTES);

        plan.features = features;
        plan.seeds = target.seeds;
        plan.sampling = sampling(target.tick_nanos);
        plan.plan_bytes = image.bytes().len() as u64;
        plan.list_bytes = self.lists.table_bytes;
        plan.bucket_bytes = target.layout.bytes;
        image.bytes_mut()[..size_of::<Plan>()].copy_from_slice(bytemuck::bytes_of(&*plan));
        Compiled(image)
    }

    /// Whether two interfaces get the same rules, and so can share a program.
    pub fn treats_alike(&self, a: &str, b: &str) -> bool {
        let names =
            |rule: &Rule, interface| rule.matches.interfaces.iter().any(|name| name == interface);
        self.rules()
            .iter()
            .all(|rule| names(rule, a) == names(rule, b))
    }
}

fn compile_rule(rule: &Rule, slot: u32, target: &Target, features: &mut Features) -> plan::Rule {
    let mut regions: Vec<&Region> = (0..rule.limits.len())
        .filter_map(|index| target.layout.region(&LimitId::of(rule, index)))
        .collect();
    regions.sort_by_key(|region| breadth(region.meter.id.key.per));
    let is_closed = regions.len() < rule.limits.len();

    let mut compiled = plan::Rule {
        slot,
        limit_count: regions.len() as u32,
        named_lifelines: named_lifelines(&rule.matches),
        ..Zeroable::zeroed()
    };
    let mut has_fine_clock = false;
    for (limit, region) in compiled.limits.iter_mut().zip(&regions) {
        *limit = compile_limit(region, target);
        has_fine_clock |= limit.bucket.fine_clock != 0;
        features.add_if(feature::BYTES, limit.bucket.counts_bytes != 0);
        features.add_if(feature::OTHER_KEYS, limit.key.kind != kind::SOURCE);
    }
    let flag = |flag, is_set| if is_set { flag } else { 0 };
    compiled.flags = flag(plan::Rule::CLOSED, is_closed)
        | flag(
            plan::Rule::ASKS_CONNECTION,
            rule.matches.established.is_some(),
        )
        | flag(plan::Rule::FINE_CLOCK, has_fine_clock);
    features.add_if(feature::CLOSED, is_closed);
    features.add_if(feature::FINE_CLOCK, has_fine_clock);
    features.add_if(feature::STACKED, regions.len() > 1);
    compiled
}

/// Enough to count a source that sends a fortieth of a flood to within a fifth in two seconds.
fn sampling(tick_nanos: u64) -> Sampling {
    const PER_SECOND: u64 = 8000;
    let period = (40_000_000 / tick_nanos).max(1);
    let quota = PER_SECOND * period * tick_nanos / 1_000_000_000;
    Sampling {
        period,
        quota,
        budget: 3 * quota,
    }
}

/// Roughly how many senders share one key.
fn breadth(per: Per) -> u8 {
    match per {
        Per::Flow => 0,
        Per::Source => 1,
        Per::Subnet => 2,
        Per::SourcePort => 3,
        Per::Destination => 4,
        Per::All => 5,
    }
}

fn compile_limit(region: &Region, target: &Target) -> plan::Limit {
    plan::Limit {
        region: region.table(),
        bucket: region.meter.bucket(target.tick_nanos),
        key: region.meter.id.key.into(),
    }
}

impl From<Key> for KeyPlan {
    fn from(key: Key) -> Self {
        Self {
            kind: match key.per {
                Per::Source | Per::Subnet => kind::SOURCE,
                Per::Flow => kind::FLOW,
                Per::Destination => kind::DESTINATION,
                Per::SourcePort => kind::SOURCE_PORT,
                Per::All => kind::ALL,
            },
            mask4: Address::mask(key.prefix4).high >> 32,
            mask6: Address::mask(key.prefix6),
            // Behind NAT64, the last 32 bits are an IPv4 address.
            host_mask: Address::mask((96 + key.prefix4).max(key.prefix6)).low,
        }
    }
}

/// A wide range that happens to hold a DHCP port does not name it.
fn named_lifelines(m: &Matches) -> u32 {
    let names = |ranges: &[RangeInclusive<u16>], port| {
        ranges.iter().any(|r| r.contains(&port) && r.len() <= 2)
    };
    let names_ports = |server, client| names(&m.source_ports, server) || names(&m.ports, client);
    let names_v6 = |number| m.icmp_types.iter().any(|icmp| icmp.v6 == Some(number));
    let is_named = |lifeline: &Lifeline| match lifeline {
        Lifeline::Dhcp => names_ports(lifeline::DHCP_SERVER_PORT, lifeline::DHCP_CLIENT_PORT),
        Lifeline::Dhcp6 => names_ports(lifeline::DHCP6_SERVER_PORT, lifeline::DHCP6_CLIENT_PORT),
        Lifeline::MldQuery => names_v6(lifeline::ICMPV6_MLD_QUERY),
        Lifeline::TooBig => m
            .icmp_types
            .iter()
            .any(|icmp| icmp.v4 == Some(lifeline::ICMP_UNREACHABLE)),
        Lifeline::TooBig6 => names_v6(lifeline::ICMPV6_TOO_BIG),
    };
    Lifeline::ALL
        .into_iter()
        .filter(is_named)
        .map(|lifeline| 1 << lifeline as u32)
        .sum()
}
