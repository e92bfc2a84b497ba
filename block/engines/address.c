#include "block/engines/address.h"

#include "block/base/units.h"

#include <gio/gio.h>
#include <string.h>

#define FILE_FORM "file/PATH"
#define GLUSTER_FORM "gluster/VOLUME@HOST[+HOST...]/PATH"
#define RBD_FORM "rbd/POOL[/NAMESPACE]/IMAGE"
#define SHEEPDOG_FORM "sheepdog/VDI@HOST[+HOST...]"

const char lg_address_help[] =
    "A volume address: " FILE_FORM
    " (PATH from the root, as in file/var/lib/lungate/db1.img), " GLUSTER_FORM ", " RBD_FORM
    "[;id=NAME][;conf=FILE][;keyring=FILE] or " SHEEPDOG_FORM ". "
    "Where each gateway is another Ceph client, write ;ids=NAME+NAME in place of ;id=NAME. "
    "Add ;readonly to refuse writes, or ;snapshot=NAME to serve a snapshot. "
    "Tune it with ;cache=256M ;readahead=off ;iops=5000 ;bandwidth=100M ;durability=flush. "
    "Write a colon, comma, space or other special character as a percent-escape: HOST%3A24007 "
    "gives a port. The volume must exist, and be at least as large as the LUN.";

/* What survives targetcli's parser, rtslib, the kernel and a saved configuration unchanged. */
static const char plain_punctuation[] = "?;&*$!#=_+/.<>()~@-%[]";

static int check_characters(const char *text, GError **error)
{
    if (strlen(text) > LG_ADDRESS_MAX)
        return lg_fail(error, ENAMETOOLONG,
                       "the address is too long: %zu bytes, and the kernel keeps %d; shorten the "
                       "path or list fewer servers",
                       strlen(text), LG_ADDRESS_MAX);
    for (const char *c = text; *c; c++) {
        if (g_ascii_isalnum(*c) || strchr(plain_punctuation, *c))
            continue;
        return lg_fail(error, EINVAL,
                       "character %td of the address ('%c') would be lost on its way to the "
                       "kernel; write it as %%%02X",
                       c - text + 1, g_ascii_isprint(*c) ? *c : '?', (unsigned char)*c);
    }
    return 0;
}

/* Ends `text` at the first `separator`, and returns what follows it, or NULL. */
static char *cut(char *text, char separator)
{
    char *rest = strchr(text, separator);

    if (rest)
        *rest++ = '\0';
    return rest;
}

static int decode(const char *field, const char *text, char **value, GError **error)
{
    if (!text || !*text)
        return lg_fail(error, EINVAL, "%s is missing", field);
    *value = g_uri_unescape_string(text, NULL);
    if (!*value)
        return lg_fail(error, EINVAL, "%s has a bad percent-escape; write a percent sign as %%25",
                       field);
    /* Names end up in logs, D-Bus and JSON. */
    for (const char *c = *value; *c; c++) {
        if (g_ascii_iscntrl(*c))
            return lg_fail(error, EINVAL, "%s holds a control character; rename it", field);
    }
    if (!g_utf8_validate(*value, -1, NULL))
        return lg_fail(error, EINVAL, "%s is not UTF-8 text; rename it", field);
    return 0;
}

static int parse_path(const char *text, char **path, GError **error)
{
    g_autofree char *relative = NULL;
    int result = decode("PATH", text, &relative, error);

    if (result)
        return result;
    if (g_str_has_suffix(relative, "/"))
        return lg_fail(error, EINVAL, "PATH ends in a slash, and must name a file");
    *path = g_build_filename("/", relative, NULL);
    return 0;
}

