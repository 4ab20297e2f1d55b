//! The first messages of a login, in the frames that control streams have too.

use std::io;

use eoj_protocol::limits::SMALL_MESSAGE;
use eoj_protocol::wire::{Frame, FrameHeader, Message, Version};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub async fn send(output: &mut (impl AsyncWrite + Unpin), message: Message) -> io::Result<()> {
    output.write_all(&message.to_bytes(Version::LATEST).map_err(io::Error::other)?).await
}

pub async fn receive(input: &mut (impl AsyncRead + Unpin)) -> io::Result<Message> {
    let invalid = |why| io::Error::new(io::ErrorKind::InvalidData, why);
    loop {
        let mut header = [0; FrameHeader::SIZE];
        input.read_exact(&mut header).await?;
        let header = FrameHeader::parse(header).map_err(|why| invalid(why.0))?;
        if header.length() > SMALL_MESSAGE {
            return Err(invalid("its first message is too long".into()));
        }
        let mut body = vec![0; header.length()];
        input.read_exact(&mut body).await?;
        if let Some(message) = (Frame { header, body: &body }).message(Version::LATEST).map_err(|why| invalid(why.0))? {
            return Ok(message);
        }
    }
}
