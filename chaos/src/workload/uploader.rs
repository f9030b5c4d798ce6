//! Uploads a file for an application, and later needs it back from the servers.

use std::io::{self, Cursor, Write};
use std::time::Duration;

use anyhow::Result;
use hawser_client::uploads::{Digester, download};
use hawser_client::{Code, Error};
use hawser_model::Submission;
use tokio::time::sleep;

use super::Actor;

impl Actor {
    pub(super) async fn upload_and_download(self) -> Result<()> {
        let connection = &self.client.connection;
        while self.rest().await {
            let content = self.number(0..=u64::MAX).to_le_bytes().repeat(self.number(0..=500) as usize);
            let mut digester = Digester::new(io::sink());
            digester.write_all(&content)?;
            let token = match self.client.upload(digester.upload(), || Ok(Cursor::new(content.clone()))).await {
                // A full or failing disk.
                Err(Error::Refused { code: Code::ResourceExhausted, .. }) => continue,
                result => result?.parse()?,
            };
            let submission = Submission { uploads: [digester.upload()].into(), ..Submission::default() };
            let id = match self.submit("uploader", submission).await {
                // The servers that had it may have been removed meanwhile.
                Err(Error::Refused { code: Code::ResourceExhausted | Code::NotFound, .. }) => continue,
                result => result?.id,
            };
            for _ in 0..self.number(0..=20) {
                self.rest().await;
            }
            let fetched = loop {
                match download(connection.host(), &connection.servers(), &token, || Ok(Vec::new())).await {
                    Err(error) if error.kind() == io::ErrorKind::NotConnected => {
                        sleep(Duration::from_millis(200)).await
                    }
                    result => break result,
                }
            };
            if fetched.as_ref().ok() != Some(&content) {
                self.history().violation(format_args!("the upload of {id} is lost: {:?}", fetched.map(|it| it.len())));
            }
            self.kill(id).await?;
        }
        Ok(())
    }
}
