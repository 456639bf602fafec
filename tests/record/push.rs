//! `--push`, to a server on loopback that checks what Pyroscope's source says that it checks.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::time::SystemTime;

use super::long_runs::{EACH_FAULT, start, with_program};
use crate::support::{Scratch, have, have_root};

struct Request {
    target: String,
    headers: BTreeMap<String, String>,
    pprof: Vec<u8>,
}

impl Request {
    fn read(stream: &TcpStream) -> Request {
        let mut input = BufReader::new(stream);
        let mut lines =
            input.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let target = lines.next().unwrap();
        let header = |line: String| {
            line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        };
        let headers = BTreeMap::from_iter(lines.filter_map(header));
        let mut body = vec![0; headers["content-length"].parse().unwrap()];
        input.read_exact(&mut body).unwrap();
        let boundary =
            headers["content-type"].strip_prefix("multipart/form-data; boundary=").unwrap();
        let head = format!(
            "--{boundary}\r\nContent-Disposition: form-data; name=\"profile\"; filename=\"profile.pprof\"\r\n\
             Content-Type: application/octet-stream\r\n\r\n"
        );
        let pprof = body.strip_prefix(head.as_bytes()).unwrap();
        let pprof =
            pprof.strip_suffix(format!("\r\n--{boundary}--\r\n").as_bytes()).unwrap().to_vec();
        Request { target, headers, pprof }
    }

    fn parameter(&self, name: &str) -> &str {
        let mut words = self.target.split(['?', '&', ' ']);
        words.find_map(|it| it.strip_prefix(name)?.strip_prefix('=')).unwrap()
    }
}

/// It answers with `statuses`, and then takes everything. Returns its URL and what it has taken.
fn server(statuses: &'static [&str]) -> (String, Receiver<Request>) {
    let (listener, (taken, requests)) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (number, stream) in listener.incoming().enumerate() {
            let (mut stream, status) = (stream.unwrap(), statuses.get(number));
            let request = Request::read(&stream);
            if status.is_none() {
                taken.send(request).ok();
            }
            let status = status.unwrap_or(&"200 OK");
            write!(
                stream,
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: 4\r\n\r\nwhy\x1b"
            )
            .unwrap();
        }
    });
    (url, requests)
}

const RECORD: &str = "env NO_PROXY=127.0.0.1 PYROSCOPE_UPLOAD_INTERVAL=200ms";

/// The sum of a function's own values, as pprof reads them.
fn own_cost(scratch: &Scratch, requests: &[Request], function: &str) -> u64 {
    for (number, request) in requests.iter().enumerate() {
        std::fs::write(scratch.path(&format!("{number}.pb.gz")), &request.pprof).unwrap();
    }
    let top = scratch.run("go tool pprof -top -symbolize=none -nodefraction=0 *.pb.gz").stdout;
    let row = top.lines().find(|line| line.ends_with(&format!(" {function}"))).expect(&top);
    row.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn each_sample_is_pushed_once_though_the_server_fails_at_first() {
    if !have(&["go"]) {
        return;
    }
    let (scratch, (url, requests)) = (with_program(), server(&["503 Service Unavailable"]));
    let before = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos();
    let record = format!(
        "{RECORD} PYROSCOPE_LABELS=env=test,host=a PYROSCOPE_TENANT_ID=team PYROSCOPE_BASIC_AUTH_USER=me \
         PYROSCOPE_BASIC_AUTH_PASSWORD=secret rprof record {EACH_FAULT} --switch-output=500ms --push {url}/base"
    );
    let (mut running, _) = start(&scratch, &record);
    running.step("early 2000");
    let first = requests.recv().unwrap();
    let told = running.finish().succeeded(&record).stderr;
    assert!(
        told.contains("503") && told.contains("works again") && !told.contains("not pushed"),
        "{told}"
    );
    assert!(!told.contains(['\x1b']) && !told.contains("secret"), "{told}");

    let requests = Vec::from_iter([first].into_iter().chain(requests.try_iter()));
    assert!(requests.len() > 1);
    assert_eq!(own_cost(&scratch, &requests, "early"), 2000);
    let mut earliest = before;
    for request in &requests {
        assert!(request.target.starts_with("POST /base/ingest?"), "{}", request.target);
        assert_eq!(request.parameter("name"), "long_run%7Benv%3Dtest%2Chost%3Da%7D");
        assert_eq!(request.headers["authorization"], "Basic bWU6c2VjcmV0");
        assert_eq!(request.headers["x-scope-orgid"], "team");
        let [from, until] =
            ["from", "until"].map(|it| request.parameter(it).parse::<u128>().unwrap());
        assert!(earliest < from && from <= until, "{}", request.target);
        earliest = from;
    }
    assert!(earliest < SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos());
    assert!(
        scratch
            .run("go tool pprof -raw 0.pb.gz")
            .stdout
            .contains("samples/count page_faults/count")
    );
}

#[test]
fn by_default_it_is_a_cpu_profile_without_the_command_line() {
    if !have(&["go"]) {
        return;
    }
    let (scratch, (url, requests)) = (with_program(), server(&[]));
    for (flags, types) in [("", "cpu/nanoseconds"), ("--off-cpu", "wall/nanoseconds")] {
        scratch.run(&format!(
            "echo generated 100 | NO_PROXY=127.0.0.1 RPROF_EVENT= rprof record {flags} --push {url} ./long_run secret"
        ));
        std::fs::write(scratch.path("pushed"), requests.try_iter().next().unwrap().pprof).unwrap();
        let raw = scratch.run("go tool pprof -raw pushed").stdout;
        assert!(
            raw.contains(&format!("samples/count {types}")) && !raw.contains("secret"),
            "{raw}"
        );
    }
}

#[test]
fn a_large_stretch_is_divided_to_suit_the_servers_limits() {
    if !have(&["go"]) || !have_root() {
        return;
    }
    let (scratch, (url, requests)) = (with_program(), server(&[]));
    scratch.run(&format!(
        "echo branch 20000 | NO_PROXY=127.0.0.1 PYROSCOPE_UPLOAD_INTERVAL=1h rprof record {EACH_FAULT} -m 64M --push {url} ./long_run"
    ));
    let requests = Vec::from_iter(requests.try_iter());
    let [first, second] = &requests[..] else { panic!("{} requests", requests.len()) };
    assert_ne!(first.parameter("from")[..13], second.parameter("from")[..13]);
    assert_eq!(own_cost(&scratch, &requests, "leaf"), 20_000);
}

#[test]
fn a_server_that_hangs_or_refuses_costs_the_local_file_nothing() {
    let scratch = with_program();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let (refusing, _) = server(&["401 Unauthorized"; 1000]);
    for (url, said) in [(format!("http://{}", silent.local_addr().unwrap()), ""), (refusing, "401")]
    {
        let line =
            format!("echo early 1000 | {RECORD} rprof record {EACH_FAULT} --push {url} ./long_run");
        let told = scratch.run(&line).stderr;
        assert!(told.contains(said) && told.contains("profiles were not pushed"), "{told}");
        assert!(told.matches("refused").count() <= 1, "{told}");
        assert!((1000..1010).contains(&scratch.recording().samples_in("early").count()));
    }
}
