#!/bin/bash
# Unpacks a small Debian with systemd into FOLDER/root, and its kernel into FOLDER/kernel.
set -euo pipefail
mkdir -p "$1"/{debs,root/usr/{bin,sbin,lib,lib64}}
cd "$1"

kernel=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends/ {print $2}')
mapfile -t packages < <(
  apt-cache depends --recurse --no-{recommends,suggests,conflicts,breaks,replaces,enhances} \
    systemd dash coreutils busybox-static | grep '^[a-z]' | sort -u
)
(cd debs && apt-get download -qq "$kernel" "${packages[@]}")
for folder in bin sbin lib lib64; do ln -sfn "usr/$folder" "root/$folder"; done
for deb in debs/*.deb; do dpkg --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C root; done
mv root/boot/vmlinuz-* kernel
root/bin/busybox depmod -b root "${kernel#linux-image-}"
rm -r debs root/usr/share/{doc,locale,man}
for program in find grep sed; do ln -s busybox "root/usr/bin/$program"; done
mkdir -p root/{dev,proc,sys,run,tmp,root,var/log,var/tmp,usr/local/bin}
echo 'root:x:0:0::/root:/bin/sh' >root/etc/passwd
echo 'root:x:0:' >root/etc/group
echo 0123456789abcdef0123456789abcdef >root/etc/machine-id
