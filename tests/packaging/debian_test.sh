#!/bin/bash
# Uses a Debian package, unpacked and then installed. Needs root, but changes nothing outside its own mount namespace.
#   debian_test.sh PACKAGE
set -euo pipefail
if [[ $1 != --inside ]]; then exec unshare --mount "$0" --inside "$(realpath "$1")"; fi
readonly package=$2
# shellcheck source=tests/packaging/main_job.sh
source "$(dirname "$0")/main_job.sh"

echo "unpacked anywhere"
dpkg-deb --extract "$package" "some where"
main_job "some where/usr/bin/gpucryptfs"
if readelf --dynamic "some where/usr/bin/gpucryptfs" | grep -E 'libcuda|libnv|RUNPATH|RPATH'; then exit 1; fi

echo "installed"
mkdir layers
mount -t tmpfs layers layers
trap 'cd /; umount --lazy --quiet "$scratch/plain" "$scratch/layers" || true; rm -rf --one-file-system "$scratch"' EXIT
for directory in usr etc var; do
  mkdir "layers/$directory" "layers/$directory.work"
  mount -t overlay overlay "/$directory" \
    -o "lowerdir=/$directory,upperdir=$scratch/layers/$directory,workdir=$scratch/layers/$directory.work"
done
dpkg --force-unsafe-io --no-triggers --path-include='/usr/share/*' --install "$package" >/dev/null
main_job /usr/bin/gpucryptfs
zgrep -q '^\.SS .*key passwd' /usr/share/man/man1/gpucryptfs.1.gz
pkg-config --exists gpucryptfs
for completions in bash-completion/completions/gpucryptfs zsh/vendor-completions/_gpucryptfs; do
  grep -q passfile "/usr/share/$completions"
done
complaints=$(XDG_RUNTIME_DIR=$scratch systemd-analyze --user verify --man=no \
  gpucryptfs@a.service gpucryptfs-backup@a.service gpucryptfs-backup@a.timer 2>&1 | grep gpucryptfs || true)
[[ ! $complaints ]] || { echo "$complaints" >&2 && exit 1; }

echo "from fstab"
with_options() { echo "$scratch/vault $scratch/plain fuse.gpucryptfs $1 0 0" >/etc/fstab; }
with_options "passfile=$scratch/password,noauto,nofail,x-systemd.automount,noatime,strictatime,lazytime,engine=cpu"
timeout 60 mount plain
timeout 60 cp plain/data plain/copy
timeout 60 umount plain
markers=(vault/markers/*)
[[ ! -e ${markers[0]} ]] # The vault was closed by then.
with_options 'ro,password_command="echo\040a\040password,\040for\040this\040check\040alone"'
timeout 60 mount plain
timeout 60 cmp plain/copy data
expect_failure "Read-only" timeout 60 touch plain/new
timeout 60 umount --lazy plain
with_options "password_command=echo\040wrong"
expect_failure "password" timeout 60 mount plain
with_options "passfile=$scratch/password,colour"
expect_failure "unknown mount option 'colour'" timeout 60 mount plain
