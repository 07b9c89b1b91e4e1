//! A JDBC URL: which server, and how to reach it.

use std::fmt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use url::{Host, Url};

use super::zone::ConnectionZone;
use crate::error::{Error, Result};
use crate::options::Options;

/// Parameters that only tune a Java driver. The rows are the same without them.
const DRIVER_TUNING: [&str; 26] = [
    "allowMultiQueries",
    "ApplicationName",
    "autoReconnect",
    "cachePrepStmts",
    "characterEncoding",
    "characterSetResults",
    "charSet",
    "connectTimeout",
    "defaultFetchSize",
    "defaultRowFetchSize",
    "failOverReadOnly",
    "maxReconnects",
    "prepareThreshold",
    "prepStmtCacheSize",
    "prepStmtCacheSqlLimit",
    "rewriteBatchedStatements",
    "reWriteBatchedInserts",
    "socketTimeout",
    "stringtype",
    "tcpKeepAlive",
    "tinyInt1isBit",
    "useCursorFetch",
    "useJDBCCompliantTimezoneShift",
    "useLegacyDatetimeCode",
    "useServerPrepStmts",
    "useUnicode",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::connector) enum Flavor {
    MySql,
    Postgres,
}

/// How much is asked of TLS. Each includes the ones before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::connector) enum Tls {
    Off,
    IfOffered,
    Required,
    CheckIssuer,
    CheckHost,
}

#[derive(Clone)]
pub(in crate::connector) struct Address {
    pub(in crate::connector) flavor: Flavor,
    pub(in crate::connector) host: String,
    pub(in crate::connector) port: u16,
    pub(in crate::connector) database: Option<String>,
    /// PostgreSQL's search path.
    pub(in crate::connector) schemas: Option<String>,
    pub(in crate::connector) user: Option<String>,
    pub(in crate::connector) password: Option<String>,
    pub(in crate::connector) tls: Tls,
    /// A PEM file of the issuers to trust, in place of the system's.
    pub(in crate::connector) issuers: Option<PathBuf>,
    /// Whether MySQL's `0000-00-00` is read as NULL.
    pub(in crate::connector) nulls_zero_dates: bool,
    /// The zone in which MySQL is given a TIMESTAMP.
    pub(in crate::connector) zone: ConnectionZone,
    /// Whether a DATETIME is read as a time in that zone, as MySQL's TIMESTAMP always is.
    pub(in crate::connector) shifts_datetime: bool,
}

impl Address {
    pub(in crate::connector) fn parse(text: &str) -> Result<Self> {
        let example =
            "write 'jdbc:mysql://host:3306/database' or 'jdbc:postgresql://host:5432/database'";
        let wrong = |why: &dyn fmt::Display| {
            Error::script(format!("'url' is no JDBC URL: {why}")).with_help(example)
        };
        let rest = text.trim().strip_prefix("jdbc:").ok_or_else(|| wrong(&"it lacks `jdbc:`"))?;
        let scheme = rest.split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
        let (flavor, default_port) = match scheme {
            "mysql" | "mariadb" => (Flavor::MySql, 3306),
            "postgresql" => (Flavor::Postgres, 5432),
            other => {
                let message = format!("`jdbc:{other}` databases are not supported");
                return Err(Error::unsupported(message).with_help(example));
            }
        };
        let url = Url::parse(rest).map_err(|error| wrong(&error))?;
        let host = match url.host() {
            Some(Host::Ipv6(address)) => address.to_string(),
            Some(host) if !host.to_string().contains(',') => host.to_string(),
            _ => return Err(wrong(&"it must name one host")),
        };
        check_encoding(&url).map_err(|why| wrong(&why))?;
        let decoded = |text: &str| {
            Some(percent_decode_str(text).decode_utf8_lossy().into_owned())
                .filter(|it| !it.is_empty())
        };
        let mut given = Options::default();
        url.query_pairs().for_each(|(key, value)| given.insert(&key, &value, None));
        let mut address = Self {
            database: decoded(url.path().trim_start_matches('/')),
            user: given.take("user").or_else(|| decoded(url.username())),
            password: given.take("password").or_else(|| decoded(url.password()?)),
            ..Self::new(flavor, host, url.port().unwrap_or(default_port))
        };
        address.take_parameters(&mut given, scheme == "mariadb")?;
        given.finish("this kind of JDBC URL")?;
        Ok(address)
    }

