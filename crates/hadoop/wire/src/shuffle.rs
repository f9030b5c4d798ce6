//! The formats of MapReduce's shuffle: a reducer's request, the index of a map's output, and the reply.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use constant_time_eq::constant_time_eq;
use hawser_model::{ApplicationId, Invalid, require};

use crate::credentials::take_token;
use crate::tokens::sign;
use crate::writable::{put_bytes, put_number};

/// The name under which jobs ask for it.
pub const SERVICE: &str = "mapreduce_shuffle";
/// How every connection begins.
pub const GREETING: [u8; 4] = *b"GET ";
/// A fetcher names at most a few dozen maps in one request.
pub const REQUEST_BYTES: usize = 16 << 10;
/// Fetchers and the service each check that the other sends these.
const SIGNATURE_HEADERS: [(&str, &str); 2] = [("name", "mapreduce"), ("version", "1.0.0")];
/// Each holds a file open. MapReduce asks for 20 at most, and Tez for 75.
const MAPS_PER_FETCH: usize = 128;

/// What the service tells masters of itself.
pub fn service_info(port: u16) -> Vec<u8> {
    u32::from(port).to_be_bytes().into()
}

/// The job's key, from what its launches give the service.
pub fn key_in(mut service_data: &[u8]) -> Result<Vec<u8>, Invalid> {
    let token = take_token(&mut service_data).map_err(|cause| Invalid(format!("the data for {SERVICE}: {cause}")))?;
    Ok(token.password)
}

/// The inverse of [`key_in`].
pub fn service_data(key: &[u8]) -> Vec<u8> {
    let mut data = Vec::new();
    crate::credentials::put_token(&mut data, &crate::pb::Token { password: key.into(), ..Default::default() });
    data
}

/// Signs a request's port and target, and a reply's request.
pub fn signature(key: &[u8], text: &str) -> String {
    STANDARD.encode(sign(key, text.as_bytes()))
}

#[derive(Debug, PartialEq, Eq)]
pub struct Fetch {
    pub application: ApplicationId,
    pub partition: u32,
    /// Each is a plain name.
    pub maps: Vec<String>,
    pub keep_alive: bool,
    target: String,
    signature: String,
}

impl Fetch {
    /// The request at the start of `bytes`, and its length. `None` if it is not all there yet.
    pub fn parse(bytes: &[u8]) -> Result<Option<(Self, usize)>, Invalid> {
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut request = httparse::Request::new(&mut headers);
        let httparse::Status::Complete(length) = request.parse(bytes).map_err(|error| Invalid(error.to_string()))?
        else {
            require!(bytes.len() < REQUEST_BYTES, "the request is over the size limit of {REQUEST_BYTES} bytes");
            return Ok(None);
        };
        let header = |name: &str| {
            let found = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
            found.and_then(|header| std::str::from_utf8(header.value).ok()).unwrap_or_default()
        };
        let target = request.path.filter(|_| request.method == Some("GET")).unwrap_or_default();
        let query =
            target.strip_prefix("/mapOutput?").ok_or_else(|| Invalid("only GET /mapOutput is served here".into()))?;
        require!(
            SIGNATURE_HEADERS.iter().all(|&(name, value)| header(name) == value),
            "this is not a shuffle of version 1.0.0"
        );

        let (mut application, mut partition, mut maps, mut keep_alive) = (None, None, Vec::new(), false);
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            match &*name {
                "job" => {
                    application = value.strip_prefix("job_").and_then(|it| format!("application_{it}").parse().ok())
                }
                "reduce" => partition = value.parse().ok(),
                "map" => maps.extend(value.split(',').map(str::to_owned)),
                "keepAlive" => keep_alive = value.eq_ignore_ascii_case("true"),
                _ => {}
            }
        }
        let is_plain =
            |map: &String| !map.is_empty() && map.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-".contains(&it));
        require!(!maps.is_empty() && maps.iter().all(is_plain), "`map` must list the ids of maps");
        require!(maps.len() <= MAPS_PER_FETCH, "one request may name at most {MAPS_PER_FETCH} maps");
        let fetch = Self {
            application: application.ok_or_else(|| Invalid("`job` must be the id of a job".into()))?,
            partition: partition.ok_or_else(|| Invalid("`reduce` must be the number of a partition".into()))?,
            maps,
            keep_alive,
            target: target.into(),
            signature: header("UrlHash").into(),
        };
        Ok(Some((fetch, length)))
    }

    pub fn is_signed_with(&self, key: &[u8], port: u16) -> bool {
        constant_time_eq(signature(key, &format!("{port}{}", self.target)).as_bytes(), self.signature.as_bytes())
    }

    /// What comes before the maps' parts, which have `length` bytes with their headers.
    pub fn reply_head(&self, key: &[u8], length: u64) -> Vec<u8> {
        head("200 OK", length, self.keep_alive, &format!("ReplyHash: {}\r\n", signature(key, &self.signature)))
    }
}

