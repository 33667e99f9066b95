//! NATS servers of a test's own, on loopback, alone or as a cluster, that it may kill, freeze and
//! cut off.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::{Instant, sleep, timeout};

use crate::proxy::Proxy;
use crate::stores::server_setting;
use crate::wait::until;

/// Enough for several elections on a busy machine.
const TIME_LIMIT: Duration = Duration::from_secs(90);
const PAUSE: Duration = Duration::from_millis(50);

/// Running servers. Dropping this kills them and removes their files.
pub struct Servers {
    members: Vec<Member>,
    /// The proxies between members, each with the two that it connects.
    routes: Vec<([usize; 2], Proxy)>,
}

struct Member {
    port: u16,
    process: Option<Child>,
    /// Whether it is frozen or cut off.
    is_away: bool,
    folder: TempDir,
}

impl Servers {
    /// One server, with `settings` added to its configuration file.
    pub async fn one(settings: &str) -> Self {
        let mut member = Member::new(free_port(), settings);
        member.start().await;
        Self { members: vec![member], routes: Vec::new() }
    }

    /// A cluster of three, ready for streams with three replicas.
    pub async fn three() -> Self {
        Self::cluster(false).await
    }

    /// A cluster of three whose members reach each other only through proxies.
    pub async fn three_with_proxies() -> Self {
        Self::cluster(true).await
    }

    async fn cluster(has_proxies: bool) -> Self {
        let ports = [(); 3].map(|()| free_port());
        let mut cluster = Self { members: Vec::new(), routes: Vec::new() };
        for (from, port) in ports.into_iter().enumerate() {
            let mut routes = ports.map(|port| format!("nats://127.0.0.1:{port}"));
            let mut advertised = port;
            if has_proxies {
                for (to, url) in routes.iter_mut().enumerate() {
                    let proxy = Proxy::before(url).await;
                    *url = proxy.url().into();
                    if to == from {
                        // Members pass on each other's addresses, which must lead nowhere.
                        proxy.refuse();
                        advertised = url.rsplit(':').next().unwrap().parse().unwrap();
                    }
                    cluster.routes.push(([from, to], proxy));
                }
            }
            let settings = format!(
                "server_name: member{from}
                cluster {{
                    name: test, routes: {routes:?}
                    listen: \"127.0.0.1:{port}\", advertise: \"127.0.0.1:{advertised}\"
                }}"
            );
            cluster.members.push(Member::new(free_port(), &settings));
            cluster.restart(from).await;
        }
        let probe = json!({ "name": "probe", "num_replicas": 3 });
        cluster.ask_until("STREAM.CREATE.probe", probe, |made| made.get("config").cloned()).await;
        cluster
    }

    /// Every member's `host:port`, with commas between.
    pub fn hosts(&self) -> String {
        let hosts = self.members.iter().map(|member| format!("127.0.0.1:{}", member.port));
        hosts.collect::<Vec<_>>().join(",")
    }

    /// The URL of the store in `namespace`, with a replica on every member.
    pub fn url(&self, namespace: &str) -> String {
        format!("nats://{}?namespace={namespace}&replicas={}", self.hosts(), self.members.len())
    }

    /// The same store, for a node that connects to `member` first.
    pub fn url_at(&self, member: usize, namespace: &str) -> String {
        let host = format!("127.0.0.1:{}", self.members[member].port);
        self.url(namespace).replace(&self.hosts(), &host)
    }

    /// The folder in which a member keeps the messages of a stream.
    pub fn files(&self, member: usize, stream: &str) -> PathBuf {
        self.members[member].file(&format!("jetstream/$G/streams/{stream}/msgs"))
    }

    /// What a member has logged since it last started.
    pub fn log(&self, member: usize) -> String {
        fs::read_to_string(self.members[member].file("log")).expect("the server's log")
    }

    /// The member of a cluster that leads the journal in `namespace`, once one does.
    pub async fn leader(&self, namespace: &str) -> usize {
        let leader = |info: &Value| {
            let index = info["cluster"]["leader"].as_str()?.strip_prefix("member")?.parse().ok();
            index.filter(|&index: &usize| self.members[index].is_present())
        };
        self.ask_until(&format!("STREAM.INFO.{namespace}_journal"), json!({}), leader).await
    }

    /// Kills a member without warning.
    pub fn kill(&mut self, member: usize) {
        self.members[member].kill();
    }

    /// Lets a member write out its state and end.
    pub async fn stop(&mut self, member: usize) {
        self.members[member].signal("TERM");
        let process = self.members[member].process.as_mut().expect("a running member");
        until("the server ends", async || !matches!(process.try_wait(), Ok(None))).await;
        self.members[member].process = None;
    }

