//! `--restd`, against a stand-in on loopback that serves the real service's recorded replies.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Output};
use std::sync::{Arc, Mutex};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/pool");

struct Request {
    path: String,
    query: BTreeMap<String, String>,
    authorization: Option<String>,
}

/// A status and a body, or `None` to say nothing until the client gives up.
type Reply = Option<(u16, String)>;

fn recorded(name: &str) -> Vec<Value> {
    serde_json::from_str(&std::fs::read_to_string(format!("{SAMPLES}/{name}")).unwrap()).unwrap()
}

fn listing(mut rows: Vec<Value>, request: &Request) -> Reply {
    if let Some(projection) = request.query.get("projection").map(|list| list.to_lowercase()) {
        for ad in rows.iter_mut().filter_map(|row| row["classad"].as_object_mut()) {
            ad.retain(|name, _| projection.split(',').any(|asked| asked == name));
        }
    }
    Some((200, Value::from(rows).to_string()))
}

/// The jobs, all of them procs 0, in the range of ids that the request's constraint gives.
fn in_range(mut jobs: Vec<Value>, request: &Request) -> Vec<Value> {
    let constraint = &request.query["constraint"];
    let bound = |sign: &str| {
        let number = |name: &str| {
            let rest = constraint.split(&format!("{name} {sign} ")).nth(1)?;
            rest.split([' ', ')']).next()?.parse::<i64>().ok()
        };
        number("ClusterId").zip(number("ProcId"))
    };
    jobs.retain(|row| {
        let id = (row["classad"]["clusterid"].as_i64().unwrap(), 0);
        bound(">").is_none_or(|above| id > above) && bound("<").is_none_or(|below| id < below)
    });
    jobs
}

/// `count` copies of the starved job, in no order.
fn starved(count: i64) -> Vec<Value> {
    let rows = recorded("jobs.restd.json");
    let model = rows.iter().find(|row| row["classad"]["clusterid"] == 3).unwrap();
    let copy = |cluster: i64| {
        let mut row = model.clone();
        row["classad"]["clusterid"] = json!(cluster);
        row["classad"]["globaljobid"] = json!(format!("cm.lab#{cluster}.0#1"));
        row
    };
    let mut jobs: Vec<_> = (1..=count).map(copy).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut jobs);
    jobs
}

/// The sample pool, whose one schedd says that it has three idle jobs.
fn sample(request: &Request) -> Reply {
    let rows = match (&*request.path, request.query.get("query").map(String::as_str)) {
        ("/v1/status", Some("startd")) => recorded("slots.restd.json"),
        ("/v1/status", Some("schedd")) => {
            vec![json!({"classad": {"name": "alice@cm.lab", "totalidlejobs": 3}})]
        }
        ("/v1/jobs/alice@cm.lab", _) => recorded("jobs.restd.json"),
        _ => return Some((404, "{}".to_owned())),
    };
    listing(rows, request)
}

fn is_for_jobs(request: &Request) -> bool {
    request.path.starts_with("/v1/jobs")
}

fn answer(stream: impl Read + Write, handle: &mut impl FnMut(&Request) -> Reply) -> Option<()> {
    let mut stream = BufReader::new(stream);
    let head: Vec<_> =
        stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let url = reqwest::Url::parse(&format!("http://x{}", head.first()?.split(' ').nth(1)?)).ok()?;
    let authorization = head.iter().find_map(|line| line.strip_prefix("authorization: "));
    let request = Request {
        path: url.path().to_owned(),
        query: url.query_pairs().into_owned().collect(),
        authorization: authorization.map(str::to_owned),
    };
    let Some((status, body)) = handle(&request) else {
        return stream.read(&mut [0]).ok().map(drop);
    };
    let headers = format!("Content-Length: {}\r\nConnection: close", body.len());
    write!(stream.get_mut(), "HTTP/1.1 {status} \r\n{headers}\r\n\r\n{body}").ok()?;
    stream.get_mut().flush().ok()
}

fn serve_with(
    tls: Option<Arc<rustls::ServerConfig>>,
    mut handle: impl FnMut(&Request) -> Reply + Send + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let scheme = if tls.is_some() { "https" } else { "http" };
    let url = format!("{scheme}://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            match tls.clone().map(|config| rustls::ServerConnection::new(config).unwrap()) {
                Some(tls) => answer(rustls::StreamOwned::new(tls, socket), &mut handle),
                None => answer(socket, &mut handle),
            };
        }
    });
    url
}

fn serve(handle: impl FnMut(&Request) -> Reply + Send + 'static) -> String {
    serve_with(None, handle)
}

