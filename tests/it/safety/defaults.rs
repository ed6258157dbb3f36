//! Small defaults that keep a token or a site's tables from strangers.

use tokio::process::Command;

use crate::harness::{Database, Launch, Server, TOKEN};

#[tokio::test]
async fn a_command_sends_no_token_through_a_proxy_to_reach_loopback() {
    let server = Server::start(&Database::migrated().await).await;
    let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", proxy.local_addr().unwrap());
    // Closed, so a request that went there would fail.
    drop(proxy);
    let mut command = Command::new(env!("CARGO_BIN_EXE_watchword"));
    command.args(["status", "--url", &server.url]).env("WATCHWORD_TOKEN", TOKEN);
    command.env("HTTP_PROXY", address).env_remove("NO_PROXY").env_remove("no_proxy");
    let output = command.output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[tokio::test]
async fn a_site_joins_no_open_broker_on_another_machine() {
    let site = Launch::on(&Database::migrated().await.url).env("WATCHWORD_SITE", "east");
    let (code, output) = site.env("WATCHWORD_PARENT", "nats://broker.invalid").refused().await;
    assert!(code == Some(1) && output.contains("--parent has no login"), "{output}");
}
