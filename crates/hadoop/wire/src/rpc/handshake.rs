//! How a server learns who calls: SASL if the caller begins it, and then the caller's introduction.

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

use super::server::{End, Wire};
use super::{Endpoint, GREETING, INTRODUCTION, SASL, SIMPLE_METHOD, TOKEN_METHOD, VERSION, take_message};
use crate::pb::reply_header::Fault;
use crate::pb::sasl::{Method, Step};
use crate::sasl::{Challenge, MECHANISM, REALM};
use crate::{Class, pb};

/// Also gives the one protocol that a caller without a token may use.
pub(super) async fn identify<S: AsyncRead + AsyncWrite + Unpin, E: Endpoint>(
    wire: &mut Wire<S>,
    endpoint: &E,
    random: [u8; 24],
) -> Result<(E::Caller, Option<String>), End> {
    let mut preamble = [0; 7];
    wire.frames.get_mut().read_exact(&mut preamble).await.map_err(|_| End::Closed)?;
    let [greeting @ .., version, _class, authentication] = preamble;
    if (greeting, version) != (GREETING, VERSION) {
        let cause = format!("this is version {VERSION} of Hadoop RPC, and the caller speaks {version}");
        return Err(End::Fatal(Fault::BadVersion, Class::Unsupported.with(cause)));
    }
    let known = match i32::from(authentication as i8) {
        SASL => authenticate(wire, endpoint, Challenge::new(random)).await?,
        _ => None,
    };
    let introduction: pb::Introduction = take_message(&mut expect(wire, INTRODUCTION).await?.1)?;
    match known {
        Some(caller) => Ok((caller, None)),
        None => {
            let caller = endpoint.admit_stranger(&introduction.protocol).map_err(End::not_allowed)?;
            Ok((caller, Some(introduction.protocol)))
        }
    }
}

async fn expect<S: AsyncRead + AsyncWrite + Unpin>(
    wire: &mut Wire<S>,
    call: i32,
) -> Result<(pb::CallHeader, Bytes), End> {
    match wire.next().await? {
        (header, rest) if header.call == call => Ok((header, rest)),
        _ => Err(End::Fatal(
            Fault::BadHeader,
            Class::IllegalArgument.with("a call came before its connection was set up"),
        )),
    }
}

/// `None` if the caller has no token for us. It is offered that choice so that it can be told how to get one: otherwise
/// it would fail by itself, and try again for minutes.
async fn authenticate<S: AsyncRead + AsyncWrite + Unpin, E: Endpoint>(
    wire: &mut Wire<S>,
    endpoint: &E,
    challenge: Challenge,
) -> Result<Option<E::Caller>, End> {
    let (header, _) = expect(wire, SASL).await?;
    let by_token = Method {
        name: TOKEN_METHOD.into(),
        mechanism: MECHANISM.into(),
        service: Some(String::new()),
        server: Some(REALM.into()),
        challenge: Some(challenge.text()),
    };
    let methods = vec![by_token, Method { name: SIMPLE_METHOD.into(), ..Method::default() }];
    wire.reply_with(&header, &pb::Sasl { step: Step::Offer.into(), proof: None, methods }).await?;

    let (header, mut rest) = expect(wire, SASL).await?;
    let choice: pb::Sasl = take_message(&mut rest)?;
    if choice.methods.first().is_some_and(|method| method.name == SIMPLE_METHOD) {
        return Ok(None);
    }
    let answer = challenge.read(choice.proof()).map_err(|cause| End::not_allowed(Class::InvalidToken.with(cause)))?;
    let (caller, password) = endpoint.recognise(&answer.identifier).map_err(End::not_allowed)?;
    let proof = answer.check(&password).ok_or_else(|| {
        End::not_allowed(
            Class::InvalidToken.with("the token's password is wrong: it is of another cluster, or damaged"),
        )
    })?;
    wire.reply_with(&header, &pb::Sasl { step: Step::Accept.into(), proof: Some(proof), methods: Vec::new() }).await?;
    Ok(Some(caller))
}
