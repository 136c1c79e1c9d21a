/* The interface between the stand-in for libusb and the models of radios, each in a usb_*.c. */
#pragma once
#include <libusb-1.0/libusb.h>

#include "air.h"

struct usb_model {
    const char *name; /* as in a socket's property `model` */
    uint16_t vendor_id, product_id, release;
    float zero; /* the byte for a level of 0: 127.5 for unsigned samples, and 0 for signed ones */
    size_t state_bytes;
    /* Answer a control transfer with its length or a libusb error. `state` is all zeros when the
     * radio is plugged in, and outlasts a program, as a chip's registers do. */
    int (*control)(struct receiver *receiver, void *state, bool to_host, uint8_t request,
                   uint16_t value, uint16_t index, uint8_t *data, uint16_t length);
};

void usb_add_model(const struct usb_model *model);

#define USB_MODEL(...)                                           \
    __attribute__((constructor)) static void add_model(void) {   \
        static const struct usb_model model = {__VA_ARGS__};     \
        usb_add_model(&model);                                   \
    }
