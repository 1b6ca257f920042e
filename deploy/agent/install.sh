#!/bin/sh
# Installs or upgrades the agent on this host. Run it as root, in the unpacked release archive:
#   sh deploy/agent/install.sh KUBECONFIG [FLAGS OF THE AGENT]
set -eu

kubeconfig=${1:?name the kubeconfig that the agent is to ask with}
shift
# If only bin/node-approver was copied to this host, the unit runs its `agent` command.
agent=node-approver-agent
[ -e "bin/$agent" ] || agent='node-approver agent'
# Flags that it does not take fail here, and not in the unit.
# shellcheck disable=SC2086 # It may be two words.
bin/$agent "$@" --help >/dev/null
install -D -m 600 "$kubeconfig" /etc/node-approver/agent.kubeconfig
[ $# = 0 ] || echo "AGENT_FLAGS=\"$*\"" >/etc/node-approver/agent.env
for program in node-approver node-approver-agent; do
  [ ! -e "bin/$program" ] || install -D "bin/$program" "/usr/local/bin/$program"
done
unit=node-approver-agent.service
install -m 644 "deploy/agent/$unit" /etc/systemd/system/
sed -i "/^ExecStart=/s/node-approver-agent/$agent/" "/etc/systemd/system/$unit"
systemctl daemon-reload
systemctl enable node-approver-agent
systemctl restart node-approver-agent
