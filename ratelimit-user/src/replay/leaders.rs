//! Keeps a value for each of the most frequent sources, in fixed memory.
//!
//! A source may live in one set of eight entries. When that is full, a newcomer replaces the entry
//! with the lowest count `n` at odds of 1 in `n + 1`, and takes over that count. So a busy source
//! soon gets in and stays, while a flood of one-packet sources writes almost nothing.

use ratelimit_core::key::mix;

use super::sources::Source;

const SETS: usize = 4096;
const WAYS: usize = 8;

/// What a look-up scans: one cache line.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Set {
    tags: [u32; WAYS],
    /// Zero for a free entry.
    counts: [u32; WAYS],
}

pub struct Leaders<T> {
    sets: Vec<Set>,
    entries: Vec<(Source, T)>,
    /// How often a source found its set full.
    misses: u64,
}

impl<T: Clone + Default> Leaders<T> {
    pub fn new() -> Self {
        Self {
            sets: vec![Set::default(); SETS],
            entries: vec![Default::default(); SETS * WAYS],
            misses: 0,
        }
    }

    /// Counts one appearance of `source`, and lends out its value if it has an entry.
    #[inline]
    pub fn see(&mut self, source: Source) -> Option<&mut T> {
        let hash = source.hash();
        let (index, tag) = ((hash >> 48) as usize % SETS, (hash >> 16) as u32);
        let set = &mut self.sets[index];
        let entries = &mut self.entries[index * WAYS..][..WAYS];

        // With no early exit this compiles to a few vector instructions.
        let tagged = (0..WAYS).fold(0u32, |ways, way| {
            ways | u32::from(set.tags[way] == tag) << way
        });
        let mut way = tagged.trailing_zeros() as usize;
        if way >= WAYS || entries[way].0 != source {
            let lowest = set.counts.into_iter().fold(u32::MAX, u32::min);
            if lowest > 0 {
                self.misses += 1;
                let draw = mix(self.misses) >> 32;
                if draw * (u64::from(lowest) + 1) > u32::MAX.into() {
                    return None;
                }
            }
            // Two sources with one tag share an entry by turns, and never each other's value.
            if way >= WAYS {
                way = set.counts.iter().position(|&count| count == lowest)?;
            } else if set.counts[way] > 0 {
                self.misses += 1;
            }
            (set.tags[way], entries[way]) = (tag, (source, T::default()));
        }
        set.counts[way] = set.counts[way].saturating_add(1);
        Some(&mut entries[way].1)
    }

    /// Whether every source has had an entry from its first appearance.
    pub fn is_exact(&self) -> bool {
        self.misses == 0
    }

    /// The `most` entries of highest `rank`, highest first.
    pub fn top<R: Ord>(&self, most: usize, rank: impl Fn(&T) -> R) -> Vec<&(Source, T)> {
        let counts = self.sets.iter().flat_map(|set| set.counts);
        let used = self.entries.iter().zip(counts).filter(|it| it.1 > 0);
        let mut top: Vec<_> = used.map(|it| it.0).collect();
        top.sort_unstable_by(|a, b| rank(&b.1).cmp(&rank(&a.1)).then(a.0.cmp(&b.0)));
        top.truncate(most);
        top
    }
}
