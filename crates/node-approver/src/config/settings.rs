//! Reads the file's sections.

use std::path::{Path, PathBuf};

use node_approver_core::settings::{
    ClientPolicy, DnsSettings, KubeletCa, Policy, Requester, ServingPolicy, Settings, Unmatched,
};

use super::tree::Value;
use super::{Field, Mistake, hosts, rules, schema, values};

pub(super) fn read(root: &Value, folder: &Path) -> Result<Settings, Mistake> {
    let file = Field::root(root);
    if file.is_null() {
        return Err(file.mistake("the configuration is empty; the least it needs is `version: 1`"));
    }
    // Before the keys: a newer format's keys are not misspellings.
    file.optional("version", version)?;
    schema::check_keys(&file)?;
    file.required("version", "1")?;

    let mut settings = Settings { policy: policy(&file)?, ..Settings::default() };
    file.set("machines", &mut settings.inventories, |list| hosts::inventories(list, folder))?;
    file.set("hosts", &mut settings.hosts, |list| hosts::declared(list, &settings.policy))?;
    settings.kubelet_ca = file.optional("kubeletCA", |field| kubelet_ca(field, folder))?;
    file.set("dns", &mut settings.dns, dns)?;
    Ok(settings)
}

fn version(field: &Field) -> Result<(), Mistake> {
    field.parse(|text| match text.trim_start_matches('v').parse::<f64>() {
        Ok(1.0) => Ok(()),
        Ok(number) if number > 1.0 => {
            Err("is newer than this program, which reads version 1; upgrade node-approver".into())
        }
        _ => Err("is not a version of this format; write `version: 1`".into()),
    })
}

fn policy(file: &Field) -> Result<Policy, Mistake> {
    let mut policy = Policy { domains: file.list("domains", values::domain)?, ..Policy::default() };
    file.set("client", &mut policy.client, client)?;
    file.set("serving", &mut policy.serving, serving)?;
    file.set("maxLifetime", &mut policy.max_lifetime, values::positive_duration)?;
    file.set("deny", &mut policy.deny, |field| field.boolean())?;
    if let Some(history) = file.get("history") {
        history.set("enabled", &mut policy.history.enabled, |field| field.boolean())?;
        history.set("maxAge", &mut policy.history.max_age, values::duration)?;
    }
    if let Some(recovery) = file.get("recovery") {
        recovery.set("automatic", &mut policy.recovery.automatic, |field| field.boolean())?;
        recovery.set("within", &mut policy.recovery.within, values::positive_duration)?;
        if policy.recovery.automatic && !(policy.history.enabled && policy.client.enabled) {
            return Err(recovery.mistake(
                "automatic recovery needs history.enabled and client.enabled; turn both on",
            ));
        }
    }
    Ok(policy)
}

fn client(section: &Field) -> Result<ClientPolicy, Mistake> {
    let mut client = ClientPolicy::default();
    section.set("enabled", &mut client.enabled, |field| field.boolean())?;
    section.set("joinWindow", &mut client.join_window, values::duration)?;
    section.set("clockSkew", &mut client.clock_skew, values::duration)?;
    section.set("matchMachineName", &mut client.match_machine_name, |field| field.boolean())?;
    if let Some(list) = section.get("requesters") {
        client.requesters = section.list("requesters", requester)?;
        if client.requesters.is_empty() && client.enabled {
            return Err(list.mistake(
                "nobody could join; name a user or group, remove the key for the default, or set \
                 `enabled: false`",
            ));
        }
    }
    Ok(client)
}

fn requester(entry: &Field) -> Result<Requester, Mistake> {
    match (entry.get("user"), entry.get("group")) {
        (Some(user), None) => Ok(Requester::User(user.text()?.to_owned())),
        (None, Some(group)) => Ok(Requester::Group(group.text()?.to_owned())),
        _ => Err(entry.mistake("give either user or group; for both, write two entries")),
    }
}

fn serving(section: &Field) -> Result<ServingPolicy, Mistake> {
    let unmatched = [("hold", Unmatched::Hold), ("refuse", Unmatched::Refuse)];
    Ok(ServingPolicy {
        shared_addresses: section.list("sharedAddresses", values::name)?.into_iter().collect(),
        service_ranges: section.list("serviceRanges", values::range)?,
        rules: section.list("rules", rules::rule)?,
        unmatched: section.optional("unmatched", |f| f.choice(&unmatched))?.unwrap_or_default(),
    })
}

fn kubelet_ca(section: &Field, folder: &Path) -> Result<KubeletCa, Mistake> {
    match (section.get("file"), section.get("configMap")) {
        (Some(file), None) => Ok(KubeletCa::File(path(&file, folder)?)),
        (None, Some(map)) => Ok(KubeletCa::ConfigMap {
            namespace: values::object_name(&map.required("namespace", "kube-system")?)?,
            name: values::object_name(&map.required("name", "kubelet-ca")?)?,
            key: map.required("key", "ca.crt")?.text()?.to_owned(),
        }),
        _ => Err(section.mistake("give either file or configMap")),
    }
}

fn dns(section: &Field) -> Result<DnsSettings, Mistake> {
    let servers = section.list("servers", values::dns_server)?;
    let mut dns = DnsSettings { servers, ..DnsSettings::default() };
    section.set("timeout", &mut dns.timeout, |field| {
        values::positive_duration(field).map(|length| length.unsigned_abs())
    })?;
    Ok(dns)
}

pub(super) fn path(field: &Field, folder: &Path) -> Result<PathBuf, Mistake> {
    field.parse(|text| {
        if text.starts_with(['~', '$']) {
            return Err("is not expanded as a shell would; write the path out".to_owned());
        }
        Ok(folder.join(text))
    })
}
