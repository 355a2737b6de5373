//! Loopback addresses that tests which run at the same time cannot take from each other.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicU8, Ordering};

use socket2::{Domain, Socket, Type};

/// Returns an address with a free port, on a loopback host that no other test uses. A server can
/// therefore stop and start again on it, without another test being given the port in between.
pub fn private_address() -> SocketAddr {
    static NEXT_NUMBER: AtomicU8 = AtomicU8::new(2);
    let [.., high, low] = std::process::id().to_be_bytes();
    let own_host = Ipv4Addr::new(127, high, low, NEXT_NUMBER.fetch_add(1, Ordering::Relaxed));
    // Other systems answer only on the first loopback address.
    let host = if cfg!(target_os = "linux") { own_host } else { Ipv4Addr::LOCALHOST };
    bind_without_listening((host, 0).into()).unwrap().local_addr().unwrap().as_socket().unwrap()
}

/// Returns true if nothing listens on the address.
///
/// A listener of this process can outlive its server by a moment. A child that another test is
/// starting has a copy of every descriptor until it runs its program.
pub fn is_free(address: SocketAddr) -> bool {
    bind_without_listening(address).is_ok()
}

/// An address that refuses connections, and is nobody else's while the socket is kept.
pub fn refusing_address() -> (Socket, String) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap().to_string();
    (socket, address)
}

/// A child's copy of such a socket does not keep a server from binding the address.
fn bind_without_listening(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    Ok(socket)
}
