//! The status page in headless Chromium: `cargo test --test page -- --ignored`.
//!
//! Screenshots are left in `target/tmp/page`.

mod served;

use std::fs;
use std::path::Path;
use std::process::Command;

use served::*;

/// The page once its script has run for so many seconds. Fails on any message to the console,
/// which is where a script's error or a breach of the content security policy shows.
fn browse(served: &Served, query: &str, seconds: u32, picture: &str) -> String {
    let (profile, pictures) =
        (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_TARGET_TMPDIR")).join("page"));
    fs::create_dir_all(&pictures).unwrap();
    let output = Command::new("chromium")
        .args(["--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage"])
        .args([
            "--disable-background-networking",
            "--disable-component-update",
            "--no-proxy-server",
        ])
        .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        .args(["--enable-logging=stderr", "--window-size=1280,1800", "--dump-dom"])
        .arg(format!("--user-data-dir={}", profile.path().display()))
        .arg(format!("--screenshot={}", pictures.join(picture).display()))
        .arg(format!("--virtual-time-budget={seconds}000"))
        .arg(format!("http://{}/{query}", served.address))
        .output()
        .expect("chromium is not on PATH");
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !log.contains(":CONSOLE"), "{log}");
    String::from_utf8(output.stdout).unwrap()
}

fn serve(folder: &Path, nodes: usize) -> Served {
    write_pool(folder, nodes);
    fs::write(folder.join("policy.toml"), POLICY.replace("200ms", "3m")).unwrap();
    Served::start(folder, slotwright(folder, DRY_RUN)).ready()
}

fn rows(page: &str) -> Vec<&str> {
    page.split("<tr class=\"node").skip(1).map(|row| row.split("</tr>").next().unwrap()).collect()
}

#[test]
#[ignore = "needs Chromium"]
fn four_nodes_are_drawn_and_refreshed_and_odd_names_stay_text() {
    let folder = tempfile::tempdir().unwrap();
    let page = browse(&serve(folder.path(), 4), "", 12, "4-nodes.png");
    assert!(page.contains("data-refreshed=\"2\"") && page.contains("<title>Slotwright</title>"));
    for name in [ODD_NODE, ODD_USER] {
        assert!(
            page.contains(&name.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
        );
    }
    assert_eq!([page.matches("<img").count(), page.matches("<script").count()], [1, 1]);
    let rows = rows(&page);
    assert_eq!(rows.len(), 4);
    assert!(rows[0].contains("aria-label=\"4 slim free\""), "{}", rows[0]);
    assert!(rows[0].contains("aria-label=\"1 fat reserved, 1 slim free\""), "{}", rows[0]);
    assert!(page.contains("this plan makes room for it") && !page.contains(SECRET));
}

#[test]
#[ignore = "needs Chromium"]
fn ten_thousand_nodes_make_a_small_page_that_can_be_searched_and_paged() {
    let folder = tempfile::tempdir().unwrap();
    let served = serve(folder.path(), 10_000);
    let page = browse(&served, "", 1, "10000-nodes.png");
    assert!(page.len() < 300_000, "{} bytes", page.len());
    assert!(page.contains("Page 1 of 400") && page.contains("10,000"));
    assert_eq!(rows(&page).iter().filter(|row| row.starts_with(" changing")).count(), 25);

    assert_eq!(rows(&browse(&served, "?q=N0999", 1, "search.png")).len(), 10);
    let last = served.ask("GET /?page=400");
    assert_eq!(rows(&last).iter().filter(|row| row.contains("No change")).count(), 25);
}
