//! A network between two sockets, as bad as a test wants it.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

/// How the network behaves.
#[derive(Debug, Clone, Copy, Default)]
pub struct Weather {
    /// Added in each direction.
    pub delay: Duration,
    /// Bytes per second in each direction.
    pub rate: Option<u32>,
    /// Each connection is cut, or goes silent, after a random number of bytes below this.
    pub breaks_within: Option<i64>,
    /// Of the breaks, one in this many is a silence.
    pub silence_one_in: u8,
}

/// What the network has done, and what it does now.
#[derive(Debug, Default)]
pub struct Tally {
    /// How many connections it has broken.
    pub breaks: AtomicU64,
    /// How many bytes it has carried.
    pub bytes: AtomicU64,
    /// While this is set, everything is swallowed.
    pub down: AtomicBool,
}

/// Its threads last as long as the test program.
#[derive(Debug)]
pub struct Relay(pub Arc<Tally>);

impl Relay {
    /// Listens at `path` for connections to the unix socket `to`.
    pub fn unix(path: &Path, to: &Path, weather: Weather) -> Self {
        let (listener, to) = (UnixListener::bind(path).unwrap(), PathBuf::from(to));
        Self::start(weather, move || {
            Some([listener.accept().ok()?.0, UnixStream::connect(&to).ok()?].map(Into::into))
        })
    }

    /// Listens on a free loopback port, which it returns, for connections to the loopback port `to`.
    pub fn tcp(to: u16, weather: Weather) -> (Self, u16) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, to) = (listener.local_addr().unwrap().port(), SocketAddr::from(([127, 0, 0, 1], to)));
        let prompt = |socket: TcpStream| socket.set_nodelay(true).map(|()| socket.into()).unwrap();
        (
            Self::start(weather, move || {
                Some([listener.accept().ok()?.0, TcpStream::connect(to).ok()?].map(prompt))
            }),
            port,
        )
    }

    fn start(weather: Weather, mut next: impl FnMut() -> Option<[OwnedFd; 2]> + Send + 'static) -> Self {
        let tally = Arc::<Tally>::default();
        let (shared, mut random) = (tally.clone(), fastrand::Rng::with_seed(7));
        spawn(move || {
            loop {
                // Reading, writing and shutting down are the same calls on any socket.
                let Some([near, far]) = next().map(|ends| ends.map(|end| Arc::new(UnixStream::from(end))))
                else {
                    continue;
                };
                let left = Arc::new(AtomicI64::new(
                    weather.breaks_within.map_or(i64::MAX, |most| random.i64(1..most)),
                ));
                let silent = weather.silence_one_in > 0 && random.u8(..weather.silence_one_in) == 0;
                for (from, to) in [(near.clone(), far.clone()), (far, near)] {
                    let way = Way { from, to, weather, left: left.clone(), silent, tally: shared.clone() };
                    spawn(move || way.carry());
                }
            }
        });
        Self(tally)
    }
}

struct Way {
    from: Arc<UnixStream>,
    to: Arc<UnixStream>,
    weather: Weather,
    /// How much more the connection carries before it breaks.
    left: Arc<AtomicI64>,
    silent: bool,
    tally: Arc<Tally>,
}

impl Way {
    fn carry(self) {
        let (send, in_flight) = mpsc::channel::<(Instant, Vec<u8>)>();
        let to = self.to.clone();
        spawn(move || {
            for (due, bytes) in in_flight {
                sleep(due.saturating_duration_since(Instant::now()));
                let _ = (&*to).write_all(&bytes);
            }
            to.shutdown(Shutdown::Both)
        });
        let (mut buffer, mut free_at) =
            (vec![0; if self.weather.rate.is_some() { 16 << 10 } else { 256 << 10 }], Instant::now());
        while let Ok(count @ 1..) = (&*self.from).read(&mut buffer) {
            if self.tally.down.load(Relaxed) {
                self.left.store(0, Relaxed);
            }
            let left = usize::try_from(self.left.fetch_sub(count.try_into().unwrap(), Relaxed)).unwrap_or(0);
            self.tally.bytes.fetch_add(count as u64, Relaxed);
            if let Some(rate) = self.weather.rate {
                let earliest = Instant::now().checked_sub(Duration::from_millis(5)).unwrap();
                free_at = free_at.max(earliest) + Duration::from_secs(count as u64) / rate;
                sleep(free_at.saturating_duration_since(Instant::now()));
            }
            let _ = send.send((Instant::now() + self.weather.delay, buffer[..count.min(left)].into()));
            if (1..=count).contains(&left) {
                self.tally.breaks.fetch_add(1, Relaxed);
                if !self.silent {
                    return;
                }
            }
        }
    }
}
