#include "block/engines/gluster/volfile.h"

static void free_xlator(void *data)
{
    struct gluster_xlator *xlator = data;

    g_free(xlator->name);
    g_free(xlator->type);
    g_hash_table_unref(xlator->options);
    g_free(xlator);
}

static struct gluster_xlator *new_xlator(const char *name)
{
    struct gluster_xlator *xlator = g_new(struct gluster_xlator, 1);

    *xlator = (struct gluster_xlator){
        .name = g_strdup(name),
        .type = g_strdup(""),
        .options = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
    };
    return xlator;
}

static void parse_statement(struct gluster_xlator *xlator, char **words)
{
    if (g_str_equal(words[0], "type")) {
        g_free(xlator->type);
        xlator->type = g_strdup(words[1]);
    } else if (g_str_equal(words[0], "option")) {
        g_hash_table_insert(xlator->options, g_strdup(words[1]), g_strjoinv(" ", words + 2));
    } else if (g_str_equal(words[0], "subvolumes")) {
        xlator->subvolume_count = g_strv_length(words + 1);
    }
}

GPtrArray *gluster_parse_volfile(const char *text)
{
    GPtrArray *graph = g_ptr_array_new_with_free_func(free_xlator);
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);

    for (char **line = lines; *line; line++) {
        g_auto(GStrv) words = g_strsplit(g_strstrip(*line), " ", -1);

        if (g_strv_length(words) < 2)
            continue;
        if (g_str_equal(words[0], "volume"))
            g_ptr_array_add(graph, new_xlator(words[1]));
        else if (graph->len)
            parse_statement(graph->pdata[graph->len - 1], words);
    }
    return graph;
}

const struct gluster_xlator *gluster_find_xlator(const GPtrArray *graph, const char *type)
{
    for (unsigned i = 0; i < graph->len; i++) {
        const struct gluster_xlator *xlator = graph->pdata[i];

        if (g_str_equal(xlator->type, type))
            return xlator;
    }
    return NULL;
}

const char *gluster_option(const struct gluster_xlator *xlator, const char *key)
{
    return xlator ? g_hash_table_lookup(xlator->options, key) : NULL;
}

static bool is_one_of(const char *value, const char *const *words)
{
    g_autofree char *lower_case = g_ascii_strdown(value ?: "", -1);

    return g_strv_contains(words, lower_case);
}

bool gluster_is_on(const char *value)
{
    return is_one_of(value, (const char *const[]){"on", "yes", "true", "enable", "1", NULL});
}

bool gluster_is_off(const char *value)
{
    return is_one_of(value, (const char *const[]){"off", "no", "false", "disable", "0", NULL});
}
