/* A stand-in for libdcmi.so, the management library of the Ascend driver.
 *
 * It describes the chips that the file `hardware` lists, and reports the faults that the file
 * `faults` lists. A caller looks each function up by name and copes with its absence, so only
 * those that Huawei's node programs need are here. A chip's logical and physical ids are equal.
 *
 * The structures have the driver's layout. Fields that stay zero are merged into padding.
 */
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define FOLDER "/usr/local/Ascend/driver"

enum { OK = 0, BAD_ARGUMENT = -8001, NOT_READY = -8012, NOT_SUPPORTED = -8255 };
enum { MAX_FAULTS = 128, POLL_MICROSECONDS = 50000, HBM_MEGABYTES = 65536, CELSIUS = 40 };
static const uint32_t LINK_DOWN = 0x81078603;

/* Hardware */

static struct {
    char chip_name[32];
    int board, mainboard, chips, chips_per_card, cores, node, super_pod, server_index;
} hw;

int dcmi_init(void)
{
    FILE *file = fopen(FOLDER "/hardware", "re");
    if (!file)
        return NOT_READY;
    int fields = fscanf(file, "%31s %d %d %d %d %d %d %d %d", hw.chip_name, &hw.board,
                        &hw.mainboard, &hw.chips, &hw.chips_per_card, &hw.cores, &hw.node,
                        &hw.super_pod, &hw.server_index);
    fclose(file);
    return fields == 9 ? OK : NOT_READY;
}

/* Returns the id of a card's chip, or -1 if there is no such chip. */
static int chip_at(int card, int device)
{
    int chip = card * hw.chips_per_card + device;
    return card >= 0 && device >= 0 && device < hw.chips_per_card && chip < hw.chips ? chip : -1;
}

/* Gives a caller one number about a chip. */
static int answer(int card, int device, void *out, int32_t value)
{
    if (chip_at(card, device) < 0)
        return BAD_ARGUMENT;
    memcpy(out, &value, sizeof value);
    return OK;
}

int dcmi_get_dcmi_version(char *text, int size)
{
    snprintf(text, size, "stand-in");
    return OK;
}

int dcmi_get_card_list(int *count, int *cards, int room)
{
    for (*count = 0; *count < room && chip_at(*count, 0) >= 0; ++*count)
        cards[*count] = *count;
    return OK;
}

int dcmi_get_device_num_in_card(int card, int *count)
{
    return answer(card, 0, count, hw.chips_per_card);
}

int dcmi_get_device_logic_id(int *chip, int card, int device)
{
    return answer(card, device, chip, chip_at(card, device));
}

int dcmi_get_card_id_device_id_from_logicid(int *card, int *device, unsigned chip)
{
    if (chip >= (unsigned)hw.chips)
        return BAD_ARGUMENT;
    *card = chip / hw.chips_per_card;
    *device = chip % hw.chips_per_card;
    return OK;
}

int dcmi_get_device_phyid_from_logicid(unsigned chip, unsigned *same)
{
    *same = chip;
    return chip < (unsigned)hw.chips ? OK : BAD_ARGUMENT;
}

int dcmi_get_device_logicid_from_phyid(unsigned chip, unsigned *same)
{
    return dcmi_get_device_phyid_from_logicid(chip, same);
}

int dcmi_get_device_type(int card, int device, int *type)
{
    enum { NPU = 0 };
    return answer(card, device, type, NPU);
}

int dcmi_get_mainboard_id(int card, int device, unsigned *id)
{
    return answer(card, device, id, hw.mainboard);
}

struct board { uint32_t id, unused[3]; };

int dcmi_get_device_board_info(int card, int device, struct board *board)
{
    *board = (struct board){0};
    return answer(card, device, &board->id, hw.board);
}

struct chip { char family[32], name[32], version[32]; uint32_t cores; char unused[32]; };

int dcmi_get_device_chip_info_v2(int card, int device, struct chip *chip)
{
    *chip = (struct chip){.family = "Ascend", .version = "V1"};
    memcpy(chip->name, hw.chip_name, sizeof chip->name);
    return answer(card, device, &chip->cores, hw.cores);
}

int dcmi_get_product_type(int card, int device, char *text, int size)
{
    return NOT_SUPPORTED;
}

struct hbm { uint64_t megabytes; uint32_t megahertz; uint64_t used; int32_t celsius, busy; };

int dcmi_get_device_hbm_info(int card, int device, struct hbm *hbm)
{
    *hbm = (struct hbm){.megabytes = HBM_MEGABYTES, .megahertz = 1600};
    return answer(card, device, &hbm->celsius, CELSIUS);
}

int dcmi_get_device_temperature(int card, int device, int *celsius)
{
    return answer(card, device, celsius, CELSIUS);
}

int dcmi_get_device_utilization_rate(int card, int device, int unit, unsigned *percent)
{
    return answer(card, device, percent, 0);
}

struct address { uint8_t bytes[16]; int32_t is_ipv6; };

int dcmi_get_device_ip(int card, int device, int port_type, int port, struct address *address,
                       struct address *mask)
{
    *address = (struct address){.bytes = {10, 202 + port_type, hw.node, chip_at(card, device) + 1}};
    *mask = (struct address){.bytes = {255, 255, 0, 0}};
    return chip_at(card, device) < 0 ? BAD_ARGUMENT : OK;
}

