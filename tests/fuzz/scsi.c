/*
 * CDBs and their parameter lists, through the device server and the block layer to an engine in
 * memory. The input is a unit's settings, then commands with faults and delays between them.
 * Every command must be answered once, and a unit that none may write must not change.
 */
#include "block/base/memory.h"
#include "handler/scsi/table.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/fake_engine.h"
#include "tests/unit/virtual_host.h"

#include <assert.h>

#define MAX_COMMANDS 24
#define DEADLINE (25 * LG_SECOND)

enum setting {
    LARGE_BLOCKS = 1 << 0,
    LARGE_DISK = 1 << 1,
    READ_ONLY = 1 << 2,
    RESERVED = 1 << 3,
    PORT_GROUPS = 1 << 4,
    CACHE = 1 << 5,
    WRITERS_SHIFT = 6,
};

/* Each part is allocated to its exact size, and freed with the answer, for ASan to guard. */
struct sent {
    struct scsi_command command;
    struct iovec parts[2];
};

static struct virtual_host host;
static struct scsi_unit unit;
static struct scsi_access rules;
static unsigned unanswered;

static void answer(struct scsi_unit *answerer G_GNUC_UNUSED, struct scsi_command *command)
{
    struct sent *sent = lg_container_of(command, struct sent, command);

    assert(unanswered-- > 0 && command->reply_length <= command->data_length);
    assert(command->status != SCSI_CHECK_CONDITION || command->sense[2]);
    g_free(sent->parts[0].iov_base);
    g_free(sent->parts[1].iov_base);
    g_free(sent);
}

static void refresh_identity(struct scsi_unit *asker G_GNUC_UNUSED)
{
}

/* Most names find the one unit there is, so that a copy is within the fuzzer's reach. */
static void look_up(const struct lg_disk_handle *asker G_GNUC_UNUSED, const uint8_t *name,
                    struct scsi_peer *peer)
{
    if (!name || name[0] != 0xff)
        *peer = (struct scsi_peer){lg_disk_handle_ref(unit.handle), unit.block_size, fake.size,
                                   unit.readonly, rules};
}

static void start(unsigned settings)
{
    fake_create(settings & LARGE_DISK ? 2 * LG_MIB + 8192 : 128 * LG_KIB, LG_SYNC_ALWAYS);
    fake.expects_readahead = true;
    virtual_host_start(&host, settings & CACHE ? "" : ";cache=off", fake.size);
    rules = (struct scsi_access){.writers = (settings >> WRITERS_SHIFT) % 3,
                                 .reserved = settings & RESERVED};
    unit = (struct scsi_unit){
        .host = &host.host,
        .disk = host.disk,
        .handle = lg_disk_handle_new(&host.host, host.disk),
        .block_size = settings & LARGE_BLOCKS ? 4096 : 512,
        .max_transfer = 64 * LG_KIB,
        .readonly = settings & READ_ONLY,
        .write_protected = rules.writers == SCSI_NO_HOST,
        .announced_size = fake.size,
        .identity = {.serial = "0f1e2d3c", .reservations = !(settings & PORT_GROUPS)},
        .answer = answer,
        .refresh_identity = refresh_identity,
        .look_up = look_up,
    };
    if (settings & PORT_GROUPS) {
        unit.identity.group_count = SCSI_MAX_PORT_GROUPS;
        unit.identity.local.id = 1;
        memset(unit.identity.serial, 'f', sizeof(unit.identity.serial) - 1);
    }
    virtual_host_settle(&host);
}

