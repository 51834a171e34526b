//! The sliding window: a count over the current slot and the ten before it, which together cover
//! every window that ends now.
//!
//! The clock moves in lumps of one slot, each a power of two larger than any count. A word's time
//! is then its slot, with the count of the whole window below it, and within a slot it is charged
//! like any other. Only a key's first packet in a slot reads its history, to take off the slots
//! that have left the window. History is a ring of words of the same form, each with one slot's
//! own count. If a race loses one, the count stays too high for a window, and never too low.

use super::bucket::{Bucket, Now};
use super::table::{MARK, TAG, TIME, same_key};
use crate::machine::{Code, Word};

pub const SLOTS: u64 = 10;
/// The length of the ring.
pub const HISTORY: u64 = 16;

/// How many slots ago `word` was written, if that is in the window and not the current slot.
#[inline(always)]
pub const fn age(bucket: &Bucket, now: Now, word: u64) -> Option<u64> {
    let behind = now
        .until(word & !(bucket.pace.wrapping_sub(1)))
        .wrapping_neg() as u64;
    if behind != 0 && behind <= bucket.lead && word != 0 {
        behind.checked_div(bucket.pace)
    } else {
        None
    }
}

/// The key's `word`, of this `age`, brought into the current slot. `history` gives a place in
/// its ring.
#[inline(always)]
pub fn roll<'a, W: Word + 'a>(
    bucket: &Bucket,
    now: Now,
    (word, age): (u64, u64),
    history: impl Fn(u64) -> Option<&'a W>,
    code: &impl Code,
) -> u64 {
    code.seldom();
    let counts = bucket.pace.wrapping_sub(1) & TIME;
    let (slot, total) = (word & TIME & !counts, word & counts);
    let number = slot.checked_div(bucket.pace).unwrap_or(0);
    let (mut earlier, mut expired) = (0, 0);
    for back in 1..=SLOTS {
        let past = history(number.wrapping_sub(back) % HISTORY).map_or(0, Word::get);
        if same_key(past, word) && past & TIME & !counts == slot.wrapping_sub(back * bucket.pace) {
            earlier += past & counts;
            expired += if back + age > SLOTS { past & counts } else { 0 };
        }
        (earlier, expired) = (code.forget(earlier), code.forget(expired));
    }
    if let Some(place) = history(number % HISTORY) {
        place.swap_if(
            place.get(),
            slot | total.saturating_sub(earlier) | word & TAG,
        );
    }
    now.owing(total.saturating_sub(expired), word) | word & MARK
}
