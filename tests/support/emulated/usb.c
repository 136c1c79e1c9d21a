/* A stand-in for libusb-1.0, whose devices are the radios that a test has plugged in.
 * It has the functions that librtlsdr and libhackrf call. A program may stream from one radio. */
#include "usb.h"

#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAX_MODELS 8
#define MAX_TRANSFERS 64
#define POLL_S 0.02 /* the longest wait before a fault or a cancellation is noticed */

struct libusb_device {
    int socket;
    const struct usb_model *model;
};
struct libusb_device_handle {
    libusb_device *device;
    struct receiver receiver;
    int state_file; /* locked while the interface is claimed */
    void *state;
    bool streaming;
};

static const struct usb_model *models[MAX_MODELS];
static int model_count;
static libusb_device devices[AIR_SOCKETS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the submitted transfers */
static struct {
    struct libusb_transfer *transfer;
    bool cancelled;
} submitted[MAX_TRANSFERS];
static int submitted_count;

void usb_add_model(const struct usb_model *model) { models[model_count++] = model; }

ssize_t libusb_get_device_list(libusb_context *context, libusb_device ***list) {
    char name[AIR_TEXT];
    ssize_t count = 0;
    *list = calloc(AIR_SOCKETS + 1, sizeof **list);
    for (int socket = 0; socket < AIR_SOCKETS && air_property(socket, "model", name); socket++)
        for (int n = 0; n < model_count; n++)
            if (!strcmp(name, models[n]->name) && air_plugged(socket)) {
                devices[socket] = (libusb_device){socket, models[n]};
                (*list)[count++] = &devices[socket];
            }
    return count;
}

static const char *const STRINGS[] = {"", "maker", "product", "serial"};

int libusb_get_device_descriptor(libusb_device *device, struct libusb_device_descriptor *found) {
    *found = (struct libusb_device_descriptor){
        .idVendor = device->model->vendor_id, .idProduct = device->model->product_id,
        .bcdDevice = device->model->release, .iManufacturer = 1, .iProduct = 2, .iSerialNumber = 3};
    return 0;
}

int libusb_get_string_descriptor_ascii(libusb_device_handle *handle, uint8_t index,
                                       unsigned char *data, int length) {
    char text[AIR_TEXT];
    air_property(handle->device->socket, STRINGS[index], text);
    snprintf((char *)data, length, "%s", text);
    return strlen((char *)data);
}

int libusb_open(libusb_device *device, libusb_device_handle **opened) {
    char path[4096];
    if (!air_plugged(device->socket)) return LIBUSB_ERROR_NO_DEVICE;
    if (air_has_fault(device->socket, "denied")) return LIBUSB_ERROR_ACCESS;
    libusb_device_handle *handle = *opened = calloc(1, sizeof *handle);
    size_t bytes = device->model->state_bytes;
    handle->device = device;
    handle->receiver.socket = device->socket;
    air_path(device->socket, "state", path);
    handle->state_file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (ftruncate(handle->state_file, bytes)) return LIBUSB_ERROR_IO;
    handle->state = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, handle->state_file, 0);
    return 0;
}

libusb_device_handle *libusb_open_device_with_vid_pid(libusb_context *context, uint16_t vendor_id,
                                                      uint16_t product_id) {
    libusb_device **list;
    libusb_device_handle *handle = NULL;
    libusb_get_device_list(context, &list);
    for (libusb_device **each = list; *each; each++)
        if ((*each)->model->vendor_id == vendor_id && (*each)->model->product_id == product_id) {
            libusb_open(*each, &handle);
            break;
        }
    free(list);
    return handle;
}

void libusb_close(libusb_device_handle *handle) {
    munmap(handle->state, handle->device->model->state_bytes);
    close(handle->state_file);
    free(handle);
}

int libusb_claim_interface(libusb_device_handle *handle, int interface) {
    char banner[AIR_TEXT];
    if (flock(handle->state_file, LOCK_EX | LOCK_NB)) return LIBUSB_ERROR_BUSY;
    air_log(handle->device->socket, "open %d", getpid());
    /* A test may add a line that a newer driver than the installed one would print. */
    if (air_property(handle->device->socket, "banner", banner)) fprintf(stderr, "%s\n", banner);
    return 0;
}

int libusb_release_interface(libusb_device_handle *handle, int interface) {
    return flock(handle->state_file, LOCK_UN);
}

int libusb_control_transfer(libusb_device_handle *handle, uint8_t type, uint8_t request,
                            uint16_t value, uint16_t index, unsigned char *data, uint16_t length,
                            unsigned timeout_ms) {
    if (!air_plugged(handle->device->socket)) return LIBUSB_ERROR_NO_DEVICE;
    if (air_has_fault(handle->device->socket, "broken")) return LIBUSB_ERROR_PIPE;
    return handle->device->model->control(&handle->receiver, handle->state,
                                          type & LIBUSB_ENDPOINT_IN, request, value, index, data,
                                          length);
}

int libusb_submit_transfer(struct libusb_transfer *transfer) {
    libusb_device_handle *handle = transfer->dev_handle;
    if (!air_plugged(handle->device->socket)) return LIBUSB_ERROR_NO_DEVICE;
    pthread_mutex_lock(&lock);
    if (!handle->streaming) air_start(&handle->receiver);
    handle->streaming = true;
    submitted[submitted_count].transfer = transfer;
    submitted[submitted_count++].cancelled = false;
    pthread_mutex_unlock(&lock);
    return 0;
}

