#include "block/ownership/record.h"

#include <string.h>

/* A record has the lowest version that can say what it says, so that older gateways can read it. */
#define FIRST_VERSION 1

struct field {
    const char *key;
    size_t offset;
    size_t size;
    bool is_text;     /* otherwise an unsigned number or a flag */
    unsigned version; /* that brought it */
};

#define LATER_FIELD(type, key, member, is_text, version)                                           \
    {                                                                                              \
        key, offsetof(struct type, member), sizeof(((struct type *)0)->member), is_text, version   \
    }
#define FIELD(type, key, member, is_text) LATER_FIELD(type, key, member, is_text, FIRST_VERSION)

static const struct field owner_fields[] = {
    FIELD(lg_owner_record, "generation", generation, false),
    FIELD(lg_owner_record, "held", held, false),
    FIELD(lg_owner_record, "fenced", fenced, false),
    FIELD(lg_owner_record, "summoning", sticky, false),
    FIELD(lg_owner_record, "serial", owner.serial, true),
    FIELD(lg_owner_record, "machine", owner.machine, true),
    FIELD(lg_owner_record, "name", owner.name, true),
    FIELD(lg_owner_record, "group", owner.group, false),
    FIELD(lg_owner_record, "preferred", owner.preferred, false),
    FIELD(lg_owner_record, "pinned", owner.pinned, false),
    FIELD(lg_owner_record, "hosts", owner.hosts, false),
    FIELD(lg_owner_record, "size", size, false),
    FIELD(lg_owner_record, "heard", heard, false),
    LATER_FIELD(lg_owner_record, "lost", lost, false, 2),
    {0},
};

static const struct field request_fields[] = {
    FIELD(lg_request_record, "generation", generation, false),
    FIELD(lg_request_record, "nonce", nonce, false),
    FIELD(lg_request_record, "plea", reason, false),
    FIELD(lg_request_record, "size", size, false),
    {0},
};

static const struct field export_fields[] = {
    FIELD(lg_export_record, "serial", serial, true),
    FIELD(lg_export_record, "changes", changes, true),
    FIELD(lg_export_record, "retired", retired, false),
    {0},
};

static uint64_t load_number(const void *record, const struct field *field)
{
    const void *at = (const char *)record + field->offset;

    return field->size == 1   ? *(const bool *)at
           : field->size == 2 ? *(const uint16_t *)at
           : field->size == 4 ? *(const uint32_t *)at
                              : *(const uint64_t *)at;
}

static void store_number(void *record, const struct field *field, uint64_t value)
{
    void *at = (char *)record + field->offset;

    if (field->size == 1)
        *(bool *)at = value;
    else if (field->size == 2)
        *(uint16_t *)at = value;
    else if (field->size == 4)
        *(uint32_t *)at = value;
    else
        *(uint64_t *)at = value;
}

/* With no record: the latest that these fields can have. */
static unsigned version_of(const void *record, const struct field *fields)
{
    unsigned version = FIRST_VERSION;

    for (const struct field *field = fields; field->key; field++) {
        if (field->version > version && (!record || load_number(record, field)))
            version = field->version;
    }
    return version;
}

/* One KEY=VALUE to a line. Texts are percent-escaped, so that any bytes stay one value. */
static char *format(const void *record, const struct field *fields)
{
    unsigned version = version_of(record, fields);
    GString *text = g_string_new(NULL);

    g_string_append_printf(text, "version=%u\n", version);
    for (const struct field *field = fields; field->key && field->version <= version; field++) {
        g_string_append(text, field->key);
        g_string_append_c(text, '=');
        if (field->is_text)
            g_string_append_uri_escaped(text, (const char *)record + field->offset, "/=", FALSE);
        else
            g_string_append_printf(text, "%" G_GUINT64_FORMAT, load_number(record, field));
        g_string_append_c(text, '\n');
    }
    return g_string_free(text, FALSE);
}

static bool parse_number(GHashTable *values, const char *key, uint64_t *number)
{
    const char *value = g_hash_table_lookup(values, key);

    return value && g_ascii_string_to_unsigned(value, 10, 0, UINT64_MAX, number, NULL);
}

static int parse(const char *text, void *record, const struct field *fields)
{
    g_autoptr(GHashTable) values =
        g_uri_parse_params(text, -1, "\n", G_URI_PARAMS_PARSE_RELAXED, NULL);
    uint64_t version, number;

    if (!values || !parse_number(values, "version", &version))
        return -EBADMSG;
    if (version < FIRST_VERSION || version > version_of(NULL, fields))
        return -EPROTO;
    for (const struct field *field = fields; field->key && field->version <= version; field++) {
        const char *value = g_hash_table_lookup(values, field->key);

        if (value && field->is_text)
            g_strlcpy((char *)record + field->offset, value, field->size);
        else if (parse_number(values, field->key, &number))
            store_number(record, field, number);
        else
            return -EBADMSG;
    }
    return 0;
}