/// Runs `plan` with no HTCondor tools on its `PATH`, in a folder that has a `token`.
fn plan_with(url: &str, timeout: &str, flags: &[&str]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    let policy = std::fs::read_to_string(format!("{SAMPLES}/policy.toml")).unwrap();
    let policy = policy.replace("[control]", &format!("[control]\ntimeout = \"{timeout}\""));
    std::fs::write(folder.path().join("policy.toml"), policy).unwrap();
    std::fs::write(folder.path().join("token"), "# ours\r\nopen-sesame\r\n").unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_slotwright"));
    command
        .args(["plan", "-vv", "--format=json", "--policy=policy.toml", "--restd", url])
        .args(flags);
    command.current_dir(folder.path()).env("PATH", folder.path()).output().unwrap()
}

fn plan(url: &str, flags: &[&str]) -> Output {
    plan_with(url, "1m", flags)
}

#[track_caller]
fn success(output: Output) -> Value {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[track_caller]
fn failure(output: Output, status: i32) -> String {
    let message = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(status), "{message}");
    message
}

#[track_caller]
fn assert_is_the_samples_plan(output: Output) {
    let plan = success(output);
    let verdicts: Vec<_> =
        plan["demand"].as_array().unwrap().iter().map(|it| &it["verdict"]).collect();
    assert_eq!(verdicts, ["blocked", "too_large", "unmatched"]);
    assert_eq!(plan["changes"][0]["node"], "a.lab");
    assert_eq!(plan["changes"][0]["to"], json!({"slim": 1, "fat": 1}));
    assert_eq!(plan["pool"]["unheard"], json!([]));
}

#[test]
fn the_recorded_replies_give_the_samples_plan_from_projections_alone() {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = asked.clone();
    let url = serve(move |request| {
        if request.query.get("query").is_none_or(|kind| kind != "accounting") {
            log.lock().unwrap().push(request.query.get("projection").cloned());
        }
        sample(request)
    });
    assert_is_the_samples_plan(plan(&url, &[]));
    let light =
        |list: &Option<String>| list.as_ref().is_some_and(|list| !list.contains("Environment"));
    assert!(asked.lock().unwrap().iter().all(light));
}

#[test]
fn the_token_is_sent_and_never_shown() {
    let url = serve(|request| match request.authorization.as_deref() {
        Some("Bearer open-sesame") => sample(request),
        _ => Some((401, String::new())),
    });
    assert_is_the_samples_plan(plan(&url, &["--restd-token-file=token"]));
    assert!(failure(plan(&url, &[]), 1).contains("401 Unauthorized: it wants a token"));

    let echo = serve(|request| Some((400, format!("bad header {:?}", request.authorization))));
    let message = failure(plan(&echo, &["--restd-token-file=token"]), 1);
    assert!(message.contains("bad header") && !message.contains("sesame"), "{message}");
}

#[test]
fn bad_arguments_are_refused_before_any_request() {
    let url = serve(|_| panic!("a request was made"));
    let cases = [
        (plan("127.0.0.1:1", &[]), "must be like https://"),
        (plan(&url.replace("//", "//me:sesame@"), &[]), "must not hold a user or password"),
        (plan(&url, &["--restd-token-file=absent"]), "absent: "),
        (plan(&url, &["--restd-token-file=policy.toml"]), "expected one token"),
        (plan(&url, &["--restd-ca-file=token"]), "expected certificates"),
    ];
    for (output, cause) in cases {
        let message = failure(output, 2);
        assert!(message.contains(cause) && !message.contains("sesame"), "{message}");
    }
}

