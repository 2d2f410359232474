//! A VM's host name, user and user data.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};

use crate::model::Launch;
use crate::providers::azure::spec::Login;
use crate::system;

/// Windows has no agent that runs user data, so its first sign-in does.
const RUN_USER_DATA: &str = concat!(
    "<FirstLogonCommands>",
    r#"<SynchronousCommand><CommandLine>cmd /c "copy C:\AzureData\CustomData.bin C:\init.ps1"</CommandLine>"#,
    "<Description>Make a script of the user data</Description><Order>11</Order></SynchronousCommand>",
    r"<SynchronousCommand><CommandLine>powershell.exe -NonInteractive -ExecutionPolicy Bypass -File C:\init.ps1</CommandLine>",
    "<Description>Run it</Description><Order>12</Order></SynchronousCommand>",
    "</FirstLogonCommands>",
);

pub fn of(launch: &Launch, login: &Login, is_stack_hub: bool) -> Value {
    // Azure wants three kinds of character in it.
    let password = (!login.is_key_only).then(|| format!("Aa1-{}", hex::encode(random_bytes())));
    let key = match &*login.key {
        // Stack Hub takes only RSA keys, and a VM there has a password.
        "" => throwaway_key().filter(|_| !is_stack_hub),
        key => Some(key.to_owned()),
    };
    let linux = json!({
        "disablePasswordAuthentication": login.is_key_only,
        "ssh": {"publicKeys": key.map(|key| json!([{"path": login.key_path, "keyData": key}]))},
    });
    let unattended = |setting: &str, content: &str| json!({"passName": "OobeSystem", "componentName": "Microsoft-Windows-Shell-Setup", "settingName": setting, "content": content});
    let sign_in = format!(
        "<AutoLogon><Username>{}</Username><Password><Value>{}</Value></Password>\
             <Enabled>true</Enabled><LogonCount>1</LogonCount></AutoLogon>",
        login.user,
        password.as_deref().unwrap_or_default()
    );
    let windows = json!({
        "enableAutomaticUpdates": false,
        "additionalUnattendContent": [unattended("AutoLogon", &sign_in), unattended("FirstLogonCommands", RUN_USER_DATA)],
    });
    json!({
        "computerName": launch.owner.name,
        "adminUsername": login.user,
        "adminPassword": password,
        "customData": launch.user_data.as_ref().map(|it| BASE64_STANDARD.encode(it.expose())),
        "linuxConfiguration": (!login.is_windows).then_some(linux),
        "windowsConfiguration": login.is_windows.then_some(windows),
    })
}

fn random_bytes() -> Vec<u8> {
    [system::random_id(), system::random_id()]
        .iter()
        .flat_map(|it| it.into_bytes())
        .collect()
}

/// Azure wants a key. Nobody keeps the private half of this one.
fn throwaway_key() -> Option<String> {
    const KIND: &str = "ssh-ed25519";
    let pair = Ed25519KeyPair::from_seed_unchecked(&random_bytes()).ok()?;
    let fields = [
        &[0, 0, 0, 11],
        KIND.as_bytes(),
        &[0, 0, 0, 32],
        pair.public_key().as_ref(),
    ];
    Some(format!(
        "{KIND} {}",
        BASE64_STANDARD.encode(fields.concat())
    ))
}
