//! A TCP proxy in front of one of our own servers, for cutting and stalling its connections.

use std::sync::{Arc, Weak};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
};

/// PostgreSQL's Sync message, which the pool sends by itself as it takes a connection back.
const PING: &[u8] = b"S\0\0\0\x04";

#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    Up,
    /// Connections stay open, and nothing moves.
    Stalled,
    Cut,
    /// Those that are open never move again, and new ones work, as after a failover.
    Forgotten,
    /// The first connection to carry this text never moves again after its next ping. The link is then up.
    AtPingAfter(&'static str),
    /// A connection is cut, or else stalls, as it commits: before the database has the COMMIT, or before its answer.
    AtCommit {
        is_sent: bool,
        is_cut: bool,
    },
}

pub struct Proxy {
    pub port: u16,
    link: watch::Sender<Link>,
    /// Each forgotten connection holds a copy until its client closes it, unless it is in a ping, which has no end.
    forgotten: Arc<()>,
}

impl Proxy {
    pub async fn to(upstream: u16) -> Self {
        Self::from(0, upstream).await
    }

    pub async fn from(port: u16, upstream: u16) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        let (port, link) = (listener.local_addr().unwrap().port(), watch::Sender::new(Link::Up));
        let forgotten = Arc::new(());
        let (switch, counted) = (link.clone(), Arc::downgrade(&forgotten));
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, upstream, switch.clone(), counted.clone()));
            }
        });
        Self { port, link, forgotten }
    }

    pub fn forgotten_and_open(&self) -> usize {
        Arc::strong_count(&self.forgotten) - 1
    }

    pub fn is_up(&self) -> bool {
        *self.link.borrow() == Link::Up
    }

    pub fn set(&self, link: Link) {
        self.link.send_replace(link);
    }
}

async fn relay(mut client: TcpStream, upstream: u16, switch: watch::Sender<Link>, forgotten: Weak<()>) -> Option<()> {
    let (mut link, mut has_carried, mut is_in_ping) = (switch.subscribe(), false, false);
    let mut server = TcpStream::connect(("127.0.0.1", upstream)).await.ok()?;
    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
    let (mut up, mut down) = (vec![0; 64 << 10], vec![0; 64 << 10]);
    loop {
        let now = Some(*link.borrow_and_update()).filter(|link| *link != Link::Cut)?;
        tokio::select! {
            read = client.read(&mut up), if now != Link::Stalled => {
                let mut bytes = &up[..read.ok().filter(|read| *read > 0)?];
                is_in_ping = bytes == PING;
                if let Link::AtPingAfter(text) = now {
                    has_carried |= bytes.windows(text.len()).any(|window| window == text.as_bytes());
                    if has_carried && is_in_ping {
                        switch.send_replace(Link::Up);
                        return ignore(client).await;
                    }
                }
                let is_commit = bytes.ends_with(b"COMMIT\0") || bytes.ends_with(b"COMMIT AND CHAIN\0");
                if let Link::AtCommit { is_sent, is_cut } = now && is_commit {
                    if is_sent {
                        server.write_all(std::mem::take(&mut bytes)).await.ok()?;
                    }
                    (!is_cut).then_some(())?;
                    link.changed().await.ok()?;
                }
                server.write_all(bytes).await.ok()?;
            }
            read = server.read(&mut down), if now != Link::Stalled => {
                is_in_ping = false;
                client.write_all(&down[..read.ok().filter(|read| *read > 0)?]).await.ok()?;
            }
            changed = link.changed() => {
                changed.ok()?;
                if *link.borrow() == Link::Forgotten {
                    let counted = forgotten.upgrade().filter(|_| !is_in_ping);
                    let read = client.read(&mut up).await.ok()?;
                    let _counted = counted.filter(|_| up[..read] != *PING);
                    return ignore(client).await;
                }
            }
        }
    }
}

async fn ignore(mut client: TcpStream) -> Option<()> {
    tokio::io::copy(&mut client, &mut tokio::io::sink()).await.ok().map(drop)
}
