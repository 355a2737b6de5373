//! io_uring's ring of provided buffers. The kernel picks one of these buffers for each receive, and
//! all the sockets of a core share them.

use std::alloc::{self, Layout};
use std::io;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU16, Ordering};

use io_uring::Submitter;
use io_uring::types::BufRingEntry;

/// The buffer group ID, by which a receive names this ring.
pub const GROUP_ID: u16 = 0;
/// The kernel cycles through all the buffers, so each costs at least one resident page, even if
/// there is very little input.
pub const BUFFER_COUNT: u16 = 64;
const BUFFER_BYTES: usize = 32 << 10;
/// The ring has to be page-aligned, and no supported system has pages larger than 64 KiB.
const RING_LAYOUT: Layout =
    match Layout::from_size_align(BUFFER_COUNT as usize * size_of::<BufRingEntry>(), 64 << 10) {
        Ok(layout) => layout,
        Err(_) => panic!("the alignment is a power of two"),
    };

/// The receive buffers of one io_uring. They must outlive every receive on that io_uring.
pub struct BufferRing {
    entries: NonNull<BufRingEntry>,
    tail: u16,
    /// The buffers by ID. An element is empty while its buffer is lent to the service.
    buffers: Vec<Box<[u8]>>,
    /// The number of buffers that the kernel could still pick, as of the last completion reaped.
    available: usize,
}

impl BufferRing {
    pub fn register(submitter: &Submitter<'_>) -> io::Result<Self> {
        // SAFETY: the layout's size is not zero. All zeros is a ring with nothing in it.
        let memory = unsafe { alloc::alloc_zeroed(RING_LAYOUT) };
        let entries = NonNull::new(memory.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        let buffers = (0..BUFFER_COUNT).map(|_| Box::default()).collect();
        let mut ring = Self { entries, tail: 0, buffers, available: 0 };
        // SAFETY: the memory holds `BUFFER_COUNT` entries, and the `Ring` that owns it unregisters
        // it before freeing it.
        unsafe {
            submitter.register_buf_ring_with_flags(memory as u64, BUFFER_COUNT, GROUP_ID, 0)?
        };
        (0..BUFFER_COUNT).for_each(|id| ring.give(id, vec![0; BUFFER_BYTES].into()));
        Ok(ring)
    }

    pub fn available(&self) -> usize {
        self.available
    }

    /// Records that the kernel has filled a buffer, which it cannot use again until `give`.
    pub fn record_filled(&mut self) {
        self.available -= 1;
    }

    /// # Safety
    /// A completion must have named this buffer since it was last given to the kernel.
    pub unsafe fn take(&mut self, id: u16) -> Box<[u8]> {
        std::mem::take(&mut self.buffers[usize::from(id)])
    }

    /// Gives the kernel a buffer to replace the one that was taken under this ID.
    pub fn give(&mut self, id: u16, buffer: Box<[u8]>) {
        let slot = &mut self.buffers[usize::from(id)];
        assert!(slot.is_empty(), "the kernel still has this buffer");
        *slot = buffer;
        // SAFETY: the index is within the ring. The kernel has consumed that entry, because each
        // buffer is in the ring at most once. The setters do not touch the field in which the first
        // entry holds the ring's tail.
        let entry = unsafe { self.entries.add(usize::from(self.tail % BUFFER_COUNT)).as_mut() };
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
        // SAFETY: `register` allocated the entries with this layout.
        unsafe { alloc::dealloc(self.entries.as_ptr().cast(), RING_LAYOUT) };
    }
}