int libusb_cancel_transfer(struct libusb_transfer *transfer) {
    int result = LIBUSB_ERROR_NOT_FOUND;
    pthread_mutex_lock(&lock);
    for (int n = 0; n < submitted_count; n++)
        if (submitted[n].transfer == transfer && !submitted[n].cancelled) {
            submitted[n].cancelled = true;
            result = 0;
        }
    pthread_mutex_unlock(&lock);
    return result;
}

static void fill(struct libusb_transfer *transfer) {
    libusb_device_handle *handle = transfer->dev_handle;
    float *iq = malloc(transfer->length * sizeof *iq), zero = handle->device->model->zero;
    uint8_t *bytes = transfer->buffer;
    air_receive(&handle->receiver, iq, transfer->length / 2);
    for (int n = 0, length = transfer->length; n < length; n++)
        bytes[n] = (int)(256.5f + zero + 127.49f * iq[n]); /* rounded, and modulo 256 */
    transfer->actual_length = transfer->length;
    free(iq);
}

/* Remove and return a transfer that has ended. Otherwise return NULL, and shorten `wait_s`. */
static struct libusb_transfer *take_ended(double *wait_s) {
    if (!submitted_count) return NULL;
    int n = 0;
    while (n < submitted_count && !submitted[n].cancelled) n++;
    if (n == submitted_count) n = 0;
    struct libusb_transfer *transfer = submitted[n].transfer;
    struct receiver *receiver = &transfer->dev_handle->receiver;
    transfer->actual_length = 0;
    if (submitted[n].cancelled) transfer->status = LIBUSB_TRANSFER_CANCELLED;
    else if (!air_plugged(receiver->socket)) transfer->status = LIBUSB_TRANSFER_NO_DEVICE;
    else {
        *wait_s = fmin(*wait_s, air_wait_s(receiver, transfer->length / 2));
        if (*wait_s > 0) return NULL;
        transfer->status = LIBUSB_TRANSFER_COMPLETED;
        fill(transfer);
    }
    memmove(submitted + n, submitted + n + 1, (--submitted_count - n) * sizeof *submitted);
    return transfer;
}

int libusb_handle_events_timeout(libusb_context *context, struct timeval *timeout) {
    double wait_s = POLL_S;
    pthread_mutex_lock(&lock);
    struct libusb_transfer *transfer = take_ended(&wait_s);
    pthread_mutex_unlock(&lock);
    if (transfer) transfer->callback(transfer);
    else usleep(1e6 * fmin(wait_s, timeout->tv_sec + 1e-6 * timeout->tv_usec));
    return 0;
}

int libusb_handle_events_timeout_completed(libusb_context *context, struct timeval *timeout,
                                           int *completed) {
    return completed && *completed ? 0 : libusb_handle_events_timeout(context, timeout);
}

const char *libusb_strerror(int error) {
    switch (error) {
    case LIBUSB_ERROR_ACCESS: return "Access denied (insufficient permissions)";
    case LIBUSB_ERROR_NO_DEVICE: return "No such device (it may have been disconnected)";
    case LIBUSB_ERROR_BUSY: return "Resource busy";
    case LIBUSB_ERROR_PIPE: return "Pipe error";
    default: return "Other error";
    }
}

int libusb_get_active_config_descriptor(libusb_device *device,
                                        struct libusb_config_descriptor **found) {
    static struct libusb_config_descriptor only = {.bNumInterfaces = 1};
    *found = &only;
    return 0;
}

int libusb_get_configuration(libusb_device_handle *handle, int *number) {
    *number = 1;
    return 0;
}

struct libusb_transfer *libusb_alloc_transfer(int packets) {
    return calloc(1, sizeof(struct libusb_transfer));
}
void libusb_free_transfer(struct libusb_transfer *transfer) { free(transfer); }
unsigned char *libusb_dev_mem_alloc(libusb_device_handle *handle, size_t bytes) {
    return calloc(1, bytes);
}
int libusb_dev_mem_free(libusb_device_handle *handle, unsigned char *memory, size_t bytes) {
    free(memory);
    return 0;
}
void libusb_free_device_list(libusb_device **list, int unreference) { free(list); }
libusb_device *libusb_get_device(libusb_device_handle *handle) { return handle->device; }

/* An emulated radio has no use for the rest. */
int libusb_init(libusb_context **context) { return 0; }
void libusb_exit(libusb_context *context) {}
void libusb_interrupt_event_handler(libusb_context *context) {}
void libusb_free_config_descriptor(struct libusb_config_descriptor *descriptor) {}
int libusb_set_configuration(libusb_device_handle *handle, int number) { return 0; }
int libusb_reset_device(libusb_device_handle *handle) { return 0; }
int libusb_kernel_driver_active(libusb_device_handle *handle, int interface) { return 0; }
int libusb_detach_kernel_driver(libusb_device_handle *handle, int interface) { return 0; }
int libusb_attach_kernel_driver(libusb_device_handle *handle, int interface) { return 0; }
int libusb_bulk_transfer(libusb_device_handle *handle, unsigned char endpoint, unsigned char *data,
                         int length, int *done, unsigned timeout_ms) {
    return LIBUSB_ERROR_NOT_SUPPORTED;
}
