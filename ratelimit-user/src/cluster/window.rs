//! What all nodes together let one key use in the last window.

const SLOTS: u64 = 10;
const RING: u64 = SLOTS + 1;

#[derive(Default)]
pub struct Window {
    ring: [f64; RING as usize],
    newest: u64,
}

impl Window {
    /// Returns the window's sum. `now` is counted in windows.
    pub fn add(&mut self, now: f64, used: f64) -> f64 {
        let position = now * SLOTS as f64;
        let (slot, place) = (position as u64, |slot| (slot % RING) as usize);
        for entered in (self.newest + 1..=slot).take(RING as usize) {
            self.ring[place(entered)] = 0.0;
        }
        self.newest = slot;
        self.ring[place(slot)] += used;
        // The oldest slot leaves the window gradually.
        self.ring.iter().sum::<f64>() - self.ring[place(slot + 1)] * position.fract()
    }
}
