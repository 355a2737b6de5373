//! Free memory at the end of a thread's heap goes back to the system. This is a program of its own,
//! because the allocator's settings and resident memory belong to the whole process.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

use std::hint::black_box;
use std::{fs, thread};

use fanfare::internals::os;

const MIB: usize = 1 << 20;

fn status_bytes(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let kib = status.split_once(field).unwrap().1.split_whitespace().next().unwrap();
    kib.parse::<usize>().unwrap() << 10
}

/// Returns an array, because freeing a `Vec` of the blocks would itself shrink the heap.
fn blocks<const COUNT: usize>(len: usize) -> [Vec<u8>; COUNT] {
    black_box(std::array::from_fn(|_| vec![1; len]))
}

#[test]
fn a_thread_gives_back_large_blocks_that_were_freed_before_the_small_ones_above_them() {
    os::limit_allocator_caching();
    let idle = status_bytes("VmRSS:");
    let core = thread::spawn(|| {
        let below = blocks::<100>(48);
        let large = blocks::<512>(64 << 10);
        let above = blocks::<100>(48);
        drop(large);
        // These fill the thread's cache of small blocks, so the ones above do not stay in it.
        drop(below);
        drop(above);
        os::release_free_memory();
        (status_bytes("VmRSS:"), status_bytes("VmHWM:"))
    });
    let (resident, peak) = core.join().unwrap();
    assert!(peak > idle + 24 * MIB, "it only grew from {idle} to {peak} bytes");
    assert!(resident < idle + 4 * MIB, "it grew from {idle} to {resident} bytes, and stayed there");
}
