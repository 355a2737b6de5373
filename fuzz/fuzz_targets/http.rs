//! The input is the requests on one connection.
#![no_main]

use fanfare::internals::protocol::http::{
    BodyReader, HttpError, Progress, Request, ResponseOptions, header_space,
};
use fanfare::internals::protocol::websocket::WebSocketHandshake;
use fanfare::internals::{Leftover, Pool};
use fanfare_fuzz::input::{assert_charged_for, random_of, same_however_split, stretched};
use fanfare_fuzz::values::assert_json;

const MAX_HEAD_BYTES: usize = 32 << 10;
const MAX_BODY_BYTES: usize = 300;

#[derive(Debug, PartialEq)]
struct Exchange {
    head: Vec<u8>,
    target: String,
    is_chunked: bool,
    max_len: usize,
    body: Vec<u8>,
    /// The body as it was sent, once all of it has been.
    sent_bytes: Option<usize>,
}

#[derive(Default)]
struct Connection {
    exchanges: Vec<Exchange>,
    /// With the bytes that it has taken.
    reader: Option<(BodyReader, usize)>,
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let stream = stretched(data);
    let (exchanges, refusal) = same_however_split(&stream, serve);
    let mut rest = &*stream;
    for exchange in &exchanges {
        assert!(exchange.body.len() <= exchange.max_len.min(MAX_BODY_BYTES));
        check_upgrade(&exchange.head);
        let Some(sent_bytes) = exchange.sent_bytes else { break };
        rest = rest.strip_prefix(&*exchange.head).unwrap();
        let sent = rest.split_off(..sent_bytes).unwrap();
        if !exchange.is_chunked {
            assert_eq!((sent, sent.len()), (&*exchange.body, exchange.max_len));
        } else if let Some(body) = join_chunks(sent) {
            assert_eq!(body, exchange.body);
        }
    }
    refusal.iter().for_each(check_refusal);
    check_round_trip(&data[..data.len().min(MAX_BODY_BYTES)]);
});

fn serve(reads: &[&[u8]]) -> (Vec<Exchange>, Option<HttpError>) {
    let (pool, mut leftover) = (Pool::new(1 << 20), Leftover::default());
    let mut connection = Connection::default();
    for read in reads {
        match leftover.feed(read, &pool, |input| connection.read(input).map(|()| input.len())) {
            Ok(left_bytes) => {
                assert!(left_bytes < MAX_HEAD_BYTES);
                assert_charged_for(&pool, left_bytes);
            }
            Err(refusal) => return (connection.exchanges, Some(refusal)),
        }
    }
    (connection.exchanges, None)
}

impl Connection {
    fn read(&mut self, input: &mut &[u8]) -> Result<(), HttpError> {
        loop {
            let Some((reader, taken_bytes)) = &mut self.reader else {
                let mut space = header_space();
                let Some(request) = Request::parse(input, &mut space)? else { return Ok(()) };
                let reader = BodyReader::new(&request, MAX_BODY_BYTES)?;
                self.exchanges.push(Exchange {
                    head: input.split_off(..request.head_len).unwrap().into(),
                    target: format!("{} {:?}", request.path, Vec::from_iter(request.options())),
                    is_chunked: request.header("transfer-encoding").is_some(),
                    max_len: reader.max_len(),
                    body: Vec::new(),
                    sent_bytes: None,
                });
                self.reader = Some((reader, 0));
                continue;
            };
            let (exchange, len) = (self.exchanges.last_mut().unwrap(), input.len());
            let progress = reader.next(input)?;
            *taken_bytes += len - input.len();
            match progress {
                Progress::Data(data) => exchange.body.extend_from_slice(data),
                Progress::NeedsInput => return Ok(()),
                Progress::Done => (exchange.sent_bytes, self.reader) = (Some(*taken_bytes), None),
            }
        }
    }
}

/// As `httparse` reads them. It refuses some sizes that we take, such as those with many zeros.
fn join_chunks(mut sent: &[u8]) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        let (start, len) = httparse::parse_chunk_size(sent).ok()?.unwrap();
        let (data, rest) = sent[start..].split_at(len as usize);
        if len == 0 {
            let empty_line = rest.windows(3).position(|end| end == b"\n\r\n");
            assert!(rest == b"\r\n" || empty_line == Some(rest.len() - 3));
            return Some(body);
        }
        body.extend_from_slice(data);
        sent = rest.strip_prefix(b"\r\n").unwrap();
    }
}

fn check_upgrade(head: &[u8]) {
    let mut space = header_space();
    let request = Request::parse(head, &mut space).unwrap().unwrap();
    let Ok(handshake) = WebSocketHandshake::check(&request, true) else { return };
    let mut response = Vec::new();
    handshake.write_response(&mut response);
    let key = request.header("sec-websocket-key").unwrap();
    let (accept, _) = read_response(&response, "sec-websocket-accept");
    assert_eq!(accept, tungstenite::handshake::derive_accept_key(key).as_bytes());
}

fn check_refusal(refusal: &HttpError) {
    let mut response = Vec::new();
    ResponseOptions::default().write(&refusal.clone().into(), &mut response);
    let (len, body) = read_response(&response, "content-length");
    assert_eq!(len, body.len().to_string().as_bytes());
    assert_json(body);
}

/// One header, and the body.
fn read_response<'a>(response: &'a [u8], name: &str) -> (&'a [u8], &'a [u8]) {
    let mut headers = [httparse::EMPTY_HEADER; 16];
    let head_len = httparse::Response::new(&mut headers).parse(response).unwrap().unwrap();
    let header = headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
    (header.unwrap().value, &response[head_len..])
}

fn check_round_trip(body: &[u8]) {
    let mut stream = b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n".to_vec();
    for chunk in body.chunks(random_of(body).usize(1..100)).chain([&[][..]]) {
        stream.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    let (exchanges, refusal) = serve(&[&stream]);
    assert!(
        matches!((&*exchanges, refusal), ([it], None) if it.body == body && it.sent_bytes.is_some())
    );
}
