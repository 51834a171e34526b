//! Makes regulars of the peers of TCP connections. A forger cannot complete a handshake.

use std::time::Duration;

use anyhow::{Context, Result};
use ratelimit_core::Machine;
use ratelimit_core::plan::Rule;
use ratelimit_core::protect::regulars::{Regulars, is_flooded};

use super::Feed;
use crate::kernel::Live;
use crate::kernel::sockets::{self, state};
use crate::policy::{Policy, Purpose};

/// A short connection is usually seen only once it has ended.
const COMPLETED: u32 = state::ESTABLISHED | state::CLOSE_WAIT | state::FIN_WAIT2 | state::TIME_WAIT;

pub struct Peers;

impl Feed for Peers {
    fn rest(&self, worked: Duration) -> Duration {
        Duration::from_secs(1).max(50 * worked)
    }

    fn is_needed_by(&self, policy: &Policy) -> bool {
        policy.needs.purposes.contains(&Purpose::Regulars)
    }

    fn feed(&mut self, live: &Live) -> Result<()> {
        let host = live.host()?;
        // A flooded rule remembers its regulars longest, so by its view none is pushed out.
        let rule = (host
            .plan()
            .rules
            .iter()
            .filter(|rule| rule.flags & Rule::SHARED != 0))
        .max_by_key(|rule| is_flooded(&host, rule, host.ticks()))
        .context("no rule has a shared limit")?;
        let regulars = Regulars::new(&host, rule, host.ticks());
        sockets::each(COMPLETED, &[0..=u16::MAX], |socket| {
            let peer = socket.peer.ip();
            if !peer.is_loopback() {
                regulars.vouch_for(peer.into(), peer.is_ipv6());
            }
        })
        .context("TCP peers do not become regulars at once, as the kernel does not list its sockets; load the tcp_diag module")
    }
}
