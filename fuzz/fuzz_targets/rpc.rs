//! A whole connection, to a server that lets everyone in and reads each call as a launch; and a server's side of one,
//! to the client.
#![no_main]

use hawser_hadoop_wire::rpc::{Call, Connection, Endpoint, serve};
use hawser_hadoop_wire::{Exception, pb, protocol};
use hawser_model::Resources;
use tokio::io::{join, sink};

struct Open;

impl Endpoint for Open {
    type Caller = ();

    fn recognise(&self, identifier: &[u8]) -> Result<((), Vec<u8>), Exception> {
        Ok(((), identifier.into()))
    }

    fn admit_stranger(&self, _: &str) -> Result<(), Exception> {
        Ok(())
    }

    async fn answer(&self, (): &(), call: Call) -> Result<Vec<u8>, Exception> {
        drop(call.request().map(|size: pb::Size| Resources::try_from(&size)));
        let launch = call.request::<pb::Launch>()?.into_spec(true)?;
        launch.validate()?;
        assert!(pb::Launch::from_spec(&launch).unwrap().into_spec(true).unwrap() == launch);
        Ok(Vec::new())
    }
}

/// A connection up to its first call's body, which no fuzzer would find by itself.
async fn calling_with(body: &[u8]) -> Vec<u8> {
    struct Raw<'a>(&'a [u8]);
    impl prost::Message for Raw<'_> {
        fn encode_raw(&self, buffer: &mut impl prost::bytes::BufMut) {
            buffer.put_slice(self.0);
        }
        fn merge_field(
            &mut self,
            _: u32,
            _: prost::encoding::WireType,
            _: &mut impl prost::bytes::Buf,
            _: prost::encoding::DecodeContext,
        ) -> Result<(), prost::DecodeError> {
            unreachable!("it is only written")
        }
        fn encoded_len(&self) -> usize {
            self.0.len()
        }
        fn clear(&mut self) {}
    }
    let mut sent = Vec::new();
    let mut connection = Connection::open(join(&[][..], &mut sent), protocol::CLIENT, None, [0; 24]).await.unwrap();
    drop(connection.call::<pb::Nothing>("call", &Raw(body)).await);
    sent
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
        let framed = calling_with(bytes).await;
        let by_sasl = [b"hrpc\x09\x00\xdf", bytes].concat();
        for input in [bytes, &by_sasl, &framed, &[&calling_with(&[]).await, bytes].concat()] {
            serve(join(input, sink()), &Open, [0; 24]).await;
        }
        drop(Connection::open(join(bytes, sink()), protocol::CLIENT, Some(&pb::Token::default()), [0; 24]).await);
    });
});
