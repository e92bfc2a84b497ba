/* The deterministic simulator; docs/testing.md describes it. */
#include "tests/sim/scenarios.h"
#include "tests/sim/timeline.h"
#include "tests/sim/world.h"

#include <stdio.h>

int main(int argc, char **argv)
{
    gint64 seed = 1, count = 1;
    gboolean with_trace = FALSE;
    g_autofree char *pattern = NULL;
    const GOptionEntry options[] = {
        {"seed", 0, 0, G_OPTION_ARG_INT64, &seed, "The first seed (1)", "N"},
        {"count", 0, 0, G_OPTION_ARG_INT64, &count, "How many seeds to run (1)", "N"},
        {"scenario", 0, 0, G_OPTION_ARG_STRING, &pattern, "Run these scenarios instead", "GLOB"},
        {"trace", 0, 0, G_OPTION_ARG_NONE, &with_trace, "Print every step", NULL},
        {0},
    };
    g_autoptr(GOptionContext) context = g_option_context_new(NULL);
    g_autoptr(GError) error = NULL;

    g_option_context_add_main_entries(context, options, NULL);
    if (!g_option_context_parse(context, &argc, &argv, &error) || argc > 1) {
        fprintf(stderr, "%s; see --help\n", error ? error->message : "unexpected argument");
        return 2;
    }
    tracing = with_trace;
    if (pattern)
        count = scenarios_run(pattern);
    for (gint64 i = 0; !pattern && i < count; i++)
        world_run_seed(seed + i);
    if (count < 1) {
        fprintf(stderr, "there is nothing to run\n");
        return 2;
    }
    printf("%" G_GINT64_FORMAT " %s passed\n", count, pattern ? "scenarios" : "seeds");
    return 0;
}
