/* The headers from which build.rs generates sys.rs. */

#include "postgres.h"

/* ICU's headers may be missing. Without them, pg_locale_struct differs only in its last field, which is never read. */
#undef USE_ICU
/* Those of OpenSSL and GSSAPI may be missing too. No struct that depends on them is bound. */
#undef USE_OPENSSL
#undef ENABLE_GSS

#include "access/heapam_xlog.h"
#include "access/heaptoast.h"
#include "access/nbtxlog.h"
#include "access/toast_internals.h"
#include "access/xloginsert.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "catalog/storage_xlog.h"
#include "catalog/toasting.h"
#include "commands/copyfrom_internal.h"
#include "executor/execPartition.h"
#include "executor/executor.h"
#include "parser/parse_agg.h"
#include "optimizer/geqo.h"
#include "libpq/libpq.h"
#include "storage/bufmgr.h"
#include "storage/predicate.h"
#include "tcop/utility.h"
#include "utils/datum.h"
#include "utils/memutils.h"
#include "utils/partcache.h"
#include "utils/pg_locale.h"

static const int REUSE_PAGE_RECORD_BYTES = SizeOfBtreeReusePage;
static const int HEAP_INSERT_BYTES = SizeOfHeapInsert;
static const int HEAP_UPDATE_BYTES = SizeOfHeapUpdate;
static const int HEAP_DELETE_BYTES = SizeOfHeapDelete;
static const int COMPRESSED_TUPLE_BYTES = TOAST_TUPLE_THRESHOLD;
static const int LARGEST_TUPLE_BYTES = MaxHeapTupleSize;
static const int LARGEST_MESSAGE_BYTES = PQ_LARGE_MESSAGE_LIMIT;
