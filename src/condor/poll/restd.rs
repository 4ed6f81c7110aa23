//! Asks the daemons through `htcondor-restd`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::header::{AUTHORIZATION, HeaderValue};
use reqwest::{Certificate, Client, StatusCode, Url};

use super::schedds::{IN_SCHEDDS, IN_SUBMITTERS};
use super::{Ads, Daemons, joined, parse_expected};
use crate::classad::{Ad, Expected, Wrapping};
use crate::condor::read::{
    self, Accounting, CHECKPOINTS, Fields, IDLE, JobId, Limits, Names, Schedd,
};
use crate::condor::tools::brief;
use crate::condor::version::Version;
use crate::input;
use crate::pool::{Figure, PoolError, Unread};

/// The pause before each further try. The next poll is the retry after these.
const BACK_OFF: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];

/// Gunicorn, which usually serves it, refuses a request line of over 4,094 bytes.
const MAX_PROJECTION_BYTES: usize = 3000;

/// Of those, what one owner's jobs may add: about 80 names.
const MAX_OWNER_NAME_BYTES: usize = 1500;

/// The service does not follow references, so each link of a chain costs another reading of every
/// queue. HTCondor's own longest has three.
const MAX_CHAIN: usize = 8;

/// The most requests for one schedd's jobs. Each makes the schedd go through its whole queue.
const PAGES: usize = 64;

const NO_SETTINGS: &str = "the REST service does not tell a daemon's settings";

pub struct Restd {
    client: Client,
    base: Url,
    /// Read for each request, so that the token can be replaced while we run.
    token_file: Option<PathBuf>,
    timeout: Duration,
}

struct Failure {
    cause: String,
    transient: bool,
}

