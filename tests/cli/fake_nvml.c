/* A fake of NVIDIA's libnvidia-ml.so.1: A100s, with NVLink between GPUs 2k and 2k+1.
 *
 * Files under $SLOTWISE_SYSROOT/nvml control it. Each holds one number:
 *   cards    the GPU count
 *   delay    the milliseconds that listing a card's processes takes
 *   serial   makes their UUIDs differ from those of other tests
 *   N/pid    a process that computes on card N, for as long as it lives
 *   N/error  the code with which listing those processes fails
 *   N/busy   card N's utilization in percent; without the file it cannot be read
 *   N/nvenc, N/nvdec  that of its encoder and decoder; without the file it has none
 *
 * A card's handle is its index plus one.
 */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, INSUFFICIENT_SIZE = 7 };
enum { P2P_OK = 0, P2P_NOT_SUPPORTED = 5 };

struct memory { unsigned version; unsigned long long total, reserved, free, used; };
struct process { unsigned pid; unsigned long long used; unsigned gpu_instance, compute_instance; };
struct utilization { unsigned gpu, memory; };

static long long read_setting(long card, const char *name) {
    char path[4096];
    long long value = -1;
    const char *root = getenv("SLOTWISE_SYSROOT") ?: "";
    if (card)
        snprintf(path, sizeof path, "%s/nvml/%ld/%s", root, card - 1, name);
    else
        snprintf(path, sizeof path, "%s/nvml/%s", root, name);
    FILE *file = fopen(path, "re");
    if (file) {
        if (fscanf(file, "%lld", &value) != 1) value = -1;
        fclose(file);
    }
    return value;
}

int nvmlInit_v2(void) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = read_setting(0, "cards");
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *card) {
    *card = index + 1;
    return SUCCESS;
}

int nvmlDeviceGetUUID(long card, char *uuid, unsigned length) {
    snprintf(uuid, length, "GPU-fake-%lld", read_setting(0, "serial") + card);
    return SUCCESS;
}

int nvmlDeviceGetName(long card, char *name, unsigned length) {
    snprintf(name, length, "NVIDIA A100-SXM4-80GB");
    return SUCCESS;
}

int nvmlDeviceGetMinorNumber(long card, unsigned *minor) {
    *minor = card - 1;
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(long card, struct memory *memory) {
    memory->total = 80ULL << 30;
    memory->used = 2ULL << 30;
    return SUCCESS;
}

int nvmlDeviceGetP2PStatus(long card, long other, unsigned capability, unsigned *status) {
    *status = (card - 1) / 2 == (other - 1) / 2 ? P2P_OK : P2P_NOT_SUPPORTED;
    return SUCCESS;
}

int nvmlDeviceGetUtilizationRates(long card, struct utilization *rates) {
    long long busy = read_setting(card, "busy");
    rates->gpu = busy;
    return busy < 0 ? NOT_SUPPORTED : SUCCESS;
}

int nvmlDeviceGetEncoderUtilization(long card, unsigned *percent, unsigned *period) {
    long long busy = read_setting(card, "nvenc");
    *percent = busy;
    return busy < 0 ? NOT_SUPPORTED : SUCCESS;
}

int nvmlDeviceGetDecoderUtilization(long card, unsigned *percent, unsigned *period) {
    long long busy = read_setting(card, "nvdec");
    *percent = busy;
    return busy < 0 ? NOT_SUPPORTED : SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(long card, unsigned *count, struct process *list) {
    long long pid = read_setting(card, "pid");
    long long delay = read_setting(0, "delay");
    if (delay > 0) usleep(delay * 1000);
    long long error = read_setting(card, "error");
    if (error > 0) return error;
    unsigned capacity = *count;
    *count = pid > 0 && getpgid(pid) >= 0;
    if (*count > capacity) return INSUFFICIENT_SIZE;
    if (*count) list->pid = pid;
    return SUCCESS;
}
