//! The frame that XDP received.

use aya_ebpf::helpers::bpf_xdp_get_buff_len;
use aya_ebpf::programs::XdpContext;
use ratelimit_core::Frame;

use crate::machine::{hide, reference};

pub struct XdpFrame<'a> {
    context: &'a XdpContext,
    start: usize,
    end: usize,
}

impl<'a> XdpFrame<'a> {
    #[inline(always)]
    pub fn new(context: &'a XdpContext) -> Self {
        // These fields are 32 bits wide until the verifier turns them into pointers, and the
        // compiler must not use that.
        Self {
            context,
            start: hide(context.data() as u64) as usize,
            end: hide(context.data_end() as u64) as usize,
        }
    }

    #[inline(always)]
    pub fn bytes_mut<const N: usize>(&mut self, at: usize) -> Option<&mut [u8; N]> {
        // SAFETY: the bytes lie within the frame, and the parser has let go of them.
        Some(unsafe { &mut *(self.address::<N>(at)? as *mut [u8; N]) })
    }

    #[inline(always)]
    fn address<const N: usize>(&self, at: usize) -> Option<u64> {
        // The verifier ties a bounds check to one register, so the check and the reads must
        // come from the same sum.
        let first = hide((self.start + at) as u64);
        if first + N as u64 > self.end as u64 {
            return None;
        }
        // SAFETY: a frame is never at address zero.
        unsafe { core::hint::assert_unchecked(first != 0) };
        Some(first)
    }
}

impl Frame for XdpFrame<'_> {
    #[inline(always)]
    fn bytes<const N: usize>(&self, at: usize) -> Option<&[u8; N]> {
        // SAFETY: the bytes lie within the frame, which lasts as long as the program runs.
        Some(unsafe { reference(self.address::<N>(at)?) })
    }

    #[inline(always)]
    fn head_length(&self) -> usize {
        hide((self.end - self.start) as u64) as usize
    }

    #[inline(always)]
    fn length(&self) -> usize {
        // SAFETY: the context is the one that the kernel passed in.
        unsafe { bpf_xdp_get_buff_len(self.context.ctx) as usize }
    }
}
