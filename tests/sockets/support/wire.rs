//! A TCP connection that knows no protocol beyond the head of an HTTP response.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::time::Duration;

use rustls::ClientConnection;
use socket2::{Domain, SockRef, Socket, Type};

use super::{Certificate, KIB, PATIENCE};

pub struct Wire {
    pub(super) reader: BufReader<Stream>,
}

pub struct Stream {
    socket: TcpStream,
    tls: Option<Box<ClientConnection>>,
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => rustls::Stream::new(&mut **tls, &mut self.socket).read(buffer),
            None => self.socket.read(buffer),
        }
    }
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub body: String,
    headers: Vec<(String, String)>,
}

impl Wire {
    pub fn open(address: SocketAddr) -> Wire {
        Self::open_with(address, |_| {})
    }

    /// The kernel buffers little for this one, so a backlog begins soon after it stops reading. A
    /// test that needs a backlog must still allow for [`MAX_KERNEL_BYTES`](super::MAX_KERNEL_BYTES).
    pub fn open_narrow(address: SocketAddr) -> Wire {
        Self::open_with(address, |socket| {
            socket.set_recv_buffer_size(32 * KIB).unwrap();
            // The server's send buffer is sized in segments, which on loopback have 64 KiB.
            socket.set_tcp_mss(1400).unwrap();
        })
    }

    fn open_with(address: SocketAddr, prepare: impl FnOnce(&Socket)) -> Wire {
        assert!(address.ip().is_loopback());
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None).unwrap();
        prepare(&socket);
        socket.set_tcp_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        socket.connect(&address.into()).expect("the server accepts connections");
        Self::on(socket.into(), None)
    }

    fn on(socket: TcpStream, tls: Option<Box<ClientConnection>>) -> Wire {
        Wire { reader: BufReader::new(Stream { socket, tls }) }
    }

    /// Starts TLS, if there is a certificate to expect.
    pub fn trusting(self, certificate: Option<&Certificate>) -> Wire {
        Self::on(self.into_stream(), certificate.map(|it| Box::new(it.client())))
    }

    fn socket(&self) -> &TcpStream {
        &self.reader.get_ref().socket
    }

    pub fn into_stream(self) -> TcpStream {
        self.reader.into_inner().socket
    }

    /// Another handle on the connection, to write from one thread while another reads.
    pub fn writer(&self) -> Wire {
        Self::on(self.socket().try_clone().unwrap(), None)
    }

    #[track_caller]
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        let Stream { socket, tls } = self.reader.get_mut();
        let written = match tls {
            Some(tls) => {
                let mut stream = rustls::Stream::new(&mut **tls, socket);
                stream.write_all(bytes.as_ref()).and_then(|()| stream.flush())
            }
            None => socket.write_all(bytes.as_ref()),
        };
        written.expect("the server takes input");
    }

    pub fn end_output(&mut self) {
        self.socket().shutdown(Shutdown::Write).unwrap();
    }

    /// Ends the connection with a reset, as a crashed peer's kernel may.
    pub fn reset(self) {
        SockRef::from(self.socket()).set_linger(Some(Duration::ZERO)).unwrap();
    }

    /// Fails unless the server ends the connection in good order, with no reset, and under TLS says so.
    #[track_caller]
    pub fn read_to_end(&mut self) -> Vec<u8> {
        let mut rest = Vec::new();
        self.reader.read_to_end(&mut rest).expect("an orderly end");
        rest
    }

    #[track_caller]
    pub fn expect_end(&mut self) {
        let rest = self.read_to_end();
        assert!(rest.is_empty(), "{} bytes came before the end", rest.len());
    }

    #[track_caller]
    pub fn read(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.reader.read_exact(&mut bytes).expect("more output");
        bytes
    }

    /// Goes line by line, so that a shorter reply is shown rather than waited on.
    #[track_caller]
    pub fn expect(&mut self, bytes: impl AsRef<[u8]>) {
        for expected in bytes.as_ref().split_inclusive(|&byte| byte == b'\n') {
            let (mut found, mut reader) =
                (Vec::new(), (&mut self.reader).take(expected.len() as u64));
            reader.read_until(b'\n', &mut found).expect("more output");
            assert!(
                found == expected,
                "{} is not {}",
                found.escape_ascii(),
                expected.escape_ascii()
            );
        }
    }

    #[track_caller]
    pub fn response(&mut self) -> Response {
        let mut response = self.response_head();
        let len = response.header("content-length").map_or(0, |len| len.parse().unwrap());
        response.body = String::from_utf8(self.read(len)).expect("a body of text");
        response
    }

    #[track_caller]
    pub fn response_head(&mut self) -> Response {
        let line = self.line();
        let status = line.strip_prefix("HTTP/1.1 ").and_then(|rest| rest.get(..3)?.parse().ok());
        let Some(status) = status else { panic!("{line:?} is no status line") };
        let mut response = Response { status, body: String::new(), headers: Vec::new() };
        while let Some((name, value)) = self.line().split_once(':') {
            response.headers.push((name.to_ascii_lowercase(), value.trim().into()));
        }
        response
    }

    #[track_caller]
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.reader.read_line(&mut line).expect("a line");
        line
    }
}

impl Response {
    /// `name` is in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(known, _)| known == name).map(|(_, value)| &value[..])
    }
}
