//! Makes regulars of the peers of TCP connections. A forger cannot complete a handshake.

use std::time::Duration;

use anyhow::{Context, Result};
use ratelimit_core::protect::regulars::Regulars;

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
        let regulars = Regulars::of_any_rule(&host).context("no rule has a shared limit")?;
        sockets::each(COMPLETED, &[0..=u16::MAX], |socket| {
            let peer = socket.peer.ip();
            if !peer.is_loopback() {
                regulars.vouch_for(peer.into(), peer.is_ipv6());
            }
        })
        .context("TCP peers do not become regulars at once, as the kernel does not list its sockets; load the tcp_diag module")
    }
}
