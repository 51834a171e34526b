//! A handle on one policy's state in the kernel, for threads that must not wait for a reload.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use ratelimit_core::bans::BanFilter;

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
        })
    }

    pub fn policy(&self) -> &Policy {
        &self.loaded.policy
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
