#!/bin/bash
# As much of systemctl as kubeadm and the docs use. See KubeadmMachine.
set -euo pipefail
shopt -s nullglob

verb=$1 now='' name=''
for word in "${@:2}"; do
  case $word in
    --now) now=yes ;;
    # In a session of its own, since a unit may be stopping itself.
    --no-block) exec setsid --fork "$0" "$verb" "${@: -1}" ;;
    *) name=${word%.service} ;;
  esac
done
unit=/etc/systemd/system/$name.service
link=/etc/systemd/system/multi-user.target.wants/$name.service
group=/run/units/$name
[ "$verb" != daemon-reload ] || exit 0
[ -f "$unit" ] || [ -e "$group" ] || { echo "Unit $name.service could not be found." >&2; exit 4; }

values() { cat "$unit" "$unit".d/*.conf | sed -e :a -e '/\\$/{N;s/\\\n//;ba}' | sed -n "s/^$1=//p"; }

execute() {
  local command
  set -a +u
  CREDENTIALS_DIRECTORY=/run/credentials/$name
  while IFS=: read -r id file; do
    install -D -m 400 "$file" "$CREDENTIALS_DIRECTORY/$id"
  done < <(values LoadCredential)
  # The lab's programs are in none of the usual folders, so its PATH stays.
  while read -r assignments; do eval "export $assignments"; done < <(values Environment | grep -v ^PATH=)
  while read -r file; do
    # shellcheck source=/dev/null
    [[ $file = -* && ! -e ${file#-} ]] || . "${file#-}"
  done < <(values EnvironmentFile)
  # Like systemd, this heeds the quotes within a variable.
  eval "command=\"$(values ExecStart | tail -n 1 | sed 's/"/\\"/g')\""
  eval "exec $command"
}

start() {
  [ ! -e "$group" ] || return 0
  # What a pod starts would end with the pod, so process 1 does it.
  if [ -n "${SYSTEMD_IGNORE_CHROOT-}" ]; then
    echo "$name" >/run/units-to-start
    until [ -e "$group" ]; do sleep 0.1; done
    return
  fi
  # A process group of its own, which outlives this script and whoever ran it.
  set -m
  (cd / && while true; do (execute) || true; sleep 1; done) </dev/null >>/proc/1/fd/1 2>&1 &
  echo $! >"$group"
}

stop() {
  [ -e "$group" ] || return 0
  kill -- -"$(<"$group")"
  while kill -0 -- -"$(<"$group")" 2>/dev/null; do sleep 0.1; done
  rm "$group"
}

case $verb in
  start | stop) $verb ;;
  restart) stop; start ;;
  enable) mkdir -p "${link%/*}"; ln -sf "$unit" "$link"; [ -z "$now" ] || start ;;
  disable) rm -f "$link"; [ -z "$now" ] || stop ;;
  is-enabled) [ -e "$link" ] ;;
  is-active | status) if [ -e "$group" ]; then echo active; else echo inactive; exit 3; fi ;;
  *) echo "the sandbox's systemctl cannot $verb" >&2; exit 1 ;;
esac
