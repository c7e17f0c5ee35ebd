//! A server on loopback that logs requests and injects faults, in front of MinIO or a folder.

use std::io::{BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use super::http::{Reply, Request, forward};

const PIECE: usize = 32 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Answers with this status, and the server never sees the request.
    Status(u16),
    /// Hangs up at once.
    Reset,
    /// Hangs up half-way through the request's body, or if it has none the reply's.
    ResetMidBody,
    /// Waits before it passes the request on.
    Stall(Duration),
    /// The server does what is asked, and the client never hears of it.
    LoseReply,
    /// Changes one bit of the request's body, or if it has none the reply's.
    FlipBit,
}

#[derive(Clone, Debug)]
pub struct Logged {
    pub method: String,
    /// With the query.
    pub path: String,
    pub range: Option<Range<u64>>,
    /// The length of the request's body.
    pub sent: u64,
    /// The length of the reply's body.
    pub received: u64,
    pub fault: Option<Fault>,
}

impl Logged {
    pub fn is_listing(&self) -> bool {
        self.path.contains("list-type=")
    }

    pub fn is_shard(&self) -> bool {
        self.path.contains(".shard") && self.path.contains("/shards/")
    }
}

type Rule = Arc<dyn Fn(&Request) -> Option<Fault> + Send + Sync>;

#[derive(Default)]
struct State {
    log: Vec<Arc<Mutex<Logged>>>,
    rules: Vec<Rule>,
    latency: Duration,
    /// Bytes a second, and until when the link is taken.
    rate: Option<(f64, Instant)>,
}

/// Cloning it gives another handle on the same server.
#[derive(Clone)]
pub struct Proxy {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    pub fn to(server: SocketAddr) -> Self {
        Self::answering(move |request| forward(server, request))
    }

    /// A plain web server for `folder`, which knows `ranges` or ignores them.
    pub fn web(folder: PathBuf, ranges: bool) -> Self {
        Self::answering(move |request| {
            let name = percent_encoding::percent_decode_str(request.path[1..].split('?').next()?);
            let Ok(file) = std::fs::read(folder.join(&*name.decode_utf8_lossy())) else {
                return Some(Reply::new(404, "", "not found"));
            };
            Some(Reply::part_of(&file, request.range().filter(|_| ranges), ""))
        })
    }

    pub fn answering(server: impl Fn(&Request) -> Option<Reply> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let (serving, server) = (proxy.clone(), Arc::new(server));
        thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let (proxy, server) = (serving.clone(), server.clone());
                connection.set_nodelay(true).unwrap();
                let mut connection = BufReader::new(connection);
                thread::spawn(move || while proxy.serve(&mut connection, &*server).is_some() {});
            }
        });
        proxy
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The requests since the last call, in the order in which they came.
    pub fn take_log(&self) -> Vec<Logged> {
        self.state.lock().unwrap().log.drain(..).map(|entry| entry.lock().unwrap().clone()).collect()
    }

    /// Adds a rule. The first that gives a fault decides. A rule may block, and holds up only its request.
    pub fn inject(&self, rule: impl Fn(&Request) -> Option<Fault> + Send + Sync + 'static) {
        self.state.lock().unwrap().rules.push(Arc::new(rule));
    }

    /// Injects `fault` into a `share` of the requests, drawn from a fixed seed.
    pub fn inject_share(&self, share: f64, fault: Fault) {
        let random = Mutex::new(fastrand::Rng::with_seed(self.state.lock().unwrap().rules.len() as u64));
        self.inject(move |_| (random.lock().unwrap().f64() < share).then_some(fault));
    }

    /// Injects `fault` into the first request that `matches`.
    pub fn inject_once(&self, fault: Fault, matches: impl Fn(&Request) -> bool + Send + Sync + 'static) {
        let fault = Mutex::new(Some(fault));
        self.inject(move |request| fault.lock().unwrap().take_if(|_| matches(request)));
    }

    /// Injects `fault` into every request for `length`, from now.
    pub fn outage(&self, length: Duration, fault: Fault) {
        let end = Instant::now() + length;
        self.inject(move |_| (Instant::now() < end).then_some(fault));
    }

    /// Removes all rules.
    pub fn heal(&self) {
        self.state.lock().unwrap().rules.clear();
    }

    /// Delays each request by `latency`, and lets all bodies share `bytes_a_second`.
    pub fn shape(&self, latency: Duration, bytes_a_second: f64) {
        let mut state = self.state.lock().unwrap();
        (state.latency, state.rate) = (latency, Some((bytes_a_second, Instant::now())));
    }

    fn pace(&self, bytes: usize) {
        let due = self.state.lock().unwrap().rate.as_mut().map(|(rate, taken)| {
            *taken = Instant::now().max(*taken) + Duration::from_secs_f64(bytes as f64 / *rate);
            *taken
        });
        thread::sleep(due.map_or(Duration::ZERO, |due| due.saturating_duration_since(Instant::now())));
    }

    /// Serves one request. `None` ends the connection.
    fn serve(
        &self,
        connection: &mut BufReader<TcpStream>,
        server: &dyn Fn(&Request) -> Option<Reply>,
    ) -> Option<()> {
        let mut request = Request::read_head(connection)?;
        let (method, path, length) = (request.method.clone(), request.path.clone(), request.length());
        let logged =
            Logged { method, path, range: request.range(), sent: length as u64, received: 0, fault: None };
        let logged = Arc::new(Mutex::new(logged));
        let (rules, latency) = {
            let mut state = self.state.lock().unwrap();
            state.log.push(logged.clone());
            (state.rules.clone(), state.latency)
        };
        let fault = rules.iter().find_map(|rule| rule(&request));
        logged.lock().unwrap().fault = fault;
        let cut = fault == Some(Fault::ResetMidBody);
        (fault != Some(Fault::Reset)).then_some(())?;
        request.body = vec![0; if cut { length / 2 } else { length }];
        for piece in request.body.chunks_mut(PIECE) {
            self.pace(piece.len());
            connection.read_exact(piece).ok()?;
        }
        (!cut || length == 0).then_some(())?;
        thread::sleep(latency + if let Some(Fault::Stall(time)) = fault { time } else { Duration::ZERO });
        let flip = |body: &mut [u8]| body.get_mut(body.len() / 2).map(|byte| *byte ^= 1);
        let flip_reply = fault == Some(Fault::FlipBit) && flip(&mut request.body).is_none();
        let mut reply = match fault {
            Some(Fault::Status(status)) => Reply::new(status, "", ""),
            _ => server(&request)?,
        };
        (fault != Some(Fault::LoseReply)).then_some(())?;
        if flip_reply {
            flip(&mut reply.body);
        }
        reply.body.truncate(if cut { reply.body.len() / 2 } else { usize::MAX });
        logged.lock().unwrap().received = reply.body.len() as u64;
        connection.get_mut().write_all(reply.head.as_bytes()).ok()?;
        for piece in reply.body.chunks(PIECE) {
            self.pace(piece.len());
            connection.get_mut().write_all(piece).ok()?;
        }
        (!cut && request.header("connection") != Some("close")).then_some(())
    }
}
