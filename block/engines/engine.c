#include "block/engines/engine.h"

#include <dlfcn.h>
#include <gmodule.h>
#include <string.h>

/* Modules sit beside this library, in a build tree and when installed. */
static char *module_path(const char *name)
{
    Dl_info library;

    dladdr((void *)module_path, &library);

    g_autofree char *folder = g_path_get_dirname(library.dli_fname);

    return g_strdup_printf("%s/engine_%s.so", folder, name);
}

const struct lg_engine *lg_engine_load(const char *name, GError **error)
{
    g_autofree char *path = module_path(name);
    GModule *module = g_module_open(path, G_MODULE_BIND_LOCAL);
    const struct lg_engine *engine;

    if (!module || !g_module_symbol(module, "lg_engine_module", (void **)&engine)) {
        lg_fail(error, ENOPKG, "the %s engine's module is not installed or cannot load: %s", name,
                g_module_error());
        return NULL;
    }
    g_module_make_resident(module);
    if (strcmp(engine->version, LG_ENGINE_VERSION) != 0) {
        lg_fail(error, ENOPKG,
                "the %s engine's module is from Lungate %s, but %s is running; restart it", name,
                engine->version, LG_ENGINE_VERSION);
        return NULL;
    }
    return engine;
}

void lg_add_finding(GArray *findings, enum lg_severity severity, char *remedy, const char *format,
                    ...)
{
    va_list arguments;

    va_start(arguments, format);
    struct lg_finding finding = {severity, g_strdup_vprintf(format, arguments), remedy};
    va_end(arguments);
    g_array_append_val(findings, finding);
}

int lg_require_finished(struct lg_volume *volume, const struct lg_address *address, GError **error)
{
    g_autofree char *mark = NULL;
    /* No snapshot is taken of a volume that has the mark. */
    int result = address->snapshot
                     ? 0
                     : volume->engine->get_record(volume, LG_UNFINISHED_RECORD, &mark, error);

    if (!result && mark && *mark)
        return lg_fail(error, LG_UNFINISHED,
                       "the volume is unfinished: the copy or create that made it has not "
                       "completed");
    return result;
}
