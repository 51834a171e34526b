//! Hands each captured packet to the core, as the kernel would have.

use std::cell::Cell;

use ratelimit_core::filter;
use ratelimit_core::packet::Packet;
use ratelimit_core::parse::{Unjudged, parse};

use super::Options;
use super::capture::Record;
use super::clock::Clock;
use super::link::Link;
use super::sources::Sources;
use crate::host::{Host, Sandbox, Snapped};
use crate::policy::Compiled;

/// Enough to complete the link, IP and transport headers of any usual packet.
const FILL_BYTES: usize = 128;

/// Packets, by what had to be done about them.
#[derive(Default)]
pub struct Seen {
    pub records: u64,
    pub outgoing: u64,
    /// The snap length cut into their headers.
    pub filled: u64,
    /// Of a link type that is not read, such as `other_link`.
    pub unreadable: u64,
    pub other_link: Option<u16>,
    /// The capture did not name one of the rule file's interfaces.
    pub unplaced: u64,
}

pub struct Player<'a> {
    pub host: Host<'a, Cell<u64>>,
    pub clock: Clock,
    pub sources: Sources,
    pub seen: Seen,
    plans: &'a [(&'a str, Compiled)],
    options: &'a Options,
    /// The only counter slot whose sources are listed.
    focus: Option<u32>,
    converted: Vec<u8>,
    filled: Vec<u8>,
}

impl<'a> Player<'a> {
    pub fn new(
        host: Host<'a, Cell<u64>>,
        plans: &'a [(&'a str, Compiled)],
        options: &'a Options,
        focus: Option<u32>,
    ) -> Self {
        Self {
            host,
            clock: Clock::default(),
            sources: Sources::new(),
            seen: Seen::default(),
            plans,
            options,
            focus,
            converted: Vec::new(),
            filled: Vec::new(),
        }
    }

    #[inline]
    pub fn play(&mut self, record: Record) {
        self.seen.records += 1;
        if let Link::Other(number) = record.link {
            self.seen.unreadable += 1;
            self.seen.other_link = Some(number);
            return;
        }
        let now = self.clock.advance(record.interface, record.nanos);
        self.come_in_on(record.interface_name);
        let host = &self.host;
        host.clocks.set(Sandbox::clocks_at(now));

        let mut frame = record.link.to_ethernet(record.frame, &mut self.converted);
        let mut parsed = parse(host, &frame);
        if matches!(parsed, Err(Unjudged::Malformed)) && frame.bytes.len() < frame.length {
            frame = fill(frame, &mut self.filled);
            parsed = parse(host, &frame);
            self.seen.filled += u64::from(parsed != Err(Unjudged::Malformed));
        }
        if let Ok(packet) = &parsed {
            if is_outgoing(packet, self.options) {
                self.seen.outgoing += 1;
                return;
            }
            host.connection.set(self.options.established.guess(packet));
        }
        filter(host, &frame, |packet, decision| {
            if let Some(packet) = packet
                && self.focus.is_none_or(|slot| slot == decision.slot)
            {
                self.sources.add(now, packet, decision.verdict);
            }
        });
    }

    #[inline]
    fn come_in_on(&mut self, name: Option<&str>) {
        let named = name.and_then(|name| self.plans.iter().find(|plan| plan.0 == name));
        self.seen.unplaced += u64::from(named.is_none());
        if self.plans.len() > 1 {
            self.host.switch_to(&named.unwrap_or(&self.plans[0]).1);
        }
    }
}

#[inline]
fn is_outgoing(packet: &Packet, options: &Options) -> bool {
    let source = || packet.source.to_ip(packet.is_v6());
    options.local.iter().any(|local| local.contains(&source()))
}

/// Puts zeros in place of the first bytes that the capture lacks.
#[cold]
fn fill<'a>(frame: Snapped, scratch: &'a mut Vec<u8>) -> Snapped<'a> {
    scratch.clear();
    scratch.extend(frame.bytes);
    scratch.resize(frame.length.min(frame.bytes.len() + FILL_BYTES), 0);
    Snapped {
        bytes: scratch,
        length: frame.length,
    }
}