impl Restd {
    /// `ca_file` holds certificates to trust beside the system's. The error is about the arguments.
    pub fn new(
        url: &str,
        token_file: Option<&Path>,
        ca_file: Option<&Path>,
        timeout: Duration,
    ) -> Result<Self, String> {
        let base = (Url::parse(url).ok())
            .filter(|url| ["http", "https"].contains(&url.scheme()))
            .ok_or("the REST service's URL must be like https://cm.example.org:9680")?;
        if base.password().is_some() || !base.username().is_empty() {
            return Err("the URL must not hold a user or password: use a token file".to_owned());
        }
        if let Some(path) = token_file {
            bearer(path)?;
            if base.scheme() == "http" && !is_loopback(&base) {
                return Err(format!(
                    "a token would cross the network in the clear to {base}: use https"
                ));
            }
        }
        // A redirect could carry the token elsewhere, or lead to a login page.
        let mut client = Client::builder()
            .user_agent(concat!("slotwright/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .timeout(timeout);
        if is_loopback(&base) {
            client = client.no_proxy();
        }
        for certificate in ca_file.map(certificates).transpose()?.unwrap_or_default() {
            client = client.add_root_certificate(certificate);
        }
        let client =
            client.build().map_err(|error| format!("cannot set up TLS: {}", chain(&error)))?;
        Ok(Self { client, base, token_file: token_file.map(Path::to_owned), timeout })
    }

    async fn get(&self, path: &[&str], query: &[(&str, &str)], expected: Expected) -> Ads {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(path);
        }
        let place = format!("{}{}", url.origin().ascii_serialization(), url.path());
        url.query_pairs_mut().extend_pairs(query.iter().filter(|(_, value)| !value.is_empty()));
        let mut pauses = BACK_OFF.iter();
        loop {
            match self.try_get(url.clone()).await {
                Ok(body) => return parse_expected(body, &place, expected).await,
                Err(failure) => match pauses.next().filter(|_| failure.transient) {
                    Some(pause) => tokio::time::sleep(*pause).await,
                    None => return Err(PoolError(format!("{place}: {}", failure.cause))),
                },
            }
        }
    }

    async fn try_get(&self, url: Url) -> Result<Vec<u8>, Failure> {
        let lasting = |cause| Failure { cause, transient: false };
        let broken = |error: reqwest::Error| match error.is_timeout() {
            // A service that is too slow is not helped by being asked again.
            true => {
                lasting(format!("no answer within {}", humantime::format_duration(self.timeout)))
            }
            false => Failure { cause: chain(&error.without_url()), transient: true },
        };
        let token = self.token_file.as_deref().map(bearer).transpose().map_err(lasting)?;
        let mut request = self.client.get(url);
        if let Some((_, header)) = &token {
            request = request.header(AUTHORIZATION, header);
        }
        let mut response = request.send().await.map_err(broken)?;
        let (status, mut body) = (response.status(), Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            if (body.len() + chunk.len()) as u64 > input::MAX_HELD_BYTES {
                return Err(lasting(input::too_large(input::MAX_HELD_BYTES).to_string()));
            }
            body.extend_from_slice(&chunk);
        }
        match status {
            // An empty reply must not pass for an empty list.
            StatusCode::OK if body.trim_ascii_start().starts_with(b"[") => Ok(body),
            StatusCode::OK => Err(lasting("the reply is not a list of ads".to_owned())),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(lasting(match token {
                Some(_) => format!("{status}: the token was refused"),
                None => format!("{status}: it wants a token"),
            })),
            _ => {
                let mut said = String::from_utf8_lossy(&body).into_owned();
                if let Some((token, _)) = token {
                    said = said.replace(&token, "[secret]");
                }
                Err(Failure {
                    cause: format!("{status} {}", brief(said.as_bytes())).trim_end().to_owned(),
                    transient: status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS,
                })
            }
        }
    }

    async fn status(&self, kind: &str, projection: &str) -> Ads {
        let query = [("query", kind), ("projection", projection)];
        self.get(&["status"], &query, read::expect_slots(Wrapping::Wrapped)).await
    }

    /// The last resort where constraints are ignored, as by a cache. The schedd's own count can be
    /// minutes old, so it may take a whole list for a short one.
    async fn check_count(&self, schedd: &str, jobs: &[Ad]) -> Result<(), PoolError> {
        let schedds = self.status("schedd", "Name,TotalIdleJobs").await?;
        let own = schedds.iter().find(|ad| ad.text("Name").as_deref() == Some(schedd));
        let said = own.and_then(|ad| ad.amount("TotalIdleJobs")).unwrap_or(0);
        let idle = jobs.iter().filter(|ad| ad.integer("JobStatus") == Some(IDLE)).count();
        if (idle as u64) < said {
            return Err(PoolError(format!(
                "the job list is cut short: {idle} of {said} idle jobs"
            )));
        }
        Ok(())
    }

    /// `RESTD_MAX_JOBS` cuts a list short without saying so. A reply is known to be whole only if
    /// another was longer, so the ids come first, and a range that is as long is halved.
    async fn all(&self, schedd: &str, wanted: &str, attributes: Option<&Names>) -> Ads {
        let id = |ad: &Ad| JobId::range(ad).unwrap_or_default().0;
        let mut ids: Vec<_> = self
            .page(schedd, wanted, (None, None), "ClusterId,ProcId")
            .await?
            .iter()
            .map(id)
            .collect();
        ids.sort_unstable();
        let Some(&middle) = ids.get(ids.len() / 2) else { return Ok(Vec::new()) };
        let mut longest = ids.len();
        let before_middle = JobId(middle.0, middle.1.saturating_sub(1));
        let mut spans = vec![(Some(before_middle), None), (None, Some(middle))];
        let (projection, mut jobs) = (projection(attributes), Vec::new());
        let mut heeds_ranges = true;
        for _ in 0..PAGES {
            let Some(span @ (above, below)) = spans.pop() else { break };
            let mut page = self.page(schedd, wanted, span, &projection).await?;
            let length = page.len();
            page.retain(|ad| Some(id(ad)) > above && below.is_none_or(|below| id(ad) < below));
            heeds_ranges &= page.len() == length;
            if length < longest || !heeds_ranges {
                jobs.extend(page);
                continue;
            }
            longest = length;
            page.sort_by_key(id);
            let middle = page.swap_remove(length / 2);
            spans.extend([(Some(id(&middle)), below), (above, Some(id(&middle)))]);
            jobs.push(middle);
        }
        if !spans.is_empty() {
            let cause = format!("the REST service cuts the job list short at {longest} jobs");
            return Err(PoolError(format!("{cause}: raise RESTD_MAX_JOBS")));
        }
        if !heeds_ranges {
            self.check_count(schedd, &jobs).await?;
        }
        Ok(jobs)
    }

    /// The wanted jobs whose ids lie between the two, which are themselves left out.
    async fn page(
        &self,
        schedd: &str,
        wanted: &str,
        (above, below): Span,
        projection: &str,
    ) -> Ads {
        let mut constraint = wanted.to_owned();
        for (sign, JobId(cluster, proc)) in
            [('>', above), ('<', below)].into_iter().filter_map(|(sign, id)| Some((sign, id?)))
        {
            let within = format!("ClusterId == {cluster} && ProcId {sign} {proc}");
            constraint += &format!(" && (ClusterId {sign} {cluster} || {within})");
        }
        let query = [("constraint", &*constraint), ("projection", projection)];
        self.get(&["jobs", schedd], &query, read::expect_jobs(Wrapping::Wrapped)).await
    }
}

type Span = (Option<JobId>, Option<JobId>);

impl Daemons for Restd {
    const GROUPS: bool = false;
    const MAX_LIST_BYTES: usize = MAX_PROJECTION_BYTES;
    const JOB_LIMITS: Limits = Limits { name_bytes: MAX_OWNER_NAME_BYTES, chain: MAX_CHAIN };

