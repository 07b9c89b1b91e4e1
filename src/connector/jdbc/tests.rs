//! What needs no server. The rest is in `tests/services/test_jdbc.py`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{Int32Array, RecordBatch, StringArray};

use super::address::{Address, Tls};
use super::cache::{Answer, Cache};
use super::cell::Cell;
use super::dialect::{Dialect, portions};
use super::flush::{Flush, RowChange};
use super::pending::{Pending, layout};
use super::server_table::{ServerColumn, ServerTable};
use super::settings::JdbcSettings;
use super::zone::{ConnectionZone, Shift};
use crate::connector::lookup::{Caching, Limits};
use crate::connector::{PendingCommit, StoredColumn, TableSpec};
use crate::error::Result;
use crate::options::Options;
use crate::types::SqlType;

const MYSQL: &str = "jdbc:mysql://db/shop";
const MARIADB: &str = "jdbc:mariadb://db/shop";
const POSTGRES: &str = "jdbc:postgresql://db/shop";

fn settings(url: &str, more: &[(&str, &str)]) -> Result<JdbcSettings> {
    let column = |name: &str, sql_type| StoredColumn {
        name: name.into(),
        sql_type,
        nullable: true,
        comment: None,
    };
    let mut options = Options::default();
    let usual = [("url", url), ("table-name", "s.t\"`"), ("username", "me")];
    usual.iter().chain(more).for_each(|(key, value)| options.insert(key, value, None));
    JdbcSettings::new(TableSpec {
        name: "t".into(),
        columns: vec![column("k\"`", SqlType::STRING), column("N", SqlType::Int)],
        metadata: Vec::new(),
        primary_key: vec!["k\"`".into()],
        partition_keys: Vec::new(),
        comment: None,
        options,
    })
}