/* Chance alone would seldom give a list whose lengths agree, so one can be laid over the input. */
static void shape_copy(uint8_t *cdb, uint8_t *list, size_t segments)
{
    uint64_t blocks = unit_blocks(&unit);

    memset(cdb, 0, 16);
    cdb[0] = 0x83;
    put_be(cdb + 10, 4, 48 + segments * 28);
    put_be(list + 2, 2, 32);
    put_be(list + 8, 8, (uint64_t)segments * 28 << 32);
    list[16] = 0xe4;
    put_be(list + 45, 3, unit.block_size);
    for (uint8_t *segment = list + 48; segments--; segment += 28) {
        put_be(segment, 8, 0x0200001800000000);
        put_be(segment + 10, 2, get_be(segment + 10, 2) % (blocks + 1));
        put_be(segment + 12, 8, get_be(segment + 12, 1) * blocks / 512);
        put_be(segment + 20, 8, get_be(segment + 20, 1) * blocks / 256);
    }
}

static void send_command(struct input *input)
{
    struct sent *sent = g_new0(struct sent, 1);
    struct scsi_command *command = &sent->command;
    uint8_t shape = take_byte(input), count = take_byte(input), cdb[16] = {take_byte(input)};
    size_t length = count * (size_t[]){1, 4, 32, unit.block_size}[shape & 3];
    size_t split = shape & 0x04 ? length / 3 : 0;
    static uint8_t data[UINT8_MAX * 4096];

    take(input, cdb + 1, scsi_cdb_length(cdb[0]) - 1);
    if (shape & 0x08) {
        const struct entry *entry = &command_table[cdb[0] % command_count];

        for (size_t i = 0; i < sizeof(cdb); i++)
            cdb[i] =
                i < 1 + (entry->traits & HAS_ACTION) ? entry->usage[i] : cdb[i] & entry->usage[i];
    }
    memset(data, 0, length);
    take(input, data, MIN(length, shape & 0x10 ? 1024U : 1U));
    if ((shape & 0x60) == 0x60 && length >= 48)
        shape_copy(cdb, data, MIN((length - 48) / 28, 1U + cdb[0] % 9));
    sent->parts[0] = (struct iovec){memcpy(g_malloc(split ?: 1), data, split), split};
    sent->parts[1] = (struct iovec){
        memcpy(g_malloc(length - split ?: 1), data + split, length - split), length - split};
    memcpy(command->cdb, cdb, scsi_cdb_length(cdb[0]));
    command->data = (struct lg_vector){sent->parts, length ? 2 : 0};
    command->data_length = length;
    unanswered++;
    scsi_execute(&unit, command, host.now + DEADLINE);
}

static void run(void)
{
    scsi_run(&unit, host.now);
    virtual_host_settle(&host);
}

static void finish_everything(void)
{
    for (run(); fake.held->len; run())
        fake_finish_all();
}

static void let_things_happen(uint8_t event)
{
    static const int faults[] = {EIO, ENOSPC, ENOTCONN, EIO};
    unsigned detail = event >> 3;

    switch (event & 7) {
    case 0:
        finish_everything();
        break;
    case 1:
        run();
        break;
    case 2:
        if (fake.held->len)
            fake_finish(detail % fake.held->len, detail & 16 ? 1000 : UINT64_MAX);
        break;
    case 3:
        if (fake.held->len)
            fake_fail(detail % fake.held->len, faults[detail >> 3]);
        break;
    case 4:
        host.calls_hang = detail & 1;
        break;
    case 5:
        host.now += detail * LG_SECOND;
        break;
    default:
        break;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct input input = {data, size};

    start(take_byte(&input));
    for (unsigned i = 0; i < MAX_COMMANDS && input.size; i++) {
        send_command(&input);
        let_things_happen(take_byte(&input));
        let_things_happen(take_byte(&input));
    }
    /* Whatever hangs, the deadline brings every answer. */
    host.now += DEADLINE + LG_SECOND;
    run();
    assert(!unanswered);
    if (unit.readonly || rules.writers == SCSI_NO_HOST)
        assert(!fake.submitted[LG_OP_WRITE] && !fake.submitted[LG_OP_ZERO] &&
               !fake.submitted[LG_OP_DISCARD]);
    lg_disk_handle_close(unit.handle);
    virtual_host_stop(&host);
    lg_disk_handle_unref(unit.handle);
    unit.handle = NULL;
    fake_destroy();
    return 0;
}
