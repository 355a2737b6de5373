//! Safe wrappers for system calls: socket setup, resource limits, CPU pinning and allocator tuning.

use std::io;
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use socket2::{Domain, Socket, TcpKeepalive, Type};

pub fn random_bytes<const BYTES: usize>() -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}

/// Opens a non-blocking listener. It does not set `SO_REUSEPORT`, so that a second server on the
/// same port fails instead of silently taking half of the connections.
pub fn listen(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    // Accepted sockets inherit this option. The server coalesces its own output, so Nagle's
    // algorithm would only add delay.
    socket.set_tcp_nodelay(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    // The kernel lowers this length of the accept queue to its own maximum.
    socket.listen(i32::from(u16::MAX))?;
    Ok(socket)
}

/// Connects to a host by trying each of its addresses in turn, for `attempt_timeout` each. IPv4
/// addresses go first, because a server that is told to listen on a host name prefers IPv4.
pub fn dial(host: impl ToSocketAddrs, attempt_timeout: Duration) -> io::Result<TcpStream> {
    let mut addresses: Vec<_> = host.to_socket_addrs()?.collect();
    addresses.sort_by_key(SocketAddr::is_ipv6);
    let mut attempts = addresses.iter().map(|to| TcpStream::connect_timeout(to, attempt_timeout));
    let first = attempts.next().ok_or(io::ErrorKind::AddrNotAvailable)?;
    let stream = first.or_else(|error| attempts.find_map(Result::ok).ok_or(error))?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// Enables TCP keepalive for the connections that `listener` accepts. The kernel probes a
/// connection that has been silent for `idle`, and closes it if no answer comes within `timeout`.
pub fn keep_alive(listener: &Socket, idle: Duration, timeout: Duration) -> io::Result<()> {
    const PROBES: u32 = 4;
    // The kernel takes both times as whole seconds that fit in 15 bits.
    let clamp = |time: Duration| time.clamp(Duration::from_secs(1), Duration::from_secs(32_767));
    let keepalive =
        TcpKeepalive::new().with_time(clamp(idle)).with_interval(clamp(timeout / PROBES));
    listener.set_tcp_keepalive(&keepalive.with_retries(PROBES))
}

/// Raises the soft limit on descriptors to the hard one if it can, and returns the limit in force.
pub fn raise_descriptor_limit() -> io::Result<usize> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a live `rlimit`.
    if unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let raised = libc::rlimit { rlim_cur: limit.rlim_max, ..limit };
    // SAFETY: the pointer is to a live `rlimit`.
    if unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &raised) } == 0 {
        limit = raised;
    }
    Ok(usize::try_from(limit.rlim_cur).unwrap_or(usize::MAX))
}

/// Returns the resident memory of this process, or `None` on a system without Linux's `/proc`.
pub fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(value.trim_end_matches("kB").trim().parse::<u64>().ok()? << 10)
}

#[cfg(not(target_os = "linux"))]
pub use fallback::*;
#[cfg(target_os = "linux")]
pub use linux::*;

#[cfg(target_os = "linux")]
mod linux {
    use super::*;

    /// Makes a write to a closed connection return an error instead of raising `SIGPIPE`, which a
    /// program that embeds the server may not be ignoring.
    pub const SEND_FLAGS: i32 = libc::MSG_NOSIGNAL;

    fn empty_cpu_set() -> libc::cpu_set_t {
        // SAFETY: a CPU set is an array of integers, and all zeros is the empty set.
        unsafe { std::mem::zeroed() }
    }

    /// Returns the CPUs that this thread may run on, or an empty list if the system call fails.
    pub fn allowed_cpus() -> Vec<usize> {
        let mut set = empty_cpu_set();
        // SAFETY: the size is that of the live set. On failure the set stays empty.
        unsafe { libc::sched_getaffinity(0, size_of_val(&set), &mut set) };
        // SAFETY: each index is below the size of the set.
        (0..libc::CPU_SETSIZE as usize)
            .filter(|&cpu| unsafe { libc::CPU_ISSET(cpu, &set) })
            .collect()
    }

    /// Pins the calling thread to `cpu`, which should be one of [`allowed_cpus`].
    pub fn pin_thread(cpu: usize) -> io::Result<()> {
        let mut set = empty_cpu_set();
        // SAFETY: `CPU_SET` checks its index, and the size is that of the live set.
        let result = unsafe {
            libc::CPU_SET(cpu, &mut set);
            libc::sched_setaffinity(0, size_of_val(&set), &set)
        };
        if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    /// Returns the number of bytes that the socket has accepted but not yet transmitted.
    pub fn unsent_bytes(socket: &impl AsRawFd) -> u64 {
        let mut bytes: libc::c_int = 0;
        // SAFETY: this request writes one `int`. On failure it writes nothing.
        unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCOUTQNSD as _, &mut bytes) };
        bytes.max(0) as u64
    }

    /// Waits for a poller to have events, with a timeout finer than the whole milliseconds that
    /// `epoll_wait` takes. Returns how long the poller itself should still wait.
    pub fn wait_precisely(poller: RawFd, timeout: Duration) -> Duration {
        let mut descriptor = libc::pollfd { fd: poller, events: libc::POLLIN, revents: 0 };
        let timeout =
            libc::timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos() as _ };
        // SAFETY: both pointers are to live values, and a null signal mask is allowed. A failure
        // only ends the wait early.
        unsafe { libc::ppoll(&mut descriptor, 1, &timeout, std::ptr::null()) };
        Duration::ZERO
    }

    /// Stops glibc from keeping tens of megabytes at the end of a thread's heap, which only `free`
    /// can shrink and [`release_free_memory`] cannot. The settings affect the whole process, so only
    /// the `fanfare` program calls this function, and an embedded server does not.
    pub fn limit_allocator_caching() {
        #[cfg(target_env = "gnu")]
        // SAFETY: the call takes no pointer, and locks the allocator's own state.
        unsafe {
            // Unless these thresholds are fixed, glibc raises them after large frees.
            libc::mallopt(libc::M_TRIM_THRESHOLD, 512 << 10);
            libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
            // This turns fast bins off. A block in one is not merged with its free neighbours, so
            // `free` would not see that the end of the heap is empty.
            libc::mallopt(libc::M_MXFAST, 0);
        }
    }

    /// Asks the allocator to give its free pages back to the kernel.
    pub fn release_free_memory() {
        #[cfg(target_env = "gnu")]
        // SAFETY: the call takes no pointer, and locks the allocator's own state.
        unsafe {
            libc::malloc_trim(0);
        }
    }
}

/// Fallbacks for other systems. Threads are not pinned there, and bytes count as transmitted as
/// soon as the socket accepts them.
#[cfg(not(target_os = "linux"))]
mod fallback {
    use super::*;

    pub const SEND_FLAGS: i32 = 0;

    pub fn allowed_cpus() -> Vec<usize> {
        Vec::new()
    }

    pub fn pin_thread(_cpu: usize) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn unsent_bytes(_socket: &impl AsRawFd) -> u64 {
        0
    }

    /// `kqueue` already takes its timeout in nanoseconds, so the poller can do all the waiting.
    pub fn wait_precisely(_poller: RawFd, timeout: Duration) -> Duration {
        timeout
    }

    pub fn limit_allocator_caching() {}

    pub fn release_free_memory() {}
}