static int parse_server(const char *text, uint16_t default_port, struct lg_server *server,
                        GError **error)
{
    g_autofree char *decoded = NULL;
    int result = decode("HOST", text, &decoded, error);

    if (result)
        return result;
    GSocketConnectable *parsed = g_network_address_parse(decoded, default_port, NULL);
    if (parsed) {
        server->host = g_strdup(g_network_address_get_hostname(G_NETWORK_ADDRESS(parsed)));
        server->port = g_network_address_get_port(G_NETWORK_ADDRESS(parsed));
        g_object_unref(parsed);
    }
    if (!parsed || !*server->host || !server->port || strpbrk(server->host, "@/, "))
        return lg_fail(error, EINVAL,
                       "HOST '%s' is not a name or an IP address with an optional %%3APORT; join "
                       "several with +",
                       text);
    return 0;
}

static int parse_servers(const char *text, uint16_t default_port, struct lg_address *address,
                         GError **error)
{
    if (!text || !*text)
        return lg_fail(error, EINVAL, "@HOST is missing");

    g_auto(GStrv) hosts = g_strsplit(text, "+", -1);
    int result = 0;

    address->server_count = g_strv_length(hosts);
    address->servers = g_new0(struct lg_server, address->server_count);
    for (unsigned i = 0; hosts[i] && !result; i++)
        result = parse_server(hosts[i], default_port, &address->servers[i], error);
    return result;
}

static int parse_file(char *text, struct lg_address *address, GError **error)
{
    return parse_path(text, &address->path, error);
}

static int parse_gluster(char *text, struct lg_address *address, GError **error)
{
    char *path = cut(text, '/');
    char *hosts = cut(text, '@');

    return decode("VOLUME", text, &address->volume, error)
               ?: parse_servers(hosts, 24007, address, error)
               ?: parse_path(path, &address->path, error);
}

static int parse_rbd(char *text, struct lg_address *address, GError **error)
{
    char *second = cut(text, '/');
    char *third = second ? cut(second, '/') : NULL;

    if (third && strchr(third, '/'))
        return lg_fail(error, EINVAL, "there are too many slashes");
    if (strchr(third ?: second ?: "", '@'))
        return lg_fail(error, EINVAL, "IMAGE holds an @; name a snapshot with ;snapshot=NAME");
    return decode("POOL", text, &address->pool, error)
               ?: (third ? decode("NAMESPACE", second, &address->pool_namespace, error) : 0)
               ?: decode("IMAGE", third ?: second, &address->volume, error);
}

static int parse_sheepdog(char *text, struct lg_address *address, GError **error)
{
    char *hosts = cut(text, '@');

    return decode("VDI", text, &address->volume, error)
               ?: parse_servers(hosts, 7000, address, error);
}

static const struct syntax {
    const char *engine;
    const char *form;
    int (*parse)(char *text, struct lg_address *address, GError **error);
} syntaxes[] = {
    {"file", FILE_FORM, parse_file},
    {"gluster", GLUSTER_FORM, parse_gluster},
    {"rbd", RBD_FORM, parse_rbd},
    {"sheepdog", SHEEPDOG_FORM, parse_sheepdog},
};

static int parse_location(char *text, struct lg_address *address, GError **error)
{
    char *rest = cut(text, '/') ?: text + strlen(text);
    g_autoptr(GString) forms = g_string_new(NULL);

    for (const struct syntax *s = syntaxes; s < syntaxes + G_N_ELEMENTS(syntaxes); s++) {
        g_string_append_printf(forms, "%s%s", forms->len ? " or " : "", s->form);
        if (strcmp(text, s->engine) != 0)
            continue;

        g_autoptr(GError) cause = NULL;

        address->engine = s->engine;
        if (s->parse(rest, address, &cause))
            return lg_fail(error, EINVAL, "%s; the form is %s", cause->message, s->form);
        return 0;
    }
    return lg_fail(error, EINVAL, "unknown engine '%s'; use %s", text, forms->str);
}

static int parse_readonly(const char *value, struct lg_address *address, GError **error)
{
    if (value)
        return lg_fail(error, EINVAL, "option readonly takes no value; write ;readonly alone");
    address->readonly = true;
    return 0;
}

