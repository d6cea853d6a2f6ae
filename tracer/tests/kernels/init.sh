# The guest's first process. It checks nothing: it writes results to $out, and sends them to the host.

/bin/busybox --install -s /bin
export PATH=/bin:/current/bin PGHOST=/tmp PGUSER=postgres
mount -t proc proc /proc
mount -o remount,noatime /
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t devtmpfs devtmpfs /dev
mkdir /dev/shm
mount -t tmpfs tmpfs /dev/shm
# In memory, so that only the server writes to the disk.
mount -t tmpfs tmpfs /tmp
export out=/tmp/out
mkdir -m 777 $out
uname -r > $out/release

# step NAME COMMAND...
step() {
    local name=$1
    shift
    "$@" > $out/$name.out 2> $out/$name.err
    echo $? > $out/$name.status
    echo "$name: exit $(cat $out/$name.status) at $(cut -d ' ' -f 1 /proc/uptime) s"
}

# as_user UID CAPABILITIES COMMAND...
as_user() {
    local user=$1 capabilities=$2
    shift 2
    /usr/bin/setpriv --reuid=$user --regid=$user --clear-groups \
        --inh-caps=$capabilities --ambient-caps=$capabilities "$@"
}
owner=$(id -u owner)
stranger=54321

# start HOME [OPTIONS]: with the table in neither shared buffers nor the page cache.
start() {
    export PGDATA=$1/data
    sync
    echo 1 > /proc/sys/vm/drop_caches
    as_user $owner -all $1/bin/pg_ctl start -s -t 600 -l /tmp/log -o "$2" || cat /tmp/log
}

stop() {
    as_user $owner -all pg_ctl stop -s -t 600
}

export explain='explain (analyze, buffers, format json)'

# The first scan reads the catalogs, which EXPLAIN would not count.
cat > /tmp/scan <<'END'
reads="select sum(reads) from pg_stat_io where object = 'relation'"
psql -XAtq -v ON_ERROR_STOP=1 -o /dev/null <<SQL
$explain select sum(id) as warm from a where k between -2 and -1;
$reads;
select pg_stat_force_next_flush();
$reads \g $out/$1.reads-before
$explain select sum(id) as cold from a where k between 1 and 900 \g $out/$1.plan
select pg_stat_force_next_flush();
$reads \g $out/$1.reads-after
SQL
END

# Most of a trace's time here goes on loading the probes, so these share one.
cat > /tmp/workloads <<'END'
set -e
bench() {
    local sql=$1
    shift
    echo "$sql" | pgbench -n -f - "$@" > /dev/null
}
sh /tmp/scan worker
bench 'select 1 as simple' -t 211
bench 'select 1 as prepared' -t 223 -M prepared
bench 'select 1 as reconnecting' -t 13 -C
psql -Xq -o /dev/null -c 'select pg_sleep(1.5)'
syncs() {
    psql -XAt -c "select sum(fsyncs) from pg_stat_io where object = 'wal' and context = 'normal'"
}
syncs > $out/syncs-before
cat /sys/block/nvme0n1/stat > $out/disk-before
bench 'insert into events values (1)' -t 199
cat /sys/block/nvme0n1/stat > $out/disk-after
# A backend reports its figures as it exits.
until [ "$(psql -XAt -c "select count(*) from pg_stat_activity where datname = 'postgres'")" = 1 ]
do :; done
syncs > $out/syncs-after
END

# By role, only a process's sums are known, so the scan's session must read nothing else.
cat > /tmp/by-role <<'END'
set -e
psql -XAt -c 'select pg_backend_pid()' \
    -c "\o $out/by-role.plan" -c "$explain select sum(id) from a where k between 1 and 900" \
    > $out/by-role.pid
echo 'select 1' | pgbench -n -f - -t 7 -C > /dev/null
END

trace='pgstrace trace --source ebpf --format json'

