//! Refuses a change that would shut out the SSH client who asked for it.

use anyhow::{Result, bail};
use jiff::Timestamp;
use ratelimit_core::counters::slot;
use ratelimit_core::packet::{Connection, Packet, TCP, TCP_ACK, TCP_SYN};
use ratelimit_core::{Verdict, decide};

use super::engine::Engine;
use crate::api::{Caller, Refused, SshSession};
use crate::bans::{Book, Change, Kind};
use crate::host::Sandbox;
use crate::kernel::Loaded;

/// A session is usable if at least half of this many packets pass, sent at a typist's pace.
const KEYSTROKES: u64 = 100;
const KEYSTROKE_NANOS: u64 = 100_000_000;

pub fn check_start(engine: &Engine, caller: Caller) -> Result<()> {
    check(caller, |ssh| !lets_in(&engine.running, &engine.book, ssh))
}

pub fn check_policy(engine: &Engine, new: &Loaded, caller: Caller) -> Result<()> {
    check(caller, |ssh| {
        !lets_in(new, &engine.book, ssh) && lets_in(&engine.running, &engine.book, ssh)
    })
}

pub fn check_change(engine: &Engine, change: &Change, caller: Caller) -> Result<()> {
    check(caller, |ssh| {
        let client = ssh.client.ip().to_canonical();
        let own = change.only(|prefix| prefix.contains(&client));
        let mut after = engine.book.only_covering(client.into());
        after.apply(&own);
        !own.prefixes().is_empty()
            && !lets_in(&engine.running, &after, ssh)
            && lets_in(&engine.running, &engine.book, ssh)
    })
}

fn check(caller: Caller, shuts_out: impl FnOnce(&SshSession) -> bool) -> Result<()> {
    match caller.ssh {
        Some(ssh) if !caller.force && shuts_out(&ssh) => bail!(Refused(format!(
            "this would shut out your own SSH client, {}; allow it first, use `ratelimit try`, or add --force",
            ssh.client.ip().to_canonical()
        ))),
        _ => Ok(()),
    }
}

/// Whether the session goes on, and the client can log in again. The session may come in by any
/// of the interfaces.
fn lets_in(loaded: &Loaded, book: &Book, ssh: &SshSession) -> bool {
    let client = ssh.client.ip().to_canonical();
    let has = |kind| {
        book.covering(client.into(), Timestamp::now())
            .any(|entry| entry.kind == kind)
    };
    if loaded.policy.is_dry_run() || has(Kind::Allow) || client.is_loopback() {
        return true;
    }
    let packet = |flags| Packet {
        length: 100,
        detail: flags,
        ..Packet::between(TCP, ssh.client, ssh.server)
    };
    loaded.policy.interfaces().all(|interface| {
        let sandbox = Sandbox::new(&loaded.policy, interface, true);
        let host = sandbox.host(loaded.lists.bytes());
        let login = decide(&host, &packet(TCP_SYN));
        if login.slot == slot::ALLOWED {
            return true;
        }
        host.connection.set(Connection::Inbound);
        let passes = |keystroke: &u64| {
            host.clocks
                .set(Sandbox::clocks_at(keystroke * KEYSTROKE_NANOS));
            decide(&host, &packet(TCP_ACK)).verdict == Verdict::Pass
        };
        !has(Kind::Ban)
            && login.verdict == Verdict::Pass
            && (0..KEYSTROKES).filter(passes).count() as u64 >= KEYSTROKES / 2
    })
}