static int parse_snapshot(const char *value, struct lg_address *address, GError **error)
{
    address->readonly = true;
    return decode("the NAME of ;snapshot=NAME", value, &address->snapshot, error);
}

static int parse_clients(const char *field, const char *const *names, unsigned count,
                         struct lg_address *address, GError **error)
{
    int result = 0;

    if (address->client_ids)
        return lg_fail(error, EINVAL, "options id and ids are both given; keep one");
    address->client_ids = g_new0(char *, count + 1);
    for (unsigned i = 0; i < count && !result; i++) {
        const char *name = names[i];

        if (name && g_str_has_prefix(name, "client."))
            name += strlen("client.");
        result = decode(field, name, &address->client_ids[i], error);
    }
    return result;
}

static int parse_client_id(const char *value, struct lg_address *address, GError **error)
{
    return parse_clients("the NAME of ;id=NAME", &value, 1, address, error);
}

static int parse_client_ids(const char *value, struct lg_address *address, GError **error)
{
    if (!value || !*value)
        return lg_fail(error, EINVAL, "option ids takes a list, as in ;ids=gw1+gw2");

    g_auto(GStrv) names = g_strsplit(value, "+", -1);

    return parse_clients("a NAME of ;ids=NAME+NAME", (const char *const *)names,
                         g_strv_length(names), address, error);
}

/* The daemon's working folder means nothing to the person who types the address. */
static int parse_file_option(const char *field, const char *value, char **path, GError **error)
{
    if (decode(field, value, path, error))
        return -EINVAL;
    return g_path_is_absolute(*path) ? 0 : lg_fail(error, EINVAL, "%s must begin with /", field);
}

static int parse_conf(const char *value, struct lg_address *address, GError **error)
{
    return parse_file_option("the FILE of ;conf=FILE", value, &address->conf, error);
}

static int parse_keyring(const char *value, struct lg_address *address, GError **error)
{
    return parse_file_option("the FILE of ;keyring=FILE", value, &address->keyring, error);
}

/* `choices` holds the word for false, then the one for true. */
static int parse_choice(const char *option, const char *value, const char *const choices[2],
                        bool *result, GError **error)
{
    for (int i = 0; value && i < 2; i++) {
        if (g_ascii_strcasecmp(value, choices[i]) == 0) {
            *result = i;
            return 0;
        }
    }
    return lg_fail(error, EINVAL, "write ;%s=%s or ;%s=%s", option, choices[0], option, choices[1]);
}

static const char *const off_on[] = {"off", "on"};

static int parse_readahead(const char *value, struct lg_address *address, GError **error)
{
    return parse_choice("readahead", value, off_on, &address->readahead, error);
}

static int parse_merge(const char *value, struct lg_address *address, GError **error)
{
    return parse_choice("merge", value, off_on, &address->merge, error);
}

static int parse_durability(const char *value, struct lg_address *address, GError **error)
{
    if (parse_choice("durability", value, (const char *const[]){"always", "flush"},
                     &address->write_back, error))
        return -EINVAL;
    if (address->write_back && !address->path)
        return lg_fail(error, EINVAL,
                       "every %s write is durable at no extra cost; remove "
                       ";durability=flush",
                       address->engine);
    return 0;
}

/* A bare small number is more likely a forgotten unit than a wish. */
static int parse_bytes(const char *option, const char *value, uint64_t *bytes, GError **error)
{
    if (value && g_ascii_strcasecmp(value, "off") == 0)
        value = "0";
    if (lg_parse_size(value ?: "", bytes, error)) {
        g_prefix_error(error, "option %s: ", option);
        return -EINVAL;
    }
    if (*bytes && *bytes < 64 << 10)
        return lg_fail(error, EINVAL,
                       "option %s is in bytes and must be 64K or more, as in ;%s=100M", option,
                       option);
    return 0;
}

