//! Tells a pooler from a server.
//!
//! A server gives each client the id of its process, for cancelling statements. A pooler that
//! moves clients between processes has to make one up.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};
use tokio_postgres::{Client, Error};

pub(super) async fn is_between(client: &Client) -> Result<bool, Error> {
    // The driver shows that id only in a request to cancel, so one is written to memory.
    let mut request = Vec::new();
    client.cancel_token().cancel_query_raw(Recorder(&mut request), Plain).await?;
    let given = request.last_chunk::<8>().and_then(|id_and_key| id_and_key.first_chunk());

    let rows = client.query_typed("select pg_backend_pid()", &[]).await?;
    let real = rows.first().map(|row| row.try_get::<_, i32>(0)).transpose()?;
    Ok(real.is_none_or(|real| given != Some(&real.to_be_bytes())))
}

/// Keeps what is written to it, and agrees to TLS.
struct Recorder<'a>(&'a mut Vec<u8>);

impl AsyncRead for Recorder<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context,
        into: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        into.put_slice(b"S");
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Recorder<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.0.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl TlsStream for Recorder<'_> {
    fn channel_binding(&self) -> ChannelBinding {
        ChannelBinding::none()
    }
}

/// Stands in for TLS, and encrypts nothing.
struct Plain;

impl<'a> TlsConnect<Recorder<'a>> for Plain {
    type Stream = Recorder<'a>;
    type Error = Infallible;
    type Future = Ready<Result<Recorder<'a>, Infallible>>;

    fn connect(self, stream: Recorder<'a>) -> Self::Future {
        ready(Ok(stream))
    }
}
