/*
 * Preloaded into postgres, this prints that version's table as JSON and exits before main.
 * Offsets come from the headers, and names from the server's own functions.
 */
#include "postgres.h"

#include <unistd.h>

#include "access/xlog.h"
#include "executor/instrument.h"
#include "libpq/libpq-be.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "storage/lwlock.h"
#include "storage/proc.h"
#include "utils/backend_status.h"
#include "utils/wait_event.h"
#if PG_MAJORVERSION_NUM >= 18
#include "storage/aio_internal.h"
#endif

#undef printf

#define OFFSET(name, type, member) printf("    \"%s\": %zu,\n", name, offsetof(type, member))
#define SIZE(type) printf("    \"size\": %zu\n  },\n", sizeof(type))

/* The probes read these two with one access. */
_Static_assert(offsetof(PgBackendStatus, st_changecount) == 0, "st_changecount moved");
_Static_assert(offsetof(PgBackendStatus, st_procpid) == 4, "st_procpid moved");
/* The table has no offset of its own for this. */
_Static_assert(offsetof(PgBackendStatus, st_xact_start_timestamp) + 8 ==
			   offsetof(PgBackendStatus, st_activity_start_timestamp), "st_xact_start_timestamp moved");
/* Nor for these. */
_Static_assert(offsetof(PgBackendStatus, st_appname) + 8 == offsetof(PgBackendStatus, st_activity_raw),
			   "st_appname moved");
_Static_assert(offsetof(Port, remote_host) == 288 &&
			   offsetof(Port, user_name) == offsetof(Port, database_name) + 8, "Port changed");
_Static_assert(offsetof(WalUsage, wal_bytes) == 16, "wal_bytes moved");
_Static_assert(offsetof(LOCK, tag) == 0 && sizeof(LOCKTAG) == 16 &&
			   offsetof(LOCKTAG, locktag_type) == 14, "LOCKTAG changed");
_Static_assert(offsetof(PROCLOCK, tag.myLock) == 0 && offsetof(PROCLOCK, tag.myProc) == 8,
			   "PROCLOCKTAG changed");
_Static_assert(offsetof(PROC_HDR, allProcs) == 0, "allProcs moved");
_Static_assert(AccessExclusiveLock == 8, "the lock modes changed");
_Static_assert(offsetof(CheckpointStatsData, ckpt_start_t) == 0, "ckpt_start_t moved");

static void
print_offsets(void)
{
	printf("  \"status\": {\n");
	OFFSET("pid", PgBackendStatus, st_procpid);
	OFFSET("backend_type", PgBackendStatus, st_backendType);
	OFFSET("activity_start", PgBackendStatus, st_activity_start_timestamp);
	OFFSET("database", PgBackendStatus, st_databaseid);
	OFFSET("state", PgBackendStatus, st_state);
	OFFSET("activity", PgBackendStatus, st_activity_raw);
	OFFSET("query_id", PgBackendStatus, st_query_id);
	SIZE(PgBackendStatus);
	printf("  \"port_socket\": %zu,\n", offsetof(Port, sock));
	printf("  \"port_database\": %zu,\n", offsetof(Port, database_name));
	printf("  \"bgworker_type\": %zu,\n", offsetof(BackgroundWorker, bgw_type));
	printf("  \"locks\": {\n");
	OFFSET("header_count", PROC_HDR, allProcCount);
	OFFSET("lock_holders", LOCK, procLocks);
	OFFSET("lock_queue", LOCK, waitProcs);
	OFFSET("holder_leader", PROCLOCK, groupLeader);
	OFFSET("holder_modes", PROCLOCK, holdMask);
	OFFSET("holder_link", PROCLOCK, lockLink);
	OFFSET("pid", PGPROC, pid);
#if PG_MAJORVERSION_NUM >= 19
	OFFSET("queue_link", PGPROC, waitLink);
#else
	OFFSET("queue_link", PGPROC, links);
#endif
	OFFSET("wait_lock", PGPROC, waitLock);
	OFFSET("wait_holder", PGPROC, waitProcLock);
	OFFSET("wait_mode", PGPROC, waitLockMode);
	SIZE(PGPROC);
#if PG_MAJORVERSION_NUM >= 18
	printf("  \"aio\": {\n");
	OFFSET("error_context_arg", ErrorContextCallback, arg);
	OFFSET("control_handle_count", PgAioCtl, io_handle_count);
	OFFSET("control_handles", PgAioCtl, io_handles);
	OFFSET("backend_in_flight", PgAioBackend, in_flight_ios.count);
	OFFSET("owner", PgAioHandle, owner_procno);
	OFFSET("generation", PgAioHandle, generation);
	OFFSET("fd", PgAioHandle, op_data.read.fd);
	OFFSET("offset", PgAioHandle, op_data.read.offset);
	SIZE(PgAioHandle);
#endif
}

static void
print_states(void)
{
	printf("  \"states\": {\n");
	printf("    \"%d\": \"idle\",\n", STATE_IDLE);
	printf("    \"%d\": \"running\",\n", STATE_RUNNING);
	printf("    \"%d\": \"idle_in_transaction\",\n", STATE_IDLEINTRANSACTION);
	printf("    \"%d\": \"fastpath\",\n", STATE_FASTPATH);
	printf("    \"%d\": \"idle_in_transaction\",\n", STATE_IDLEINTRANSACTION_ABORTED);
	printf("    \"%d\": \"untracked\"\n  },\n", STATE_DISABLED);
}

static void
print_backend_types(void)
{
	const char *separator = "";

	printf("  \"backend_types\": {");
	for (int type = 1; strcmp(GetBackendTypeDesc(type), "unknown process type") != 0; type++)
	{
		printf("%s\n    \"%d\": \"%s\"", separator, type, GetBackendTypeDesc(type));
		separator = ",";
	}
	printf("\n  },\n");
}

static bool
is_placeholder(const char *name)
{
	return name == NULL || name[0] == '<' || strcmp(name, "unknown wait event") == 0 ||
		strcmp(name, "???") == 0 || strcmp(name, "extension") == 0;
}

/* Later events in these classes are numbered at run time, or all share one name. */
static uint32
events_to_try(const char *class_name)
{
	if (strcmp(class_name, "InjectionPoint") == 0)
		return 0;
	if (strcmp(class_name, "LWLock") == 0)
		return LWTRANCHE_FIRST_USER_DEFINED;
	return strcmp(class_name, "Extension") == 0 || strcmp(class_name, "BufferPin") == 0 ? 1 : 256;
}

static void
print_wait_events(void)
{
	const char *class_separator = "";

	printf("  \"wait_classes\": {");
	for (uint32 class_id = 1; class_id < 16; class_id++)
	{
		const char *class_name = pgstat_get_wait_event_type(class_id << 24);
		const char *separator = "";

		if (is_placeholder(class_name))
			continue;
		printf("%s\n    \"%u\": {\n      \"name\": \"%s\",\n      \"events\": {",
			   class_separator, class_id, class_name);
		for (uint32 event = 0; event < events_to_try(class_name); event++)
		{
			const char *name = pgstat_get_wait_event(class_id << 24 | event);

			if (is_placeholder(name))
				continue;
			printf("%s\n        \"%u\": \"%s\"", separator, event, name);
			separator = ",";
		}
		printf("\n      }\n    }");
		class_separator = ",";
	}
	printf("\n  }\n");
}

__attribute__((constructor)) static void
print_layout(void)
{
	printf("{\n");
	print_offsets();
	print_states();
	print_backend_types();
	print_wait_events();
	printf("}\n");
	fflush(stdout);
	_exit(0);
}