    async fn slots(&self, attributes: Option<&Names>) -> Ads {
        self.status("startd", &projection(attributes)).await
    }

    async fn schedds(&self) -> Ads {
        self.status("schedd", IN_SCHEDDS).await
    }

    async fn jobs(
        &self,
        schedd: &str,
        attributes: Option<&Names>,
        _: &[crate::pool::Expedited],
    ) -> Ads {
        self.all(schedd, &read::wanted(), attributes).await
    }

    async fn checkpointing(&self, schedd: &str) -> Ads {
        let names = CHECKPOINTS.iter().chain(&["ClusterId", "ProcId", "JobStatus", "RemoteHost"]);
        self.all(schedd, &read::checkpointing(), Some(&names.map(|it| (*it).into()).collect()))
            .await
    }

    async fn submitters(&self) -> Ads {
        self.status("submitter", IN_SUBMITTERS).await
    }

    async fn limits(&self, ad: &Ad, _: bool, _: &mut Schedd) -> Result<(), PoolError> {
        match Version::of(ad) >= Some(Version::USER_CAPS) {
            true => Err(PoolError(NO_SETTINGS.to_owned())),
            false => Ok(()),
        }
    }

    async fn accounting(&self, jobs: &[Ad], _: &[String]) -> Accounting {
        let records = self.status("accounting", "").await;
        let mut accounting = Accounting::of_records(records.as_deref().unwrap_or_default());
        let mut lose = |what, cause: &str| {
            accounting.unread.push(Unread { what, cause: cause.to_owned() });
        };
        match &records {
            Ok(ads) if ads.is_empty() => lose(Figure::Priorities, "the collector has none"),
            Ok(_) => {}
            Err(PoolError(cause)) => lose(Figure::Priorities, cause),
        }
        if jobs.iter().any(|ad| ad.text("ConcurrencyLimits").is_some_and(|it| !it.is_empty())) {
            lose(Figure::Limits, NO_SETTINGS);
        }
        lose(Figure::Preemption, NO_SETTINGS);
        accounting
    }
}

/// Empty for every attribute.
fn projection(attributes: Option<&Names>) -> String {
    attributes.map(joined).unwrap_or_default()
}

/// The token in the file, and the header that carries it.
fn bearer(path: &Path) -> Result<(String, HeaderValue), String> {
    let name = path.display();
    let text = std::fs::read_to_string(path).map_err(|error| format!("{name}: {error}"))?;
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let tokens: Vec<_> = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    let unfit = || format!("{name}: expected one token, on a line of its own");
    let [token] = tokens[..] else { return Err(unfit()) };
    let mut header = HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| unfit())?;
    header.set_sensitive(true);
    Ok((token.to_owned(), header))
}

fn certificates(path: &Path) -> Result<Vec<Certificate>, String> {
    let name = path.display();
    let pem = std::fs::read(path).map_err(|error| format!("{name}: {error}"))?;
    let found = Certificate::from_pem_bundle(&pem).ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| format!("{name}: expected certificates in PEM form"))
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
}

/// The HTTP client's own words are only "error sending request".
fn chain(error: &(dyn Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |&error| error.source()).last();
    root.unwrap_or(error).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_not_sent_in_the_clear_beyond_this_host() {
        let token = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&token, "t").unwrap();
        let refusal = |url| Restd::new(url, Some(token.path()), None, Duration::ZERO).err();
        assert!(refusal("http://cm.invalid").unwrap().ends_with("use https"));
        assert_eq!(["https://cm.invalid", "http://[::1]:9"].map(refusal), [None, None]);
    }
}
