use std::time::Duration;

use hawser_config::{ClientConfig, LogFormat, NodeConfig, ServerConfig, Setting};

fn server(text: &str) -> Result<ServerConfig, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    ServerConfig::read(file.path()).map_err(|error| error.cause)
}

const CLEAN: &str = "data = \"/d\"\nlisten = \"h:1\"\nnode-expiry = \"30s\"\nlog-format = \"json\"\n";

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let clean = server(CLEAN).unwrap();
    assert_eq!((clean.settings.node_expiry, clean.logging.format), (Duration::from_secs(30), LogFormat::Json));
    for variant in [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace("= \"", "=\t\" ").replace("\"\n", " \"  # note\n\n"),
        CLEAN.replace("node-expiry", "Node_Expiry").replace("30s", "30 S").replace("json", "JSON"),
    ] {
        assert_eq!(server(&variant).as_ref(), Ok(&clean), "{variant:?}");
    }
}

#[test]
fn a_mistake_is_named() {
    for (text, cause) in [
        (CLEAN.replace("listen", "lisen"), "unknown key `lisen`; the keys are data, listen,"),
        (CLEAN.replace("listen = \"h:1\"", ""), "the key `listen` is missing"),
        (CLEAN.replace("h:1", "h"), "`listen`: \"h\" is not an address"),
        (CLEAN.replace("\"30s\"", "30"), "`node-expiry`: \"30\" is not a duration"),
        (CLEAN.replace("30s", "1ms"), "`node-expiry` must be at least 1s"),
        (format!("{CLEAN}NODE_EXPIRY = \"1m\""), "`node-expiry` is given twice"),
        (CLEAN.replace("\"h:1\"", "\"h:1"), "line 2: "),
    ] {
        let error = server(&text).unwrap_err();
        assert!(error.starts_with(cause), "{error}");
    }
}

#[test]
fn no_error_quotes_a_token() {
    for text in ["servers = \"h:1\"\ntoken = hawser_SECRET", "servers = \"h:1\"\ntoken = \"hawser_SECRET x\""] {
        assert!(!ClientConfig::parse(text).unwrap_err().to_string().contains("SECRET"));
    }
}

#[test]
fn a_node_listens_on_loopback_unless_told_and_must_advertise_a_real_address() {
    let folder = tempfile::tempdir().unwrap();
    let read = |more: &str| {
        let path = folder.path().join("node.toml");
        std::fs::write(&path, format!("data = \"d\"\nservers = [\"h:1\"]\ntoken = \"t\"\n{more}")).unwrap();
        NodeConfig::read(&path)
    };
    let plain = read("").unwrap();
    assert_eq!((plain.listen.as_str(), plain.data), ("127.0.0.1:7110", folder.path().join("d")));
    assert!(read("listen = \"0.0.0.0:1\"").unwrap_err().cause.contains("advertise"));
}

#[test]
fn a_setting_may_have_yarns_name() {
    let setting: Setting = "yarn.nm.liveness-monitor.expiry-interval-ms=5000".parse().unwrap();
    assert_eq!(
        setting,
        Setting {
            key: "node-expiry".into(),
            value: "5000ms".into(),
            for_servers: true,
            for_nodes: false,
            for_queues: false
        }
    );
    assert!("node-expiri=5s".parse::<Setting>().unwrap_err().cause.contains("node-expiri"));
}
