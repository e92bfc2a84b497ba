/* lungate-volume: the command line. */
#include "block/base/units.h"
#include "block/tool/commands.h"
#include "block/tool/io.h"
#include "block/tool/report.h"
#include "block/tool/watchdog.h"

#include <inttypes.h>
#include <locale.h>
#include <string.h>

enum trait {
    CHANGES = 1 << 0,  /* its first address must be writable */
    NAMED = 1 << 1,    /* a snapshot's name follows the address */
    TARGETED = 1 << 2, /* a second address follows it, which must be writable */
    SIZED = 1 << 3,    /* it needs --size */
    PAIRED = 1 << 4,   /* a second address follows it, which is only read */
};

static struct job job = {.verify = TRUE};
static char *size_text;
static int timeout = WATCHDOG_DEFAULT_SECONDS;

static const GOptionEntry common_options[] = {
    {"json", 0, 0, G_OPTION_ARG_NONE, &(gboolean){0}, "Print the result or error as JSON", NULL},
    {"timeout", 0, 0, G_OPTION_ARG_INT, &timeout,
     "Give up on a store that is silent for this long (" G_STRINGIFY(WATCHDOG_DEFAULT_SECONDS) ")",
     "SECONDS"},
    {0},
};
static const GOptionEntry size_options[] = {
    {"size", 's', 0, G_OPTION_ARG_STRING, &size_text, "As in 10G, 1.5TiB or 1048576", "SIZE"},
    {0},
};
static const GOptionEntry create_options[] = {
    {"preallocate", 0, 0, G_OPTION_ARG_NONE, &job.preallocate,
     "Take all of its space now, by writing zeros", NULL},
    {0},
};
static const GOptionEntry check_options[] = {
    {"several-gateways", 0, 0, G_OPTION_ARG_NONE, &job.several_gateways,
     "Fail unless it is safe behind more than one gateway", NULL},
    {0},
};
static const GOptionEntry disown_options[] = {
    {"confirm", 0, 0, G_OPTION_ARG_NONE, &job.confirm,
     "Vouch that whoever had the volume is stopped, or powered off", NULL},
    {0},
};
static const GOptionEntry compare_options[] = {
    {"size", 's', 0, G_OPTION_ARG_STRING, &size_text, "Compare only this much, from the start",
     "SIZE"},
    {0},
};
static const GOptionEntry require_options[] = {
    {"serial", 0, 0, G_OPTION_ARG_FILENAME, &job.serial, "The LUN's serial", "SERIAL"},
    {"changes", 0, 0, G_OPTION_ARG_FILENAME, &job.changes,
     "AUTHOR=GENERATION entries, with a space between them", "TEXT"},
    {"force", 0, 0, G_OPTION_ARG_NONE, &job.force,
     "Replace changes that these do not include, and end a retirement", NULL},
    {0},
};
static const GOptionEntry retire_options[] = {
    {"changes", 0, 0, G_OPTION_ARG_FILENAME, &job.changes,
     "Replace the changes that the volume requires", "TEXT"},
    {"serial", 0, 0, G_OPTION_ARG_FILENAME, &job.serial, "The LUN's serial", "SERIAL"},
    {"confirm", 0, 0, G_OPTION_ARG_NONE, &job.confirm,
     "Vouch that an owner that does not answer is stopped, or powered off", NULL},
    {"record-only", 0, 0, G_OPTION_ARG_NONE, &job.record_only,
     "Write the export record, and wait for neither the owner nor the lock", NULL},
    {0},
};
static const GOptionEntry copy_options[] = {
    {"no-verify", 0, G_OPTION_FLAG_REVERSE, G_OPTION_ARG_NONE, &job.verify,
     "Do not read the copy back", NULL},
    {0},
};

