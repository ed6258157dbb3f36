//! Reaching the database over TLS, and through a pooler.

use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use super::*;

in_both_places! {
    tls_is_verified_in_full,
    #[cfg_attr(not(pgbouncer), ignore = "needs pgbouncer")]
    pgbouncer_is_refused_in_transaction_mode_and_works_in_session_mode,
}

/// Writes a file that only the owner of its folder can read.
fn write_private(path: &Path, content: &str) {
    let folder = path.parent().unwrap().metadata().unwrap();
    std::fs::write(path, content).unwrap();
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o600)).unwrap();
    chown(path, Some(folder.uid()), Some(folder.gid())).unwrap();
}

async fn tls_is_verified_in_full(place: Place) {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let (_cluster, admin) = cluster(Options { port: Some(port), ..Options::default() });
    let data = PathBuf::from(text(&admin, "SHOW data_directory").await);
    let [own, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    write_private(&data.join("server.crt"), &own.cert.pem());
    write_private(&data.join("server.key"), &own.signing_key.serialize_pem());
    write_private(&data.join("other.crt"), &other.cert.pem());
    admin.execute("ALTER SYSTEM SET ssl = on").await;
    admin.execute("SELECT pg_reload_conf()").await;
    eventually("TLS", async || (text(&admin, "SHOW ssl").await == "on").then_some(())).await;
    admin
        .execute(&format!(
            "{PAIR}; CREATE ROLE ours LOGIN PASSWORD 'a+b/c'; CREATE SCHEMA watchword AUTHORIZATION ours;
             GRANT TRIGGER ON a TO ours"
        ))
        .await;
    let url = |host: &str, root: &str| {
        let root = data.join(root).display().to_string();
        format!(
            "postgres://ours:a%2Bb%2Fc@{host}:{port}/postgres?sslmode=verify-full&sslrootcert={root}"
        )
    };
    for wrong in [url("127.0.0.1", "other.crt"), url("localhost", "server.crt")] {
        let why = place.refusal(&wrong).await;
        assert!(why.contains("certificate"), "{why}");
    }
    // Both drivers take the system's roots, and a certificate that is given as text. Only a home has both.
    if place == Place::Home {
        let system = url("127.0.0.1", "").split("sslrootcert").next().unwrap().to_owned();
        let launch = Launch::on(&format!("{system}sslrootcert=system"));
        launch
            .env("SSL_CERT_FILE", data.join("server.crt").to_str().unwrap())
            .start()
            .await
            .stop()
            .await;
        let inline: String =
            url::form_urlencoded::byte_serialize(own.cert.pem().as_bytes()).collect();
        Launch::on(&format!("{system}sslrootcert={inline}")).start().await.stop().await;
    }

    let world = World::at(place, admin, &url("127.0.0.1", "server.crt")).await;
    world.rule("any", "ON INSERT ON a DO hook").await;
    world.write("INSERT INTO a VALUES (1, 1)").await;
    world.receiver.wait_for(1).await;
    let plain = "SELECT count(*) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE usename = 'ours' AND NOT ssl";
    assert_eq!(world.database.count(plain).await, 0);
}

async fn pgbouncer_is_refused_in_transaction_mode_and_works_in_session_mode(place: Place) {
    let database = Database::new().await;
    database.execute(PAIR).await;
    let sockets = text(&database, "SHOW unix_socket_directories").await;
    let name = text(&database, "SELECT current_database()::text").await;
    let (folder, owner) =
        (tempfile::tempdir_in("/tmp").unwrap(), Path::new(&sockets).metadata().unwrap());
    chown(&folder, Some(owner.uid()), Some(owner.gid())).unwrap();
    let path = folder.path().to_str().unwrap();
    let pool =
        |mode| format!("{mode} = host={sockets} dbname={name} user=postgres pool_mode={mode}\n");
    let pools = ["transaction", "statement", "session"].map(pool).concat();
    write_private(
        &folder.path().join("pgbouncer.ini"),
        &format!("[databases]\n{pools}[pgbouncer]\nunix_socket_dir = {path}\nauth_type = any\n"),
    );
    let mut pooler = Command::new(option_env!("PGBOUNCER").unwrap_or("pgbouncer"));
    pooler.args(["-q", "pgbouncer.ini"]).current_dir(&folder).uid(owner.uid()).gid(owner.gid());
    let _pooler = pooler.kill_on_drop(true).spawn().unwrap();
    eventually("pgbouncer", async || folder.path().join(".s.PGSQL.6432").exists().then_some(()))
        .await;
    let through = |mode| Database {
        url: format!("postgres://postgres@{}:6432/{mode}", path.replace('/', "%2F")),
    };

    for mode in ["transaction", "statement"] {
        let why = place.refusal(&through(mode).url).await;
        assert!(why.contains("pooler in transaction mode"), "{why}");
        says(&through(mode), &["doctor"], 1, "PgBouncer").await;
    }
    // No setting of ours stayed in the pool, or this would not find the table.
    through("transaction").execute("TABLE a").await;
    assert_eq!(database.count("SELECT count(to_regnamespace('watchword'))").await, 0);

    let world = World::at(place, database, &through("session").url).await;
    world.rule("any", "ON INSERT ON a DO hook").await;
    world.write("INSERT INTO a VALUES (1, 1)").await;
    world.receiver.wait_for(1).await;
}
