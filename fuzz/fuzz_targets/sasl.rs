#![no_main]

use hawser_hadoop_wire::sasl::{Challenge, answer};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let challenge = Challenge::new([0; 24]);
    for text in [bytes, &[b"cnonce=a,digest-uri=b,response=c,username=", bytes].concat()] {
        assert!(challenge.read(text).ok().and_then(|it| it.check(b"secret")).is_none());
    }
    drop(answer(&[b"nonce=", bytes].concat(), b"who", b"secret", [0; 24]));
    let (text, proof) = answer(&challenge.text(), bytes, bytes, [1; 24]).unwrap();
    assert_eq!(challenge.read(&text).unwrap().check(bytes), Some(proof));
});
