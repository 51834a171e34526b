//! The fixed table that holds one word for each key of a limit.
//!
//! ```text
//! 63                     25  24   23        0
//! |         time          | mark |    tag    |
//! ```
//!
//! The time is when the key's debt is paid. It lies in the top bits so that it wraps as the word
//! does. A word whose time has passed is free, so nothing ever has to be removed.

use bytemuck::{Pod, Zeroable};

use crate::machine::{Code, Machine, Word};

pub const WAYS: usize = 8;
/// The words where a key may live: one cache line.
pub type Set<W> = [W; WAYS];
pub const SET_BYTES: u64 = 64;

pub const TAG: u64 = (1 << 24) - 1;
/// Set once the key has been refused, which makes it the last to be evicted.
pub const MARK: u64 = 1 << 24;
/// The smallest step of a word's time.
pub const TIME_UNIT: u64 = 1 << 25;
pub const TIME: u64 = !(TIME_UNIT - 1);

/// The part of the buckets that belongs to one limit.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Region {
    /// In bytes.
    pub start: u64,
    /// Picks the byte offset of a set: the region's size, a power of two, less one set.
    pub set_mask: u64,
}

/// Where one key lives.
pub struct Seat<'a, W> {
    set: &'a Set<W>,
    home: usize,
    pub tag: u64,
    /// Where the set is in its region, in bytes.
    pub offset: u64,
}

/// A word, and what it held when it was chosen.
pub struct Entry<'a, W> {
    pub word: &'a W,
    pub seen: u64,
    /// Its place in the set, modulo [`WAYS`].
    pub way: u64,
    /// It held the key's own tag.
    pub is_own: bool,
}

impl<W> Entry<'_, W> {
    #[inline(always)]
    pub fn blurred(self, code: &impl Code) -> Self {
        Self {
            seen: code.blur(self.seen),
            way: code.blur(self.way),
            ..self
        }
    }
}

/// Whether `word` belongs to the key of `tagged`, which is a tag or another word.
#[inline(always)]
pub const fn same_key(word: u64, tagged: u64) -> bool {
    (word ^ tagged) & TAG == 0
}

impl Region {
    #[inline(always)]
    pub fn seat<'a, M: Machine>(&self, machine: &'a M, hash: u64) -> Option<Seat<'a, M::Word>> {
        let offset = self.set_offset(hash);
        Some(Seat {
            offset,
            ..Seat::of(machine.set(self.start + offset)?, hash)
        })
    }

    /// Where in the region a key's set is, in bytes.
    #[inline(always)]
    pub const fn set_offset(&self, hash: u64) -> u64 {
        hash >> 35 & self.set_mask
    }
}

impl<'a, W: Word> Seat<'a, W> {
    /// The seat in its set of the key with this hash.
    #[inline(always)]
    pub fn of(set: &'a Set<W>, hash: u64) -> Self {
        Self::new(set, (hash >> 38) as usize, hash >> 14 & TAG)
    }

    #[inline(always)]
    pub fn new(set: &'a Set<W>, home: usize, tag: u64) -> Self {
        Self {
            set,
            home,
            tag,
            offset: 0,
        }
    }

    #[inline(always)]
    fn entry(&self, way: usize) -> Entry<'a, W> {
        let word = &self.set[way % WAYS];
        let seen = word.get();
        Entry {
            word,
            seen,
            way: (way % WAYS) as u64,
            is_own: same_key(seen, self.tag),
        }
    }

    /// The key's own entry. Most keys are at home, so one predictable test finds them.
    #[inline(always)]
    pub fn find(&self, code: &impl Code) -> Option<Entry<'a, W>> {
        let home = self.entry(self.home);
        if home.is_own {
            return Some(home);
        }
        code.seldom();
        for n in 1..WAYS {
            let entry = self.entry(code.hide(self.home as u64) as usize ^ n);
            if entry.is_own {
                return Some(entry);
            }
        }
        None
    }

    /// The key's own entry, or else the first free one.
    #[inline(always)]
    pub fn find_or_free(
        &self,
        code: &impl Code,
        is_free: impl Fn(u64) -> bool,
    ) -> Option<Entry<'a, W>> {
        if let Some(own) = self.find(code) {
            return Some(own);
        }
        // Another CPU may have seated the key since. It chose in this same order, so testing the
        // tag again keeps the key from getting two entries.
        for n in 0..WAYS {
            let entry = self.entry(code.hide(self.home as u64) as usize ^ n);
            if is_free(entry.seen) || entry.is_own {
                return Some(entry);
            }
        }
        None
    }

    /// The entry of lowest `rank`, which must be below `1 << 63`.
    #[inline(always)]
    pub fn weakest(&self, code: &impl Code, rank: impl Fn(u64) -> u64) -> Entry<'a, W> {
        let mut lowest = u64::MAX;
        for (way, word) in self.set.iter().enumerate() {
            let ranked_way = rank(word.get()) & !(WAYS as u64 - 1) | way as u64;
            lowest = code.forget(lowest.min(ranked_way));
        }
        let word = code.at(self.set, lowest);
        let seen = word.get();
        Entry {
            word,
            seen,
            way: lowest,
            is_own: same_key(seen, self.tag),
        }
    }
}