fn head(status: &str, length: u64, keep_alive: bool, more: &str) -> Vec<u8> {
    let connection = if keep_alive { "keep-alive\r\nKeep-Alive: timeout=5" } else { "close" };
    let ours = SIGNATURE_HEADERS.map(|(name, value)| format!("{name}: {value}\r\n")).concat();
    format!("HTTP/1.1 {status}\r\n{ours}Content-Length: {length}\r\nConnection: {connection}\r\n{more}\r\n").into()
}

#[derive(Clone, Copy, Debug)]
pub enum Refusal {
    Malformed,
    NotSigned,
    /// The fetcher comes back in a second.
    Busy,
    /// After a few of these the map is run again.
    Unreadable,
}

impl Refusal {
    pub fn reply(self, cause: &str) -> Vec<u8> {
        let (status, more) = match self {
            Self::Malformed => ("400 Bad Request", ""),
            Self::NotSigned => ("401 Unauthorized", ""),
            // Fetchers read this in milliseconds.
            Self::Busy => ("429 Too Many Requests", "Retry-After: 1000\r\n"),
            Self::Unreadable => ("500 Internal Server Error", ""),
        };
        let more = format!("Content-Type: text/plain; charset=utf-8\r\nX-Content-Type-Options: nosniff\r\n{more}");
        [head(status, cause.len() as u64, false, &more), cause.into()].concat()
    }
}

/// Where one partition is in a map's output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub offset: u64,
    pub raw_length: u64,
    pub stored_length: u64,
}

impl Segment {
    pub const BYTES: usize = 24;

    /// `index` is the whole of a map's index file: a segment for each partition, and their checksum.
    pub fn find(index: &[u8], partition: u32) -> Result<Self, Invalid> {
        let whole = index
            .split_last_chunk()
            .filter(|(body, sum)| u64::from(crc32fast::hash(body)) == u64::from_be_bytes(**sum));
        let (segments, _) = whole.ok_or_else(|| Invalid("its index fails its checksum".into()))?;
        let entry = segments.as_chunks().0.get(partition as usize);
        Self::decode(entry.ok_or_else(|| Invalid(format!("it has no partition {partition}")))?)
    }

    /// One entry of an index.
    pub fn decode(entry: &[u8; Self::BYTES]) -> Result<Self, Invalid> {
        let numbers = entry.as_chunks().0;
        let [offset, raw_length, stored_length] = [0, 1, 2].map(|at| u64::from_be_bytes(numbers[at]));
        require!(offset.max(raw_length).max(stored_length) <= i64::MAX as u64, "its index has a negative number");
        Ok(Self { offset, raw_length, stored_length })
    }

    /// What comes before the segment's bytes in a reply.
    pub fn header(&self, map: &str, partition: u32) -> Vec<u8> {
        let mut header = Vec::new();
        put_bytes(&mut header, map.as_bytes());
        [self.stored_length, self.raw_length, partition.into()].into_iter().for_each(|it| put_number(&mut header, it));
        header
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(query: &str) -> String {
        format!("GET /mapOutput?{query} HTTP/1.1\r\nname: mapreduce\r\nversion: 1.0.0\r\nUrlHash: x\r\n\r\n")
    }

    #[test]
    fn a_map_cannot_be_named_out_of_its_jobs_folder() {
        let fetch = Fetch::parse(request("job=job_5_0002&dag=1&reduce=3&map=a_1,b_2").as_bytes()).unwrap().unwrap().0;
        assert_eq!((fetch.application.number, fetch.partition, fetch.maps), (2, 3, vec!["a_1".into(), "b_2".into()]));
        for map in ["..", "a/b", "%2e%2e%2fx", "", "a,", &["a"; 129].join(",")] {
            assert!(Fetch::parse(request(&format!("job=job_5_2&reduce=0&map={map}")).as_bytes()).is_err(), "{map}");
        }
    }

    #[test]
    fn an_endless_request_is_refused() {
        let start = "GET /mapOutput?map=";
        assert_eq!(Fetch::parse(start.as_bytes()), Ok(None));
        assert!(Fetch::parse(format!("{start}{}", "a".repeat(REQUEST_BYTES)).as_bytes()).is_err());
    }
}
