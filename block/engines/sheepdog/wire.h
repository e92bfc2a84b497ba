/*
 * Sheepdog's wire format, as of version 1.0. It is in the servers' byte order, which must be ours.
 * Pure functions, for any thread. The parsers accept any bytes.
 */
#pragma once

#include "block/base/error.h"

#include <stdbool.h>
#include <stdint.h>

enum sd_opcode {
    SD_CREATE_OBJECT = 0x01,
    SD_READ_OBJECT = 0x02,
    SD_WRITE_OBJECT = 0x03,
    SD_REMOVE_OBJECT = 0x04,
    SD_NEW_VDI = 0x11,
    SD_LOCK_VDI = 0x12,
    SD_RELEASE_VDI = 0x13,
    SD_FIND_VDI = 0x14,
    SD_LIST_VIDS = 0x15,
    SD_DELETE_VDI = 0x17,
    SD_DESCRIBE_CLUSTER = 0x87,
    SD_ATTRIBUTE = 0x89,
    SD_LIST_VDI_STATES = 0xab,
};

enum sd_flag {
    SD_SENDS_DATA = 0x01,
    SD_COPY_PARENT = 0x02,
    SD_ATTRIBUTE_SET = 0x100,
    SD_ATTRIBUTE_EXCLUSIVE = 0x200,
};

/* What a result is as an errno, where the engine acts on it. */
#define SD_NO_OBJECT ENODATA
#define SD_NO_ROOM ENOBUFS /* for the reply */
#define SD_FROZEN EROFS    /* the object belongs to a snapshot */

struct sd_request {
    uint8_t version;
    uint8_t opcode;
    uint16_t flags;
    uint32_t epoch;
    uint32_t id;
    uint32_t length; /* of the data sent, or else of the room for the reply's */
    union {
        struct {
            uint64_t oid;
            uint64_t parent_oid;
            uint64_t unused;
            uint32_t offset;
            uint32_t padding;
        } object;
        struct {
            uint64_t size;
            uint32_t base_vid;
            uint8_t copies; /* 0 for the cluster's default, as is object_shift */
            uint8_t erasure_code;
            uint8_t tree_index;
            uint8_t object_shift;
            uint32_t snapshot_id;
        } vdi;
    };
};

struct sd_reply {
    uint8_t version;
    uint8_t opcode;
    uint16_t flags;
    uint32_t epoch;
    uint32_t id;
    uint32_t length;
    uint32_t result;
    uint32_t unused;
    uint32_t vid;
    uint32_t attribute_id;
    uint8_t padding[16];
};

/* Fills in what follows from the opcode, and the id. */
void sd_seal_request(struct sd_request *request, uint32_t id);
/* Whether this answers the request, with no more data than it has room for. */
bool sd_reply_fits(const struct sd_reply *reply, const struct sd_request *request);
/* Returns 0 or a negative errno. `words`, unless NULL, gets a static text. */
int sd_result_errno(uint32_t result, const char **words);

/* A vid names one generation of a VDI: a snapshot keeps the vid, and the VDI goes on in a new one.
 */
#define SD_VID_COUNT (1U << 24)

/* What SD_LIST_VDI_STATES gives for each vid. */
struct sd_vdi_state {
    uint32_t vid;
    uint8_t unused[12];
    uint32_t lock; /* 2 if one client has it, and 3 if several share it */
    uint8_t holders[1408];
};

#define SD_VDI_UNLOCKED 1

static inline uint64_t sd_data_oid(uint32_t vid, uint32_t object)
{
    return (uint64_t)vid << 32 | object;
}

static inline uint64_t sd_inode_oid(uint32_t vid)
{
    return (uint64_t)1 << 63 | sd_data_oid(vid, 0);
}

static inline uint64_t sd_attribute_oid(const struct sd_reply *reply)
{
    return (uint64_t)1 << 61 | sd_data_oid(reply->vid, reply->attribute_id);
}

#define SD_NAME_SIZE 256

/* The data of a request that names a VDI. */
struct sd_names {
    char vdi[SD_NAME_SIZE];
    char tag[SD_NAME_SIZE];
};

/*
 * The start of an inode. Further on is the index, which gives for each object the vid that holds
 * it, or 0 for a hole; and after that a reference for each.
 */
struct sd_inode {
    struct sd_names names; /* a deleted VDI keeps its inode, with no name */
    uint64_t created;      /* seconds in the upper half, as is `frozen` */
    uint64_t frozen;       /* 0 unless this is a snapshot */
    uint64_t vm_clock;
    uint64_t size;
    uint64_t vm_state_size;
    uint8_t erasure_code;
    uint8_t tree_index;
    uint8_t copies;
    uint8_t object_shift;
    uint32_t snapshot_id; /* counts from 1 under each name */
    uint32_t vid;
    uint32_t parent_vid;
};

struct sd_reference {
    int32_t generation; /* inodes between this one and the object's maker */
    int32_t heirs;      /* inodes that have inherited the object from this one */
};

#define SD_MAX_OBJECTS (1U << 20)
#define SD_ENTRY_OFFSET(object) (4664 + (object) * sizeof(uint32_t))
#define SD_REFERENCE_OFFSET(object)                                                                \
    (SD_ENTRY_OFFSET(SD_MAX_OBJECTS) + (object) * sizeof(struct sd_reference))

/* Terminates the names. Fails unless this is the inode of `vid`. */
int sd_parse_inode(struct sd_inode *inode, uint32_t vid, GError **error);
/* Fails unless the engine can serve such a VDI. The next two need that. */
int sd_check_layout(const struct sd_inode *inode, GError **error);
uint64_t sd_object_size(const struct sd_inode *inode);
uint32_t sd_object_count(const struct sd_inode *inode);

#define SD_ATTRIBUTE_SIZE 66320
#define SD_VALUE_MAX 1024

/* The start of an attribute's object, as far as the longest value that we write. */
struct sd_attribute {
    struct sd_names names; /* a deleted one has no name */
    uint64_t created;
    uint32_t snapshot_id;
    uint32_t length;
    char key[SD_NAME_SIZE];
    char value[SD_VALUE_MAX];
};

/* Gives the value, for g_free(). -SD_NO_OBJECT if the attribute was deleted. */
int sd_parse_attribute(const struct sd_attribute *attribute, char **value, GError **error);

enum sd_cluster_flag {
    SD_CLUSTER_STRICT = 0x1,
    SD_CLUSTER_LOCKS = 0x8,
};

struct sd_cluster {
    uint64_t formatted; /* a time, which serves as the cluster's identity */
    uint64_t epoch_time;
    uint32_t epoch;
    uint32_t node_count;
    uint8_t recovery_disabled;
    uint8_t copies;
    uint8_t erasure_code;
    uint8_t padding[3];
    uint16_t flags;
    char store[16];
};
