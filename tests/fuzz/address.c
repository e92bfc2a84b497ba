/* Volume addresses, which any local user can have the daemon parse over D-Bus. */
#include "block/engines/address.h"

#include "tests/fuzz/fuzz.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup((const char *)data, size);
    g_autoptr(GError) error = NULL;
    g_autoptr(lg_address) address = lg_address_parse(text, &error);

    if (!address) {
        /* The reason goes into a D-Bus reply, which takes nothing but UTF-8. */
        assert(error && *error->message && g_utf8_validate(error->message, -1, NULL));
        return 0;
    }
    assert(!error && strcmp(address->text, text) == 0 && strlen(text) <= LG_ADDRESS_MAX);
    assert(address->path || address->volume);
    assert(!address->path || address->path[0] == '/');
    assert(!address->snapshot || address->readonly);
    for (unsigned i = 0; i < address->server_count; i++)
        assert(*address->servers[i].host);

    g_autoptr(lg_address) location = lg_address_parse(address->location, NULL);

    assert(location && g_strcmp0(location->path, address->path) == 0 &&
           g_strcmp0(location->volume, address->volume) == 0);
    return 0;
}
