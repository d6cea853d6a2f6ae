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
