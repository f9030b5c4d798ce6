#![no_main]

use hawser_hadoop_wire::tokens::{Key, claim};
use hawser_hadoop_wire::{Credentials, pb};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(mut all) = Credentials::read(&[b"HDTS", bytes].concat()) {
        assert!(Credentials::read(&all.write()).unwrap() == all);
        all.remove_ours(true);
    }
    drop(claim(bytes));
    let key = Key([0; 32]);
    key.open_container_token(&pb::Token {
        password: key.password(bytes),
        identifier: bytes.into(),
        ..Default::default()
    });
});
