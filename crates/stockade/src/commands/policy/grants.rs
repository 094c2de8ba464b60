//! Everything that a policy grants, as a table for a person to review.

use std::path::Path;

use stockade_policy::{McpPolicy, OtherCredentials, Policy, Rule, SandboxSettings, SecretBinding};

use super::rows::{Row, host_path, table, word};

pub fn describe(policy: &Policy) -> String {
    let network = &policy.network;
    let mut rows: Vec<Row> = network.allow_rules().iter().map(|r| ("allow", rule(r))).collect();
    if rows.is_empty() {
        rows.push(("allow", "no host".into()));
    }
    rows.extend(network.deny_rules().iter().map(|denied| ("deny", rule(denied))));
    rows.extend(network.only_rules().iter().map(|r| ("only", r.pattern.as_denied().to_string())));
    let mirrors = network.mirrors().iter();
    rows.extend(mirrors.map(|mirror| ("mirror", format!("{mirror}, on a private address too"))));
    rows.extend(network.routes().iter().map(|r| ("route", format!("{} to {}", r.from, r.to))));
    rows.extend(network.trust_files().iter().map(|file| ("trust roots", host_path(file))));
    rows.extend(policy.secrets.iter().map(|binding| ("secret", secret(binding))));
    rows.extend(super::redaction::settings(policy));
    rows.extend(super::screening::settings(&policy.screening));
    rows.extend(super::scope::settings(policy));
    rows.extend(policy.mcp.iter().flat_map(mcp));
    rows.extend(sandbox(&policy.sandbox));
    rows.extend(super::recording::settings(&policy.audit));
    table(&rows)
}

fn rule(Rule { name, pattern }: &Rule) -> String {
    match name.split_once(':') {
        Some(("passthrough", _)) => format!("{pattern} (passthrough: TLS is not opened)"),
        Some(("scope.target", _)) => format!("{pattern} (target: may be tested)"),
        Some(("scope.visit", _)) => format!("{pattern} (visit: may only be read)"),
        Some(("secret", variable)) => format!("{pattern} (for {variable})"),
        Some((_, group)) if group.starts_with('@') => format!("{pattern} ({group})"),
        None if name == "learn" => "EVERY public host, on every port (learn)".into(),
        _ => pattern.to_string(),
    }
}

fn secret(binding: &SecretBinding) -> String {
    let hosts: Vec<String> = binding.hosts.iter().map(ToString::to_string).collect();
    let values: Vec<&str> =
        [&*binding.name].into_iter().chain(binding.variables().skip(1)).collect();
    let mut text = format!(
        "your {} goes to {} (inject: {}; decoy in {}",
        values.join(" and "),
        hosts.join(", "),
        binding.inject.as_str(),
        binding.env
    );
    if let Some(refresh) = &binding.refresh {
        text += &format!("; refreshed at {}", refresh.url);
    }
    if binding.other_credentials == OtherCredentials::Allow {
        text += "; other credentials pass too";
    }
    text + ")"
}

fn mcp(McpPolicy { server, allow_tools, deny_tools, on_change }: &McpPolicy) -> Vec<Row> {
    let mut rows = Vec::from_iter(server.iter().map(|name| ("mcp server", name.clone())));
    rows.extend(allow_tools.iter().map(|name| ("allow tool", name.clone())));
    rows.extend(deny_tools.iter().map(|name| ("deny tool", name.clone())));
    rows.push(("changed tool", word(on_change)));
    rows
}

fn sandbox(settings: &SandboxSettings) -> Vec<Row> {
    // Taken apart in full, so that a new setting cannot be left out of the review unnoticed.
    let SandboxSettings {
        isolation,
        emulate,
        image,
        user,
        workspace,
        workspace_mode,
        apply,
        continues,
        review_layer,
        home,
        home_files,
        name,
        mounts,
        volumes,
        folders,
        env,
        tools,
        publish,
        host_ports,
        timeout,
        memory,
        cpus,
        disk,
        processes,
    } = settings;
    let mut rows = Vec::new();
    let mut add = |label, values: &mut dyn Iterator<Item = String>| {
        rows.extend(values.map(|value| (label, value)));
    };
    add("workspace", &mut workspace.iter().map(|path| host_path(path)));
    add("workspace mode", &mut workspace_mode.iter().map(word));
    let review = [
        (*apply, "changes are applied WITHOUT ASKING when the command succeeds"),
        (*continues, "each run starts on top of the pending changes"),
        (*review_layer == stockade_policy::ReviewLayer::Copy, "the agent works on a copy"),
    ];
    add("review", &mut review.into_iter().filter(|(is_on, _)| *is_on).map(|(_, text)| text.into()));
    add(
        "mount",
        &mut mounts.iter().map(|mount| {
            let access = if mount.writable { "WRITABLE" } else { "read-only" };
            format!("{} at {}, {access}", host_path(&mount.source), mount.target.display())
        }),
    );
    add(
        "volume",
        &mut volumes.iter().map(|volume| {
            let access = if volume.writable { "WRITABLE" } else { "read-only" };
            format!("{} at {}, {access}", volume.source.display(), volume.target.display())
        }),
    );
    add("folder", &mut folders.iter().map(|path| format!("{}, writable inside", path.display())));
    add(
        "tool",
        &mut tools.iter().map(|tool| {
            let program =
                if tool.contains('/') { host_path(Path::new(tool)) } else { tool.clone() };
            format!("{program}, with its install folder")
        }),
    );
    add(
        "env",
        &mut env.iter().map(|setting| match setting.value {
            Some(_) => format!("{}, set by the policy", setting.name),
            None => format!("{}, with your real value from the host", setting.name),
        }),
    );
    add(
        "host port",
        &mut host_ports.iter().map(|port| format!("{port} of this machine's loopback")),
    );
    add("publish", &mut publish.iter().map(|p| format!("{} on localhost:{}", p.port, p.host_port)));
    add("home", &mut home.iter().map(|home| format!("{home}, kept between runs")));
    add(
        "home file",
        &mut home_files
            .iter()
            .map(|file| format!("~/{}, unless it exists: {}", file.path, file.text.trim())),
    );
    add("name", &mut name.iter().cloned());
    add("isolation", &mut [word(isolation)].into_iter());
    add("emulate", &mut emulate.then(|| "without KVM, so NO security boundary".into()).into_iter());
    add("image", &mut image.iter().cloned());
    add("user", &mut [word(user)].into_iter());
    add("timeout", &mut timeout.iter().map(|time| format!("{} s", time.as_secs_f64())));
    add("memory", &mut memory.iter().map(|bytes| format!("{} MiB", bytes >> 20)));
    add("cpus", &mut cpus.iter().map(ToString::to_string));
    add("disk", &mut disk.iter().map(|bytes| format!("{} MiB", bytes >> 20)));
    add("processes", &mut processes.iter().map(ToString::to_string));
    rows
}
