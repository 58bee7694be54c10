#!/usr/bin/env bash
# A real SLURM on this one machine, on loopback only. For Debian, as root, on a disposable machine.
#
#   local-slurm.sh start DIR    install it if needed, start it, and wait until its nodes are idle
#   local-slurm.sh stop DIR     cancel its jobs, and stop its daemons
#
# All state is under DIR, whose path must be short, as it holds sockets. Only a link to slurm.conf
# is in /etc/slurm, as Snakemake drops SLURM_CONF before it calls srun. `stop` removes the link.
# The nodes' cores, memory and GPUs are made up, and none is enforced.
set -euo pipefail

die() { echo "error: local-slurm.sh: $*" >&2; exit 1; }
[[ $# -eq 2 && ( $1 == start || $1 == stop ) ]] || die "usage: $0 start|stop DIR"
[[ $(id -u) -eq 0 ]] || die "SLURM's daemons need root. Use a disposable machine."

DIR=$(realpath -m "$2")
PORT=${LOCAL_SLURM_PORT:-16817}
HOST=$(hostname -s)
LINK=/etc/slurm/slurm.conf
NODES=(n1 n2 n3)
DAEMONS=("${NODES[@]/#/slurmd-}" slurmctld munged)  # in the order of stopping
export SLURM_CONF=$DIR/etc/slurm.conf PATH=$PATH:/usr/sbin

# Whether NAME's pid file names a live process that was started for this DIR.
alive() {
    local pid
    pid=$(cat "$DIR/run/$1.pid" 2>/dev/null) || return 1
    grep -qzxF "LOCAL_SLURM_DAEMON=$DIR/$1" "/proc/$pid/environ" 2>/dev/null
}

launch() {  # NAME COMMAND...; each command writes run/NAME.pid itself
    local name=$1; shift
    LOCAL_SLURM_DAEMON=$DIR/$name setsid -f "$@" </dev/null >>"$DIR/log/$name.out" 2>&1
}

wait_for() {  # SECONDS COMMAND...
    local end=$((SECONDS + $1)); shift
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < end)) || return 1
        sleep 0.3
    done
}

