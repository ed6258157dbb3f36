//! `--webhook-proxy`, through Tinyproxy.

use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;
use tokio_util::task::AbortOnDropHandle;

use super::{World, assert_dead, with};
use crate::harness::{Identity, Receiver, eventually, free_port};

#[tokio::test]
#[cfg_attr(not(tinyproxy), ignore = "needs tinyproxy")]
async fn webhooks_go_through_the_proxy_with_its_login_and_never_around_it() {
    let (receiver, identity, dir) =
        (Receiver::start(&[]).await, Identity::new(), tempfile::tempdir().unwrap());
    let front = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let secure = format!("https://{}/hook", front.local_addr().unwrap());
    let (acceptor, behind) =
        (identity.acceptor.clone(), receiver.url.split('/').nth(2).unwrap().to_owned());
    let _front = AbortOnDropHandle::new(tokio::spawn(async move {
        let mut outer = acceptor.accept(front.accept().await?.0).await?;
        tokio::io::copy_bidirectional(&mut outer, &mut TcpStream::connect(behind).await?).await
    }));

    let (port, file) = (free_port(), dir.path().join("tinyproxy.conf"));
    std::fs::write(
        &file,
        format!("Port {port}\nListen 127.0.0.1\nTimeout 60\nBasicAuth ops hunter2\n"),
    )
    .unwrap();
    let mut proxy = Command::new(option_env!("TINYPROXY").unwrap_or("tinyproxy"));
    let proxy = proxy.args(["-d", "-c"]).arg(&file).stdout(std::process::Stdio::null());
    let mut proxy = proxy.kill_on_drop(true).spawn().unwrap();
    eventually("the proxy", async || TcpStream::connect(("127.0.0.1", port)).await.ok()).await;

    let world = World::with(|launch| {
        let launch =
            launch.env("WATCHWORD_WEBHOOK_PROXY", format!("http://ops:hunter2@127.0.0.1:{port}"));
        launch.env("SSL_CERT_FILE", identity.certificate.path())
    })
    .await;
    for url in [&secure, &receiver.url] {
        world
            .action("a", with(receiver.action(), json!({"url": url, "retry": {"attempts": 1}})))
            .await;
        assert_eq!(world.invoke("a", json!([])).await["error"], json!(null), "{url}");
    }
    let got = receiver.wait_for(2).await;
    assert!(got.iter().all(|it| it.verified && !it.headers.contains_key("proxy-authorization")));
    assert!(got[1].headers["via"].to_str().unwrap().contains("tinyproxy"));

    proxy.kill().await.unwrap();
    for url in [&secure, &receiver.url] {
        world
            .action("a", with(receiver.action(), json!({"url": url, "retry": {"attempts": 1}})))
            .await;
        assert_dead(&world.invoke("a", json!([])).await, "");
    }
    assert!(receiver.wait_for(0).await.len() == 2 && !world.server.log().contains("hunter2"));
}
