#!/bin/sh
# Runs in the machine. Each line from the second serial port is a script in base64. The answer is a
# line with its exit status and, in base64, its output.
busybox modprobe -a virtio_pci virtio_net
busybox ifconfig lo up
busybox ifconfig eth0 10.0.2.15
cd /root || exit
exec </dev/ttyS1 >/dev/ttyS1
stty raw -echo
echo 0
while read -r script; do
  echo "$script" | base64 -d >/run/script
  timeout 200 sh -eu /run/script </dev/null >/run/output 2>&1
  echo "$? $(base64 -w 0 /run/output)"
done
