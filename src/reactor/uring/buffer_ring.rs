//! The buffers that the kernel picks from when it receives, shared by all of a core's sockets.

use std::alloc::{self, Layout};
use std::io;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU16, Ordering};

use io_uring::Submitter;
use io_uring::types::BufRingEntry;

pub const GROUP: u16 = 0;
/// The kernel goes round all of them, so each costs a resident page even if input is tiny.
const BUFFERS: u16 = 64;
const BUFFER_BYTES: usize = 32 << 10;
/// The ring has to start on a page, and no system has larger ones.
const RING_LAYOUT: Layout =
    match Layout::from_size_align(BUFFERS as usize * size_of::<BufRingEntry>(), 64 << 10) {
        Ok(layout) => layout,
        Err(_) => panic!("the alignment is a power of two"),
    };

/// It must outlive every receive of the ring that it is registered with.
pub struct BufferRing {
    entries: NonNull<BufRingEntry>,
    tail: u16,
    /// A buffer is empty here while it is lent to the service.
    buffers: Vec<Box<[u8]>>,
    /// How many the kernel had to pick from, as of the last completion that was seen.
    available: usize,
}

impl BufferRing {
    pub fn register(submitter: &Submitter<'_>) -> io::Result<Self> {
        // SAFETY: the layout's size is not zero. All zeros is a ring with nothing in it.
        let memory = unsafe { alloc::alloc_zeroed(RING_LAYOUT) };
        let entries = NonNull::new(memory.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        let buffers = (0..BUFFERS).map(|_| Box::default()).collect();
        let mut ring = Self { entries, tail: 0, buffers, available: 0 };
        // SAFETY: the memory holds that many entries, and its owner keeps it until the ring is gone.
        unsafe { submitter.register_buf_ring_with_flags(memory as u64, BUFFERS, GROUP, 0)? };
        (0..BUFFERS).for_each(|id| ring.give(id, vec![0; BUFFER_BYTES].into()));
        Ok(ring)
    }

    pub fn available(&self) -> usize {
        self.available
    }

    /// A completion has named a buffer, which is ours until it is given back.
    pub fn note_filled(&mut self) {
        self.available -= 1;
    }

    /// # Safety
    /// A completion has named this buffer since it was last given to the kernel.
    pub unsafe fn take(&mut self, id: u16) -> Box<[u8]> {
        std::mem::take(&mut self.buffers[usize::from(id)])
    }

    /// Hands the kernel a buffer in place of the one that was taken.
    pub fn give(&mut self, id: u16, buffer: Box<[u8]>) {
        let slot = &mut self.buffers[usize::from(id)];
        assert!(slot.is_empty(), "the kernel still has this buffer");
        *slot = buffer;
        // SAFETY: the index is within the ring. The kernel has consumed that entry, because each
        // buffer is in the ring at most once. The setters leave alone the field that is the tail.
        let entry = unsafe { self.entries.add(usize::from(self.tail % BUFFERS)).as_mut() };
        entry.set_addr(slot.as_mut_ptr() as u64);
        entry.set_len(slot.len() as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
        self.available += 1;
        // SAFETY: the tail is an aligned field of the first entry, which the kernel only reads.
        let tail =
            unsafe { AtomicU16::from_ptr(BufRingEntry::tail(self.entries.as_ptr()).cast_mut()) };
        tail.store(self.tail, Ordering::Release);
    }
}

impl Drop for BufferRing {
    fn drop(&mut self) {
        // SAFETY: `register` allocated it with this layout.
        unsafe { alloc::dealloc(self.entries.as_ptr().cast(), RING_LAYOUT) };
    }
}
