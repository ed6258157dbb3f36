//! A loopback port in front of a cluster's socket or a broker, whose connections can be cut.

use std::net::SocketAddr;

use rand::Rng;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, copy, split};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Copy, Debug)]
pub enum Cut {
    /// Closes each connection with this probability.
    Now(f64),
    /// Closes each connection in place of its next answer, so that a client cannot know whether it
    /// has committed.
    NextAnswer,
}

pub struct Proxy {
    pub address: SocketAddr,
    cuts: watch::Sender<Cut>,
    _task: AbortOnDropHandle<()>,
}

impl Proxy {
    pub async fn start<Connecting, Stream>(
        connect: impl Fn() -> Connecting + Send + 'static,
    ) -> Self
    where
        Connecting: Future<Output = std::io::Result<Stream>> + Send + 'static,
        Stream: AsyncRead + AsyncWrite + Send + 'static,
    {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let cuts = watch::Sender::new(Cut::NextAnswer);
        let sender = cuts.clone();
        let task = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, connect(), sender.subscribe()));
            }
        });
        Self { address, cuts, _task: AbortOnDropHandle::new(task) }
    }

    pub fn cut(&self, cut: Cut) {
        self.cuts.send_replace(cut);
    }
}

async fn relay(
    client: TcpStream,
    server: impl Future<Output = std::io::Result<impl AsyncRead + AsyncWrite>>,
    mut cuts: watch::Receiver<Cut>,
) -> std::io::Result<()> {
    client.set_nodelay(true)?;
    let (mut from_server, mut to_server) = split(server.await?);
    let (mut from_client, mut to_client) = split(client);
    let chosen = async {
        loop {
            cuts.changed().await.ok()?;
            match *cuts.borrow() {
                Cut::Now(share) if !rand::thread_rng().gen_bool(share) => {}
                cut => return Some(cut),
            }
        }
    };
    let answers = async {
        let cut = tokio::select! {
            _ = copy(&mut from_server, &mut to_client) => None,
            cut = chosen => cut,
        };
        if let Some(Cut::NextAnswer) = cut {
            let _ = from_server.read_u8().await;
        }
    };
    tokio::select! {
        _ = copy(&mut from_client, &mut to_server) => {}
        () = answers => {}
    }
    Ok(())
}
