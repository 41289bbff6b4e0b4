/* A stand-in for libnvidia-ml: four cards, of which the last is in MIG mode with two slices.
 *
 * NVML_FAULT in the environment picks what goes wrong. Built with -DOLD_DRIVER it lacks the newer
 * functions, and with -DANCIENT_DRIVER also the one that gives a card's handle.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK, INVALID = 2, NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND = 6, TOO_SMALL, NO_DRIVER = 9,
       LOST = 15, MISMATCH = 18 };
enum { CARDS = 4, MIG_CARD = 3 };
enum { UNCORRECTED = 1, VOLATILE = 0, DRAM = 2, SRAM = 7, DOUBLE_BIT = 1, RECOVERY_ACTION = 230 };

typedef struct { int number, is_slice; } device;
typedef struct { char legacy[16]; unsigned ids[5]; char bus_id[32]; } pci_info;
typedef struct { unsigned long long total, free, used; } memory_info;
typedef struct { unsigned version; unsigned long long counts[11]; unsigned exceeded; } sram_status;
typedef struct {
    unsigned id, scope; long long timestamp, latency; unsigned type, status; unsigned long long value;
} field_value;

static device cards[CARDS] = {{0, 0}, {1, 0}, {2, 0}, {3, 0}};
static device slices[2] = {{10, 1}, {11, 1}};

/* In milliwatts. Another limiter, such as the BMC, holds each card at or under 650 W. */
enum { LEAST = 200000, MOST = 700000, OUT_OF_BAND = 650000 };
unsigned limits[CARDS] = {MOST, MOST, MOST, MOST};

static int fault(const char *name) {
    const char *chosen = getenv("NVML_FAULT");
    return chosen && strcmp(chosen, name) == 0;
}

#define UNLESS_LOST if (d->number == 1 && fault("lost")) return LOST
#define AILING(name) (d->number == 2 && fault(name))
#define OPTIONAL UNLESS_LOST; if (fault("not_supported")) return NOT_SUPPORTED

static int address(pci_info *info, int bus) {
    snprintf(info->bus_id, sizeof info->bus_id, "00000000:%02X:00.0", bus);
    return OK;
}

int nvmlInitWithFlags(unsigned flags) {
    while (fault("hang")) sleep(1);
    return fault("no_driver") ? NO_DRIVER : fault("mismatch") ? MISMATCH : OK;
}

int nvmlShutdown(void) { return OK; }

int nvmlDeviceGetCount_v2(unsigned *count) { *count = CARDS; return OK; }

#ifndef ANCIENT_DRIVER
int nvmlDeviceGetHandleByIndex_v2(unsigned index, device **d) {
    if (index == 1 && fault("off_the_bus")) return LOST;
    *d = &cards[fault("reordered") ? CARDS - 1 - index : index];
    return OK;
}
#endif

int nvmlDeviceGetUUID(device *d, char *uuid, unsigned size) {
    UNLESS_LOST;
    snprintf(uuid, size, "%s-%d", d->is_slice ? "MIG" : "GPU", d->number);
    return OK;
}

int nvmlDeviceGetName(device *d, char *name, unsigned size) {
    UNLESS_LOST;
    snprintf(name, size, "NVIDIA H100 80GB HBM3%s", d->is_slice ? " MIG 1g.10gb" : "");
    return OK;
}

int nvmlDeviceGetPciInfo_v3(device *d, pci_info *info) { return address(info, 0xA0 + d->number); }

int nvmlDeviceGetMemoryInfo(device *d, memory_info *memory) {
    OPTIONAL;
    memory->total = (d->is_slice ? 10ULL : 80ULL) << 30;
    return OK;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, device **d) {
    unsigned number;
    if (sscanf(uuid, "GPU-%u", &number) != 1 || number >= CARDS) return NOT_FOUND;
    *d = &cards[number];
    return OK;
}

int nvmlDeviceGetPowerManagementLimit(device *d, unsigned *mw) {
    OPTIONAL;
    *mw = limits[d->number];
    return OK;
}

int nvmlDeviceGetPowerManagementLimitConstraints(device *d, unsigned *least, unsigned *most) {
    OPTIONAL;
    *least = LEAST;
    *most = MOST;
    return OK;
}

