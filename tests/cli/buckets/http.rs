//! Just enough HTTP/1.1 to stand between the binary and a server.

use std::io::{BufRead, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::Range;

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub method: String,
    /// With the query.
    pub path: String,
    /// The names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn get(path: &str) -> Self {
        let headers = vec![("host".into(), "127.0.0.1".into())];
        Self { method: "GET".into(), path: path.into(), headers, body: Vec::new() }
    }

    /// The next request on a connection, without its body.
    pub fn read_head(connection: &mut impl BufRead) -> Option<Self> {
        let mut lines = connection.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let first = lines.next()?;
        let mut words = first.split(' ').map(str::to_owned);
        let header = |line: String| {
            line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().into()))
        };
        Some(Self {
            method: words.next()?,
            path: words.next()?,
            headers: lines.filter_map(header).collect(),
            body: Vec::new(),
        })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    pub fn length(&self) -> usize {
        self.header("content-length").map_or(0, |length| length.parse().unwrap())
    }

    pub fn range(&self) -> Option<Range<u64>> {
        let (first, last) = self.header("range")?.strip_prefix("bytes=")?.split_once('-')?;
        Some(first.parse().ok()?..last.parse::<u64>().ok()? + 1)
    }
}

pub struct Reply {
    /// With the empty line that ends it.
    pub head: String,
    pub body: Vec<u8>,
}

impl Reply {
    /// Each of `headers` ends in a line break.
    pub fn new(status: u16, headers: &str, body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        Self {
            head: format!("HTTP/1.1 {status} Status\r\n{headers}Content-Length: {}\r\n\r\n", body.len()),
            body,
        }
    }

    /// The answer to a request for `range` of `file`.
    pub fn part_of(file: &[u8], range: Option<Range<u64>>, headers: &str) -> Self {
        match range {
            Some(range) if range.start >= file.len() as u64 => Self::new(416, "", ""),
            Some(range) => {
                let (start, end) = (range.start as usize, file.len().min(range.end as usize));
                let headers = format!("{headers}Content-Range: bytes {start}-{}/{}\r\n", end - 1, file.len());
                Self::new(206, &headers, &file[start..end])
            }
            None => Self::new(200, headers, file),
        }
    }

    /// An error as S3 writes it, which has no body if it answers a HEAD.
    pub fn refusal(request: &Request, status: u16, code: &str) -> Self {
        let body = format!("<Error><Code>{code}</Code></Error>");
        Self::new(status, "", if request.method == "HEAD" { "" } else { &body })
    }

    pub fn status(&self) -> u16 {
        self.head[9..12].parse().unwrap()
    }
}

pub fn forward(server: SocketAddr, request: &Request) -> Option<Reply> {
    let headers: String =
        request.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let head = format!("{} {} HTTP/1.1\r\n{headers}connection: close\r\n\r\n", request.method, request.path);
    let (mut connection, mut bytes) = (TcpStream::connect(server).ok()?, Vec::new());
    connection.set_nodelay(true).ok()?;
    // A server that refuses a request may hang up before it has all of it.
    let _ = connection.write_all(head.as_bytes()).and_then(|()| connection.write_all(&request.body));
    let _ = connection.read_to_end(&mut bytes);
    let body = bytes.split_off(memchr::memmem::find(&bytes, b"\r\n\r\n")? + 4);
    Some(Reply { head: String::from_utf8(bytes).ok()?.replace("Connection: close\r\n", ""), body })
}
