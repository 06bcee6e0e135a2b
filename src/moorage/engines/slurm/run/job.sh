#!/bin/bash -p
# The batch script of every job. It is never filled in: all that differs between jobs comes in
# variables (request.py), which are only ever expanded in quotes. With -p, bash runs nothing from
# the environment. Names begin with "moorage", since the work's own variables are here too.

# Move the variables $1_0, $1_1, ... to the array moorage_words.
moorage_take() {
  moorage_words=()
  while moorage_name=$1_${#moorage_words[@]} && [[ ${!moorage_name+set} ]]; do
    moorage_words+=("${!moorage_name}")
    unset "$moorage_name"
  done
}

moorage_become_command() {
  moorage_take MOORAGE_WORD
  unset "${!MOORAGE_JOB_@}"
  exec -- "${moorage_words[@]}"
}

moorage_enter() {
  moorage_take MOORAGE_SET
  export MOORAGE_NODE=$SLURMD_NODENAME "${moorage_words[@]}"
  cd -- "$MOORAGE_JOB_FOLDER" 2>/dev/null && return
  printf 'moorage: cannot enter %s on %s\n' "$MOORAGE_JOB_FOLDER" "$MOORAGE_NODE"
  exit 126
}

moorage_probe() {
  while kill -0 $$ 2>/dev/null; do
    if command -p timeout -s KILL 30 "$@" >"$MOORAGE_JOB_LOG.ready.log" 2>&1; then
      command -p rm -f -- "$MOORAGE_JOB_LOG.ready.log"
      : >"$MOORAGE_JOB_NOTE.ready"
      return
    fi
    command -p sleep 0.5
  done
}

moorage_alone() {
  exec >>"$MOORAGE_JOB_LOG.log" 2>&1 || exit 125
  moorage_enter
  while [[ $MOORAGE_JOB_GATE && ! -e $MOORAGE_JOB_GATE ]]; do command -p sleep 0.2; done
  moorage_take MOORAGE_READY
  if ((${#moorage_words[@]})); then (moorage_probe "${moorage_words[@]}" &); fi
  moorage_become_command
}

# The first to fail leaves its status, for srun reports the highest, which is of those it killed.
moorage_member() {
  export MOORAGE_RANK=$SLURM_PROCID
  exec >>"$MOORAGE_JOB_LOG.rank$MOORAGE_RANK.log" 2>&1 || exit 125
  trap : TERM
  (moorage_enter && moorage_become_command) && exit
  moorage_status=$?
  (set -o noclobber && echo "$moorage_status $MOORAGE_RANK" >"$MOORAGE_JOB_NOTE.failed") 2>/dev/null
  exit $moorage_status
}

moorage_gang() {
  exec >>"$MOORAGE_JOB_LOG.rank0.log" 2>&1 || exit 125
  moorage_srun=(
    "$(PATH=$MOORAGE_JOB_PATH command -v srun || echo srun)" --quiet --export=ALL --chdir=/
    --ntasks="$MOORAGE_COUNT" --cpus-per-task="$SLURM_CPUS_PER_TASK" --distribution=block
  )
  moorage_nodes=()
  while read -r moorage_rank moorage_node; do
    [[ $moorage_rank =~ ^[0-9]+$ ]] && moorage_nodes[moorage_rank]=$moorage_node
  done < <("${moorage_srun[@]}" /bin/sh -c 'echo "$SLURM_PROCID $SLURMD_NODENAME"')
  export MOORAGE_NODES=${moorage_nodes[*]} MOORAGE_LEADER=${moorage_nodes[0]}
  echo "$MOORAGE_NODES" >"$MOORAGE_JOB_NOTE.nodes"
  exec "${moorage_srun[@]}" --kill-on-bad-exit=1 /bin/bash -p -c "$(declare -f); moorage_member"
}

moorage_name=MOORAGE_PART_${SLURM_ARRAY_TASK_ID:-0}
read -r MOORAGE_ID moorage_stem moorage_index <<<"${!moorage_name}"
unset "${!MOORAGE_PART_@}"
export MOORAGE_ID MOORAGE_JOB_LOG=$MOORAGE_LOGS/$moorage_stem
export MOORAGE_JOB_NOTE=$MOORAGE_JOB_NOTES/$moorage_stem
[[ $moorage_index ]] && export MOORAGE_INDEX=$moorage_index
[[ $MOORAGE_JOB_ARRAY ]] && MOORAGE_NAME+="[$moorage_index]"
if [[ $MOORAGE_COUNT ]]; then moorage_gang; else moorage_alone; fi