int nvmlDeviceSetPowerManagementLimit(device *d, unsigned mw) {
    OPTIONAL;
    if (fault("not_root")) return NO_PERMISSION;
    if (mw < LEAST || mw > MOST) return INVALID;
    limits[d->number] = mw;
    return OK;
}

int nvmlDeviceGetPowerUsage(device *d, unsigned *mw) { OPTIONAL; *mw = 71500; return OK; }

#ifndef OLD_DRIVER
int nvmlDeviceGetEnforcedPowerLimit(device *d, unsigned *mw) {
    OPTIONAL;
    *mw = limits[d->number] < OUT_OF_BAND ? limits[d->number] : OUT_OF_BAND;
    return OK;
}

int nvmlDeviceGetMemoryAffinity(device *d, unsigned size, unsigned long *nodes, unsigned scope) {
    OPTIONAL;
    *nodes = 1UL << (d->number / 2);
    return OK;
}

int nvmlDeviceGetRemappedRows(device *d, unsigned *corrected, unsigned *uncorrected,
                              unsigned *pending, unsigned *failed) {
    OPTIONAL;
    *corrected = 3;
    *uncorrected = AILING("remapped") || AILING("sram");
    *failed = AILING("bad_memory");
    return OK;
}

int nvmlDeviceGetRetiredPages(device *d, unsigned cause, unsigned *count, void *pages) {
    OPTIONAL;
    *count = cause == DOUBLE_BIT && AILING("retired");
    return OK;
}

/* Every card has corrected errors, and uncorrected ones from before the driver was loaded. */
int nvmlDeviceGetMemoryErrorCounter(device *d, unsigned type, unsigned counter, unsigned location,
                                    unsigned long long *count) {
    OPTIONAL;
    int in_dram = AILING("dram") || AILING("remapped") || AILING("retired");
    int in_sram = AILING("sram") || (d->number == 11 && fault("slice_sram"));
    *count = type != UNCORRECTED || counter != VOLATILE ? 9
           : 2 * (location == DRAM ? in_dram : location == SRAM && in_sram);
    return OK;
}

int nvmlDeviceGetTotalEccErrors(device *d, unsigned type, unsigned counter,
                                unsigned long long *count) {
    OPTIONAL;
    if (d->number == MIG_CARD) return NOT_SUPPORTED;
    unsigned long long in_sram;
    nvmlDeviceGetMemoryErrorCounter(d, type, counter, SRAM, &in_sram);
    nvmlDeviceGetMemoryErrorCounter(d, type, counter, DRAM, count);
    *count += in_sram;
    return OK;
}

int nvmlDeviceGetSramEccErrorStatus(device *d, sram_status *status) {
    OPTIONAL;
    if (status->version != (1 << 24 | sizeof *status)) return INVALID;
    status->exceeded = AILING("sram_threshold");
    return OK;
}

int nvmlDeviceGetFieldValues(device *d, int count, field_value *field) {
    UNLESS_LOST;
    int known = field->id == RECOVERY_ACTION && !fault("not_supported");
    field->status = known ? OK : NOT_SUPPORTED;
    field->value = !known ? 1 : AILING("drain") ? 4 : AILING("new_action") ? 99 : 0;
    return OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(device *d, unsigned *count, void *processes) {
    OPTIONAL;
    *count = d->number == 2 || d->number == 11;
    return *count && !processes ? TOO_SMALL : OK;
}

/* A bridge joins cards 0 and 1. With "switched", cards 0 to 2 link to one switch instead. */
int nvmlDeviceGetNvLinkState(device *d, unsigned link, unsigned *active) {
    OPTIONAL;
    *active = d->number < (fault("switched") ? 3 : 2);
    return link < 2 ? OK : INVALID;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(device *d, unsigned link, pci_info *info) {
    return address(info, fault("switched") ? 0x05 : 0xA0 + (d->number ^ 1));
}

int nvmlDeviceGetMigMode(device *d, unsigned *current, unsigned *pending) {
    OPTIONAL;
    *current = d->number == MIG_CARD;
    *pending = 1;
    return OK;
}

int nvmlDeviceGetMaxMigDeviceCount(device *d, unsigned *count) { *count = 7; return OK; }

int nvmlDeviceGetMigDeviceHandleByIndex(device *d, unsigned index, device **slice) {
    if (index != 0 && index != 4) return NOT_FOUND;
    *slice = &slices[index / 4];
    return OK;
}
#endif
