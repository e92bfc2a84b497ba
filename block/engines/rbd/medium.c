/* Whether a pool is on solid-state disks, as far as the device class of its CRUSH rule tells. */
#include "block/engines/rbd/rbd.h"

#include <string.h>

#define RULE_PREFIX "crush_rule: "

/* The monitors' answer in plain text, for g_free(); NULL if there is none. */
static char *ask_monitors(rados_t cluster, const char *command, int *result)
{
    char *output = NULL;
    size_t length = 0;

    *result = rados_mon_command(cluster, &command, 1, "", 0, &output, &length, NULL, NULL);

    char *text = *result < 0 || !length ? NULL : g_strchomp(g_strndup(output, length));

    rados_buffer_free(output);
    return text;
}

static char *find_rule(rados_t cluster, const char *pool)
{
    g_autoptr(GString) command =
        g_string_new("{\"prefix\": \"osd pool get\", \"var\": \"crush_rule\", \"pool\": \"");
    int result;

    for (const char *c = pool; *c; c++) {
        if (*c == '"' || *c == '\\' || g_ascii_iscntrl(*c))
            g_string_append_printf(command, "\\u%04x", *c);
        else
            g_string_append_c(command, *c);
    }
    g_string_append(command, "\"}");

    g_autofree char *answer = ask_monitors(cluster, command->str, &result);

    if (!answer || !g_str_has_prefix(answer, RULE_PREFIX))
        return NULL;
    return g_strdup(answer + strlen(RULE_PREFIX));
}

bool ceph_is_solid_state(const struct ceph_volume *ceph)
{
    static const char *const classes[] = {"ssd", "nvme"};
    g_autofree char *rule = find_rule(ceph->pool.cluster, ceph->address->pool);
    int result = 0;

    for (size_t i = 0; rule && i < G_N_ELEMENTS(classes) && result != -ETIMEDOUT; i++) {
        g_autofree char *command = g_strdup_printf(
            "{\"prefix\": \"osd crush rule ls-by-class\", \"class\": \"%s\"}", classes[i]);
        g_autofree char *answer = ask_monitors(ceph->pool.cluster, command, &result);
        g_auto(GStrv) rules = g_strsplit(answer ?: "", "\n", -1);

        if (g_strv_contains((const char *const *)rules, rule))
            return true;
    }
    return false;
}
