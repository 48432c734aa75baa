//! Putting questions to a stream's worker, on a connection that carries nothing else.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use tp_net::Connection;
use tp_proto::admin::{AdminRequest, AdminResponse, Watermark};
use tp_proto::wire::{Reply, Request};

use crate::dial::{Dialer, Setback, hear};
use crate::error::broken_protocol;
use crate::watermark::gather;
use crate::{Client, Error, ErrorKind};

/// Asks one question at a time, and asks again if the connection breaks.
///
/// Asking can be cancelled: the connection is then dropped, so that its answer is not taken for
/// the next question's.
pub(crate) struct Asker {
    dialer: Dialer,
    /// How long one question may wait for an absent worker.
    pub timeout: Option<Duration>,
    /// A connection with no question outstanding.
    idle: Option<Connection>,
}

impl Asker {
    /// For a stream that is known to exist, so that an absent node is waited out.
    pub fn new(client: Client, stream: String, timeout: Option<Duration>) -> Self {
        Self { dialer: Dialer::new(client, stream, true), timeout, idle: None }
    }

    /// Until a worker has answered once, an absent node or an unknown stream is an error.
    pub fn impatient(client: Client, stream: String) -> Self {
        Self { dialer: Dialer::new(client, stream, false), timeout: None, idle: None }
    }

    pub async fn ask(&mut self, question: AdminRequest) -> Result<AdminResponse, Error> {
        Ok(self.ask_with_watermarks(question).await?.0)
    }

    /// Also gives the watermarks that came before the answer.
    pub async fn ask_with_watermarks(
        &mut self,
        question: AdminRequest,
    ) -> Result<(AdminResponse, Vec<Watermark>), Error> {
        let doubt = match question {
            AdminRequest::Roll => Some("the stream rolled; look with `tpo sub --from roll`"),
            // A second reset would clear what publishers have stored since the first.
            AdminRequest::ResetGroup { .. } => {
                Some("the group was reset; look with `tpo dedup ls`")
            }
            _ => None,
        };
        let if_gone =
            matches!(question, AdminRequest::RemoveName(_)).then_some(AdminResponse::Done);
        if doubt.is_some() || if_gone.is_some() {
            // A connection that died while idle would leave the outcome in needless doubt.
            self.idle = None;
        }
        let (request, mut away_since) = (Request::Admin(question), None);
        let mut after_loss = None;
        loop {
            let mut connection = match self.idle.take() {
                Some(connection) => connection,
                None => self.connect(*away_since.get_or_insert_with(Instant::now)).await?,
            };
            match exchange(&mut connection, &request).await {
                Ok(answered) => {
                    self.idle = Some(connection);
                    return Ok(answered);
                }
                Err(Setback::Passing(reason)) if let Some(doubt) = doubt => {
                    return Err(ErrorKind::OutcomeUnknown.because(format_args!("the connection broke ({reason}), so it is unknown whether {doubt} before you ask again")));
                }
                // The try whose answer was lost may be what removed it.
                Err(Setback::Final(error)) if error.kind() == ErrorKind::NotFound => {
                    return after_loss.map(|answer| (answer, Vec::new())).ok_or(error);
                }
                Err(setback) => self.dialer.absorb(setback)?,
            }
            after_loss.clone_from(&if_gone);
        }
    }

    async fn connect(&mut self, since: Instant) -> Result<Connection, Error> {
        let bound = self.timeout.and_then(|limit| Some((limit, since.checked_add(limit)?)));
        let Some((limit, deadline)) = bound else { return self.dial().await };
        let dialled = timeout_at(deadline, self.dial()).await;
        dialled.unwrap_or_else(|_| Err(self.dialer.timed_out(limit)))
    }

    /// The question waits for the welcome, so that a failure here is known to have changed nothing.
    async fn dial(&mut self) -> Result<Connection, Error> {
        loop {
            match self.dialer.dial(None).await {
                Ok(link) => return Ok(link.connection),
                Err(setback) => self.dialer.absorb(setback)?,
            }
        }
    }
}

async fn exchange(
    connection: &mut Connection,
    request: &Request,
) -> Result<(AdminResponse, Vec<Watermark>), Setback> {
    connection.writer.send(request).await?;
    connection.reader.reset_idle_timer();
    let mut watermarks = Vec::new();
    loop {
        match hear(&mut connection.reader).await?.message()? {
            Reply::Heartbeat(_) => {}
            Reply::Watermarks(more) => gather(&mut watermarks, more).map_err(Setback::Final)?,
            Reply::Admin(answer) => return Ok((answer, watermarks)),
            Reply::Refused(refusal) => return Err(refusal.into()),
            _ => return Err(Setback::Final(broken_protocol("a reply came out of turn"))),
        }
    }
}
