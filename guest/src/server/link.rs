//! The guest's half of the handshake: whose box this is, and which session a connection carries.

use std::sync::Arc;
use std::time::Duration;

use boxlink_protocol::handshake::{self, Answer, Attempt, GuestInfo, Hello, Identity};
use boxlink_protocol::link::{Mark, Side};
use boxlink_protocol::os;
use boxlink_protocol::session::{Connection, Disconnect, Driver, Session};
use tokio::time::timeout;

use super::{Guest, serve_session};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const SHORTEST_KEEPALIVE: Duration = Duration::from_millis(10);
const LONGEST_KEEPALIVE: Duration = Duration::from_secs(3600);

/// The host that this guest last spoke to. A session waits for its return for as long as it takes.
#[derive(Debug, Clone)]
pub struct Host {
    identity: Identity,
    latest: Attempt,
    started_by: Attempt,
    pub session: Session,
}

/// Serves one connection, from its handshake to its end.
pub async fn admit(guest: Arc<Guest>, mut connection: Connection) {
    let hello = match timeout(HANDSHAKE_TIMEOUT, handshake::receive(&mut connection)).await {
        Ok(Ok(hello)) => hello,
        Ok(Err(handshake::Error::Version(_))) => return drop(handshake::send_version(&mut connection).await),
        _ => return,
    };
    let Some((answer, driver)) = answer(&guest, hello) else { return };
    if let (Ok(()), Some(driver)) = (handshake::send(&mut connection, &answer).await, driver)
        && let Disconnect::Violation(violation) = driver.run(connection).await
    {
        crate::warn(format_args!("the host broke the protocol: {violation}"));
    }
}

/// Gives nothing for a hello that was delayed past a later one, which must not displace it.
fn answer(guest: &Arc<Guest>, hello: Hello) -> Option<(Answer, Option<Driver>)> {
    let Hello { identity, attempt, .. } = hello;
    let keepalive = hello.keepalive.clamp(SHORTEST_KEEPALIVE, LONGEST_KEEPALIVE);
    let known = guest.host.borrow().clone();
    if let Some(known) = &known {
        if known.identity.id != identity.id && (!hello.adopt || known.session.is_connected()) {
            return Some((Answer::OtherBox(known.identity.name.clone()), None));
        }
        if known.latest.dialer == attempt.dialer && known.latest.number >= attempt.number {
            return None;
        }
    }
    guest.machine.inspect(|machine| machine.correct_clock(hello.time));
    let (release, arch) = (env!("CARGO_PKG_VERSION").into(), std::env::consts::ARCH.into());
    let info = GuestInfo { release, arch, time: os::wall_clock() };
    if let Some(known) = known {
        if let Some((_, mark)) = hello.resume.filter(|&(wanted, _)| wanted == known.started_by)
            && let Ok(driver) = known.session.resume(mark, keepalive)
        {
            let received = known.session.received();
            guest.host.send_replace(Some(Host { latest: attempt, ..known }));
            return Some((Answer::Resumed(info, received), Some(driver)));
        }
        known.session.lose("the host started afresh");
    }
    let session = Session::new(Side::Guest);
    let driver = session.resume(Mark::default(), keepalive).ok();
    crate::task::spawn(serve_session(guest.clone(), session.clone()));
    guest.host.send_replace(Some(Host { identity, latest: attempt, started_by: attempt, session }));
    Some((Answer::Fresh(info), driver))
}
