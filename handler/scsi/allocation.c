/* GET LBA STATUS, from the engine's own map. */
#include "block/base/memory.h"
#include "handler/scsi/command.h"

#define HEADER 8
#define DESCRIPTOR 16
/* Each is a round trip, and writes to its range wait for it. A host asks again for the rest. */
#define MAX_DESCRIPTORS 32
#define MAX_EXTENT LG_GIB

struct listing {
    struct lg_request request;
    struct scsi_command *command;
    size_t length;
    uint8_t reply[HEADER + MAX_DESCRIPTORS * DESCRIPTOR];
};

static void map_from(struct listing *listing, uint64_t block)
{
    struct scsi_unit *unit = listing->command->unit;
    uint64_t bytes_left = (unit_blocks(unit) - block) * unit->block_size;

    listing->request.range =
        (struct lg_range){block * unit->block_size, MIN(bytes_left, MAX_EXTENT)};
    lg_disk_submit(unit->disk, &listing->request);
}

/* Returns the block after it. A block is deallocated only if all of it is. */
static uint64_t add_extent(struct listing *listing)
{
    const struct lg_request *request = &listing->request;
    uint32_t block_size = listing->command->unit->block_size;
    bool hole = request->extent_is_hole && request->extent_length >= block_size;
    uint64_t first = request->range.offset / block_size;
    uint64_t count = (request->extent_length + (hole ? 0 : block_size - 1)) / block_size;
    uint8_t *descriptor = listing->reply + listing->length;

    put_be(descriptor, 8, first);
    put_be(descriptor + 8, 4, count);
    descriptor[12] = hole;
    listing->length += DESCRIPTOR;
    put_be(listing->reply, 4, listing->length - 4);
    return first + count;
}

static void mapped(struct lg_request *request, int result)
{
    struct listing *listing = lg_container_of(request, struct listing, request);
    struct scsi_command *command = listing->command;
    size_t allocation = get_be(command->cdb + 10, 4);

    if (result) {
        answer_result(command, result);
    } else {
        uint64_t next = add_extent(listing);

        if (next < unit_blocks(command->unit) &&
            listing->length + DESCRIPTOR <= MIN(allocation, sizeof(listing->reply))) {
            map_from(listing, next);
            return;
        }
        answer_data(command, listing->reply, listing->length, allocation);
    }
    lg_free(listing);
}

void scsi_get_lba_status(struct scsi_command *command)
{
    uint64_t first = get_be(command->cdb + 2, 8);

    if (first >= unit_blocks(command->unit)) {
        answer_sense(command, SENSE_OUT_OF_RANGE);
        return;
    }

    struct listing *listing = lg_alloc(sizeof(*listing));

    *listing = (struct listing){
        .request = {.kind = LG_MAP, .deadline = command->request.deadline, .done = mapped},
        .command = command,
        .length = HEADER,
    };
    map_from(listing, first);
}