static const struct command {
    const char *name;
    const char *operands;
    const char *summary;
    int (*run)(struct job *job, GError **error);
    unsigned traits;
    const GOptionEntry *options;
} commands[] = {
    {"create", "ADDRESS --size SIZE", "Make a volume that reads as zeros", command_create,
     CHANGES | SIZED, create_options},
    {"info", "ADDRESS", "Show its size, use, abilities and snapshots", command_info, 0, NULL},
    {"check", "ADDRESS", "See that it is reachable and set up safely", command_check, 0,
     check_options},
    {"address", "ADDRESS", "Check an address, and touch nothing", command_address, 0, NULL},
    {"grow", "ADDRESS --size SIZE", "Make it larger", command_grow, CHANGES | SIZED, NULL},
    {"delete", "ADDRESS", "Delete it", command_delete, CHANGES, NULL},
    {"disown", "ADDRESS --confirm", "Free it from a gateway that is gone", command_disown, CHANGES,
     disown_options},
    {"require", "ADDRESS --serial SERIAL --changes TEXT", "Keep outdated gateways from serving it",
     command_require, CHANGES, require_options},
    {"retire", "ADDRESS --serial SERIAL", "Keep all gateways from serving it", command_retire,
     CHANGES, retire_options},
    {"snapshot create", "ADDRESS NAME", "Take a snapshot", command_snapshot_create, CHANGES | NAMED,
     NULL},
    {"snapshot list", "ADDRESS", "List its snapshots, oldest first", command_snapshot_list, 0,
     NULL},
    {"snapshot restore", "ADDRESS NAME", "Replace its data with a snapshot's",
     command_snapshot_restore, CHANGES | NAMED, NULL},
    {"snapshot delete", "ADDRESS NAME", "Delete a snapshot", command_snapshot_delete,
     CHANGES | NAMED, NULL},
    {"clone", "SOURCE TARGET", "Make a volume that shares another's data", command_clone, TARGETED,
     NULL},
    {"copy", "SOURCE TARGET", "Copy to a new volume on any engine", command_copy, TARGETED,
     copy_options},
    {"compare", "ADDRESS OTHER", "See that two volumes hold the same data", command_compare, PAIRED,
     compare_options},
};

#define USAGE_WIDTH 31
#define COMMANDS_END (commands + G_N_ELEMENTS(commands))

static void report_help(void)
{
    report_line("Usage: lungate-volume COMMAND [--json] [OPTION...]\n");
    for (const struct command *c = commands; c < COMMANDS_END; c++) {
        g_autofree char *usage = g_strdup_printf("%s %s", c->name, c->operands);

        if (strlen(usage) > USAGE_WIDTH)
            report_line("  %s\n  %*s %s", usage, USAGE_WIDTH, "", c->summary);
        else
            report_line("  %-*s %s", USAGE_WIDTH, usage, c->summary);
    }
    report_line("\nlungate-volume COMMAND --help gives a command's options.\n\n%s",
                lg_address_help);
}

/* Looked for apart from the rest, so that even a command line that is wrong gets JSON. */
static bool take_json_option(char **words)
{
    char **kept = words;
    bool found = false, options_ended = false;

    for (; *words; words++) {
        options_ended |= strcmp(*words, "--") == 0;
        if (!options_ended && strcmp(*words, "--json") == 0)
            found = true;
        else
            *kept++ = *words;
    }
    *kept = NULL;
    return found;
}

/* Leaves `words` at the last word of the command's name. */
static const struct command *find_command(char ***words, GError **error)
{
    g_autofree char *name = g_strdup(**words ?: "");

    if (strcmp(name, "snapshot") == 0 && (*words)[1]) {
        g_free(name);
        name = g_strconcat("snapshot ", *++*words, NULL);
    }
    for (const struct command *c = commands; c < COMMANDS_END; c++) {
        if (strcmp(c->name, name) == 0)
            return c;
    }
    if (g_str_has_prefix(name, "snapshot"))
        lg_fail(error, EINVAL, "snapshot is followed by create, list, restore or delete");
    else if (*name)
        lg_fail(error, EINVAL, "'%s' is not a command; see lungate-volume --help", name);
    else
        lg_fail(error, EINVAL, "a command is missing; see lungate-volume --help");
    return NULL;
}

