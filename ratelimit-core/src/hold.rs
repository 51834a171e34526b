//! How the second [`Stage`](crate::machine::Stage) tells the daemon when a packet may go on.
//!
//! A queued packet brings only its mark along. So the program writes a [`Ticket`], and the mark
//! names the queue in its high half and the ticket in its low half.

use crate::key::mix;
use crate::machine::{Code, Word};
use crate::packet::Packet;

/// They are used in turn, and the daemon reads each as soon as its packet is queued.
const TICKETS: usize = 1 << 16;
const LANES: usize = 1 << 14;
/// The bits of a mark that number the ticket.
pub const TICKET_BITS: u32 = TICKETS as u32 - 1;
/// A packet that is this late was lost on its way to the queue, and nothing waits for it.
const LOST_AFTER_NANOS: u64 = 1_000_000_000;

#[repr(C)]
pub struct Desk<W> {
    /// The high half of the marks, in its place. Zero once the queue has closed.
    pub queue: W,
    issued: W,
    /// Sources share these by a hash. Each has the [`stamp`] of the packet that will leave last,
    /// until it has left. A packet that need not wait must still not overtake that one.
    lanes: [W; LANES],
    tickets: [[W; 4]; TICKETS],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    /// On the fine clock.
    pub departure: u64,
    pub lane: u64,
    /// The mark that the packet had before.
    pub mark: u32,
    pub length: u32,
}

#[inline(always)]
pub fn lane(packet: &Packet, seed: u64) -> u64 {
    mix(mix(packet.source.high ^ seed) ^ packet.source.low) >> (64 - LANES.ilog2())
}

/// A departure time whose lowest bits give way to the number of its ticket.
#[inline(always)]
const fn stamp(departure: u64, mark: u32) -> u64 {
    departure & !(TICKET_BITS as u64) | (mark & TICKET_BITS) as u64
}

impl<W: Word> Desk<W> {
    /// Returns the packet's new mark, unless it can go straight on.
    #[inline(always)]
    pub fn issue(&self, code: &impl Code, ticket: Ticket, now: u64) -> Option<u32> {
        let (queue, lane) = (self.queue.get(), code.at(&self.lanes, ticket.lane));
        let last = lane.get();
        let is_behind_another = last != 0 && now < last + LOST_AFTER_NANOS;
        if queue == 0 || ticket.departure <= now && !is_behind_another {
            return None;
        }
        let number = self.next_number()?;
        let mark = queue as u32 | number as u32 & TICKET_BITS;
        let words = code.at(&self.tickets, number);
        set(&words[0], ticket.departure);
        set(&words[1], ticket.lane);
        set(&words[2], ticket.mark.into());
        set(&words[3], ticket.length.into());
        if ticket.departure >= stamp(last, 0) {
            set(lane, stamp(ticket.departure, mark));
        }
        Some(mark)
    }

    /// An attempt fails only when another CPU's succeeds.
    #[inline(always)]
    fn next_number(&self) -> Option<u64> {
        let mut seen = self.issued.get();
        for _ in 0..32 {
            let found = self.issued.swap_if(seen, seen.wrapping_add(1));
            if found == seen {
                return Some(seen);
            }
            seen = found;
        }
        None
    }

    pub fn ticket(&self, mark: u32) -> Ticket {
        let words = &self.tickets[(mark & TICKET_BITS) as usize];
        Ticket {
            departure: words[0].get(),
            lane: words[1].get(),
            mark: words[2].get() as u32,
            length: words[3].get() as u32,
        }
    }

    /// Notes that the packet with this ticket and `mark` has left.
    pub fn retire(&self, ticket: &Ticket, mark: u32) {
        self.lanes[ticket.lane as usize % LANES].swap_if(stamp(ticket.departure, mark), 0);
    }
}

#[inline(always)]
fn set(word: &impl Word, value: u64) {
    word.swap_if(word.get(), value);
}
