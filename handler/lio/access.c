#include "handler/lio/access.h"

#include "handler/lio/attributes.h"

#include <string.h>
#include <unistd.h>

struct survey {
    bool first_writer_is_enough;
    bool has_writer;
    bool has_reader;
    unsigned exports;
    GPtrArray *rules; /* a text for each way in: where, for whom, on what proof, to do what */
};

static bool is_finished(const struct survey *survey)
{
    return survey->first_writer_is_enough && survey->has_writer;
}

static int compare_texts(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* With its length, so that no two lists of fields give the same text. */
static void add_field(GString *text, const char *field)
{
    g_string_append_printf(text, "%zu:%s", strlen(field), field);
}

/* `folder` is an ACL's, or the portal group's for hosts that have none. */
static void add_login(GString *text, const char *folder)
{
    static const char *const names[] = {"attrib/authentication", "auth/userid", "auth/password"};

    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        g_autofree char *value = read_attribute(folder, names[i]);

        add_field(text, value ?: "");
    }
}

/* Two iSCSI targets on the same portals are one entrance. Any other portal group is its own. */
static char *describe_entrance(const char *portal_group)
{
    g_autoptr(GPtrArray) portals = list_folder(portal_group, "np");
    g_autofree char *method = read_attribute(portal_group, "param/AuthMethod");
    GString *text = g_string_new(NULL);

    g_ptr_array_sort(portals, compare_texts);
    add_field(text, portals->len ? "" : portal_group);
    for (unsigned i = 0; i < portals->len; i++)
        add_field(text, strrchr(portals->pdata[i], '/'));
    add_field(text, method ?: "");
    add_login(text, portal_group);
    return g_string_free(text, FALSE);
}

enum right {
    NO_RIGHT = 'n',
    READS = 'r',
    WRITES = 'w',
};

static void add_rule(struct survey *survey, const char *entrance, const char *acl, enum right right)
{
    GString *rule = g_string_new(entrance);

    add_field(rule, acl ? strrchr(acl, '/') : "anyone");
    if (acl)
        add_login(rule, acl);
    g_string_append_c(rule, right);
    g_ptr_array_add(survey->rules, g_string_free(rule, FALSE));
    survey->has_writer |= right == WRITES;
    survey->has_reader |= right == READS;
}

/* A mapping holds one link, of any name, to a LUN of its portal group. */
static bool maps_lun(const char *mapping, const char *lun_name)
{
    g_autoptr(GPtrArray) entries = list_folder(mapping, NULL);

    for (unsigned i = 0; i < entries->len; i++) {
        char target[PATH_MAX] = "";

        if (readlink(entries->pdata[i], target, sizeof(target) - 1) > 0)
            return g_str_has_suffix(target, lun_name);
    }
    return false;
}

static bool survey_acl(struct survey *survey, const char *entrance, const char *acl,
                       const char *lun_name)
{
    g_autoptr(GPtrArray) entries = list_folder(acl, NULL);
    bool is_mapped = false;

    for (unsigned i = 0; i < entries->len && !is_finished(survey); i++) {
        const char *mapping = entries->pdata[i];

        if (!g_str_has_prefix(strrchr(mapping, '/'), "/lun_") || !maps_lun(mapping, lun_name))
            continue;
        is_mapped = true;
        add_rule(survey, entrance, acl, read_number(mapping, "write_protect", 1) ? READS : WRITES);
    }
    return is_mapped;
}

/* A fabric without these attributes, such as tcm_loop, lets anyone write. */
static void survey_export(struct survey *survey, const char *portal_group, const char *lun_name)
{
    g_autofree char *entrance = describe_entrance(portal_group);
    g_autofree char *guests = read_attribute(portal_group, "dynamic_sessions");
    g_autoptr(GPtrArray) acls = list_folder(portal_group, "acls");
    bool is_open = read_number(portal_group, "attrib/generate_node_acls", 1) || (guests && *guests);

    if (is_open)
        add_rule(survey, entrance, NULL,
                 read_number(portal_group, "attrib/demo_mode_write_protect", 0) ? READS : WRITES);
    for (unsigned i = 0; i < acls->len && !is_finished(survey); i++) {
        /* A host with an ACL gets only what that maps, even where anyone else gets everything. */
        if (!survey_acl(survey, entrance, acls->pdata[i], lun_name) && is_open)
            add_rule(survey, entrance, acls->pdata[i], NO_RIGHT);
    }
}

/* The ALUA groups' members are the only list of a backstore's exports. */
static void survey_exports(struct survey *survey, const char *folder)
{
    g_autoptr(GPtrArray) groups = list_folder(folder, "alua");

    for (unsigned i = 0; i < groups->len; i++) {
        g_auto(GStrv) members = read_lines(groups->pdata[i], "members");

        for (char **member = members; *member; member++) {
            uint16_t tag;
            g_autofree char *portal_group = portal_group_of(*member, &tag);

            survey->exports += portal_group != NULL;
            if (portal_group && !is_finished(survey) && read_number(portal_group, "enable", 1))
                survey_export(survey, portal_group, strrchr(*member, '/'));
        }
    }
}

static void digest_rules(GPtrArray *rules, uint8_t *digest, gsize size)
{
    g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_SHA256);

    g_ptr_array_sort(rules, compare_texts);
    for (unsigned i = 0; i < rules->len; i++)
        g_checksum_update(checksum, rules->pdata[i], (gssize)strlen(rules->pdata[i]) + 1);
    g_checksum_get_digest(checksum, digest, &size);
}

static struct scsi_access read_access(const char *folder, bool first_writer_is_enough, int *errnum)
{
    take_read_error();

    g_autoptr(GPtrArray) rules = g_ptr_array_new_with_free_func(g_free);
    g_autofree char *holder = read_attribute(folder, "pr/res_holder");
    struct survey survey = {.first_writer_is_enough = first_writer_is_enough, .rules = rules};

    survey_exports(&survey, folder);

    /* An export that was taken out of every group is counted here, and could allow anything. */
    bool saw_all =
        read_number(folder, "statistics/scsi_dev/ports", survey.exports) == survey.exports;

    *errnum = take_read_error();
    if (*errnum)
        return (struct scsi_access){.writers = SCSI_SOME_HOSTS, .reserved = true};

    struct scsi_access access = {
        .writers = !saw_all             ? SCSI_SOME_HOSTS
                   : !survey.has_reader ? SCSI_EVERY_HOST
                   : survey.has_writer  ? SCSI_SOME_HOSTS
                                        : SCSI_NO_HOST,
        .reserved = holder && g_str_has_prefix(holder, "SPC-"),
        .is_known = saw_all && rules->len,
    };

    digest_rules(rules, access.rules, sizeof(access.rules));
    return access;
}

struct scsi_access access_read(const char *folder)
{
    int errnum;

    return read_access(folder, false, &errnum);
}

int access_read_write_protection(const char *folder, bool *write_protected)
{
    int errnum;

    *write_protected = read_access(folder, true, &errnum).writers == SCSI_NO_HOST;
    return -errnum;
}
