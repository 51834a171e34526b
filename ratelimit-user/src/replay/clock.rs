//! From a capture's timestamps to a clock that never runs backwards.

/// Queues and CPUs reorder packets by less than this. A longer step back is a reset clock, or the
/// seam between joined captures.
const REORDERING_NANOS: u64 = 1_000_000_000;
/// Leaves the core room to add to it.
const END_OF_TIME: u64 = 1 << 63;

#[derive(Default)]
pub struct Clock {
    pub start: Option<u64>,
    pub now: u64,
    /// Packets that were stamped a little before one that they follow.
    pub reordered: u64,
    /// Longer steps back.
    pub resets: u64,
    /// What is added to each interface's timestamps. Their clocks need not agree.
    shifts: Vec<u64>,
}

impl Clock {
    #[inline]
    pub fn advance(&mut self, interface: usize, stamp: u64) -> u64 {
        if interface >= self.shifts.len() {
            self.shifts.resize(interface + 1, 0);
        }
        let shift = &mut self.shifts[interface];
        let time = stamp.saturating_add(*shift).min(END_OF_TIME);
        self.start.get_or_insert(time);
        match self.now.saturating_sub(time) {
            0 => self.now = time,
            1..=REORDERING_NANOS => self.reordered += 1,
            // Waiting for the timestamps to catch up would put all that follows into one instant.
            behind => {
                *shift += behind;
                self.resets += 1;
            }
        }
        self.now
    }
}
