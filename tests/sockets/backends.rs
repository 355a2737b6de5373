//! What is particular to a backend. Every other test here runs on io_uring when that is built in.

use std::thread;

use fanfare::{Error, IoBackend, Server};

use crate::support::*;

/// Runs `act` where io_uring cannot be had: in a build without it, or as Docker's default profile
/// forbids it. The filter binds only this thread and those that it starts.
fn without_io_uring(act: impl FnOnce() + Send + 'static) {
    let confined = thread::spawn(|| {
        #[cfg(all(feature = "io-uring", target_os = "linux"))]
        {
            use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
            let rules = [(libc::SYS_io_uring_setup, Vec::new())].into();
            let refuse = SeccompAction::Errno(libc::EPERM as u32);
            let arch = std::env::consts::ARCH.try_into().unwrap();
            let filter = SeccompFilter::new(rules, SeccompAction::Allow, refuse, arch).unwrap();
            seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
        }
        act();
    });
    confined.join().unwrap();
}

#[test]
fn auto_falls_back_to_mio() {
    without_io_uring(|| {
        TestServer::with(|config| config.backend = IoBackend::Auto).connect("/ws").subscribe("a");
    });
}

#[test]
fn asking_for_io_uring_where_there_is_none_says_why() {
    without_io_uring(|| {
        let mut config = config();
        config.backend = IoBackend::IoUring;
        let error = Server::start(config).unwrap_err();
        let cause = if cfg!(feature = "io-uring") { "seccomp" } else { "--features io-uring" };
        assert!(matches!(error, Error::Backend(_)) && error.to_string().contains(cause), "{error}");
    });
}

#[test]
fn a_connection_that_is_closed_while_a_receive_is_pending_ends() {
    let frees_the_port_at_once = || {
        let address = private_address();
        let server = TestServer::with(|config| config.listen = address);
        let mut silent = server.connect("/ws");
        // It never answers the close frame, so the server has to close a socket that it is reading.
        drop(server);
        silent.expect_close(1012);
        is_free(address)
    };
    // With epoll, another test's child may hold the port by chance, as `is_free` explains. The
    // io_uring backend shuts its listeners down, which ends a child's copies too.
    let attempts = if backend() == "io-uring" { 1 } else { 4 };
    assert!((0..attempts).any(|_| frees_the_port_at_once()), "a pending accept keeps the port");
}

#[test]
fn a_reused_descriptor_and_token_inherit_nothing() {
    let server = TestServer::with_one_core();
    for round in 0..200 {
        let mut leaving = server.connect("/room/old?echo=1");
        leaving.send_all((0..20).map(|number| numbered(number, 2 * KIB)));
        leaving.wire.reset();
        let mut fresh = server.connect("/room/new?echo=1");
        fresh.send(numbered(round, 20));
        fresh.expect(numbered(round, 20));
        fresh.expect_nothing_more();
    }
}

#[test]
fn more_input_at_once_than_there_are_buffers_is_all_read() {
    const MESSAGES: usize = 40;
    let server = TestServer::with_one_core();
    let mut clients: Vec<_> =
        (0..300).map(|room| server.connect(&format!("/room/{room}?echo=1"))).collect();
    let input = frame::texts((0..MESSAGES).map(|number| numbered(number, 2 * KIB)));
    clients.iter_mut().for_each(|client| client.wire.write(&input));
    clients.iter_mut().for_each(|client| client.expect_numbered(0..MESSAGES, 2 * KIB));
}
