//! HTTP/1.1 request heads, and the responses that refuse them.

use std::borrow::Cow;
use std::io::Write;
use std::mem::MaybeUninit;

use super::json::{self, Code};

pub const MOST_HEAD_BYTES: usize = 32 << 10;
const MOST_HEADERS: usize = 128;

/// Room for the headers of one request.
pub type HeaderSpace<'a> = [MaybeUninit<httparse::Header<'a>>; MOST_HEADERS];

pub fn header_space<'a>() -> HeaderSpace<'a> {
    [MaybeUninit::uninit(); MOST_HEADERS]
}

pub struct Request<'a> {
    pub method: &'a str,
    /// Still percent-encoded.
    pub path: &'a str,
    pub is_http_1_1: bool,
    /// The length of the head, after which the body or the next protocol begins.
    pub head_len: usize,
    query: &'a str,
    headers: &'a [httparse::Header<'a>],
}

impl<'a> Request<'a> {
    /// Reads the head that `input` starts with, or `None` if it is unfinished.
    pub fn parse<'i: 'a>(
        input: &'i [u8],
        space: &'a mut HeaderSpace<'i>,
    ) -> Result<Option<Self>, Refusal> {
        let too_large = |message| Err(Refusal::new(Status::HeadTooLarge, message));
        let mut parsed = httparse::Request::new(&mut []);
        let head = &input[..input.len().min(MOST_HEAD_BYTES)];
        let head_len = match parsed.parse_with_uninit_headers(head, space) {
            Ok(httparse::Status::Complete(len)) => len,
            Ok(httparse::Status::Partial) if input.len() < MOST_HEAD_BYTES => return Ok(None),
            Ok(httparse::Status::Partial) => {
                return too_large(format!("the request's head is over {MOST_HEAD_BYTES} bytes"));
            }
            Err(httparse::Error::TooManyHeaders) => {
                return too_large(format!("the request has over {MOST_HEADERS} headers"));
            }
            Err(error) => {
                return Err(Refusal::new(Status::BadRequest, format!("not HTTP/1.1: {error}")));
            }
        };
        let target = parsed.path.unwrap_or_default();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        Ok(Some(Self {
            method: parsed.method.unwrap_or_default(),
            path: without_authority(path),
            is_http_1_1: parsed.version == Some(1),
            head_len,
            query,
            headers: parsed.headers,
        }))
    }

    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.header_lines(name).next()
    }

    /// The items of a comma-separated header, over all of its lines.
    pub fn header_list(&self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        let items = |line: &'a [u8]| line.split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
        self.header_lines(name).flat_map(items)
    }

    /// Whether a header lists `token`, in any letter case.
    pub fn header_has(&self, name: &str, token: &str) -> bool {
        self.header_list(name).any(|item| item.eq_ignore_ascii_case(token.as_bytes()))
    }

    /// The query's options, decoded.
    pub fn options(&self) -> impl Iterator<Item = (Cow<'a, str>, Cow<'a, str>)> {
        form_urlencoded::parse(self.query.as_bytes())
    }

    fn header_lines(&self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        let named = self.headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
        named.map(|header| header.value.trim_ascii())
    }
}

/// Proxies may send `http://host/path` where a client sends `/path`.
fn without_authority(target: &str) -> &str {
    match target.split_once("://") {
        Some((_, rest)) if !target.starts_with('/') => rest.find('/').map_or("/", |at| &rest[at..]),
        _ => target,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    BadRequest,
    Forbidden,
    NotFound,
    RequestTimeout,
    UpgradeRequired,
    HeadTooLarge,
    Unavailable,
}

impl Status {
    fn line_and_code(self) -> (&'static str, Code) {
        match self {
            Status::BadRequest => ("400 Bad Request", Code::BadRequest),
            Status::Forbidden => ("403 Forbidden", Code::Forbidden),
            Status::NotFound => ("404 Not Found", Code::BadRequest),
            Status::RequestTimeout => ("408 Request Timeout", Code::Timeout),
            Status::UpgradeRequired => ("426 Upgrade Required", Code::BadRequest),
            Status::HeadTooLarge => ("431 Request Header Fields Too Large", Code::Limit),
            Status::Unavailable => ("503 Service Unavailable", Code::Overloaded),
        }
    }
}

/// A response that says why a request is refused, after which the connection closes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    status: Status,
    message: Cow<'static, str>,
    headers: &'static str,
}

impl Refusal {
    pub fn new(status: Status, message: impl Into<Cow<'static, str>>) -> Self {
        Self { status, message: message.into(), headers: "" }
    }

    /// Adds whole header lines.
    pub fn with_headers(self, headers: &'static str) -> Self {
        Self { headers, ..self }
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let (line, code) = self.status.line_and_code();
        let mut body = Vec::new();
        json::write_error(None, code, &self.message, &mut body);
        body.push(b'\n');
        write!(
            out,
            "HTTP/1.1 {line}\r\n{}Content-Type: application/json\r\nContent-Length: {}\r\n\
             X-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n",
            self.headers,
            body.len(),
        )
        .expect("writing to a vector cannot fail");
        out.extend(body);
    }
}