# Limits too high to throttle anything. The servers inherit the cgroup.
echo +io > /sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/limited
echo "$(cat /sys/block/nvme0n1/dev) riops=70001 wiops=50021" > /sys/fs/cgroup/limited/io.max
echo $$ > /sys/fs/cgroup/limited/cgroup.procs

start /current '-c io_method=worker'
step worker $trace --slow 1s --events -- sh /tmp/workloads
with_little_memlock() (
    ulimit -l 64
    /usr/bin/setpriv --bounding-set=-sys_resource "$@"
)
step verbose $trace -v --cells 1 -- psql -XAt -c 'select pg_backend_pid()' -o $out/verbose.pid
step doctor with_little_memlock pgstrace doctor
stop

echo 1 > /proc/sys/kernel/yama/ptrace_scope
cat /proc/sys/kernel/perf_event_paranoid > $out/paranoia
start /current '-c io_method=io_uring'
step owner as_user $owner +bpf,+perfmon $trace -- true
step io_uring as_user $stranger +bpf,+perfmon,+sys_ptrace,+dac_read_search \
    $trace -- sh /tmp/scan io_uring
stop

# The WAL moves to ext4 on dm-crypt, on a logical volume, on a mirror. The tables are those that
# cryptsetup and LVM would load. Under the mirror, one leg is a linear array, which passes bios down
# without copying them, and the other is a disk so limited that it splits each WAL page in two.
stack() (
    set -e
    for module in md-mod raid1 linear dm-mod dm-crypt ecb xts; do
        insmod /modules/$module.ko || true
    done
    export DM_DISABLE_UDEV=1 MDADM_NO_UDEV=1
    /sbin/mdadm --build /dev/md1 --level=linear --force --raid-devices=1 /dev/nvme0n2
    /sbin/mdadm --create /dev/md0 --run --level=1 --assume-clean --bitmap=none \
        --raid-devices=2 /dev/md1 /dev/nvme0n3
    /sbin/dmsetup create vg-wal --uuid LVM-test --table '0 262144 linear /dev/md0 2048'
    key=$(printf %032d%032d 1 2)
    /sbin/dmsetup create secret --uuid CRYPT-PLAIN-secret \
        --table "0 262144 crypt aes-xts-plain64 $key 0 /dev/dm-0 0"
    # Only now, or the layers would inherit the limit and do the splitting.
    echo 4 > /sys/block/nvme0n3/queue/max_sectors_kb
    /sbin/mke2fs -q -b 4096 -N 64 -O extent,has_journal -J size=4 -E nodiscard /dev/dm-1
    mkdir /wal
    mount -t ext4 -o noatime,commit=3600 /dev/dm-1 /wal
    # One small segment, since encryption is slow here.
    as_user $owner -all pg_resetwal --wal-segsize=1 /current/data
    mv /current/data/pg_wal /wal
    ln -s /wal/pg_wal /current/data
)
step stack stack

cat > /tmp/commits <<'END'
set -e
counters() {
    for disk in nvme0n2 nvme0n3; do cat /sys/block/$disk/stat > $out/$disk-$1; done
}
counters before
echo 'insert into events values (1)' | pgbench -n -f - -t 37 > /dev/null
counters after
END
start /current
echo "$(cat /sys/block/md0/dev) wiops=12" > /sys/fs/cgroup/limited/io.max
step stacked $trace -o /tmp/stacked.pgstrace -- sh /tmp/commits
step stacked-text pgstrace report /tmp/stacked.pgstrace
stop

start /old
# These leave the catalogs in shared buffers. A server's first session reads them in another way.
for _ in first second; do
    psql -XAt -o /dev/null -c 'select pg_backend_pid()' \
        -c "$explain select sum(id) from a where k between -2 and -1"
done
step by-role $trace -- sh /tmp/by-role

stty -F /dev/ttyS1 raw
tar -cz -C $out . > /dev/ttyS1
# stty waits until the serial port has sent everything.
stty -F /dev/ttyS1 raw
poweroff -f
