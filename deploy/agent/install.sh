#!/bin/sh
# Installs or upgrades the agent on this host. Run it as root, in the unpacked release archive:
#   sh deploy/agent/install.sh KUBECONFIG [FLAGS OF THE AGENT]
set -eu

kubeconfig=${1:?name the kubeconfig that the agent is to ask with}
shift
set -- install --kubeconfig "$kubeconfig" -- "$@"
# Either binary may be all that was copied to this host.
[ -e bin/node-approver-agent ] || exec bin/node-approver agent "$@"
exec bin/node-approver-agent "$@"
