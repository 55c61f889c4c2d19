#!/usr/bin/env bash
# Runs a Ray head and a Prometheus on this machine, on loopback only, until Ctrl-C. Arguments go to `ray start`.
#
#   cluster/local.sh --num-cpus 4
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
: "${RAY_PORT:=6379}" "${JOBS_PORT:=8265}" "${PROMETHEUS_PORT:=9090}" "${METRICS_PORT:=9464}"

for program in ray prometheus; do
  command -v "$program" >/dev/null || { echo "Error: $program is not on PATH." >&2; exit 1; }
done

state=$(mktemp -d /tmp/narm-XXXXXX) # a short path, because Ray puts sockets in it
finish() {
  trap '' INT TERM
  jobs -p | xargs kill 2>/dev/null || true
  wait
  rm -rf "$state"
}
trap finish EXIT
trap 'exit 130' INT
trap 'exit 143' TERM

cp "$here/alerts.yml" "$state"
sed "s/127.0.0.1:9464/127.0.0.1:$METRICS_PORT/" "$here/prometheus.yml" >"$state/prometheus.yml"
prometheus --config.file="$state/prometheus.yml" --storage.tsdb.path="$state/prometheus" \
  --web.listen-address="127.0.0.1:$PROMETHEUS_PORT" --log.level=warn &

# Other users of this machine need this token too. Ray keeps it in ~/.ray, where `ray job submit` finds it.
RAY_AUTH_TOKEN=${RAY_AUTH_TOKEN:-$(RAY_AUTH_MODE=token ray get-auth-token --generate)}
loopback=$([ "$(uname)" = Darwin ] && echo lo0 || echo lo)
export RAY_AUTH_TOKEN RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 GLOO_SOCKET_IFNAME=$loopback NCCL_SOCKET_IFNAME=$loopback
# Even with usage statistics off, Ray posts one report, and asks the cloud metadata addresses where it is unless its
# home has this file. So it gets a home of its own, and is told where the real one keeps what jobs need.
export RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9
export AWS_CONFIG_FILE=${AWS_CONFIG_FILE:-$HOME/.aws/config}
export AWS_SHARED_CREDENTIALS_FILE=${AWS_SHARED_CREDENTIALS_FILE:-$HOME/.aws/credentials}
export PYTHONUSERBASE=${PYTHONUSERBASE:-$HOME/.local}
echo '{}' >"$state/ray_bootstrap_config.yaml"
HOME=$state ray start --head --block --disable-usage-stats --temp-dir="$state" --port="$RAY_PORT" \
  --dashboard-port="$JOBS_PORT" --dashboard-agent-listen-port=0 --min-worker-port=0 --max-worker-port=0 "$@" &

echo "Prometheus: http://127.0.0.1:$PROMETHEUS_PORT"
echo "Submit:     ray job submit --address http://127.0.0.1:$JOBS_PORT -- $(dirname "$here")/launch/train.py DATA --out RUN"
wait -n
