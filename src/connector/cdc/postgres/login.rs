//! A connection in the replication protocol, which `tokio-postgres` does not speak.
//!
//! `pgwire-replication` frames its messages, and `postgres-protocol` proves the password.

use pgwire_replication::PgWireError;
use pgwire_replication::protocol::framing::{self, BackendMessage, MessageReader};
use pgwire_replication::protocol::messages::{ErrorFields, auth, parse_auth_request};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, BufReader};
use tokio::net::TcpStream;
use tokio_postgres::error::SqlState;

use super::client::SESSION;
use crate::connector::cdc::settings::CdcSettings;
use crate::connector::jdbc::address::{Address, Tls};
use crate::connector::jdbc::client::{Attempt, JobFailure, issuers, postgres, within};
use crate::error::Error;

const PROTOCOL_3: i32 = 3 << 16;
const BUFFER_BYTES: usize = 128 << 10;

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

pub(super) struct Connection {
    pub(super) socket: BufReader<Box<dyn Socket>>,
    reader: MessageReader,
}

impl Connection {
    pub(super) async fn open(settings: &CdcSettings) -> Attempt<Self> {
        let address = &settings.address;
        let open = async {
            let socket = BufReader::with_capacity(BUFFER_BYTES, socket(address).await?);
            let mut connection = Self { socket, reader: MessageReader::new() };
            connection.log_in(address).await?;
            connection.command(SESSION).await?;
            Ok(connection)
        };
        within(settings.connect_timeout, open).await
    }

    /// The next message, unless that is an error. It may be cancelled.
    pub(super) async fn receive(&mut self) -> Attempt<BackendMessage> {
        let message = self.reader.read(&mut self.socket).await?;
        if !message.is_error() {
            return Ok(message);
        }
        let ErrorFields { code, message, detail, routine, .. } =
            ErrorFields::parse(&message.payload);
        let state = SqlState::from_code(&code.unwrap_or_default());
        // The server may not have noticed yet that the slot's last reader is gone.
        if state == SqlState::OBJECT_IN_USE {
            return Err(JobFailure::Passing(message.unwrap_or_default()));
        }
        Err(postgres::failure(&state, [message.as_deref(), detail.as_deref()], routine.as_deref()))
    }

    /// Runs `sql`, up to its end or the start of its stream. Tells whether it gave a row.
    pub(super) async fn command(&mut self, sql: &str) -> Attempt<bool> {
        framing::write_query(&mut self.socket, sql).await?;
        let mut has_row = false;
        loop {
            match self.receive().await? {
                message if message.is_ready_for_query() || message.is_copy_both_response() => {
                    return Ok(has_row);
                }
                message => has_row |= message.tag == b'D',
            }
        }
    }

    async fn log_in(&mut self, address: &Address) -> Attempt<()> {
        let [user, password, database] = [&address.user, &address.password, &address.database]
            .map(|it| it.as_deref().unwrap_or_default());
        let parameters = [
            ("user", user),
            ("database", database),
            ("replication", "database"),
            ("client_encoding", "UTF8"),
            ("application_name", "windrow"),
        ];
        framing::write_startup_message(&mut self.socket, PROTOCOL_3, &parameters).await?;
        let (mut scram, mut owes_proof) =
            (ScramSha256::new(password.as_bytes(), ChannelBinding::unsupported()), false);
        let refused = |error: std::io::Error| Error::io(error).context("cannot log in");
        loop {
            let message = self.receive().await?;
            if message.is_ready_for_query() && !owes_proof {
                return Ok(());
            } else if message.is_ready_for_query() {
                return Err(
                    Error::io("the server has not proved that it knows the password").into()
                );
            } else if !message.is_auth_request() {
                continue;
            }
            let answer = match parse_auth_request(&message.payload)? {
                (auth::OK, _) => continue,
                (auth::CLEARTEXT_PASSWORD, _) => [password.as_bytes(), b"\0"].concat(),
                (auth::MD5_PASSWORD, &[a, b, c, d]) => {
                    (md5_hash(user.as_bytes(), password.as_bytes(), [a, b, c, d]) + "\0")
                        .into_bytes()
                }
                (auth::SASL, _) => {
                    owes_proof = true;
                    let length = (scram.message().len() as u32).to_be_bytes();
                    [SCRAM_SHA_256.as_bytes(), b"\0", &length, scram.message()].concat()
                }
                (auth::SASL_CONTINUE, challenge) => {
                    scram.update(challenge).map_err(refused)?;
                    scram.message().to_vec()
                }
                (auth::SASL_FINAL, proof) => {
                    scram.finish(proof).map_err(refused)?;
                    owes_proof = false;
                    continue;
                }
                _ => {
                    return Err(Error::unsupported(
                        "the server asks for another login than by password",
                    )
                    .into());
                }
            };
            framing::write_password_message(&mut self.socket, &answer).await?;
        }
    }
}

async fn socket(address: &Address) -> Attempt<Box<dyn Socket>> {
    let broken = |error: std::io::Error| JobFailure::of_transport(&error);
    let mut tcp =
        TcpStream::connect((address.host.as_str(), address.port)).await.map_err(broken)?;
    tcp.set_nodelay(true).map_err(broken)?;
    if address.tls == Tls::Off {
        return Ok(Box::new(tcp));
    }
    framing::write_ssl_request(&mut tcp).await?;
    if tcp.read_u8().await.map_err(broken)? == b'S' {
        let tls = tokio_native_tls::TlsConnector::from(postgres::tls(
            address.tls,
            issuers(address).await?,
        )?);
        return Ok(Box::new(
            tls.connect(&address.host, tcp).await.map_err(|it| JobFailure::of_transport(&it))?,
        ));
    }
    match address.tls {
        Tls::IfOffered => Ok(Box::new(tcp)),
        _ => Err(Error::io("the server does not offer TLS, which the options demand").into()),
    }
}

impl From<PgWireError> for JobFailure {
    fn from(error: PgWireError) -> Self {
        match error {
            PgWireError::Io(cause) if cause.kind() == std::io::ErrorKind::UnexpectedEof => {
                Self::Passing("the server has closed the connection".to_owned())
            }
            PgWireError::Io(cause) => Self::of_lost_connection(cause.to_string()),
            _ => Self::Lasting(Error::io("the server does not answer as PostgreSQL does")),
        }
    }
}
