//! The bytes of a read-only block, as they are being built.

use bytemuck::Pod;

/// Held as words, so that the values in it are aligned.
#[derive(Clone, Default)]
pub struct Image {
    words: Vec<u64>,
    length: usize,
}

impl Image {
    pub fn zeroed(length: usize) -> Self {
        let words = vec![0; length.div_ceil(8)];
        Self { words, length }
    }

    pub fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.words)
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.words)
    }

    /// Starts a table, and returns its offset.
    pub fn align(&mut self) -> u32 {
        self.length = self.words.len() * 8;
        self.length as u32
    }

    /// Adds to the table that was started last.
    pub fn extend<T: Pod>(&mut self, values: &[T]) {
        let start = self.length;
        self.length += size_of_val(values);
        self.words.resize(self.length.div_ceil(8), 0);
        let end = self.length;
        self.bytes_mut()[start..end].copy_from_slice(bytemuck::cast_slice(values));
    }

    /// Adds a table, and returns its offset.
    pub fn push<T: Pod>(&mut self, values: &[T]) -> u32 {
        let at = self.align();
        self.extend(values);
        at
    }

    pub fn slice<T: Pod>(&self, at: u32, count: usize) -> &[T] {
        bytemuck::cast_slice(&self.bytes()[at as usize..][..count * size_of::<T>()])
    }
}
