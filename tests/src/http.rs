//! A blocking client of HTTP, Server-Sent Events and WebSockets, for servers that a test starts.

use std::io::{BufRead, BufReader, Lines};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::Value;
use tungstenite::client::IntoClientRequest;
use tungstenite::{HandshakeError, Message, WebSocket};
use ureq::http::{HeaderMap, Request, Response};
use ureq::{Agent, Body};

/// The limit only turns a hang into a failure.
const TIME_LIMIT: Duration = Duration::from_secs(120);

/// A client of one server, with the headers that it sends.
#[derive(Clone)]
pub struct Client {
    address: String,
    headers: Vec<(&'static str, String)>,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Client {
    /// A client of the server at `host:port`.
    pub fn new(address: impl ToString) -> Self {
        Self { address: address.to_string(), headers: Vec::new() }
    }

    /// The server's `host:port`.
    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// A client that sends this header too.
    pub fn with(&self, name: &'static str, value: impl ToString) -> Self {
        let mut client = self.clone();
        client.headers.push((name, value.to_string()));
        client
    }

    pub fn get(&self, path: &str) -> Answer {
        self.send("GET", path, "")
    }

    pub fn post(&self, path: &str, json: impl ToString) -> Answer {
        self.send("POST", path, json)
    }

    /// Sends a request whose body, if it has one, is said to be JSON.
    pub fn send(&self, method: &str, path: &str, body: impl ToString) -> Answer {
        let (head, mut body) = self.open(method, path, body.to_string()).into_parts();
        // A test that asks for a compressed body reads only its headers.
        let text = String::from_utf8_lossy(&body.read_to_vec().expect("a whole body")).into_owned();
        Answer { status: head.status.as_u16(), headers: head.headers, text }
    }

    fn open(&self, method: &str, path: &str, body: String) -> Response<Body> {
        let settings = Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = settings.timeout_global(Some(TIME_LIMIT)).build().new_agent();
        let mut request = Request::builder().method(method).uri(self.url(path));
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }
        let response = match body.is_empty() && method != "POST" {
            true => agent.run(request.body(()).expect("a request")),
            false => {
                let request = request.header("content-type", "application/json");
                agent.run(request.body(body).expect("a request"))
            }
        };
        response.unwrap_or_else(|error| panic!("{method} {path} has no answer: {error}"))
    }

    /// The headers and the lines of a stream of Server-Sent Events.
    pub fn lines(&self, path: &str) -> (HeaderMap, Lines<impl BufRead + use<>>) {
        let (head, body) = self.open("GET", path, String::new()).into_parts();
        assert_eq!(head.status, 200);
        assert_eq!(head.headers["content-type"], "text/event-stream");
        (head.headers, BufReader::new(body.into_reader()).lines())
    }

    /// The messages of a stream of Server-Sent Events.
    pub fn events(&self, path: &str) -> Messages {
        Box::new(self.lines(path).1.filter_map(|line| {
            let line = line.expect("the stream goes on, or ends in good order");
            Some(serde_json::from_str(line.strip_prefix("data: ")?).expect("JSON"))
        }))
    }

    /// The messages of a WebSocket, or the status with which it is refused.
    pub fn socket(&self, path: &str) -> Result<Messages, u16> {
        let mut socket = self.frames(path)?;
        Ok(Box::new(std::iter::from_fn(move || next(&mut socket))))
    }

    /// A bare WebSocket, which answers pings only while it is read.
    pub fn frames(&self, path: &str) -> Result<WebSocket<TcpStream>, u16> {
        let url = format!("ws://{}{path}", self.address);
        let mut request = url.into_client_request().expect("a request");
        for (name, value) in &self.headers {
            request.headers_mut().append(*name, value.parse().expect("a header's value"));
        }
        let stream = TcpStream::connect(&self.address).expect("a connection");
        stream.set_read_timeout(Some(TIME_LIMIT)).expect("a timeout");
        match tungstenite::client(request, stream) {
            Ok((socket, _)) => Ok(socket),
            Err(HandshakeError::Failure(tungstenite::Error::Http(no))) => Err(no.status().as_u16()),
            Err(error) => panic!("{path} has no answer: {error}"),
        }
    }
}

/// It ends when the server ends the stream in good order, and dropping it hangs up.
pub type Messages = Box<dyn Iterator<Item = Value>>;

fn next(socket: &mut WebSocket<TcpStream>) -> Option<Value> {
    let deadline = std::time::Instant::now() + TIME_LIMIT;
    while std::time::Instant::now() < deadline {
        match socket.read().expect("the socket goes on, or is closed in good order") {
            Message::Text(text) => return Some(serde_json::from_str(&text).expect("JSON")),
            Message::Close(_) => return None,
            _ => {}
        }
    }
    panic!("the socket brings nothing but pings")
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().expect("text"))
    }

    /// The body of an answer that must be a success.
    #[track_caller]
    pub fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text);
        self.json()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    /// Asserts that it is this problem, with a message that holds `words`.
    #[track_caller]
    pub fn is(&self, status: u16, error: &str, words: &str) -> &Self {
        let body = self.json();
        assert_eq!((self.status, body["error"].as_str()), (status, Some(error)), "{body}");
        assert!(body["message"].as_str().is_some_and(|text| text.contains(words)), "{body}");
        self
    }
}
