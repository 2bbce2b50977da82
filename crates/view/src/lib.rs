//! A page on which a scan is tuned, or watched as it arrives. `sinoray view` serves it.
//!
//! ```no_run
//! use sinoray::files::{Options, Watcher};
//! use sinoray_view::{Serving, Viewer};
//!
//! let viewer = Viewer::open("scan.nx".as_ref(), &Options::default(), &Serving::default(), &mut Watcher::new())?;
//! println!("{}", viewer.url()); // it serves until it is dropped
//! # Ok::<(), sinoray::Error>(())
//! ```

mod assets;
mod budgets;
mod encode;
mod folder;
mod guard;
mod job;
mod lanes;
mod refusal;
mod routes;
mod scans;
mod server;
mod session;
mod settings;
mod stored;
mod unfinished;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

pub use sinoray::files::FrameKind;
use sinoray::files::{Flag, Options, Watcher};
use sinoray::ndarray::ArrayView2;
use sinoray::{Error, Result, Sample};

use crate::server::Server;
use crate::session::{Input, Session};

/// Where a [`Viewer`] listens, and whether its scan is still arriving.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Serving {
    /// By default the loopback, which only this machine reaches. Nothing is encrypted.
    pub host: IpAddr,
    /// 0, the default, takes a free one.
    pub port: u16,
    /// Whether to show a growing folder, or an HDF5 file in SWMR mode, as its views arrive.
    pub follow: bool,
    /// How many views a scan that is followed or fed will have. The option `range` needs it.
    pub planned: Option<usize>,
}

impl Default for Serving {
    fn default() -> Self {
        Self { host: Ipv4Addr::LOCALHOST.into(), port: 0, follow: false, planned: None }
    }
}

/// Serves the page until it is dropped. It writes only below the working folder that it was started in.
pub struct Viewer {
    server: Server,
    session: Arc<Session>,
}

impl std::fmt::Debug for Viewer {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Viewer({})", self.address())
    }
}

impl Viewer {
    /// Shows a scan with these options to begin with, or a volume that sinoray wrote.
    pub fn open(
        input: &Path,
        options: &Options,
        serving: &Serving,
        watcher: &mut Watcher<'_>,
    ) -> Result<Self> {
        Self::start(Input::Files(input), options, serving, watcher)
    }

    /// Shows the frames that are given to [`feed`](Self::feed). They are kept in nameless files in `options.scratch`,
    /// or else in the working folder.
    pub fn for_frames(options: &Options, serving: &Serving) -> Result<Self> {
        Self::start(Input::Frames, options, serving, &mut Watcher::new())
    }

    fn start(
        input: Input<'_>,
        options: &Options,
        serving: &Serving,
        watcher: &mut Watcher<'_>,
    ) -> Result<Self> {
        // Opening a scan can take long, so a port that is taken is found first.
        let listener = server::listen(SocketAddr::new(serving.host, serving.port))?;
        let session = Arc::new(Session::new(input, options, serving, watcher)?);
        Ok(Self { server: Server::start(listener, Arc::clone(&session))?, session })
    }

    /// Whether it heeds an option. The others ask for another kind of output than one volume.
    #[doc(hidden)]
    pub fn takes(flag: &Flag) -> bool {
        settings::is_heeded(flag)
    }

    /// The page's address. Its query holds the token, with which anybody can use the viewer.
    pub fn url(&self) -> &str {
        &self.server.url
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.server.address
    }

    /// Adds a frame of `rows × columns` to a viewer [for frames](Self::for_frames). After
    /// [`finish`](Self::finish), it begins another scan.
    pub fn feed<T: Sample>(&self, kind: FrameKind, frame: ArrayView2<'_, T>) -> Result<()> {
        let frame = frame.as_standard_layout();
        let samples = frame.as_slice().expect("the standard layout is contiguous");
        if kind == FrameKind::Projection(None) && !self.session.has_planned_angles() {
            return Err(Error::usage(
                "angle",
                "give one for each projection, or start the viewer with `angles` or `range`",
            ));
        }
        self.scans()?.feed(kind, frame.dim().into(), samples)
    }

    /// Says that the scan has been fed all its frames.
    pub fn finish(&self) -> Result<()> {
        self.scans()?.finish()
    }

    fn scans(&self) -> Result<&scans::Scans> {
        self.session.scans().ok_or_else(|| Error::invalid("the viewer's input", "frames", "a volume"))
    }

    /// Whether the page has started a volume that is not finished yet. Dropping the viewer interrupts that.
    pub fn is_writing(&self) -> bool {
        self.session.job.is_running()
    }
}

impl Drop for Viewer {
    fn drop(&mut self) {
        self.server.stop();
        self.session.stop();
    }
}
