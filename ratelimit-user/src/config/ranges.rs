//! Sets of numbers as sorted inclusive ranges. Merging works in place, as lists are large.

use std::ops::{Add, Sub};

pub trait Number: Copy + Ord + From<u8> + Add<Output = Self> + Sub<Output = Self> {}

impl<T: Copy + Ord + From<u8> + Add<Output = T> + Sub<Output = T>> Number for T {}

/// Sorts, and joins ranges that overlap or touch.
pub fn merge<T: Number>(ranges: &mut Vec<(T, T)>) {
    ranges.sort_unstable_by_key(|range| range.0);
    ranges.dedup_by(|next, kept| {
        let joins = next.0 <= kept.1 || next.0 - kept.1 == T::from(1);
        if joins {
            kept.1 = kept.1.max(next.1);
        }
        joins
    });
    ranges.shrink_to_fit();
}

/// Whether merged `ranges` hold every number from `first` to `last`.
pub fn covers<T: Number>(ranges: &[(T, T)], (first, last): (T, T)) -> bool {
    let candidate = ranges.get(ranges.partition_point(|range| range.1 < first));
    candidate.is_some_and(|range| range.0 <= first && last <= range.1)
}

/// Removes `first` to `last` from merged `ranges`, and says whether any of it was there.
pub fn subtract<T: Number>(ranges: &mut Vec<(T, T)>, (first, last): (T, T)) -> bool {
    let start = ranges.partition_point(|range| range.1 < first);
    let end = ranges.partition_point(|range| range.0 <= last);
    if start == end {
        return false;
    }
    let (lowest, highest) = (ranges[start].0, ranges[end - 1].1);
    let below = (lowest < first).then(|| (lowest, first - T::from(1)));
    let above = (highest > last).then(|| (last + T::from(1), highest));
    ranges.splice(start..end, below.into_iter().chain(above));
    true
}

/// Whether two merged sets share a number. It is quickest with the smaller one first.
pub fn overlap<T: Number>(some: &[(T, T)], others: &[(T, T)]) -> bool {
    some.iter().any(|&(first, last)| {
        let candidate = others.get(others.partition_point(|range| range.1 < first));
        candidate.is_some_and(|range| range.0 <= last)
    })
}

/// The numbers of merged `some` that are not in merged `others`.
pub fn without<T: Number>(some: &[(T, T)], others: &[(T, T)]) -> Vec<(T, T)> {
    let mut rest = Vec::new();
    for &(first, last) in some {
        // Cutting at the end of `rest` moves nothing, so this stays linear.
        rest.push((first, last));
        let from = others.partition_point(|range| range.1 < first);
        for &range in others[from..].iter().take_while(|range| range.0 <= last) {
            subtract(&mut rest, range);
        }
    }
    rest
}