int dcmi_get_device_resource_info(int card, int device, void *processes, int *count)
{
    return answer(card, device, count, 0);
}

struct super_pod { uint32_t chip_id, size, id, server_index, unused[8]; };

static int describe_super_pod(int chip, struct super_pod *out)
{
    if (hw.super_pod < 0)
        return NOT_SUPPORTED;
    /* A chip's id need only be unique in its super-pod. */
    *out = (struct super_pod){.chip_id = hw.server_index << 22 | chip, .size = 384,
                              .id = hw.super_pod, .server_index = hw.server_index};
    return OK;
}

/* Reports a chip that is not cut into vNPUs: all is zero but the count of cores, at `offset`. */
static int describe_cores(char *out, unsigned size, size_t offset)
{
    float cores = hw.cores;
    if (size < offset + sizeof cores)
        return BAD_ARGUMENT;
    memset(out, 0, size);
    memcpy(out + offset, &cores, sizeof cores);
    return OK;
}

int dcmi_get_device_info(int card, int device, int topic, unsigned question, void *out,
                         unsigned *size)
{
    enum { CHIP = 12, SUPER_POD = 1 };
    enum { VNPUS = 52, TOTAL = 1, FREE = 2, TOTAL_CORES_AT = 208, FREE_CORES_AT = 72 };
    int chip = chip_at(card, device);
    if (chip < 0)
        return BAD_ARGUMENT;
    if (topic == CHIP && question == SUPER_POD && *size >= sizeof(struct super_pod))
        return describe_super_pod(chip, out);
    if (topic == VNPUS && (question == TOTAL || question == FREE))
        return describe_cores(out, *size, question == TOTAL ? TOTAL_CORES_AT : FREE_CORES_AT);
    return NOT_SUPPORTED;
}

/* Faults */

struct fault { int chip; uint32_t code; };
struct faults { int count; struct fault at[MAX_FAULTS]; };

static struct faults read_faults(void)
{
    struct faults all = {0};
    FILE *file = fopen(FOLDER "/faults", "re");
    if (!file)
        return all;
    struct fault next;
    while (all.count < MAX_FAULTS && fscanf(file, "%d %x", &next.chip, &next.code) == 2)
        all.at[all.count++] = next;
    fclose(file);
    return all;
}

static bool contains(const struct faults *all, struct fault wanted)
{
    for (int i = 0; i < all->count; i++)
        if (all->at[i].chip == wanted.chip && all->at[i].code == wanted.code)
            return true;
    return false;
}

int dcmi_get_device_errorcode_v2(int card, int device, int *count, uint32_t *codes, unsigned room)
{
    struct faults all = read_faults();
    unsigned found = 0;
    for (int i = 0; i < all.count && found < room; i++)
        if (all.at[i].chip == chip_at(card, device))
            codes[found++] = all.at[i].code;
    return answer(card, device, count, found);
}

int dcmi_get_device_health(int card, int device, unsigned *health)
{
    enum { SOUND = 0, MAJOR_ALARM = 2 };
    int count = 0;
    uint32_t code;
    dcmi_get_device_errorcode_v2(card, device, &count, &code, 1);
    return answer(card, device, health, count ? MAJOR_ALARM : SOUND);
}

int dcmi_get_device_network_health(int card, int device, int *result)
{
    enum { REACHABLE = 0, UNREACHABLE = 3 };
    struct faults all = read_faults();
    bool down = contains(&all, (struct fault){chip_at(card, device), LINK_DOWN});
    return answer(card, device, result, down ? UNREACHABLE : REACHABLE);
}

struct event {
    uint64_t kind;
    uint32_t code;
    uint16_t chip;
    uint8_t component[4], severity, begins;
    int32_t serial_numbers[2];
    uint64_t raised_at_milliseconds;
    char texts[320];
};
struct filter { uint64_t unused[6]; };
typedef void listener(struct event *);

static listener *_Atomic subscriber;

/* Sends an event for each fault that is in `these` and not in `those`. */
static void announce(const struct faults *these, const struct faults *those, bool begins)
{
    for (int i = 0; i < these->count; i++) {
        if (contains(those, these->at[i]))
            continue;
        struct timespec now;
        clock_gettime(CLOCK_REALTIME, &now);
        struct event event = {
            .code = these->at[i].code, .chip = these->at[i].chip, .severity = 2, .begins = begins,
            .raised_at_milliseconds = now.tv_sec * 1000ull + now.tv_nsec / 1000000};
        subscriber(&event);
    }
}

static void *follow_faults(void *unused)
{
    struct faults before = {0};
    for (;; usleep(POLL_MICROSECONDS)) {
        struct faults now = read_faults();
        announce(&before, &now, false);
        announce(&now, &before, true);
        before = now;
    }
    return NULL;
}

/* The newest subscriber hears of every chip, which is what the plugin asks for. */
int dcmi_subscribe_fault_event(int card, int device, struct filter filter, listener *callback)
{
    pthread_t thread;
    if (__atomic_exchange_n(&subscriber, callback, __ATOMIC_SEQ_CST))
        return OK;
    return pthread_create(&thread, NULL, follow_faults, NULL) ? NOT_READY : OK;
}
