#!/bin/sh
# Installs or upgrades the agent on this host. Run it as root, in the unpacked release archive:
#   sh deploy/agent/install.sh KUBECONFIG [FLAGS OF THE AGENT]
set -eu

kubeconfig=${1:?name the kubeconfig that the agent is to ask with}
shift
# Flags that it does not take fail here, and not in the unit.
bin/node-approver agent "$@" --help >/dev/null
install -D -m 600 "$kubeconfig" /etc/node-approver/agent.kubeconfig
[ $# = 0 ] || echo "AGENT_FLAGS=\"$*\"" >/etc/node-approver/agent.env
install -D bin/node-approver /usr/local/bin/node-approver
install -m 644 deploy/agent/node-approver-agent.service /etc/systemd/system/
systemctl daemon-reload
systemctl enable node-approver-agent
systemctl restart node-approver-agent
