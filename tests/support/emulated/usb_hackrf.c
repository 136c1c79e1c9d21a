/* A HackRF One, which answers its firmware's vendor requests. */
#include <string.h>

#include "usb.h"

#define USUAL_GAIN_DB 72
#define AMP_DB 11
enum {
    SET_MODE = 1, SET_RATE = 6, SET_FILTER = 7, SET_FREQUENCY = 16, SET_AMP = 17, SET_LNA = 19,
    SET_VGA = 20, SET_BIAS_TEE = 23, SET_TRIGGER = 29, GET_M0_STATE = 41,
};
enum { MODE_OFF = 0, SHORTFALLS_WORD = 4 };

struct registers {
    int lna_db, vga_db, amp;
};

static int control(struct receiver *receiver, void *state, bool to_host, uint8_t request,
                   uint16_t value, uint16_t index, uint8_t *data, uint16_t length) {
    struct registers *chip = state;
    uint32_t words[10] = {0};
    int socket = receiver->socket;
    if (length > sizeof words) return LIBUSB_ERROR_PIPE;
    if (!to_host && length) memcpy(words, data, length);
    switch (request) {
    case SET_MODE:
        if (value == MODE_OFF) air_log(socket, "bias_tee 0"); /* as the firmware does when idle */
        break;
    case SET_RATE: receiver->rate_hz = (double)words[0] / words[1]; break;
    case SET_FILTER: air_log(socket, "filter %d", index << 16 | value); break;
    case SET_FREQUENCY: receiver->centre_hz = 1e6 * words[0] + words[1]; break;
    case SET_AMP: air_log(socket, "amp %d", chip->amp = value); break;
    case SET_BIAS_TEE: air_log(socket, "bias_tee %d", value); break;
    case SET_TRIGGER: break;
    case SET_LNA: words[0] = (chip->lna_db = index) <= 40; break;
    case SET_VGA:
        words[0] = (chip->vga_db = index) <= 62;
        air_log(socket, "gain %d", chip->lna_db + chip->vga_db);
        break;
    case GET_M0_STATE: words[SHORTFALLS_WORD] = receiver->overruns; break;
    default: return LIBUSB_ERROR_PIPE;
    }
    receiver->gain_db = chip->lna_db + chip->vga_db + AMP_DB * chip->amp - USUAL_GAIN_DB;
    if (to_host) memcpy(data, words, length);
    return length;
}

USB_MODEL(.name = "hackrf", .vendor_id = 0x1d50, .product_id = 0x6089, .release = 0x0107,
          .zero = 0, .state_bytes = sizeof(struct registers), .control = control)
