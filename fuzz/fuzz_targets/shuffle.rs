#![no_main]

use hawser_hadoop_wire::shuffle::{Fetch, Segment, key_in};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let rest = b" HTTP/1.1\r\nname: mapreduce\r\nversion: 1.0.0\r\n\r\n";
    for request in [bytes, &[b"GET /mapOutput?job=job_1_1&reduce=0&map=", bytes, rest].concat()] {
        if let Ok(Some((fetch, length))) = Fetch::parse(request) {
            assert!(length <= request.len() && !fetch.is_signed_with(b"key", 1));
            assert!(fetch.maps.iter().all(|map| !map.is_empty() && !map.contains(['/', '.', '\0'])));
        }
    }
    drop(key_in(bytes));
    let index = [bytes, &u64::from(crc32fast::hash(bytes)).to_be_bytes()].concat();
    drop(Segment::find(&index, bytes.len() as u32 % 3).map(|segment| segment.header("map", 0)));
});