static int parse_cache(const char *value, struct lg_address *address, GError **error)
{
    return parse_bytes("cache", value, &address->cache_limit, error);
}

static int parse_bandwidth(const char *value, struct lg_address *address, GError **error)
{
    return parse_bytes("bandwidth", value, &address->bandwidth, error);
}

static int parse_iops(const char *value, struct lg_address *address, GError **error)
{
    if (!g_ascii_string_to_unsigned(value ?: "", 10, 0, UINT32_MAX, &address->iops, NULL))
        return lg_fail(error, EINVAL, "option iops takes a whole number, as in ;iops=5000");
    return 0;
}

static int refuse_runner_timeout(const char *value G_GNUC_UNUSED,
                                 struct lg_address *address G_GNUC_UNUSED, GError **error)
{
    return lg_fail(error, EINVAL,
                   "option tcmur_cmd_time_out does not apply, since Lungate keeps its own "
                   "deadlines; remove it");
}

static const struct option {
    const char *name;
    const char *engine; /* NULL: any */
    int (*parse)(const char *value, struct lg_address *address, GError **error);
} options[] = {
    {"readonly", NULL, parse_readonly},
    {"snapshot", NULL, parse_snapshot},
    {"cache", NULL, parse_cache},
    {"readahead", NULL, parse_readahead},
    {"merge", NULL, parse_merge},
    {"iops", NULL, parse_iops},
    {"bandwidth", NULL, parse_bandwidth},
    {"durability", NULL, parse_durability},
    {"id", "rbd", parse_client_id},
    {"ids", "rbd", parse_client_ids},
    {"conf", "rbd", parse_conf},
    {"keyring", "rbd", parse_keyring},
    {"tcmur_cmd_time_out", NULL, refuse_runner_timeout},
};

static int parse_option(char *text, unsigned *seen, struct lg_address *address, GError **error)
{
    const char *value = cut(text, '=');
    g_autoptr(GString) known = g_string_new(NULL);

    for (unsigned i = 0; i < G_N_ELEMENTS(options); i++) {
        const struct option *option = &options[i];

        if (option->engine && strcmp(option->engine, address->engine) != 0)
            continue;
        if (option->parse != refuse_runner_timeout)
            g_string_append_printf(known, " ;%s", option->name);
        if (strcmp(text, option->name) != 0)
            continue;
        if (*seen & 1U << i)
            return lg_fail(error, EINVAL, "option %s is given twice; keep one", text);
        *seen |= 1U << i;
        return option->parse(value, address, error);
    }
    return lg_fail(error, EINVAL, "unknown option '%s'; a %s address takes%s", text,
                   address->engine, known->str);
}

struct lg_address *lg_address_parse(const char *text, GError **error)
{
    if (check_characters(text, error))
        return NULL;

    g_autoptr(lg_address) address = g_new0(struct lg_address, 1);
    g_autofree char *copy = g_strdup(text);
    char *rest = cut(copy, ';');
    unsigned seen = 0;

    address->readahead = address->merge = true;
    address->cache_limit = UINT64_MAX;
    address->text = g_strdup(text);
    address->location = g_strdup(copy);
    if (parse_location(copy, address, error))
        return NULL;
    for (char *option = rest; option; option = rest) {
        rest = cut(option, ';');
        if (*option && parse_option(option, &seen, address, error))
            return NULL;
    }
    return g_steal_pointer(&address);
}

void lg_address_free(struct lg_address *address)
{
    for (unsigned i = 0; i < address->server_count; i++)
        g_free(address->servers[i].host);
    g_free(address->servers);
    g_free(address->text);
    g_free(address->location);
    g_free(address->path);
    g_free(address->volume);
    g_free(address->pool);
    g_free(address->pool_namespace);
    g_strfreev(address->client_ids);
    g_free(address->conf);
    g_free(address->keyring);
    g_free(address->snapshot);
    g_free(address);
}
