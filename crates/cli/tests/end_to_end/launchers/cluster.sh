#!/bin/sh
# A cluster on one machine: `cluster.sh FOLDER NODES [slurm]`, as process 1 of new PID, network and mount namespaces.
# Each node has a host name and processes of its own. Everything ends when the input does.
set -eu
PATH=$PATH:/usr/sbin:/sbin
cd "$1"
ip link set lo up
# Open MPI's daemons refuse to talk over a loopback address.
ip address add 10.9.8.7/24 dev lo label lo:0
names=$(seq -s ' ' -f node%g "$2")
# Open MPI takes a name with an interface's address for this machine.
{ echo "127.0.0.1 localhost head"; seq "$2" | sed 's/.*/127.0.1.& node&/'; } >hosts
mount --bind hosts /etc/hosts
hostname head

cat >remote <<END
#!/bin/sh
while [ "\${1#-}" != "\$1" ]; do shift; done
node=\$(cat "$1/\$1.pid") || exit 255
shift
exec nsenter -t "\$node" -u -m --pid="/proc/\$node/ns/pid_for_children" --wdns="\$PWD" sh -c "\$*"
END
chmod +x remote

cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=head(127.0.0.1)
AuthType=auth/none
CredType=cred/none
SlurmUser=root
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
MailProg=/bin/true
MessageTimeout=60
StateSaveLocation=$1/state
SlurmctldPidFile=$1/slurmctld.pid
SlurmdPidFile=$1/slurmd-%n.pid
SlurmdSpoolDir=$1/spool-%n
SlurmdLogFile=$1/%n.log
PartitionName=all Nodes=ALL Default=YES State=UP
END
port=7000
for name in $names; do
  port=$((port + 1))
  echo "NodeName=$name NodeHostname=$name NodeAddr=127.0.0.1 Port=$port CPUs=16 State=UNKNOWN" >>slurm.conf
done
export SLURM_CONF="$1/slurm.conf"
[ $# -lt 3 ] || slurmctld -D -i >slurmctld.log 2>&1 &

for name in $names; do
  [ $# -lt 3 ] && daemon=true || daemon="slurmd -D -N $name"
  # A shell as process 1 reaps what is orphaned.
  unshare -u -p -f --mount-proc sh -c "hostname $name; : >$name.up; $daemon & while :; do sleep 1000; done" >"$name.out" 2>&1 &
  echo $! >"$name.pid"
done
for name in $names; do
  until [ -e "$name.up" ]; do sleep 0.02; done
done
[ $# -lt 3 ] || timeout 120 sh -c 'until [ "$(sinfo -h -t idle -o %D)" = "$0" ]; do sleep 0.1; done' "$2"
echo ready
read -r _
