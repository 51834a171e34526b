//! A handle on one policy's state in the kernel, for threads that must not wait for a reload.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use ratelimit_core::bans::BanFilter;
use ratelimit_core::matching::RuleSet;
use ratelimit_core::plan;

use super::hold::Room;
use super::{Clock, Filter, Loaded, Shared};
use crate::host::{Host, Memory};
use crate::policy::{Compiled, Layout, Policy, Purpose};

static NO_BANS: LazyLock<Box<BanFilter<AtomicU64>>> = LazyLock::new(bytemuck::zeroed_box);

/// Once its policy is replaced, its part of the buckets may go to another.
pub struct Live {
    loaded: Loaded,
    layout: Layout,
    buckets: Arc<Shared>,
    /// By interface, in the policy's order.
    pub plans: Vec<Compiled>,
    pub clock: Arc<Clock>,
    /// There if the policy holds packets.
    pub room: Option<Arc<Room>>,
}

impl Live {
    /// `loaded` is what the filter's state was last prepared for.
    pub fn new(filter: &Filter, loaded: &Loaded) -> Result<Self> {
        let (policy, layout) = (&loaded.policy, &filter.state.current()?.layout);
        let compile = |interface| filter.compile(policy, interface, true);
        Ok(Self {
            loaded: loaded.clone(),
            layout: layout.clone(),
            buckets: filter.state.buckets(layout).clone(),
            plans: policy.interfaces().map(compile).collect::<Result<_>>()?,
            clock: filter.state.clock.clone(),
            room: filter.room(policy).cloned(),
        })
    }

    pub fn policy(&self) -> &Policy {
        &self.loaded.policy
    }

    /// The policy's rule number `index`, as the program reads it.
    pub fn rule(&self, index: usize) -> &plan::Rule {
        &self.plans[0].plan().rules[RuleSet::position(index)]
    }

    /// One plan for each group of interfaces that the policy treats alike.
    pub fn distinct_plans(&self) -> impl Iterator<Item = &Compiled> {
        let policy = self.policy();
        let is_first = move |index, name| {
            !(policy.interfaces().take(index)).any(|earlier| policy.treats_alike(name, earlier))
        };
        (policy.interfaces().zip(&self.plans).enumerate())
            .filter_map(move |(index, (name, plan))| is_first(index, name).then_some(plan))
    }

    /// Empty if the policy keeps nothing for this purpose.
    pub fn words(&self, purpose: &Purpose) -> &[AtomicU64] {
        self.buckets.note(&self.layout, purpose)
    }

    /// Runs the core on the real buckets, as on the first interface. It sees no bans.
    pub fn host(&self) -> Result<Host<'_, AtomicU64>> {
        let memory = Memory {
            compiled: &self.plans[0],
            lists: self.loaded.lists.bytes(),
            buckets: self.buckets.view(),
            ban_filter: &NO_BANS,
            sentences: &|_| None,
        };
        Ok(Host::new(memory, self.clock.read()?))
    }
}
