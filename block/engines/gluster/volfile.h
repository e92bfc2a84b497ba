/* A volfile is how Gluster configures a client or a brick: a graph of translators. Any thread. */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct gluster_xlator {
    char *name;
    char *type;          /* such as "cluster/replicate" */
    GHashTable *options; /* only those that the volfile sets */
    unsigned subvolume_count;
};

/* An array of struct gluster_xlator, for g_ptr_array_unref(). */
GPtrArray *gluster_parse_volfile(const char *text);

/* The first translator of this type, or NULL. */
const struct gluster_xlator *gluster_find_xlator(const GPtrArray *graph, const char *type);

/* NULL if the option is not set, or if there is no translator. */
const char *gluster_option(const struct gluster_xlator *xlator, const char *key);

/* Whether a value is one of Gluster's words for true, or for false. NULL is neither. */
bool gluster_is_on(const char *value);
bool gluster_is_off(const char *value);
