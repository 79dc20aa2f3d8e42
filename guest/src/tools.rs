//! Runs the tools layer on this box, with the host as its source of gh.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use boxlink_protocol::frame::Lane;
use boxlink_protocol::message::exec::Exec;
use boxlink_protocol::message::tools::{Desired, Digest, Event, Supply};
use boxlink_protocol::session::{Control, Stream};
use boxlink_tools_layer::{Outside, Site, reconcile};
use tokio::runtime::Handle;
use tokio_util::io::SyncIoBridge;

use crate::server::Guest;

/// How long a package manager may take over one step.
const STEP_TIMEOUT: Duration = Duration::from_secs(600);

pub async fn serve(guest: Arc<Guest>, desired: Desired, stream: Stream, control: Control) {
    let _alone = guest.tools.lock().await;
    let path = guest.processes.environment().image_path();
    let site = Site {
        root: "/".into(),
        folder: guest.folder.path().into(),
        path,
        has_network: crate::access::network::exists(),
    };
    let mut outside = ThroughGuest { guest: guest.clone(), stream, control, runtime: Handle::current() };
    let work = crate::task::blocking(move || (reconcile(&site, &desired, &mut outside), outside.control));
    if let Ok((report, mut control)) = work.await {
        // A host that has left will ask again when it returns.
        let _ = control.reply(Event::Done(report)).await;
    }
}

struct ThroughGuest {
    guest: Arc<Guest>,
    stream: Stream,
    control: Control,
    runtime: Handle,
}

impl Outside for ThroughGuest {
    fn fetch_gh(&mut self) -> io::Result<(Digest, Box<dyn Read + '_>)> {
        let binary = self.stream.receiver(Lane::Data);
        binary.expect_bulk();
        self.runtime.block_on(self.control.reply(Event::NeedGh))?;
        match self.runtime.block_on(self.control.receive())? {
            Supply::Binary(digest) => Ok((digest, Box::new(SyncIoBridge::new(binary)))),
            Supply::Unavailable(reason) => Err(io::Error::other(reason)),
        }
    }

    fn run(&mut self, argv: &[&str]) -> io::Result<String> {
        let env = [("DEBIAN_FRONTEND", "noninteractive"), ("LC_ALL", "C")];
        let exec = Exec {
            argv: argv.iter().map(Into::into).collect(),
            env: env.map(|(name, value)| (name.into(), value.into())).into(),
            dir: Some("/".into()),
            timeout: Some(STEP_TIMEOUT),
            ..Exec::default()
        };
        self.guest.capture(exec).map(|stdout| String::from_utf8_lossy(&stdout).into_owned())
    }
}