    /// With no user, no database and no parameters.
    pub(in crate::connector) fn new(flavor: Flavor, host: String, port: u16) -> Self {
        Self {
            flavor,
            host,
            port,
            database: None,
            schemas: None,
            user: None,
            password: None,
            tls: Tls::IfOffered,
            issuers: None,
            nulls_zero_dates: false,
            zone: ConnectionZone::Local,
            shifts_datetime: false,
        }
    }

    /// Takes the parameters of a Java driver. `is_mariadb` tells that they are for MariaDB's driver,
    /// and not for Connector/J.
    pub(in crate::connector) fn take_parameters(
        &mut self,
        given: &mut Options,
        is_mariadb: bool,
    ) -> Result<()> {
        DRIVER_TUNING.iter().for_each(|key| drop(given.take(key)));
        match self.flavor {
            Flavor::MySql => self.take_mysql(given, is_mariadb)?,
            Flavor::Postgres => self.take_postgres(given)?,
        }
        if self.issuers.is_some() && self.tls != Tls::Off {
            self.tls = self.tls.max(Tls::CheckIssuer);
        }
        Ok(())
    }

    fn take_mysql(&mut self, given: &mut Options, is_mariadb: bool) -> Result<()> {
        const ZERO_DATES: [(&str, bool); 3] =
            [("EXCEPTION", false), ("CONVERT_TO_NULL", true), ("convertToNull", true)];
        self.take_mysql_tls(given, is_mariadb)?;
        self.nulls_zero_dates =
            given.take_choice("zeroDateTimeBehavior", &ZERO_DATES)? == Some(true);

        let mut take_zone = |key| {
            given.take_parsed(key, "a zone such as Asia/Shanghai or GMT%2B8", ConnectionZone::parse)
        };
        let (old, new) = (take_zone("serverTimezone")?, take_zone("connectionTimeZone")?);
        // MariaDB's driver converts only on request, and then every column. It has no
        // `serverTimezone`, so that parameter means what it does to Connector/J.
        let converts = take_flag(given, "preserveInstants")?;
        self.shifts_datetime = is_mariadb && converts == Some(true);
        if converts.unwrap_or(!is_mariadb || old.is_some()) {
            self.zone = new.or(old).unwrap_or(ConnectionZone::Local);
        }
        Ok(())
    }

