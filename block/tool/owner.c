#include "block/tool/owner.h"

#include "block/ownership/claim.h"
#include "block/tool/watchdog.h"

#define POLL_INTERVAL (100 * LG_MILLISECOND)

bool owner_is_fenced(const struct volume *volume, const struct lg_owner_record *record)
{
    return record->fenced && volume->handle->abilities.fenced;
}

int64_t owner_silence_limit(const struct volume *volume, const struct lg_owner_record *record)
{
    return LG_LEASE + (owner_is_fenced(volume, record) ? LG_LEASE : LG_SETTLE_WAIT);
}

int owner_ask(struct volume *volume, const struct lg_owner_record *record,
              enum lg_handover_reason reason, GError **error)
{
    struct lg_request_record request = {
        .generation = record->generation, .nonce = record->heard + 1, .reason = reason};

    return volume_result(volume, lg_write_request(volume->handle, &request, error), error);
}

int owner_pause(GError **error)
{
    g_usleep(POLL_INTERVAL);
    return watchdog_check_signals(error);
}

int owner_seize_lock(struct volume *volume, const struct lg_owner_record *record, bool confirmed,
                     GError **error)
{
    const struct lg_engine *engine = volume->engine;
    enum lg_lock_state lock;
    int result = volume_query_lock(volume, &lock, error);

    if (result)
        return result;

    /* An engine that fences can tell whether a holder that is no gateway still answers. */
    bool may_be_dead = lock == LG_LOCK_SILENT || !volume->handle->abilities.fenced;

    if (lock != LG_LOCK_FREE && engine->evict && (record->held || (confirmed && may_be_dead)))
        result = engine->evict(volume->handle, error);
    return volume_result(volume, result ?: engine->lock(volume->handle, error), error);
}