    /// Suspends a member's process, whose connections stay open.
    pub fn freeze(&mut self, member: usize) {
        self.members[member].signal("STOP");
        self.members[member].is_away = true;
    }

    /// Silently holds back all that a member and the others say to each other. Clients still reach it.
    pub fn cut_off(&mut self, member: usize) {
        assert!(!self.routes.is_empty(), "only a cluster with proxies can be split");
        let own = self.routes.iter().filter(|(ends, _)| ends.contains(&member));
        own.for_each(|(_, proxy)| proxy.freeze());
        self.members[member].is_away = true;
    }

    /// Brings back a member that was killed, frozen or cut off.
    pub async fn heal(&mut self, member: usize) {
        let between = self.routes.iter().filter(|([from, to], _)| from != to);
        between.for_each(|(_, proxy)| proxy.mend());
        self.members[member].is_away = false;
        match self.members[member].process {
            Some(_) => self.members[member].signal("CONT"),
            None => self.members[member].start().await,
        }
    }

    /// Starts a member again, on its old port and files, killing it first if it runs.
    pub async fn restart(&mut self, member: usize) {
        self.members[member].kill();
        self.members[member].start().await;
    }

    /// The answer to a request of the JetStream API, such as `STREAM.NAMES`.
    pub async fn ask(&self, api: &str, body: Value) -> Value {
        self.ask_until(api, body, |answer| Some(answer.clone())).await
    }

    /// Repeats a request of the JetStream API until `pick` finds what it wants in the answer.
    pub async fn ask_until<T>(
        &self,
        api: &str,
        body: Value,
        pick: impl Fn(&Value) -> Option<T>,
    ) -> T {
        let (client, until) = (self.client().await, Instant::now() + TIME_LIMIT);
        let mut last = Value::Null;
        while Instant::now() < until {
            let request = client.request(format!("$JS.API.{api}"), body.to_string().into());
            if let Ok(Ok(answer)) = timeout(Duration::from_secs(2), request).await {
                last = serde_json::from_slice(&answer.payload).expect("JSON");
                if let Some(picked) = pick(&last) {
                    return picked;
                }
            }
            sleep(PAUSE).await;
        }
        panic!("{api} never gave what was awaited; its last answer was {last}");
    }

    /// A plain client of a running member.
    pub async fn client(&self) -> async_nats::Client {
        let member = self.members.iter().find(|member| member.is_present());
        let host = format!("127.0.0.1:{}", member.expect("a running member").port);
        async_nats::connect(host).await.expect("the server takes a plain client")
    }
}

impl Member {
    fn new(port: u16, settings: &str) -> Self {
        let member =
            Self { port, process: None, is_away: false, folder: TempDir::new().expect("a folder") };
        let configuration = format!(
            "listen: \"127.0.0.1:{port}\"
            jetstream {{ store_dir: {:?}, sync_interval: always }}
            {settings}\n",
            member.folder.path()
        );
        fs::write(member.file("server.conf"), configuration).expect("room for a file");
        member
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn is_present(&self) -> bool {
        self.process.is_some() && !self.is_away
    }

    fn signal(&self, signal: &str) {
        let id = self.process.as_ref().expect("a running member").id();
        let sent = Command::new("sh").arg("-c").arg(format!("kill -{signal} {id}")).status();
        assert!(sent.expect("a shell").success(), "the server did not get {signal}");
    }

    async fn start(&mut self) {
        let log = self.file("log");
        let process = Command::new(server_setting("EVENFOLD_TEST_NATS_SERVER"))
            .arg("--config")
            .arg(self.file("server.conf"))
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(&log).expect("room for a file"))
            .spawn();
        let process = self.process.insert(process.expect("nats-server runs"));
        let until = Instant::now() + TIME_LIMIT;
        loop {
            let hopeful = matches!(process.try_wait(), Ok(None)) && Instant::now() < until;
            let said = fs::read_to_string(&log).expect("the server's log");
            if said.contains("Server is ready") {
                return;
            }
            assert!(hopeful, "nats-server did not start:\n{said}");
            sleep(PAUSE).await;
        }
    }

    fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _already_ended = process.kill().and_then(|()| process.wait());
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A port below those that the system hands out, so that it stays free while its server is down.
pub fn free_port() -> u16 {
    let mut ports = std::iter::repeat_with(|| fastrand::u16(10_000..32_000)).take(1000);
    ports.find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).expect("a free port")
}
