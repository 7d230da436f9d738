# shellcheck shell=bash disable=SC2034
# What every script starts with: its folders, its messages and what it asks of the machine.

set -euo pipefail

root=$(realpath -- "$(dirname -- "${BASH_SOURCE[0]}")/..")
deps=$(realpath -m -- "$root/.deps")
build_dir=$(realpath -m -- "${REPRISE_BUILD_DIR:-$root/build}")
# What checkouts share. All of it may be deleted.
cache_dir=${XDG_CACHE_HOME:-${HOME:-$root}/.cache}/reprise-build

say() { printf '==> %s\n' "$*"; }
complain() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }
fail() {
  complain "$@"
  exit 1
}

# Answers --help with the comment at the top of the script.
if [[ ${1-} == -h || ${1-} == --help ]]; then
  sed -n '2,/^$/s/^# \?//p' "$0"
  exit 0
fi

has() { command -v -- "$1" >/dev/null; }

has_gpu() { compgen -G '/dev/nvidia[0-9]*' >/dev/null || [[ $(nvidia-smi -L 2>&1) == GPU* ]]; }

# One compiler for each core, as far as each can have 2 GiB of memory.
job_count() {
  local bytes limit cores jobs
  bytes=$(($(awk '/^MemAvailable:/ { print $2 }' /proc/meminfo) * 1024))
  limit=$(cat /sys/fs/cgroup/memory.max 2>/dev/null || true)
  if [[ $limit =~ ^[0-9]+$ ]] && ((limit < bytes)); then bytes=$limit; fi
  # nproc would answer with the number of OpenMP threads.
  cores=$(env -u OMP_NUM_THREADS nproc)
  jobs=$((bytes >> 31))
  jobs=$((jobs < 1 ? 1 : jobs > cores ? cores : jobs))
  echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$jobs}"
}

# Waits until no other script of this checkout is writing to .deps.
lock_deps() {
  mkdir -p "$deps"
  exec 9>"$deps/lock"
  flock 9
}
unlock_deps() { exec 9>&-; }
