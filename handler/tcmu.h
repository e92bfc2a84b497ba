/*
 * The part of tcmu-runner 1.5.4 and later that we use. No distribution ships its headers, so
 * tests/unit/abi.c compares these declarations with the ones in its source package.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct tcmu_device;
struct tcmur_cmd;

enum runner_change_type {
    RUNNER_CHANGE_ADDRESS,
    RUNNER_CHANGE_SIZE,
    RUNNER_CHANGE_WRITE_CACHE,
};

/* struct tcmulib_cfg_info */
struct runner_change {
    enum runner_change_type type;
    union {
        uint64_t size;
        char *cfgstring;
        bool write_cache;
    };
};

/* struct tcmur_handler. The daemon keeps the pointer, and calls these on its main loop. */
struct runner_handler {
    const char *name;
    const char *subtype;
    const char *cfg_desc;
    void *opaque;
    bool (*check_config)(const char *cfgstring, char **reason); /* it free()s the reason */
    int (*reconfig)(struct tcmu_device *device, struct runner_change *change);
    int (*open)(struct tcmu_device *device, bool reopen);
    void (*close)(struct tcmu_device *device); /* on another thread, which the main loop awaits */
    int nr_threads;
    int (*handle_cmd)(struct tcmu_device *device, struct tcmur_cmd *command);
    void *emulation_and_locking[11]; /* left empty, which turns the daemon's SCSI layer off */
    bool is_dbus_handler;
    bool (*update_logdir)(void);
    int (*init)(void);
    void (*destroy)(void);
};

/* The daemon's entry to us. Returns 0 if the handler has registered. */
__attribute__((visibility("default"))) int handler_init(void);

/* The test declares this with the daemon's own types. */
#ifndef RUNNER_ABI_TEST
int tcmur_register_handler(struct runner_handler *handler);
#endif

void *tcmur_dev_get_private(struct tcmu_device *device);
void tcmur_dev_set_private(struct tcmu_device *device, void *data);

char *tcmu_dev_get_cfgstring(struct tcmu_device *device);
const char *tcmu_dev_get_uio_name(struct tcmu_device *device);
int tcmu_dev_get_fd(struct tcmu_device *device);
uint32_t tcmu_dev_get_block_size(struct tcmu_device *device);
uint64_t tcmu_dev_get_num_lbas(struct tcmu_device *device);
uint32_t tcmu_dev_get_max_xfer_len(struct tcmu_device *device);
/* Returns the device node's name, for free(). Weak, so that an old daemon gets our own refusal. */
__attribute__((weak)) char *tcmu_dev_get_memory_info(struct tcmu_device *device, void **base,
                                                     size_t *length, off_t *offset);

void tcmu_err_message(struct tcmu_device *device, const char *function, int line,
                      const char *format, ...);
void tcmu_info_message(struct tcmu_device *device, const char *function, int line,
                       const char *format, ...);
