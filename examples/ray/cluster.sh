# Starts Ray's head on rank 0, and joins it on the other ranks.
mapfile -t addresses <<<"$SKYPILOT_NODE_IPS"
port=$((PORT + JOBSCTL_ATTEMPT))
export RAY_ADDRESS=${addresses[0]}:$port RAY_USAGE_STATS_ENABLED=0

# Without this file, Ray asks the clouds' metadata services where it is, even with usage stats off.
[ -e ~/ray_bootstrap_config.yaml ] || echo '{}' >~/ray_bootstrap_config.yaml

# Ports of 0 are chosen freely, so that several nodes can share a machine.
options=(
  --node-ip-address "${addresses[SKYPILOT_NODE_RANK]}"
  --min-worker-port 0 --max-worker-port 0 --dashboard-agent-listen-port 0
  --num-cpus 1 --object-store-memory 100000000
  --resources "{\"rank-$SKYPILOT_NODE_RANK\": 1}"
)
if [ "$SKYPILOT_NODE_RANK" = 0 ]; then
  ray start --head --port $port --include-dashboard false "${options[@]}" || exit
else
  until (: <>"/dev/tcp/${addresses[0]}/$port") 2>/dev/null; do sleep 0.2; done
  ray start --address "$RAY_ADDRESS" "${options[@]}" || exit
fi