static int write_record(struct lg_volume *volume, const char *name, const void *record,
                        const struct field *fields, GError **error)
{
    g_autofree char *text = format(record, fields);

    if (strlen(text) > LG_RECORD_MAX)
        return lg_fail(error, ENAMETOOLONG, "the serial and the backstore's name are too long");
    return volume->engine->set_record(volume, name, text, error);
}

/* Leaves `record` alone if the volume has none. `remedy` mends a damaged one. */
static int read_record(struct lg_volume *volume, const char *name, void *record,
                       const struct field *fields, const char *remedy, GError **error)
{
    g_autofree char *text = NULL;
    const char *subject = fields == owner_fields ? "ownership" : name;
    int result = volume->engine->get_record(volume, name, &text, error);

    if (result || !*text)
        return result;
    result = parse(text, record, fields);
    if (result == -EPROTO)
        return lg_fail(error, EPROTO, "its %s record is from a later Lungate; upgrade this",
                       subject);
    if (result)
        return lg_fail(error, EBADMSG, "its %s record is damaged; %s writes a new one", subject,
                       remedy);
    return 0;
}

static int read_owner(struct lg_volume *volume, const char *name, struct lg_owner_record *record,
                      GError **error)
{
    *record = (struct lg_owner_record){0};
    return read_record(volume, name, record, owner_fields, "a confirmed takeover", error);
}

int lg_read_owner(struct lg_volume *volume, struct lg_owner_record *record, GError **error)
{
    struct lg_owner_record intent;
    int result = read_owner(volume, "owner", record, error);

    if (result || volume->abilities.fenced)
        return result;
    result = read_owner(volume, "intent", &intent, error);
    if (!result && intent.generation > record->generation)
        *record = intent;
    return result;
}

int lg_write_intent(struct lg_volume *volume, const struct lg_owner_record *record, GError **error)
{
    return write_record(volume, "intent", record, owner_fields, error);
}

int lg_write_owner(struct lg_volume *volume, const struct lg_owner_record *record, GError **error)
{
    return write_record(volume, "owner", record, owner_fields, error);
}

int lg_read_request(struct lg_volume *volume, struct lg_request_record *record, GError **error)
{
    g_autofree char *text = NULL;
    int result = volume->engine->get_record(volume, "request", &text, error);

    if (result || !*text || parse(text, record, request_fields))
        *record = (struct lg_request_record){0};
    return result;
}

int lg_write_request(struct lg_volume *volume, const struct lg_request_record *record,
                     GError **error)
{
    return write_record(volume, "request", record, request_fields, error);
}

int lg_read_export(struct lg_volume *volume, struct lg_export_record *record, GError **error)
{
    *record = (struct lg_export_record){0};
    return read_record(volume, "export", record, export_fields, "'lungate publish'", error);
}

int lg_write_export(struct lg_volume *volume, const struct lg_export_record *record, GError **error)
{
    return write_record(volume, "export", record, export_fields, error);
}

bool lg_changes_include(const char *own, const char *required)
{
    g_autoptr(GHashTable) held = g_uri_parse_params(own, -1, " ", G_URI_PARAMS_NONE, NULL);
    g_autoptr(GHashTable) needed = g_uri_parse_params(required, -1, " ", G_URI_PARAMS_NONE, NULL);
    GHashTableIter authors;

    if (!held || !needed)
        return false;
    g_hash_table_iter_init(&authors, needed);
    for (void *author; g_hash_table_iter_next(&authors, &author, NULL);) {
        uint64_t has, needs;

        if (!parse_number(held, author, &has) || !parse_number(needed, author, &needs) ||
            has < needs)
            return false;
    }
    return true;
}

int lg_clear_records(struct lg_volume *volume, GError **error)
{
    return volume->engine->set_record(volume, "request", "", error)
               ?: volume->engine->set_record(volume, "export", "", error)
               ?: volume->engine->set_record(volume, "intent", "", error)
               ?: volume->engine->set_record(volume, "owner", "", error);
}

bool lg_owner_records_equal(const struct lg_owner_record *a, const struct lg_owner_record *b)
{
    for (const struct field *field = owner_fields; field->key; field++) {
        if (field->is_text
                ? strcmp((const char *)a + field->offset, (const char *)b + field->offset) != 0
                : load_number(a, field) != load_number(b, field))
            return false;
    }
    return true;
}