static int parse_options(const struct command *command, char **words, char ***operands,
                         GError **error)
{
    g_autofree char *usage = g_strdup_printf("%s %s", command->name, command->operands);
    g_autoptr(GOptionContext) context = g_option_context_new(usage);
    g_autoptr(GError) cause = NULL;
    int count = (int)g_strv_length(words);
    const GOptionEntry rest[] = {
        {G_OPTION_REMAINING, 0, 0, G_OPTION_ARG_FILENAME_ARRAY, operands, NULL, NULL}, {0}};

    g_option_context_set_summary(context, command->summary);
    if (command->traits & SIZED)
        g_option_context_add_main_entries(context, size_options, NULL);
    if (command->options)
        g_option_context_add_main_entries(context, command->options, NULL);
    g_option_context_add_main_entries(context, common_options, NULL);
    g_option_context_add_main_entries(context, rest, NULL);
    if (!g_option_context_parse(context, &count, &words, &cause))
        return lg_fail(error, EINVAL, "%s; see lungate-volume %s --help", cause->message,
                       command->name);
    if (!*operands ||
        g_strv_length(*operands) != (command->traits & (NAMED | TARGETED | PAIRED) ? 2 : 1) ||
        (command->traits & SIZED && !size_text))
        return lg_fail(error, EINVAL, "usage: lungate-volume %s", usage);
    return timeout > 0 ? 0 : lg_fail(error, EINVAL, "--timeout must be at least 1 second");
}

static int parse_size(const struct command *command, GError **error)
{
    if (lg_parse_size(size_text, &job.size, error))
        return -EINVAL;
    if (!(command->traits & SIZED))
        return job.size ? 0 : lg_fail(error, EINVAL, "--size must be at least 1 byte");
    if (job.size && job.size % SECTOR_SIZE == 0)
        return 0;
    return lg_fail(error, EINVAL,
                   "a volume's size is a positive multiple of %d bytes, and '%s' is not; the next "
                   "is %" PRIu64,
                   SECTOR_SIZE, size_text, (job.size / SECTOR_SIZE + 1) * SECTOR_SIZE);
}

static int name_volume(struct volume *volume, const char *member, const char *address, bool changes,
                       GError **error)
{
    if (volume_init(volume, address, error))
        return -EINVAL;
    json_object_set_string_member(report_json(), member, address);
    /* Above all, deleting ADDRESS;snapshot=NAME must not delete the volume. */
    if (changes && volume->address->readonly)
        return lg_fail(error, EINVAL, "%s: this command cannot take an address with ;%s", address,
                       volume->address->snapshot ? "snapshot" : "readonly");
    return 0;
}

static int run(char **words, GError **error)
{
    const struct command *command = find_command(&words, error);
    g_auto(GStrv) operands = NULL;

    if (!command || parse_options(command, words, &operands, error) ||
        (size_text && parse_size(command, error)))
        return -EINVAL;
    watchdog_start(timeout);

    bool targeted = command->traits & TARGETED;
    int result = name_volume(&job.volume, targeted ? "source" : "address", operands[0],
                             command->traits & CHANGES, error);

    if (!result && command->traits & (TARGETED | PAIRED))
        result =
            name_volume(&job.target, targeted ? "address" : "other", operands[1], targeted, error);
    job.name = command->traits & NAMED ? operands[1] : NULL;
    return result ?: io_init(error) ?: command->run(&job, error);
}

int main(int argc G_GNUC_UNUSED, char **argv)
{
    char **words = argv + 1;
    GError *error = NULL;

    setlocale(LC_CTYPE, "");
    g_set_prgname("lungate-volume");
    report_init(take_json_option(words));
    if (g_strcmp0(*words, "--help") == 0 || g_strcmp0(*words, "-h") == 0) {
        report_help();
    } else if (g_strcmp0(*words, "--version") == 0) {
        json_object_set_string_member(report_json(), "version", LUNGATE_VERSION);
        report_line("lungate-volume " LUNGATE_VERSION);
    } else {
        run(words, &error);
    }
    volume_close(&job.target);
    volume_close(&job.volume);
    report_exit(error);
}
