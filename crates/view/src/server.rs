//! The thread that answers HTTP.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread::JoinHandle;

use axum::serve::ListenerExt;
use sinoray::{Error, Result};
use tokio::sync::oneshot;

use crate::guard::{Guard, machine_name};
use crate::routes;
use crate::session::Session;

pub(crate) struct Server {
    pub address: SocketAddr,
    pub url: String,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

pub(crate) fn listen(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).map_err(|error| {
        if error.kind() == std::io::ErrorKind::AddrNotAvailable {
            return Error::usage("host", format!("{} is no address of this machine", address.ip()));
        }
        Error::usage("port", format!("cannot listen on {address}: {error}; `port=0` takes a free one"))
    })
}

impl Server {
    pub fn start(listener: TcpListener, session: Arc<Session>) -> Result<Self> {
        let address = listener.local_addr().map_err(Error::external)?;
        let guard = Guard::new(address.ip())?;
        let host = match address.ip() {
            ip if ip.is_unspecified() => machine_name(),
            IpAddr::V4(ip) => ip.to_string(),
            IpAddr::V6(ip) => format!("[{ip}]"),
        };
        let url = format!("http://{host}:{}/?token={}", address.port(), guard.token());
        let router = routes::router(session, guard);

        // The work is done in the lanes, so one thread is enough to pass it on.
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::external)?;
        listener.set_nonblocking(true).map_err(Error::external)?;
        let listener = runtime
            .block_on(async { tokio::net::TcpListener::from_std(listener) })
            .map_err(Error::external)?;
        // Without this, a small answer can wait 40 ms for an acknowledgement.
        let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
        let (stop, stopped) = oneshot::channel();
        // Dropping the runtime closes the connections, and so cancels the work that they wait for.
        let serve = move || {
            runtime.block_on(async {
                tokio::select! {
                    _ = axum::serve(listener, router).into_future() => {}
                    _ = stopped => {}
                }
            });
        };
        let thread =
            std::thread::Builder::new().name("sinoray-http".into()).spawn(serve).map_err(Error::external)?;
        Ok(Self { address, url, running: Some((stop, thread)) })
    }

    pub fn stop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