#[test]
fn a_passing_fault_is_tried_again_and_a_lasting_one_fails() {
    let failing = |mut times: u32| {
        serve(move |request| match times.checked_sub(1) {
            Some(left) => {
                times = left;
                Some((503, r#"{"message": "collector is away"}"#.to_owned()))
            }
            None => sample(request),
        })
    };
    assert_is_the_samples_plan(plan(&failing(2), &[]));
    assert!(failure(plan(&failing(3), &[]), 1).contains("collector is away"));
}

#[test]
fn a_service_that_hangs_is_given_up_on() {
    assert!(failure(plan_with(&serve(|_| None), "1s", &[]), 1).contains("no answer within 1s"));
}

#[test]
fn a_schedd_whose_jobs_cannot_be_had_is_unheard() {
    for (status, body) in
        [(400, "{}"), (200, ""), (200, "<html>"), (200, r#"[{"classad": {"a": 1}"#)]
    {
        let url = serve(move |request| match is_for_jobs(request) {
            true => Some((status, body.to_owned())),
            false => sample(request),
        });
        let unheard = success(plan(&url, &[]))["pool"]["unheard"].to_string();
        assert!(unheard.starts_with("[\"alice@cm.lab: "), "{body}: {unheard}");
    }
}

fn limited(jobs: i64, most: usize) -> Value {
    let jobs = starved(jobs);
    let url = serve(move |request| match is_for_jobs(request) {
        true => listing(in_range(jobs.clone(), request).into_iter().take(most).collect(), request),
        false => sample(request),
    });
    success(plan(&url, &[]))["pool"].take()
}

#[test]
fn a_list_that_is_cut_short_is_fetched_in_pages() {
    for (jobs, most) in [(1, 9), (2, 9), (9, 9), (10, 9), (60, 9), (5, 1)] {
        let pool = limited(jobs, most);
        assert_eq!((&pool["idle_jobs"], &pool["unheard"]), (&json!(jobs), &json!([])), "{most}");
    }
}

#[test]
fn a_list_that_cannot_be_completed_is_never_taken_for_the_queue() {
    assert!(limited(200, 2)["unheard"].to_string().contains("raise RESTD_MAX_JOBS"));
    let cache = serve(|request| match is_for_jobs(request) {
        true => listing(starved(2), request),
        false => sample(request),
    });
    let unheard = success(plan(&cache, &[]))["pool"]["unheard"].to_string();
    assert!(unheard.contains("cut short: 2 of 3 idle jobs"), "{unheard}");
}

/// Writes `cert.pem` for 127.0.0.1.
fn self_signed(folder: &Path) -> rustls::ServerConfig {
    let args = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key.pem \
                -out cert.pem -subj /CN=test -addext subjectAltName=IP:127.0.0.1 \
                -addext basicConstraints=critical,CA:FALSE";
    Command::new("openssl").args(args.split_whitespace()).current_dir(folder).output().unwrap();
    let certificate = CertificateDer::from_pem_file(folder.join("cert.pem")).unwrap();
    let key = PrivateKeyDer::from_pem_file(folder.join("key.pem")).unwrap();
    #[allow(deprecated, reason = "ring is the provider that the HTTP client is built with")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider);
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    config.with_single_cert(vec![certificate], key).unwrap()
}

#[test]
#[ignore = "needs openssl"]
fn a_certificate_is_trusted_only_once_it_is_given() {
    let folder = tempfile::tempdir().unwrap();
    let config = self_signed(folder.path());
    let url = serve_with(Some(Arc::new(config)), sample);
    assert!(failure(plan(&url, &[]), 1).contains("invalid peer certificate"));
    let ca = format!("--restd-ca-file={}", folder.path().join("cert.pem").display());
    assert_is_the_samples_plan(plan(&url, &[&ca]));
}

/// The sample pool and job 99.0, which has these attributes and reads the first.
fn with_odd_job(attributes: Vec<(String, Value)>) -> (Value, Vec<String>) {
    let mut odd = starved(1).remove(0);
    odd["classad"]["clusterid"] = json!(99);
    odd["classad"]["requirements"] = json!(format!("/Expr(MY.{} =!= 0)/", attributes[0].0));
    odd["classad"].as_object_mut().unwrap().extend(attributes);
    let jobs = [recorded("jobs.restd.json"), vec![odd]].concat();
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = asked.clone();
    let url = serve(move |request| {
        if !is_for_jobs(request) {
            return sample(request);
        }
        log.lock().unwrap().push(request.query.get("projection").cloned().unwrap_or_default());
        listing(jobs.clone(), request)
    });
    let mut plan = success(plan(&url, &[]));
    let demand = plan["demand"].as_array_mut().unwrap();
    let odd = demand.remove(demand.iter().position(|it| it["example"] == "99.0").unwrap());
    let verdicts: Vec<_> = demand.iter().map(|it| &it["verdict"]).collect();
    assert_eq!(verdicts, ["blocked", "too_large", "unmatched"]);
    assert_eq!((&plan["pool"]["idle_jobs"], &plan["pool"]["unheard"]), (&json!(4), &json!([])));
    (odd, std::mem::take(&mut asked.lock().unwrap()))
}

fn chain(length: usize) -> Vec<(String, Value)> {
    let link = |n: usize| (format!("a{n}"), json!(format!("/Expr(a{})/", n + 1)));
    (1..length).map(link).chain([(format!("a{length}"), json!(1))]).collect()
}

#[test]
fn a_chain_of_sixteen_attributes_costs_only_its_job() {
    let (odd, _) = with_odd_job(chain(16));
    assert_eq!(
        odd["reason"],
        "it cannot be judged: it reads a chain of more than the limit of 8 attributes"
    );
    assert_eq!(with_odd_job(chain(8)).0["verdict"], "runnable");
}

#[test]
fn a_job_that_reads_many_names_does_not_make_whole_ads_be_fetched() {
    let names: Vec<_> = (0..400).map(|n| format!("name{n}")).collect();
    let (odd, asked) =
        with_odd_job(vec![("a".into(), json!(format!("/Expr({})/", names.join("+"))))]);
    assert_eq!(odd["verdict"], "unknown");
    assert!(asked.iter().all(|list| !list.is_empty() && !list.contains("name1")));
}

#[test]
fn a_wrapper_inside_a_job_forges_nothing() {
    let forged = json!({"jobcount": 1_000_000, "jobstatus": 1, "user": "victim@lab"});
    assert_eq!(with_odd_job(vec![("classad".into(), forged)]).0["verdict"], "unknown");
}
