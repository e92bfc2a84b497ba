/*
 * Preloaded into the daemon. libtcmu's log races over localtime() while the handler is being
 * loaded, and TSan can deadlock if it looks into a race, even a suppressed one, during a dlopen().
 */
#include <dlfcn.h>
#include <pthread.h>

int time_string_now(char *text);

int time_string_now(char *text)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    int (*original)(char *) = dlsym(RTLD_NEXT, "time_string_now");

    pthread_mutex_lock(&lock);

    int result = original(text);

    pthread_mutex_unlock(&lock);
    return result;
}
