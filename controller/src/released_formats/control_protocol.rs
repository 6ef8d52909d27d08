//! Control protocol 1, and termination messages.

use bellows_protocol::control::*;
use bellows_protocol::devices::{SetAttachments, SetDevices};
use bellows_protocol::migration::{SetMigration, Stage};
use bellows_protocol::qmp::Event;
use bellows_protocol::{Exit, Reason};
use qapi::Command;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{parse_losslessly, read_fixture};

/// Checks the exchanges of command `C`, and removes them from `exchanges`.
fn check_exchanges<C: Command<Ok: Serialize> + DeserializeOwned>(exchanges: &mut Vec<Value>) {
    let matching_exchanges: Vec<_> = exchanges.extract_if(.., |exchange| exchange["execute"] == C::NAME).collect();
    assert!(!matching_exchanges.is_empty(), "the release has no command {}", C::NAME);
    for exchange in matching_exchanges {
        parse_losslessly::<C>(&exchange["arguments"]);
        parse_losslessly::<C::Ok>(&exchange["return"]);
    }
}

#[test]
fn every_command_and_reply_keeps_its_name_and_fields() {
    let mut exchanges = read_fixture("control-commands");
    for check_command in [
        check_exchanges::<QueryAvailableMemory>,
        check_exchanges::<QueryCpuQuota>,
        check_exchanges::<Exec>,
        check_exchanges::<Freeze>,
        check_exchanges::<SetOnlineCpus>,
        check_exchanges::<QueryState>,
        check_exchanges::<RenewCredentials>,
        check_exchanges::<SetAttachments>,
        check_exchanges::<SetDevices>,
        check_exchanges::<SetMigration>,
        check_exchanges::<Thaw>,
    ] {
        check_command(&mut exchanges);
    }
    assert_eq!(json!(exchanges), json!([]), "these commands in the fixture have no Rust type");
}

#[test]
fn state_events_are_read_and_a_malformed_one_is_an_error() {
    let to_event = |event: &Value| Event { name: event["event"].as_str().unwrap().into(), data: event["data"].clone() };
    let mut events: Vec<Value> = read_fixture("control-events");
    for event in &events {
        assert_eq!(to_event(event).try_parse(), Ok(Some(parse_losslessly::<State>(&event["data"]))));
    }
    let last_event = events.last_mut().unwrap();
    assert_eq!(parse_losslessly::<State>(&last_event["data"]).migration.unwrap().stage, Stage::Completed);
    last_event["data"]["guest"] = json!("Unknown");
    assert!(to_event(last_event).try_parse::<State>().unwrap_err().to_string().contains("BELLOWS_STATE"));
}

#[test]
fn termination_messages_keep_their_reasons() {
    use Reason::*;
    let messages: Vec<String> = read_fixture("termination-messages");
    let exits: Vec<Exit> = messages.iter().map(|message| message.parse().unwrap()).collect();
    let expected_reasons =
        [PoweredOff, ShutDown, GuestPanicked, CommandFailed, QemuCrashed, StartFailed, Migrated, MigrationNotReceived];
    assert_eq!(Vec::from_iter(exits.iter().map(|exit| exit.reason)), expected_reasons);
    assert_eq!(Vec::from_iter(exits.iter().map(Exit::to_string)), messages);
    assert!("Unknown: detail".parse::<Exit>().is_err());
}