    fn take_mysql_tls(&mut self, given: &mut Options, is_mariadb: bool) -> Result<()> {
        const MODES: [(&str, Tls); 9] = [
            ("DISABLED", Tls::Off),
            ("PREFERRED", Tls::IfOffered),
            ("REQUIRED", Tls::Required),
            ("VERIFY_CA", Tls::CheckIssuer),
            ("VERIFY_IDENTITY", Tls::CheckHost),
            // As MariaDB's driver spells them.
            ("disable", Tls::Off),
            ("trust", Tls::Required),
            ("verify-ca", Tls::CheckIssuer),
            ("verify-full", Tls::CheckHost),
        ];
        if given.get("trustCertificateKeyStoreUrl").is_some() {
            return Err(Error::unsupported("Java key stores are not supported")
                .with_help("export the certificate as PEM, and write serverSslCert=/path/ca.pem"));
        }
        let mode = given.take_choice("sslMode", &MODES)?;
        let mut flag = |key| take_flag(given, key);
        let (mut uses, verifies) = (flag("useSSL")?, flag("verifyServerCertificate")?);
        let (mut trusts, mut skips_host) = (verifies == Some(false), false);
        if is_mariadb {
            uses = uses.max(flag("useSsl")?);
            trusts |= flag("trustServerCertificate")? == Some(true);
            skips_host = flag("disableSslHostnameVerification")? == Some(true);
        }
        self.tls = match (uses, verifies, flag("requireSSL")?) {
            // To MariaDB's driver the flag is a demand, which `sslMode` cannot weaken.
            (Some(true), ..) if is_mariadb => mode.unwrap_or(Tls::Off).max(match trusts {
                true => Tls::Required,
                false if skips_host => Tls::CheckIssuer,
                false => Tls::CheckHost,
            }),
            (Some(false), ..) => mode.unwrap_or(Tls::Off),
            (_, Some(true), _) => mode.unwrap_or(Tls::CheckIssuer),
            (.., Some(true)) => mode.unwrap_or(Tls::Required),
            _ => mode.unwrap_or(Tls::IfOffered),
        };
        let may_fetch_key = flag("allowPublicKeyRetrieval")?;
        self.issuers = given.take("serverSslCert").map(PathBuf::from);
        // Without TLS, the driver always asks the server for the key that hides the password.
        if may_fetch_key == Some(false) && self.tls < Tls::Required {
            return Err(Error::unsupported("allowPublicKeyRetrieval=false needs TLS")
                .with_help("write sslMode=REQUIRED, with which no key is retrieved"));
        }
        Ok(())
    }

    fn take_postgres(&mut self, given: &mut Options) -> Result<()> {
        const MODES: [(&str, Tls); 6] = [
            ("disable", Tls::Off),
            ("allow", Tls::IfOffered),
            ("prefer", Tls::IfOffered),
            ("require", Tls::Required),
            ("verify-ca", Tls::CheckIssuer),
            ("verify-full", Tls::CheckHost),
        ];
        const FLAG: [(&str, Tls); 3] =
            [("true", Tls::CheckHost), ("false", Tls::IfOffered), ("", Tls::CheckHost)];
        let by_flag = given.take_choice("ssl", &FLAG)?;
        self.tls = given.take_choice("sslmode", &MODES)?.or(by_flag).unwrap_or(Tls::IfOffered);
        self.issuers = given.take("sslrootcert").map(PathBuf::from);
        self.schemas = given.take("currentSchema");
        // These are MySQL's, and PostgreSQL's driver passes over them.
        for key in ["allowPublicKeyRetrieval", "connectionTimeZone", "serverTimezone"] {
            given.take(key);
        }
        Ok(())
    }
}

/// Refuses a URL in which a part of a password could pass for a host, a database, a user or the
/// name of a parameter, because messages quote those.
fn check_encoding(url: &Url) -> Result<(), &'static str> {
    let parameters = url.query().unwrap_or_default().split('&').filter(|it| !it.is_empty());
    let others = || parameters.clone().filter(|it| !it.starts_with("password="));
    let names = others().map(|it| it.split('=').next().unwrap_or(it));
    let places = [url.host_str().unwrap_or_default(), url.path()];
    if url.fragment().is_some() {
        Err("a `#` must be written as `%23`")
    } else if names.chain(places).any(|it| it.contains('@')) {
        Err("a `/`, `?` or `@` in a name or a password must be written as `%2F`, `%3F` or `%40`")
    } else if others().chain(places).any(|it| it.contains(';')) {
        Err("parameters follow `?`, and have `&` between them and not `;`")
    } else if others().any(|it| !it.contains('=') && !["ssl", "useSSL", "useSsl"].contains(&it)) {
        Err("a parameter has no value, or a password has an `&` that must be written as `%26`")
    } else {
        Ok(())
    }
}

/// Takes a flag in any spelling that one of the Java drivers has for it.
fn take_flag(given: &mut Options, key: &str) -> Result<Option<bool>> {
    given.take_parsed(key, "'true' or 'false'", |value| match value.to_lowercase().as_str() {
        "true" | "yes" | "1" | "" => Some(true),
        "false" | "no" | "0" => Some(false),
        _ => None,
    })
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// Leaves the password out.
impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