gone() { ! alive "$1"; }
listening() { [[ -n $(ss -Hltn "sport = :$1") ]]; }
nodes_idle() { [[ $(sinfo -h -N -p cpu,spare -o %t | grep -cx idle) -eq ${#NODES[@]} ]]; }
queue_empty() { [[ -z $(squeue -h) ]]; }

install_packages() {
    local name missing=()
    for name in slurmctld slurmd slurm-client munge iproute2; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null) == installed ]] ||
            missing+=("$name")
    done
    ((${#missing[@]})) || return 0
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" \
        >"$DIR/log/apt.out" 2>&1 || die "apt-get failed: $(tail -3 "$DIR/log/apt.out")"
}

write_config() {
    local i here="NodeHostname=$HOST NodeAddr=127.0.0.1"
    cat >"$SLURM_CONF" <<CONF
ClusterName=local
SlurmctldHost=$HOST(127.0.0.1)
SlurmctldPort=$PORT
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$DIR/run/munge.sock
StateSaveLocation=$DIR/state
SlurmdSpoolDir=$DIR/spool/%n
SlurmctldPidFile=$DIR/run/slurmctld.pid
SlurmdPidFile=$DIR/run/slurmd-%n.pid
SlurmctldLogFile=$DIR/log/slurmctld.log
SlurmdLogFile=$DIR/log/slurmd-%n.log
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/pgid
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=500
SchedulerParameters=batch_sched_delay=0,sched_interval=2
SlurmdParameters=config_overrides
ReturnToService=2
MessageTimeout=60
# Between SIGTERM and SIGKILL, for a trainer to save on a busy machine.
KillWait=120
MinJobAge=3600
EnforcePartLimits=ALL
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
GresTypes=gpu
NodeName=n1 $here Port=$((PORT + 1)) CPUs=32 RealMemory=64000 Gres=gpu:fake:4
NodeName=n2 $here Port=$((PORT + 2)) CPUs=32 RealMemory=64000 Gres=gpu:fake:4
NodeName=n3 $here Port=$((PORT + 3)) CPUs=2 RealMemory=8000
PartitionName=cpu Nodes=n1,n2 Default=YES MaxTime=60 PreemptMode=OFF
PartitionName=gpu Nodes=n1,n2 MaxTime=INFINITE PreemptMode=OFF
# A job in "urgent" ends one in "spare".
PartitionName=spare Nodes=n3 MaxTime=25
PartitionName=urgent Nodes=n3 PriorityTier=2 PreemptMode=OFF
CONF
    # A GPU needs a device file. These have the numbers of /dev/null.
    for i in {0..7}; do [[ -e $DIR/dev/gpu$i ]] || mknod "$DIR/dev/gpu$i" c 1 3; done
    cat >"$DIR/etc/gres.conf" <<CONF
NodeName=n1 Name=gpu Type=fake File=$DIR/dev/gpu[0-3]
NodeName=n2 Name=gpu Type=fake File=$DIR/dev/gpu[4-7]
CONF
    : >"$DIR/etc/plugstack.conf"
}

start() {
    local name port last=$((PORT + ${#NODES[@]}))
    [[ $DIR =~ ^[A-Za-z0-9_./-]{2,80}$ ]] || die "DIR must be a plain path of at most 80 characters"
    for name in "${DAEMONS[@]}"; do gone "$name" || die "already running in $DIR"; done
    if [[ -e $LINK && $(readlink "$LINK") != "$SLURM_CONF" ]]; then
        die "$LINK belongs to another SLURM. Stop that one, or use another machine."
    fi
    # NoInAddrAny makes the daemons listen on the address of the host name.
    [[ $(getent ahostsv4 "$HOST" | awk '{print $1; exit}') == 127.0.0.1 ]] ||
        die "/etc/hosts must map $HOST to 127.0.0.1, or the daemons would not listen on loopback"
    mkdir -p "$DIR"/{etc,run,log,state,dev} "${NODES[@]/#/$DIR/spool/}"
    install_packages
    for port in $(seq "$PORT" "$last"); do
        ! listening "$port" || die "port $port is in use. Set LOCAL_SLURM_PORT."
    done
    trap stop EXIT  # a failed start leaves nothing running
    write_config
    mkdir -p "${LINK%/*}"
    ln -sfn "$SLURM_CONF" "$LINK"

    [[ -e $DIR/etc/munge.key ]] || mungekey --create --keyfile="$DIR/etc/munge.key"
    launch munged munged --foreground --key-file="$DIR/etc/munge.key" \
        --socket="$DIR/run/munge.sock" --pid-file="$DIR/run/munged.pid" \
        --seed-file="$DIR/state/munge.seed" --origin=127.0.0.1
    wait_for 60 munge -n -S "$DIR/run/munge.sock" || die "munged did not start. See $DIR/log."
    launch slurmctld slurmctld -D
    wait_for 60 listening "$PORT" || die "slurmctld did not start. See $DIR/log."
    for name in "${NODES[@]}"; do launch "slurmd-$name" slurmd -D -N "$name"; done
    wait_for 120 nodes_idle || die "the nodes did not become idle. See $DIR/log."
    if ss -Hltn "sport >= :$PORT and sport <= :$last" | awk '{print $4}' | grep -v '^127\.0\.0\.1:'; then
        die "a daemon listens beyond loopback"
    fi
    trap - EXIT
}

stop() {
    local name jobs
    if alive slurmctld && jobs=$(squeue -h -o %A) && [[ -n $jobs ]]; then
        # shellcheck disable=SC2086
        scancel $jobs || true
        wait_for 60 queue_empty || echo "warning: local-slurm.sh: some jobs did not end" >&2
    fi
    for name in "${DAEMONS[@]}"; do
        if alive "$name"; then
            kill "$(<"$DIR/run/$name.pid")" || true
            wait_for 20 gone "$name" || kill -KILL "$(<"$DIR/run/$name.pid")" || true
        fi
        rm -f "$DIR/run/$name.pid"
    done
    [[ $(readlink "$LINK") != "$SLURM_CONF" ]] || rm "$LINK"
}

"$1"
