/* Calls the table access method as other extensions do, in ways that no SQL reaches. */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/index.h"
#include "commands/trigger.h"
#include "executor/tuptable.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

PG_MODULE_MAGIC;

PG_FUNCTION_INFO_V1(announce_row);
PG_FUNCTION_INFO_V1(count_between);
PG_FUNCTION_INFO_V1(lock_reports_its_row);
PG_FUNCTION_INFO_V1(sum_keys_of_pages);

/* A trigger that turns its row into a composite value. */
Datum announce_row(PG_FUNCTION_ARGS)
{
    TriggerData *call = (TriggerData *) fcinfo->context;
    Datum row = heap_copy_tuple_as_datum(call->tg_trigtuple, RelationGetDescr(call->tg_relation));

    elog(NOTICE, "%s", OidOutputFunctionCall(F_RECORD_OUT, row));
    return PointerGetDatum(NULL);
}

static int64 count_rest(TableScanDesc scan, TupleTableSlot *slot)
{
    int64 rows = 0;

    while (table_scan_getnextslot(scan, ForwardScanDirection, slot))
        rows++;
    return rows;
}

/* (table, low, high): the rows whose first column is at least low, less those of a rescan for at least high. */
Datum count_between(PG_FUNCTION_ARGS)
{
    Relation table = table_open(PG_GETARG_OID(0), AccessShareLock);
    TupleTableSlot *slot = table_slot_create(table, NULL);
    ScanKeyData keys[2];
    TableScanDesc scan;
    int64 rows;

    ScanKeyInit(&keys[0], 1, BTGreaterEqualStrategyNumber, F_INT4GE, PG_GETARG_DATUM(1));
    ScanKeyInit(&keys[1], TableOidAttributeNumber, BTEqualStrategyNumber, F_OIDEQ, PG_GETARG_DATUM(0));
    scan = table_beginscan(table, GetActiveSnapshot(), 2, keys);
    keys[0].sk_argument = PG_GETARG_DATUM(2);
    rows = count_rest(scan, slot);
    table_rescan(scan, keys);
    rows -= count_rest(scan, slot);
    table_endscan(scan);
    ExecDropSingleTupleTableSlot(slot);
    table_close(table, NoLock);
    PG_RETURN_INT64(rows);
}

/* (table, ctid): whether locking the row's last version leaves that version where MERGE once looked for it. */
Datum lock_reports_its_row(PG_FUNCTION_ARGS)
{
    Relation table = table_open(PG_GETARG_OID(0), RowShareLock);
    TupleTableSlot *slot = table_slot_create(table, NULL);
    ItemPointerData row = *(ItemPointer) PG_GETARG_POINTER(1);
    TM_FailureData failure = {0};
    TM_Result result = table_tuple_lock(table, &row, GetActiveSnapshot(), slot, GetCurrentCommandId(true),
                                        LockTupleExclusive, LockWaitBlock, TUPLE_LOCK_FLAG_FIND_LAST_VERSION, &failure);

    ExecDropSingleTupleTableSlot(slot);
    table_close(table, NoLock);
    PG_RETURN_BOOL(result == TM_Ok && failure.traversed && memcmp(&failure.ctid, &row, sizeof row) == 0);
}

static void add_key(Relation index, ItemPointer row, Datum *keys, bool *nulls, bool is_alive, void *sum)
{
    if (is_alive && !nulls[0])
        *(int64 *) sum += DatumGetInt32(keys[0]);
}

/* (index, first, count): the sum of the keys that a build is given for these pages of the table. */
Datum sum_keys_of_pages(PG_FUNCTION_ARGS)
{
    Relation index = index_open(PG_GETARG_OID(0), AccessShareLock);
    Relation table = table_open(index->rd_index->indrelid, ShareLock);
    int64 sum = 0;

    table_index_build_range_scan(table, index, BuildIndexInfo(index), false, true, false, PG_GETARG_INT32(1),
                                 PG_GETARG_INT32(2), add_key, &sum, NULL);
    table_close(table, NoLock);
    index_close(index, NoLock);
    PG_RETURN_INT64(sum);
}