#[test]
fn names_are_quoted_and_values_are_bound() {
    let row = vec![Cell::Text("'); DROP TABLE t; --".into()), Cell::Integer(1)];
    let statements = [(MYSQL, "N"), (POSTGRES, "n")].map(|(url, stored)| {
        let column = ServerColumn {
            name: stored.into(),
            type_name: "int".into(),
            rounding: None,
            is_in_primary_key: false,
        };
        let table = ServerTable { path: vec!["s".into(), "t\"`".into()], columns: vec![column] };
        let dialect = Dialect::new(Arc::new(settings(url, &[]).unwrap()), table, None);
        let upsert = dialect.upsert(&[&row]);
        assert_eq!(upsert.values, row);
        format!("{}\n{}", upsert.sql, dialect.delete(&[&row[..1].to_vec()]).sql)
    });
    insta::assert_snapshot!(statements.join("\n"), @r#"
    INSERT INTO `s`.`t"``` (`k"```, `N`) VALUES (?, ?) ON DUPLICATE KEY UPDATE `k"``` = IF(18446744073709551615 + (NOT (`k"``` <=> VALUES(`k"```))), `k"```, `k"```), `N` = VALUES(`N`)
    DELETE FROM `s`.`t"``` WHERE `k"``` IN (?)
    INSERT INTO "s"."t""`" ("k""`", "n") VALUES ($1, CAST($2 AS bigint)) ON CONFLICT ("k""`") DO UPDATE SET "n" = EXCLUDED."n"
    DELETE FROM "s"."t""`" WHERE "k""`" IN ($1)
    "#);
}

#[test]
fn a_statement_is_limited_in_rows_parameters_and_bytes() {
    let sizes = |rows: Vec<Vec<Cell>>| portions(&rows).map(<[_]>::len).collect::<Vec<_>>();
    assert_eq!(sizes(vec![vec![Cell::Null]; 1001]), [500, 500, 1]);
    assert_eq!(sizes(vec![vec![Cell::Null; 1000]; 40]), [32, 8]);
    assert_eq!(sizes(vec![vec![Cell::Bytes(vec![0; 400_000])]; 3]), [2, 1]);
    assert_eq!(sizes(vec![vec![Cell::Bytes(vec![0; 2 << 20])]; 2]), [1, 1]);
}

#[test]
fn a_checkpoint_holds_the_changes_of_each_key_in_a_fixed_form() {
    let mut table = settings(MYSQL, &[]).unwrap();
    let (keys, values) = (StringArray::from(vec!["a", "b", "a"]), Int32Array::from(vec![1, 2, 1]));
    let rows = RecordBatch::try_new(table.schema.clone(), vec![Arc::new(keys), Arc::new(values)]);
    let path = vec!["s".to_owned(), "t".to_owned()];
    let pending = Pending {
        path: Some(path.clone()),
        layout: layout(&table),
        ignores_zones: false,
        writer: Some("w".into()),
        number: 7,
        flush: Flush::new(&table, &rows.unwrap(), &[false, false, true], true).unwrap(),
    };
    let stored = b"\x02\x01\x02\x01s\x01t\x02\x03k\"`\x01N\x01\x00\x00\x01\x01w\x07\
        \x02\x01\x00\x02\x05\x01b\x02\x04\x02\x01\x01\x05\x01a\x00\x02\x05\x01a\x02\x02";
    let stored = PendingCommit(stored.to_vec());
    assert_eq!(pending.encode().unwrap(), stored);
    assert_eq!(Pending::decode(&stored).unwrap(), pending);
    pending.check_fits(&table, &path).unwrap();
    table.key.push(1);
    assert!(pending.check_fits(&table, &path).unwrap_err().to_string().contains("as it was"));
}

#[test]
fn a_pending_commit_of_version_1_fits_any_table_with_its_columns() {
    let stored = b"\x01\x02\x03k\"`\x01N\x01\x00\x01\x01\x05\x01a\x01\x02\x05\x01b\x02\x04";
    let pending = Pending::decode(&PendingCommit(stored.to_vec())).unwrap();
    let delete = RowChange { is_delete: true, values: vec![Cell::Text("a".into())] };
    let upsert =
        RowChange { is_delete: false, values: vec![Cell::Text("b".into()), Cell::Integer(2)] };
    assert_eq!(pending.flush.histories, [[delete], [upsert]]);
    for pending in [pending, Pending::decode(&PendingCommit::default()).unwrap()] {
        pending.check_fits(&settings(MYSQL, &[]).unwrap(), &["any".to_owned()]).unwrap();
    }
}

#[test]
fn urls_name_a_zone_as_in_java() {
    for (url, parameters, stored) in [
        (MYSQL, "serverTimezone=Asia/Shanghai", "18:00"),
        (MYSQL, "serverTimezone=GMT%2B8", "18:00"),
        (MYSQL, "serverTimezone=GMT+8", "18:00"),
        (MYSQL, "serverTimezone=CTT", "18:00"),
        (MYSQL, "connectionTimeZone=-03:30", "06:30"),
        (MYSQL, "connectionTimeZone=LOCAL", "10:00"),
        (MYSQL, "serverTimezone=Asia/Shanghai&preserveInstants=false", "10:00"),
        (MARIADB, "serverTimezone=Asia/Shanghai", "18:00"),
        (MARIADB, "connectionTimeZone=Asia/Shanghai", "10:00"),
        (MARIADB, "connectionTimeZone=Asia/Shanghai&preserveInstants=true", "18:00"),
        (POSTGRES, "serverTimezone=Asia/Shanghai", "10:00"),
    ] {
        let time = "2026-01-01 10:00:00.125";
        let sent = match Address::parse(&format!("{url}?{parameters}")).unwrap().zone {
            ConnectionZone::Named(zone) => {
                Shift::between("UTC", &zone).unwrap().unwrap().to_connection(time).unwrap()
            }
            _ => time.to_owned(),
        };
        assert_eq!(sent, format!("2026-01-01 {stored}:00.125"), "{url}?{parameters}");
    }
}

#[test]
fn urls_ask_for_tls_as_in_java() {
    for (url, parameters, tls) in [
        (MYSQL, "useUnicode=true&characterEncoding=utf8&serverTimezone=GMT%2B8", Tls::IfOffered),
        (MYSQL, "useSSL=false&verifyServerCertificate=true", Tls::Off),
        (MYSQL, "useSSL=true&requireSSL=true", Tls::Required),
        (MYSQL, "useSSL=false&sslMode=verify_identity", Tls::CheckHost),
        (MYSQL, "useSSL=true", Tls::IfOffered),
        (MARIADB, "useSSL=true", Tls::CheckHost),
        (MARIADB, "useSsl&sslMode=disable", Tls::CheckHost),
        (MARIADB, "useSSL=1&disableSslHostnameVerification=true", Tls::CheckIssuer),
        (MARIADB, "useSSL=true&trustServerCertificate=true", Tls::Required),
        (POSTGRES, "ssl=true", Tls::CheckHost),
        (POSTGRES, "ssl=true&sslmode=require", Tls::Required),
        (POSTGRES, "sslmode=require&sslrootcert=ca.pem", Tls::CheckIssuer),
    ] {
        assert_eq!(
            Address::parse(&format!("{url}?{parameters}")).unwrap().tls,
            tls,
            "{parameters}"
        );
    }
    let address = Address::parse("jdbc:mariadb://me:p%40ss@[::1]:7/%E5%BA%93").unwrap();
    assert_eq!(
        format!("{address:?} {:?} {:?}", address.password, address.database),
        r#"::1:7 Some("p@ss") Some("库")"#
    );
}

#[test]
fn mistakes_are_named() {
    for (url, option, words) in [
        ("mysql://db/shop", None, "lacks `jdbc:`"),
        ("jdbc:oracle:thin:@db", None, "`jdbc:oracle` databases"),
        ("jdbc:mysql://a,b/shop", None, "one host"),
        ("jdbc:mysql://db/shop?sslmode=require", None, "'sslmode' is not an option"),
        ("jdbc:mysql://db/shop?serverTimezone=Mars", None, "'serverTimezone' must be a zone"),
        ("jdbc:mysql://db/shop?sessionVariables=sql_mode=''", None, "'sessionVariables' is not"),
        ("jdbc:mysql://db/shop?allowPublicKeyRetrieval=false", None, "needs TLS"),
        ("jdbc:mysql://db/shop;password=a", None, "and not `;`"),
        ("jdbc:mysql://me:12/b@db/shop", None, "`%2F`"),
        ("jdbc:mysql://db/shop?password=a&b", None, "`%26`"),
        (MYSQL, Some(("lookup.cache", "PARTIAL")), "needs a limit"),
        (MYSQL, Some(("scan.partition.num", "2")), "'scan.partition.column' is missing"),
        (MYSQL, Some(("sink.buffer-flush.max-rows", "-1")), "a number from 0 up"),
    ] {
        let error = settings(url, option.as_slice()).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn the_cache_forgets_by_size_age_and_disuse() {
    let options = [
        ("lookup.cache", "partial"),
        ("lookup.partial-cache.max-rows", "2"),
        ("lookup.partial-cache.expire-after-write", "10 s"),
        ("lookup.partial-cache.expire-after-access", "6 s"),
    ];
    let Caching::Partial(limits) = settings(MYSQL, &options).unwrap().caching else { panic!() };
    let (start, row) = (Instant::now(), Answer::from([Box::from([1])]));
    let at = |seconds| start + Duration::from_secs(seconds);
    let mut cache = Cache::new(limits);
    for key in [b"a", b"b", b"c"] {
        cache.put(key, Answer::default(), start);
    }
    let mut has = |key, seconds| cache.get(key, at(seconds)).is_some();
    let found = [has(b"a", 0), has(b"b", 5), has(b"c", 6), has(b"b", 9), has(b"b", 10)];
    assert_eq!(found, [false, true, false, true, false]);

    let mut cache = Cache::new(Limits { has_missing_keys: false, ..limits });
    cache.put(b"a", Answer::default(), start);
    cache.put(b"b", row.clone(), start);
    assert_eq!([b"a", b"b"].map(|key| cache.get(key, start)), [None, Some(row)]);
}
