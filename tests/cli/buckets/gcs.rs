//! An emulator of the XML API of Google Cloud Storage, with the one bucket `test`.
//!
//! The published emulators have only the JSON API. This one follows the reference, and so shows only that
//! the client agrees with our reading of it.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::sync::Mutex;

use super::http::{Reply, Request};
use super::proxy::Proxy;

pub const TOKEN: &str = "made-up-token";
const PAGE: usize = 20;
const LONG_AGO: &str = "2024-01-01T00:00:00.000Z";

struct Object {
    bytes: Vec<u8>,
    generation: u64,
    is_gzip: bool,
}

#[derive(Default)]
struct State {
    objects: BTreeMap<String, Object>,
    /// The key and the parts of each multipart upload, by its id.
    uploads: BTreeMap<String, (String, BTreeMap<u32, Vec<u8>>)>,
    counter: u64,
}

pub fn start() -> Proxy {
    let state = Mutex::new(State::default());
    Proxy::answering(move |request| {
        let mut reply = state.lock().unwrap().answer(request);
        reply.body.truncate(if request.method == "HEAD" { 0 } else { usize::MAX });
        Some(reply)
    })
}

fn xml(root: &str, content: &str) -> Reply {
    Reply::new(200, "", format!("<{root}>{content}</{root}>"))
}

impl State {
    fn answer(&mut self, request: &Request) -> Reply {
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        let query: HashMap<_, _> = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let key = percent_encoding::percent_decode_str(path.strip_prefix("/test/").unwrap_or(""))
            .decode_utf8_lossy();
        let (argument, refuse) = (
            |name| query.get(name).map_or("", String::as_str),
            |status, code| Reply::refusal(request, status, code),
        );
        let generation = self.objects.get(&*key).map_or(0, |object| object.generation).to_string();
        let (upload, prefix) = (argument("uploadId"), argument("prefix"));
        self.counter += 1;
        match (&*request.method, upload) {
            _ if request.header("authorization") != Some(&format!("Bearer {TOKEN}")) => {
                refuse(403, "AccessDenied")
            }
            _ if request.header("x-goog-if-generation-match").is_some_and(|wanted| wanted != generation) => {
                refuse(412, "PreconditionFailed")
            }
            ("GET", _) if query.contains_key("list-type") => {
                self.list(prefix, argument("continuation-token"))
            }
            ("GET", _) if query.contains_key("uploads") => {
                let open = self.uploads.iter().filter(|(_, (key, _))| key.starts_with(prefix)).map(|(id, (key, _))| {
                    format!("<Upload><Key>{key}</Key><UploadId>{id}</UploadId><Initiated>{LONG_AGO}</Initiated></Upload>")
                });
                xml("ListMultipartUploadsResult", &String::from_iter(open))
            }
            ("GET" | "HEAD", _) => {
                self.objects.get(&*key).map_or(refuse(404, "NoSuchKey"), |object| object.serve(request))
            }
            ("PUT", "") => {
                self.store(&key, request.body.clone(), request.header("content-encoding") == Some("gzip"))
            }
            ("DELETE", "") => {
                self.objects.remove(&*key).map_or(refuse(404, "NoSuchKey"), |_| Reply::new(204, "", ""))
            }
            ("POST", "") => {
                self.uploads.insert(self.counter.to_string(), (key.into(), BTreeMap::new()));
                xml("InitiateMultipartUploadResult", &format!("<UploadId>{}</UploadId>", self.counter))
            }
            _ if !self.uploads.contains_key(upload) => refuse(404, "NoSuchUpload"),
            ("PUT", _) => {
                let (_, parts) = self.uploads.get_mut(upload).unwrap();
                parts.insert(argument("partNumber").parse().unwrap(), request.body.clone());
                Reply::new(200, "ETag: \"part\"\r\n", "")
            }
            (method, _) => {
                let (_, parts) = self.uploads.remove(upload).unwrap();
                if method == "DELETE" {
                    return Reply::new(204, "", "");
                }
                self.store(&key, Vec::from_iter(parts.into_values()).concat(), false);
                xml("CompleteMultipartUploadResult", &format!("<ETag>\"{}\"</ETag>", self.counter))
            }
        }
    }

    fn store(&mut self, key: &str, bytes: Vec<u8>, is_gzip: bool) -> Reply {
        let object = Object { bytes, generation: self.counter, is_gzip };
        let reply = Reply::new(200, &object.headers(), "");
        self.objects.insert(key.into(), object);
        reply
    }

    fn list(&self, prefix: &str, after: &str) -> Reply {
        let found = self.objects.iter().filter(|(key, _)| key.starts_with(prefix) && key.as_str() > after);
        let (mut page, escape) =
            (String::new(), |key: &str| quick_xml::escape::escape(key).replace('\r', "&#13;"));
        for (count, (key, Object { bytes, generation, .. })) in (1..=PAGE).zip(found) {
            let (key, size) = (escape(key), bytes.len());
            page += &format!("<Contents><Key>{key}</Key><Size>{size}</Size><ETag>\"{generation}\"</ETag>");
            page += &format!("<LastModified>{LONG_AGO}</LastModified></Contents>");
            if count == PAGE {
                page += &format!("<NextContinuationToken>{key}</NextContinuationToken>");
            }
        }
        xml("ListBucketResult", &page)
    }
}

impl Object {
    fn headers(&self) -> String {
        let generation = self.generation;
        format!(
            "ETag: \"{generation}\"\r\nx-goog-generation: {generation}\r\nLast-Modified: Mon, 01 Jan 2024 00:00:00 GMT\r\n"
        )
    }

    fn serve(&self, request: &Request) -> Reply {
        if self.is_gzip && request.header("accept-encoding") != Some("gzip") {
            let mut unpacked = Vec::new();
            flate2::read::GzDecoder::new(&*self.bytes).read_to_end(&mut unpacked).unwrap();
            return Reply::new(200, &self.headers(), unpacked);
        }
        let encoding = if self.is_gzip { "Content-Encoding: gzip\r\n" } else { "" };
        Reply::part_of(&self.bytes, request.range(), &(self.headers() + encoding))
    }
}
